from fractions import Fraction

import jax
import jax.random as jr
import numpy as np
import pytest

import rfx

BASE = np.random.default_rng(0).integers(-500, 500, (40, 1)) / 8


def standardised(x, dtype, y=None):
    """Of all but the last row, which is the test row, in a fixed order."""
    y = np.arange(len(x), dtype=float) if y is None else y
    data = rfx.data.arrays(x[:-1], y[:-1], test_x=x[-1:], test_y=y[-1:])
    with jax.enable_x64(dtype == "float64"):
        split = jax.tree.map(np.asarray, data.split(jr.key(0), len(x) - 1, 1))
    order = np.argsort(split.y[:, 0])
    return np.r_[split.x[order], split.test_x], split.y[order, 0]


@pytest.mark.parametrize(("dtype", "tolerance"), [("float64", 1e-13), ("float32", 1e-5)])
def test_a_columns_size_and_offset_do_not_matter(dtype, tolerance):
    scales, offsets = 2.0 ** np.array([0, -1000, -560, -80, 70, 530, 1016]), np.array([1.7e9, -1e14])
    x, y = standardised(np.c_[BASE * scales, BASE + offsets], dtype, 1.7e9 + np.arange(40.0))
    exact = np.array([Fraction(value) for value in BASE[:, 0]])
    expected = (exact - exact[:-1].mean()).astype(float) / float(exact[:-1].var()) ** 0.5
    np.testing.assert_allclose(x, np.tile(expected[:, None], 9), atol=tolerance)
    np.testing.assert_allclose(y, np.arange(39) - 19, atol=tolerance)


@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_rounding_noise_is_not_blown_up_into_signal(dtype):
    noisy = np.resize([0.3, 0.1 + 0.2], 40)
    x, _ = standardised(np.c_[noisy, noisy * 1e200, np.r_[noisy[1:], 0.30001], np.zeros((40, 6))], dtype)
    assert not x.any()


def test_a_float32_sweep_keeps_offset_columns_and_refuses_what_overflows():
    def trial(rng, *, data):
        return {"distinct": (jax.numpy.diff(data.split(rng["data"], 30, 1).x[:, 0].sort()) > 0.01).sum()}

    seconds = 1.7e9 + np.arange(40.0)[:, None]
    run = rfx.sweep(trial, data=rfx.data.arrays(seconds, BASE), replicates=1, seed=0, dtype="float32")
    assert run.draws.distinct.item() == 29
    with pytest.raises(rfx.UsageError, match="too large for float32"):
        unscaled = rfx.data.arrays(seconds * 1e40, BASE, standardise=False)
        rfx.sweep(trial, data=unscaled, replicates=1, seed=0, dtype="float32")
