"""The examples in the manual run: Python blocks in order, `$` lines as commands, named YAML as files."""

import re
import runpy
import shlex
from pathlib import Path

import pytest
from helpers import ROOT

PAGES = {path.name: path for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}
BLOCKS = {
    name: re.findall(r"(?ms)^```(python|console|yaml)\n(.*?)^```", path.read_text("utf-8"))
    for name, path in PAGES.items()
}


@pytest.mark.slow
@pytest.mark.parametrize("page", [name for name in PAGES if BLOCKS[name]])
def test_examples_run(cli, page):
    names = {"__name__": "__main__"}
    for language, code in BLOCKS[page]:
        if language == "python":
            exec(code, names)
        elif language == "console":
            for line in code.splitlines():
                cli(*shlex.split(line.removeprefix("$ python -m rfx"))).ok()
        elif named := re.match(r"# (\S+\.yaml)", code):
            Path(named[1]).write_text(code)


def test_links_lead_somewhere_and_the_readme_lists_every_page():
    for path in PAGES.values():
        prose = re.sub(r"```.*?```", "", path.read_text("utf-8"), flags=re.DOTALL)
        for target in re.findall(r"\]\((?!https?:)([^)#]+)", prose):
            assert (path.parent / target).exists(), (path.name, target)
    assert [
        name for name in list(PAGES)[1:] if f"docs/{name}" not in PAGES["README.md"].read_text("utf-8")
    ] == []


def test_the_gallery_is_current():
    assert runpy.run_path(str(ROOT / "docs/make_gallery.py"))["page"]() == PAGES["gallery.md"].read_text(
        "utf-8"
    )
