"""The published figures and the accelerator benchmark run, small."""

import re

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


@pytest.mark.parametrize(
    "name",
    [
        "few widths",
        "plugin_bias",
        "a user's trial",
        "two_models",
        "every width (peers: few)",
        "widths × ridges",
        "ReLU",
    ],
)
def test_the_accelerator_benchmark_needs_only_the_numerical_libraries(tmp_path, name):
    absent = "hydra omegaconf yaml submitit pooch platformdirs jinja2 psutil threadpoolctl sklearn joblib"
    (tmp_path / "sitecustomize.py").write_text(
        f"import sys\nsys.modules.update(dict.fromkeys({absent.split()}))"
    )
    done = python(ROOT / "benchmarks/accelerator.py", "--small", name, env={"PYTHONPATH": str(tmp_path)}).ok()
    assert done.out.count("| float") == len(re.findall(r"jax \S+ ×", done.out)) == 2 and "NOT" not in done.out


def test_the_accelerator_benchmark_ends_on_time():
    out = python(ROOT / "benchmarks/accelerator.py", "--minutes", 0.01).ok().out
    assert out.count("NOT RUN: out of time") == 14


def test_the_table_benchmark_runs():
    assert "| 100 × 10 |" in python(ROOT / "benchmarks/tables.py", "--quick").ok().out
