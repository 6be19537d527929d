"""The formulas at extreme arguments, against their limits, in both precisions."""

import numpy as np
import pytest

from rfx import theory

pytestmark = pytest.mark.parametrize(("dtype", "rtol"), [(np.float32, 1e-4), (np.float64, 1e-7)])


def test_log_mean_exp_meets_the_delta_method(dtype, rtol):
    batch, sigma = np.array([[1e9, 1e30, 1e20, 2], [1, 1, 2, 1e-5]], dtype)
    variance = np.expm1(sigma.astype(float) ** 2) / batch
    np.testing.assert_allclose(theory.log_mean_exp_bias(batch, sigma=sigma), -variance / 2, rtol=rtol)
    np.testing.assert_allclose(theory.log_mean_exp_variance(batch, sigma=sigma), variance, rtol=rtol)


def test_fourier_variance_at_tiny_and_huge_distances_and_widths(dtype, rtol):
    t, width = 1e-9, 10**12
    apart = np.array([[t, 0, 0, 0], [1e30, 0, 0, 0]], dtype)
    leading = {"gaussian": t**4, "laplace": 2 * t, "matern32": (2 * 3**0.5 * t) ** 3 / 6}
    for kernel, expected in leading.items():
        found = theory.fourier_variance(apart, width=2, kernel=kernel, form="sincos")
        np.testing.assert_allclose(found, [expected / 2, 0.5], rtol=rtol)
    apart[0, 0] = 1e-4
    found = theory.fourier_variance(apart, width=width, form="sincos", sampler="orthogonal")
    np.testing.assert_allclose(found, np.array([1e-16 * 3 / 6, 1]) / width, rtol=rtol)


def test_risks_at_huge_and_tiny_ridges_and_ratios(dtype, rtol):
    gamma, ridge = np.array([[2, 1e30, 1], [1e30, 0, 1e-30]], dtype)
    np.testing.assert_allclose(
        theory.ridge_risk(gamma, ridge, signal=5, noise_variance=1), [5, 5, 5e14], rtol=rtol
    )
    # A ridge that fits nothing; and with rows without end, what linear regression on that width misses.
    width, rows, ridge = np.array([[2, 1e-12, 1], [3, 3, 1e30], [1e30, 0, 0]], dtype)
    z = 0.25 / (0.25 - 1 / (2 * np.pi))
    missed = 2 / (1 + np.sqrt(1 + 4 * z))
    np.testing.assert_allclose(theory.random_features_risk(width, rows, ridge), [1, 1, missed], rtol=rtol)
    assert theory.gaussian_risk(dtype(1), 0, used=1, unused=2, noise_variance=0.5) == 3.5
