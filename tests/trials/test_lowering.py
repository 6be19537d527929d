"""Every built-in trial lowers for GPUs and TPUs at full precision. That does not show that it runs there."""

import re
from pathlib import Path

import jax
import pytest
from helpers import ROOT

import rfx
from rfx.cli.yaml_files import built_in
from rfx.engine.compile import chunk_function
from rfx.engine.job import Job


class Traced(Exception):
    pass


@pytest.mark.slow
@pytest.mark.parametrize("name", built_in("experiment"))
@pytest.mark.parametrize(("dtype", "platforms"), [("float32", ["cuda", "tpu"]), ("float64", ["cuda"])])
def test_lowers_with_no_product_at_reduced_precision(cli, monkeypatch, name, dtype, platforms):
    def stop(job, *_):
        raise Traced(job)

    monkeypatch.setattr(Job, "prepare", stop)
    monkeypatch.setattr("rfx.engine.job.theory_table", lambda plan: {})
    monkeypatch.setattr("rfx.cli.sweep.resolve", lambda *_: None)
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    with pytest.raises(Traced) as caught:
        cli("sweep", f"experiment={name}", f"dtype={dtype}", "reductions=[mean]")
    job = caught.value.args[0]
    assert not job.traces.failures
    for cell in job.traces.cells.values():
        arguments = [jax.ShapeDtypeStruct((3,), "uint32"), *jax.tree.leaves(job.plan.data)]
        with job.plan.scope():
            text = jax.export.export(jax.jit(chunk_function(cell, 2, 2, None, False)), platforms=platforms)(
                *arguments
            ).mlir_module()
        products = [
            line for line in text.splitlines() if re.search(r"stablehlo\.(dot_general|convolution)", line)
        ]
        assert all("HIGHEST, HIGHEST" in line for line in products), products
        assert not re.search(r"[x<](bf16|f16|tf32)>", text) and (
            dtype == "float64" or not re.search(r"[x<]f64>", text)
        )


def test_trials_and_scripts_use_the_public_interface_alone():
    for path in [*Path(rfx.__file__).parent.glob("trials/*.py"), *ROOT.glob("experiments/*.py")]:
        source = path.read_text("utf-8")
        assert not re.search(r"\w\._\w|from rfx\.(?!trials)", source), path
        for first, second in re.findall(r"\brfx\.(?!trials)(\w+)(?:\.(\w+))?", source):
            assert first in rfx.__all__ and (not second or second in getattr(rfx, first).__all__), (
                path,
                first,
                second,
            )
