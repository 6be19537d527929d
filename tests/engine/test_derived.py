"""Runs derived by `where` and `select`, against plain loops over the draws."""

import jax.numpy as jnp
import jax.random as jr
import numpy as np
import pytest
from scipy import stats

import rfx
from rfx import reduce

GRID = {"method": [0, 1], "a": [0.0, 1.0, 2.0], "b": [0.0, 1.0]}


@rfx.trial(traced=["method", "a", "b"], theory=lambda a, method: {"known": a, "steady": method})
def trial(rng, *, method, a, b):
    z = jr.normal(rng["data"], (4,))
    converged = z[3] + a / 4 + method < 1.5
    return {
        "val": (a - 1 - z[0]) ** 2 + (b - z[1]) ** 2,
        "score": jnp.where(converged, a + b * z[2] + method, jnp.nan),
        "whole": a + b * z[2] + method,
        "converged": converged,
    }


@pytest.fixture(scope="module")
def run():
    return rfx.sweep(trial, grid=GRID, replicates=120, seed=0)


def test_where_reports_what_it_dropped(run):
    kept, score = run.where("converged"), run.draws.score.values
    estimate = kept.estimate(reduce.mean("score"))
    assert np.isnan(run.estimate(reduce.mean("score")).value).all() and not estimate.nonfinite.any()
    np.testing.assert_allclose(estimate.value, np.nanmean(score, axis=0))
    np.testing.assert_allclose(estimate.se, stats.sem(score, nan_policy="omit"), atol=1e-12)
    np.testing.assert_allclose(estimate.to_frame().failure_rate, np.isnan(score).mean(axis=0).ravel())
    assert "conditional on replicates where converged is true" in estimate.contract.target
    assert run.where(finite="score").draws.equals(kept.draws) and "converged is true" in repr(kept)
    assert rfx.replay(kept, int(np.isnan(score).any(axis=(1, 2, 3)).argmax())).agrees.all()


def test_a_comparison_is_paired_on_what_both_sides_kept(run):
    estimate = run.where("converged").estimate(reduce.difference("score", against={"a": 0.0}))
    gaps = (run.draws.score[:, :, 1:] - run.draws.score.sel(a=0)).values
    np.testing.assert_allclose(estimate.value, np.nanmean(gaps, axis=0))
    np.testing.assert_allclose(estimate.details.failure_rate, np.isnan(gaps).mean(axis=0))
    assert "Paired" in estimate.contract.estimator
    across = run.estimate(reduce.difference("whole", baseline=run.where("converged")))
    np.testing.assert_allclose(across.details.failure_rate, 1 - run.draws.converged.mean("replicate"))
    assert "conditional on" in across.contract.target


def test_select_takes_each_replicates_best(run):
    tuned = run.select(over=["a", "b"], by="val")
    flat = {name: run.draws[name].values.reshape(120, 2, 6) for name in ("val", "whole")}
    best = flat["val"].argmin(axis=2)
    expected = np.take_along_axis(flat["whole"], best[..., None], axis=2)[..., 0]
    np.testing.assert_array_equal(tuned.draws.whole, expected)
    assert list(tuned.manifest["grid"]) == ["method"] and list(tuned.theory) == ["steady"]
    wins = tuned.choices.query("method == 0")
    assert dict(zip(2 * wins.a + wins.b, wins.replicates, strict=True)) == dict(
        enumerate(np.bincount(best[:, 0]))
    )
    assert tuned.choices.groupby("method").share.sum().tolist() == pytest.approx([1, 1])
    bias = tuned.estimate(reduce.bias("whole", truth="known"))
    np.testing.assert_allclose(bias.value, (expected - best // 2).mean(axis=0))
    assert run.select(over="a", by="val").select(over="b", by="val").draws.equals(tuned.draws)
    assert "Paired" in tuned.estimate(reduce.difference("whole", against={"method": 0})).contract.estimator
    assert rfx.plot.figure([bias, tuned.estimate(reduce.median("whole"))], theory=tuned.theory).axes


def test_select_is_marked_optimistic_only_for_what_it_saw(run):
    tuned = run.select(over="a", by="val")
    assert "OPTIMISTIC" not in tuned.estimate(reduce.mean("whole")).contract.boundary
    for estimate in (
        tuned.estimate(reduce.median("val")),
        tuned.estimate(reduce.difference("whole", other="val")),
        tuned.estimate(reduce.difference("whole", other="val", baseline=tuned)),
        run.select(over="a", by="val", how="pooled").estimate(reduce.mean("whole")),
    ):
        assert "OPTIMISTIC" in estimate.contract.boundary and "optimistic" in estimate.warnings[0]


def test_the_order_of_where_and_select(run):
    scores = run.draws.score.values
    assert run.select(over="a", by="score").estimate(reduce.mean("whole")).nonfinite.all()
    among = run.where("converged").select(over="a", by="score", best="max")
    np.testing.assert_array_equal(among.draws.whole, np.fmax.reduce(scores, axis=2))
    estimate = among.estimate(reduce.mean("whole"))
    np.testing.assert_allclose(estimate.details.failure_rate, np.isnan(scores).all(axis=2).mean(axis=0))
    assert estimate.contract.reduction.index("Only replicates") < estimate.contract.reduction.index("winners")
    tuned = run.select(over="a", by="val")
    after = tuned.where("converged").estimate(reduce.mean("score"))
    np.testing.assert_allclose(after.details.failure_rate, 1 - tuned.draws.converged.mean("replicate"))


def test_axes_that_move_together_compete_only_where_they_exist():
    grid = {"method": [0], "a": [0.0, 2.0], "b": [1.0, 0.0]}
    run = rfx.sweep(trial, grid=grid, together=["a", "b"], replicates=20, seed=0)
    tuned = run.select(over=["a", "b"], by="val")
    np.testing.assert_array_equal(tuned.draws.val, run.draws.val.min(["a", "b"]))
    assert set(zip(tuned.choices.a, tuned.choices.b, strict=True)) == {(0, 1), (2, 0)}


def test_a_condition_for_each_method_of_one_trial():
    def methods(rng):
        z = jr.normal(rng["data"], (2,))
        fits = {"b": z, "ok": (z < 1) & jnp.array([True, False])}
        return {"truth": z[0] - 1} | {
            name: rfx.labelled(one, method=["u", "v"]) for name, one in fits.items()
        }

    run = rfx.sweep(methods, replicates=50, seed=0)
    estimate = run.where("ok").estimate(reduce.bias("b", truth="truth"))
    assert estimate.value[0] == pytest.approx(1) and estimate.warning[1] == "every replicate dropped"
    assert estimate.to_frame().failure_rate.tolist() == pytest.approx(
        [1 - run.draws.ok[:, 0].mean().item(), 1]
    )
    assert rfx.plot.figure(estimate).axes


def test_where_drops_replicates_that_raised():
    @rfx.trial(backend="python")
    def fragile(rng):
        if (u := rng["data"].random()) > 0.8:
            raise ArithmeticError
        return {"u": u}

    run = rfx.sweep(fragile, replicates=60, seed=0)
    estimate = run.where().estimate(reduce.mean("u"))
    assert estimate.value == pytest.approx(np.nanmean(run.draws.u)) and not estimate.warnings
    assert estimate.details.failure_rate == pytest.approx(len(run.errors) / 60) and len(run.errors)


@pytest.mark.parametrize(
    ("derive", "words"),
    [
        (lambda run: run.where("convergd"), "Did you mean 'converged'"),
        (lambda run: run.where("score"), "finite='score'"),
        (lambda run: run.where(run.draws.converged), "names of quantities"),
        (lambda run: run.select(over="c", by="val"), "Unknown axis"),
        (lambda run: run.select(over=[], by="val"), "at least one axis"),
        (lambda run: run.estimate(reduce.mean("val"), simultaneous="c"), "Unknown axis"),
        (lambda run: run.choices, "select"),
    ],
)
def test_mistakes_are_named(run, derive, words):
    with pytest.raises(rfx.UsageError, match=words):
        derive(run)


@pytest.mark.parametrize(
    "reduction", [reduce.proportion("rare"), reduce.mean("rare")], ids=["proportion", "mean"]
)
def test_a_sweep_does_not_stop_for_want_of_events(reduction):
    def rare(rng):
        return {"rare": jr.normal(rng["data"]) > 3.7}

    until = rfx.Precision(reduction, se=1e-5, max_replicates=4_000_000)
    estimate = rfx.sweep(rare, replicates=1000, seed=0, until=until).estimate(reduction)
    assert (
        7e5 < estimate.replicates < 2e6 and abs(estimate.value - stats.norm.sf(3.7)) < 4 * estimate.se <= 4e-5
    )
