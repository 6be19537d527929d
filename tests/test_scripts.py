"""The published figures and the accelerator benchmark run, small."""

import pytest
from helpers import FASHION, ROOT, needs, python

import rfx

pytestmark = pytest.mark.slow
SCRIPTS = [[path.name] for path in sorted(ROOT.glob("experiments/[!_]*.py"))] + [
    ["belkin_2019.py", "--features=relu"]
]


@pytest.mark.parametrize("command", SCRIPTS, ids=" ".join)
def test_a_published_figure(tmp_path, command):
    data = []
    if command[0] == "belkin_2019.py":
        needs(FASHION.exists(), "Debian's dataset-fashion-mnist is not installed")
        data = ["--idx", FASHION]
    python(ROOT / "experiments" / command[0], *command[1:], *data, "--quick", "--out", tmp_path).ok()
    assert (tmp_path / "figure.pdf").exists() and rfx.load(tmp_path).draws.notnull().all().to_array().all()


def test_the_accelerator_benchmark_needs_only_the_numerical_libraries():
    script = f"""
import runpy, sys
absent = "hydra omegaconf yaml submitit pooch platformdirs jinja2 psutil threadpoolctl sklearn"
sys.modules.update(dict.fromkeys(absent.split()))
sys.path.insert(0, {str(ROOT / "benchmarks")!r})
sys.argv = ["accelerator.py", "--small"]
runpy.run_path({str(ROOT / "benchmarks" / "accelerator.py")!r}, run_name="__main__")
"""
    out = python("-c", script).ok().out
    assert out.count("| float32 |") == out.count("| float64 |") == 7 and "NOT RUN" not in out
