"""The default sweep runs in an empty folder, from a wheel and from a git URL."""

import subprocess

import pytest
from helpers import ROOT, needs, python

pytestmark = pytest.mark.slow


def test_from_a_wheel_and_from_git(tmp_path):
    needs((ROOT / ".git").exists(), "this is not a git checkout")
    python("-m", "build", "--wheel", "--outdir", tmp_path / "dist", ROOT).ok()
    python("-m", "venv", tmp_path / "venv").ok()
    clean = {"executable": tmp_path / "venv/bin/python", "env": {"PYTHONPATH": ""}}
    for name, source in {
        "wheel": next((tmp_path / "dist").glob("*.whl")),
        "git": f"git+{ROOT.as_uri()}",
    }.items():
        python("-m", "pip", "uninstall", "--yes", "rfx", **clean).ok()
        python("-m", "pip", "install", source, **clean).ok()
        (folder := tmp_path / name).mkdir()
        assert str(tmp_path) in python("-c", "import rfx; print(rfx.__file__)", cwd=folder, **clean).ok().out
        python("-m", "rfx", "sweep", cwd=folder, **clean).ok()
        (run,) = (folder / "runs").iterdir()
        for command in (["report", run], ["new", "mine"]):  # these need the packaged templates
            subprocess.run([tmp_path / "venv/bin/rfx", *command], cwd=folder, check=True)
        assert (
            (run / "figure.pdf").exists()
            and (run / "report.html").exists()
            and (folder / "mine.yaml").exists()
        )
