"""Runs that are read a slab at a time give what they give in memory. A small `memory` makes any run large."""

import shutil
import tracemalloc
from pathlib import Path

import jax.numpy as jnp
import jax.random as jr
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

import rfx
from rfx import reduce
from rfx.reduce._ranks import ranked
from rfx.reduce._streamed import Piece, Streamed

SMALL = "1.5MB"


@rfx.trial(traced=["shift"])
def trial(rng, *, shift, power):
    z = jr.normal(rng["data"], (4,))
    x = shift + jnp.exp(z[0]) ** power
    return {
        "x": x,
        "y": x + z[1],
        "z": z[0],
        "se": 1 + z[2] ** 2,
        "ok": z[3] > shift - 2,
        "level": jnp.round(z[1]).astype(int),
        "rank": 7,
        "broken": jnp.where(z[3] > 3, jnp.where(power == 1, jnp.nan, jnp.inf), z[0]),
        "pair": rfx.labelled(jnp.sort(z[:2]), end=["low", "high"]),
    }


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    out = tmp_path_factory.mktemp("large") / "run"
    grid = {"shift": [0.0, 1.0, 1e9], "power": [1, 3]}
    held = rfx.sweep(trial, grid=grid, replicates=3001, seed=0, out=out, block_size=1000, progress=False)
    large = rfx.load(out, memory=SMALL)
    assert large._sample.slabs and not held._sample.slabs
    return held, large


def assert_same(ours, theirs):
    left, right = (xr.merge([one.details, one.value, one.se, one.low, one.high]) for one in (ours, theirs))
    # At a shift of 1e9 the draws themselves have seven digits left.
    xr.testing.assert_allclose(left, right, rtol=1e-5, atol=1e-6)
    near = {"shift": [0.0, 1.0]} if "shift" in left.dims else {}
    xr.testing.assert_allclose(left.sel(near), right.sel(near), rtol=1e-9, atol=1e-12)
    for name in ("replicates", "nonfinite", "warning"):
        xr.testing.assert_equal(getattr(ours, name), getattr(theirs, name))
    assert ours.warnings == theirs.warnings and ours.contract == theirs.contract


STREAMED = [
    reduce.mean("x"),
    reduce.mean("rank"),
    reduce.mean("broken"),
    reduce.mean("pair"),
    reduce.variance("x"),
    reduce.median("broken"),
    reduce.quantile("level", q=0.9),
    reduce.interquartile_mean("x"),
    reduce.proportion("ok"),
    reduce.relative_bias("x", truth="power"),
    reduce.rmse("y", truth="x"),
    reduce.empirical_se("y"),
    reduce.model_se("x", se="se"),
    reduce.coverage("y", truth="x", se="se", df=5),
    reduce.power(bounds="pair"),
    reduce.difference("x", against={"power": 1}),
    reduce.precision_gain("x", other="y"),
    reduce.function_of_mean(np.divide, "y", others=["se"], correction="jackknife"),
    reduce.controlled_mean("y", control=["z", "se"], control_mean=[0, 2]),
    reduce.importance_mean("ok", log_weights="z"),
    reduce.importance_mean("z", weights="se", normalise=True),
    reduce.log_mean_exp("z"),
]


@pytest.mark.parametrize("reduction", STREAMED, ids=repr)
def test_a_reduction_by_slabs_equals_that_in_memory(runs, reduction, monkeypatch):
    monkeypatch.setattr("rfx.reduce._slabs._SMALL_BYTES", 0)  # so that none may read everything at once
    assert_same(*(run.estimate(reduction) for run in runs))


def test_where_keeps_each_cells_own_replicates(runs):
    held, large = (run.where("ok", finite="broken") for run in runs)
    for reduction in (reduce.variance("x"), reduce.median("y"), reduce.log_mean_exp("z"), STREAMED[15]):
        assert_same(held.estimate(reduction), large.estimate(reduction))
    assert len(np.unique(large.estimate(reduce.mean("z")).replicates)) > 2
    xr.testing.assert_equal(held.draws, large.draws)


def test_draws_are_read_when_they_are_used(runs):
    held, large = runs
    for part in (
        {"replicate": slice(990, 2500, 7), "shift": 1},
        {"replicate": -1},
        {"replicate": [5, 3000, 2]},
    ):
        xr.testing.assert_identical(large.draws.isel(part), held.draws.isel(part))
    assert dict(large.draws.dtypes) == dict(held.draws.dtypes) and large.manifest == held.manifest
    assert rfx.replay(large, 2999, trial=trial).agrees.all()


def test_what_needs_everything_gets_it_or_says_how_much(runs, monkeypatch):
    def needs(run):
        return [
            run.estimate(reduce.sequence_mean("z")),
            run.estimate(reduce.mean("z"), simultaneous="shift"),
            run.select(over="power", by="y").estimate(reduce.mean("z")),
            run.estimate(reduce.difference("y", other="x", baseline=run)),
        ]

    for pair in zip(*map(needs, runs), strict=True):
        assert_same(*pair)
    monkeypatch.setattr("rfx.reduce._slabs._SMALL_BYTES", 0)
    with pytest.raises(rfx.UsageError, match=r"sequence_mean of z needs all 3,001 .* about 864 KB.* 400 KB"):
        needs(rfx.load(runs[0].folder, memory="400kB"))


def test_that_is_said_before_the_sweep_starts(cli):
    options = ["experiment=plugin_bias", "replicates=1e7", "memory=200MB", "figure=null", "out=big"]
    done = cli("sweep", *options, "reductions=[sequence_mean]")
    assert done.status == 2 and "needs all 10,000,000 replicates at once" in done.err
    assert not Path("big").exists()


def test_draws_that_fit_nowhere_are_refused(tmp_path, monkeypatch):
    options = {"params": {"shift": 0.0, "power": 1}, "replicates": 10**9, "seed": 0}
    monkeypatch.setattr("rfx._machine.free_memory", lambda: 10**9)
    with pytest.raises(rfx.UsageError, match="give out= to keep them on disk"):
        rfx.sweep(trial, **options)
    full = shutil.disk_usage(tmp_path)._replace(free=10**9)
    monkeypatch.setattr("shutil.disk_usage", lambda _: full)
    with pytest.raises(rfx.UsageError, match="only 1 GB is free in"):
        rfx.sweep(trial, **options, out=tmp_path / "run")


@pytest.mark.parametrize(
    ("ending", "read"),
    [
        ("csv", lambda path: pd.read_csv(path, dtype=str)),
        ("parquet", pd.read_parquet),
        ("nc", xr.load_dataset),
    ],
)
def test_exports_are_the_same(runs, cli, ending, read):
    Path("mean.yaml").write_text("reductions: [{kind: mean, quantity: z}]")
    command = ["export", runs[0].folder, "--reductions", "mean.yaml", "--out"]
    cli(*command, f"held.{ending}").ok()
    cli(*command, f"large.{ending}", "--memory", "8MB").ok()
    held, large = read(f"held.{ending}"), read(f"large.{ending}")
    assert held.equals(large) and held.attrs.keys() == large.attrs.keys()


def test_gaps_damage_and_a_folder_that_has_gone(runs, tmp_path):
    folder = shutil.copytree(runs[0].folder, tmp_path / "run")
    blocks = sorted((folder / "blocks").glob("*-*1000-*2000.npz"))
    blocks[0].write_bytes(blocks[0].read_bytes()[:-2000] + bytes(2000))
    with pytest.raises(rfx.UsageError, match="damaged block"):
        rfx.load(folder, memory=SMALL)
    held, large = (rfx.load(folder, partial=True, memory=memory) for memory in (None, SMALL))
    for reduction in (reduce.median("x"), reduce.proportion("ok")):
        assert_same(held.estimate(reduction), large.estimate(reduction))
    xr.testing.assert_identical(held.draws, large.draws)
    blocks[1].unlink()
    with pytest.raises(rfx.UsageError, match="has changed since it was opened"):
        large.estimate(reduce.mean("x"))


def test_replicates_that_raised(tmp_path):
    @rfx.trial(backend="python")
    def sometimes(rng):
        count = int(rng["data"].integers(200))
        return {"share": 200 // count}

    held = rfx.sweep(sometimes, replicates=600, seed=0, out=tmp_path / "run", progress=False)
    large = rfx.load(tmp_path / "run", memory=10_000)
    assert large._sample.slabs and 0 < len(large.errors) < 10 and large.errors.equals(held.errors)
    assert_same(held.estimate(reduce.mean()), large.estimate(reduce.mean()))
    assert_same(held.where().estimate(reduce.mean()), large.where().estimate(reduce.mean()))


@pytest.mark.slow
def test_memory_bounds_reading_and_reducing(tmp_path):
    def normal(rng):
        return {"z": jr.normal(rng["data"])}

    rfx.sweep(normal, replicates=4 * 10**6, seed=0, out=tmp_path, block_size=2**16, progress=False)
    tracemalloc.start()
    run = rfx.load(tmp_path, memory="12MB")
    found = [run.estimate(one()).value for one in (reduce.mean, reduce.variance, reduce.median)]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    z = run.draws.z.values
    assert peak < 12e6 < z.nbytes / 2 and found[2] == np.median(z)
    np.testing.assert_allclose(found[:2], [z.mean(), z.var(ddof=1)], rtol=1e-11)


@given(st.integers(0, 2**32), st.sampled_from(["normal", "ties", "sorted", "infinite"]))
def test_order_statistics_are_exact_in_any_order_and_with_ties(seed, kind):
    random = np.random.default_rng(seed)
    x = random.normal(size=(3, random.integers(1, 20_000)))
    x = {"ties": x.round(), "sorted": np.sort(x), "infinite": np.where(abs(x) > 1, x * np.inf, x)}.get(
        kind, x
    )
    mask = random.random(x.shape) < [[1], [0.5], [0.01]]
    mask[:, 0] = True
    ranks = (np.array([[0], [random.random()], [0.5], [1]]) * (mask.sum(axis=1) - 1)).astype(int)
    pieces = [Piece([x[:, at : at + 3000]], mask[:, at : at + 3000]) for at in range(0, x.shape[1], 3000)]
    found = ranked(Streamed(lambda: iter(pieces), lambda columns: columns[0], mask.sum(axis=1), 0), ranks)
    for cell in range(3):
        np.testing.assert_array_equal(found[:, cell], np.sort(x[cell, mask[cell]])[ranks[:, cell]])
