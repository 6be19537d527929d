"""Run every built-in experiment with its defaults, and write gallery.md with the figures."""

import argparse
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
import textwrap
import time
from pathlib import Path

import yaml

DOCS = Path(__file__).resolve().parent
EXPERIMENTS = {
    path.stem: yaml.safe_load(path.read_text("utf-8"))
    for path in sorted((DOCS.parent / "configs/experiment").glob("*.yaml"))
}

# For each picture in the manual, its page and the file that the page's code writes.
EXAMPLES = {
    "paper": ("paper", "runs/study/figure.png"),
    "squares": ("figures", "squares.png"),
    "intervals": ("studies", "intervals.png"),
}

PUBLISHED = """\
Each script in `experiments/` cites its paper, states how it departs from it, and takes `--quick`.

| Script | Figure |
| --- | --- |
| `belkin_2019.py` | double descent with Fourier or ReLU features, on MNIST or any IDX folder |
| `belkin_hsu_xu_2020.py` | the Gaussian model's exact risk |
| `hastie_2022.py` | ridgeless and ridge regression on isotropic inputs |
| `mei_montanari_2022.py` | ReLU features on the sphere |
| `paquette_2024.py` | SGD's loss against compute at each width, and the compute-optimal frontier |
| `plugin_bias.py` | the bias and variance of log-mean-exp |"""


def redraw(name: str) -> None:
    started = time.monotonic()
    with tempfile.TemporaryDirectory() as out:
        command = [sys.executable, "-m", "rfx", "sweep", f"experiment={name}", f"out={out}"]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        shutil.copyfile(Path(out) / "figure.png", DOCS / "figures" / f"{name}.png")
    print(f"{name}: {time.monotonic() - started:.0f} s", flush=True)


def redraw_example(name: str) -> None:
    """The picture that a page's own example makes."""
    blocks = re.findall(
        r"(?ms)^```(python|console|yaml)\n(.*?)^```", (DOCS / f"{EXAMPLES[name][0]}.md").read_text("utf-8")
    )
    with tempfile.TemporaryDirectory() as folder:
        for language, code in blocks:
            if language == "yaml":
                Path(folder, code.split()[1]).write_text(code, "utf-8")
            else:
                arguments = ["-c", code] if language == "python" else shlex.split(code)[2:]
                subprocess.run(
                    [sys.executable, *arguments], check=True, cwd=folder, stdout=subprocess.DEVNULL
                )
            if (picture := Path(folder, EXAMPLES[name][1])).exists():
                shutil.copyfile(picture, DOCS / "figures" / f"{name}.png")
                return


def page() -> str:
    parts = [
        "# Gallery",
        "Every built-in experiment, with its defaults. Each is one short trial in `rfx/trials/` and one\n"
        "file in `configs/experiment/`. `make gallery` writes this page and its figures.",
    ]
    for name, experiment in EXPERIMENTS.items():
        parts += [
            f"## {name}",
            f"```\npython -m rfx sweep experiment={name}\n```",
            f"![{experiment['figure']['title']}](figures/{name}.png)",
            textwrap.fill(
                f"{experiment['description']} {experiment['claims']['boundary']}", 110, break_on_hyphens=False
            ),
        ]
    parts += ["## Published figures", PUBLISHED]
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="redraw only these figures")
    (DOCS / "figures").mkdir(exist_ok=True)
    for name in parser.parse_args().names or [*EXPERIMENTS, *EXAMPLES]:
        (redraw_example if name in EXAMPLES else redraw)(name)
    (DOCS / "gallery.md").write_text(page(), "utf-8")
