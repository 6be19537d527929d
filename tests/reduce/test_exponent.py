"""The exponent of a power law along an axis."""

import numpy as np
import pytest
import xarray as xr
from helpers import assert_mean_within
from hypothesis import given
from hypothesis import strategies as st

import rfx
from rfx.reduce import exponent

SIZES = np.array([64, 2, 8, 4, 32])


def curves(means, studies=1, replicates=40, shared=0.3, own=0.1):
    """Draws with these means, and with noise that is partly common to a replicate's cells."""
    generator = np.random.default_rng(0)
    noise = generator.gamma(shared**-2, shared**2, (replicates, studies, 1))
    noise = noise * generator.gamma(own**-2, own**2, (replicates, studies, len(SIZES)))
    return xr.DataArray(noise * means, {"size": SIZES}, ["replicate", "study", "size"])


def test_the_interval_covers_and_uses_the_pairing():
    found = exponent(along="size").apply(curves(3 * SIZES**-0.7, studies=2000))
    assert_mean_within((found.low <= -0.7) & (found.high >= -0.7), 0.95)
    assert_mean_within(found.se**2 - (found.value + 0.7) ** 2, 0)
    assert not any("power law" in text for text in found.warning.values)


@given(st.floats(-5, 5), st.integers(-100, 100), st.floats(0, 0.5))
def test_it_is_the_least_squares_line_through_the_logarithms(slope, power, floor):
    draws = curves(10.0**power * (SIZES**slope + floor))
    found = exponent(along="size").apply(draws)
    line = np.polyfit(np.log(SIZES), np.log(draws.mean("replicate")[0]), 1)
    np.testing.assert_allclose([found.value[0], np.log(found.details.prefactor[0])], line, atol=1e-9)


def test_a_floor_is_warned_of_unless_it_is_left_out_or_tolerated():
    draws = curves(np.maximum(1 / SIZES, 1 / 16))
    assert "not a power law" in exponent(along="size").apply(draws).warning.item()
    assert not exponent(along="size", tolerance=1).apply(draws).warning.item()
    assert exponent(along="size", between=[8, 32]).apply(draws).warning.item() == "power law unchecked"
    early = exponent(along="size", between=[2, 8]).apply(draws)
    assert not early.warning.item() and abs(early.value + 1) < 4 * early.se
    assert "from 2 to 8" in early.contract.target and "not support extrapolation" in early.contract.boundary


def test_faults_in_any_one_cell_are_reported():
    draws = curves(1 / SIZES, studies=3, replicates=2000)
    draws[:, 0, 2] *= -1
    draws[5, 1, 2] = np.nan
    draws[:, 2, 2] *= np.random.default_rng(1).pareto(1.2, 2000)
    found = exponent(along="size").apply(draws)
    assert np.isnan(found.value[:2]).all() and np.isnan(found.se[:2]).all()
    for words, warning in zip(["undefined", "non-finite", "heavy tail"], found.warning.values, strict=True):
        assert words in warning


def test_only_replicates_that_were_kept_in_every_cell_are_used():
    @rfx.trial(path="size")
    def trial(rng, *, size):
        draws = rfx.random.uniform(rng["data"], size.shape)
        return {"loss": (1 + draws) / size, "fine": draws < 0.9}

    run = rfx.sweep(trial, grid={"size": [1, 2, 4]}, replicates=60, seed=0)
    kept = run.draws.fine.all("size").values.astype(bool)
    found = run.where("fine").estimate(exponent("loss", along="size"))
    expected = exponent(along="size").apply(run.draws.loss.isel(replicate=kept))
    assert found.replicates == kept.sum() < 60 and found.value.item() == pytest.approx(expected.value.item())
    assert found.details.failure_rate == pytest.approx(1 - kept.mean())


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"along": "sise"}, "Did you mean 'size'"),
        ({"along": "study"}, "study=0 has no finite logarithm"),
        ({"along": "size", "between": [2, 3]}, "two values of size between 2 and 3"),
        ({"along": "size", "between": 4}, "least and the greatest"),
        ({"along": "size", "tolerance": -1}, "tolerance"),
    ],
)
def test_bad_options_are_refused(options, words):
    with pytest.raises(rfx.UsageError, match=words):
        exponent(**options).apply(curves(1 / SIZES))
