"""The risk from any spectrum, of ridge regression and of SGD."""

import jax
import jax.numpy as jnp
import jax.random as jr
import numpy as np
import pytest
from helpers import assert_mean_within
from hypothesis import given
from hypothesis import strategies as st
from jax.test_util import check_grads

import rfx
from rfx.theory import sgd_risk, spectral_risk

J = np.arange(1.0, 1001)
SPECTRUM = J**-1.5, J**-2.0


def test_spectral_risk_matches_a_simulation():
    generator, widths, n = np.random.default_rng(0), [40, 80, 240], 80
    eigenvalues, powers = (part[:300] for part in SPECTRUM)
    risks = np.zeros((200, 3))
    for replicate in risks:
        x = generator.normal(size=(n, 300))
        y = x @ powers**0.5 + 0.1 * generator.normal(size=n)
        for place, width in enumerate(widths):
            weights = generator.normal(size=(300, width)) * (eigenvalues[:, None] / width) ** 0.5
            z = x @ weights
            coef = z.T @ np.linalg.solve(z @ z.T + n * 1e-3 * np.eye(n), y)
            replicate[place] = np.sum((weights @ coef - powers**0.5) ** 2)
    assert_mean_within(risks, spectral_risk(eigenvalues, powers, n=n, width=widths, ridge=1e-3, noise_sd=0.1))


@given(st.integers(1, 3000), st.sampled_from([0, 1e-30, 1e-12, 1e-3, 1.0, 1e9]), st.floats(0.1, 3))
def test_a_flat_spectrum_at_infinite_width_is_isotropic_ridge(n, ridge, noise_sd):
    found = spectral_risk(np.ones(1000), np.full(1000, 0.005), n=n, ridge=ridge, noise_sd=noise_sd)
    assert found == pytest.approx(
        rfx.theory.ridge_risk(1000 / n, ridge, signal=5, noise_variance=noise_sd**2)
    )


@given(st.integers(-200, 200), st.integers(1, 500), st.sampled_from([0, 1e-4]))
def test_the_scale_and_order_of_the_modes_do_not_matter(power, width, ridge):
    scale, (eigenvalues, powers) = 10.0**power, SPECTRUM
    found = spectral_risk(scale * eigenvalues[::-1], powers[::-1], n=100, width=width, ridge=scale * ridge)
    assert found == pytest.approx(spectral_risk(*SPECTRUM, n=100, width=width, ridge=ridge), rel=1e-9)


def test_limits_with_no_ridge():
    risk = spectral_risk(*SPECTRUM, n=100, width=[50, 100, 400, 1e12, np.inf])
    assert np.isinf(risk[1]) and risk[3] == pytest.approx(risk[4])
    nearly = spectral_risk(*SPECTRUM, n=100, width=[50, 100, 400, 1e12, np.inf], ridge=1e-40)
    np.testing.assert_allclose(np.delete(nearly, 1), np.delete(risk, 1), rtol=1e-12)
    # At the threshold the peak grows as 1/√ridge, long after 1 − d₁/n has been lost in rounding.
    higher = spectral_risk(*SPECTRUM, n=100, width=100, ridge=np.full(5, 1e-44))
    assert higher[0] / nearly[1] == pytest.approx(100)


def test_power_outside_the_kernel_acts_as_noise():
    # Least squares on 3 columns has the variance σ²p/(n − p), whether by 3 features or more.
    risk = spectral_risk([3, 1, 1e-9, 0], [1, 1, 1, 0.5], n=23, width=[3, 10, np.inf], noise_sd=0.5)
    np.testing.assert_allclose(risk, 0.5 + (0.5 + 0.25) * 3 / 20)


@pytest.mark.parametrize("ridge", [pytest.param(0, marks=pytest.mark.slow), 0.01])
def test_a_pool_barely_larger_than_n_predicts_the_population(ridge):
    generator, (eigenvalues, powers) = np.random.default_rng(1), SPECTRUM
    settings = {"n": 100, "width": [30, 300, np.inf], "ridge": ridge}
    found = []
    for _ in range(30):
        x = generator.normal(size=(200, 1000))
        y = x @ powers**0.5 + 0.3 * generator.normal(size=200)
        values, modes = np.linalg.eigh((x * eigenvalues) @ x.T / 200)
        found.append(spectral_risk(values, (y @ modes) ** 2 / 200, pool=True, **settings))
    assert_mean_within(found, spectral_risk(*SPECTRUM, noise_sd=0.3, **settings) + 0.09)


@pytest.mark.slow
def test_derivatives_in_every_argument(x64):
    def risk(eigenvalues, powers, n, width, ridge, noise_sd):
        settings = {"n": n, "width": width, "ridge": ridge, "noise_sd": noise_sd}
        return spectral_risk(eigenvalues, powers, pool=True, **settings).sum()

    at = J[:12] ** -1.0, J[:12] ** -1.5, 6.0, jnp.array([3.0, 9.0]), 0.05, 0.3
    check_grads(jax.jit(risk), at, order=2, modes=["rev"], eps=1e-6)


@pytest.mark.parametrize("n", [500, 2000])
@pytest.mark.slow
def test_the_slope_at_no_ridge_and_infinite_width(x64, n):
    def risk(ridge):
        return spectral_risk(np.ones(1000), np.full(1000, 0.005), n=n, ridge=ridge, noise_sd=1)

    step = np.diff(rfx.theory.ridge_risk(1000 / n, [0, 1e-7], signal=5, noise_variance=1))[0] / 1e-7
    assert jax.grad(risk)(0.0) == pytest.approx(step, rel=1e-4)


@pytest.mark.slow
def test_float32_agrees_and_traced_faults_give_nan():
    narrow = [jnp.asarray(part, jnp.float32) for part in SPECTRUM]
    risk = jax.jit(lambda ridge: spectral_risk(*narrow, n=100, width=101, ridge=ridge))(jnp.array([0, -1.0]))
    assert risk.dtype == np.float32 and np.isnan(risk[1])
    assert risk[0] == pytest.approx(spectral_risk(*SPECTRUM, n=100, width=101), rel=1e-4)


@pytest.mark.parametrize(
    ("spectrum", "settings", "words"),
    [
        (([1, -1e-9], [1, 1]), {}, "clip"),
        (([1, 1], [1, np.nan]), {}, "powers holds NaN"),
        (([1, 1], [1]), {}, "one number for each mode"),
        (SPECTRUM, {"width": 0}, "width must be positive"),
        (SPECTRUM, {"ridge": -1}, "ridge must be"),
        (SPECTRUM, {"width": [1, 2], "ridge": [1, 2, 3]}, "broadcast"),
        (([1, 1], [1, 1]), {"pool": True}, "pool of 2 rows"),
    ],
)
def test_bad_input_is_refused(spectrum, settings, words):
    with pytest.raises(rfx.UsageError, match=words):
        spectral_risk(*spectrum, n=10, **settings)


def test_sgd_risk_matches_the_solver_on_power_law_data(x64):
    data, settings = rfx.data.power_law(dim=8), {"steps": [30, 0, 1, 5], "learning_rate": 0.1, "batch": 2}

    def risk(key):
        x, y, _, _ = data.split(key, 60, 1)
        noise = 0.5 * jr.normal(jr.fold_in(key, 9), (60,))
        coef = rfx.solve.sgd(x[:, 1:], y[:, 0] + noise, **settings).coef  # the first column acts as noise
        return data.powers[0] + jnp.sum((coef * data.eigenvalues[1:] ** 0.5 - data.powers[1:] ** 0.5) ** 2, 1)

    risks = jax.jit(jax.vmap(risk))(jr.split(jr.key(0), 20_000))
    assert_mean_within(risks, sgd_risk(data.eigenvalues * (J[:8] > 1), data.powers, noise_sd=0.5, **settings))


def test_sgd_risk_grows_to_infinity_past_the_stable_rate():
    # One mode is stable while 2·learning_rate·λ(1 + 2/batch) < 2.
    below, above = (sgd_risk([1.0, 0], [1.0, 0], steps=50_000, learning_rate=rate) for rate in (0.33, 0.34))
    assert below < 1e-100 and above == np.inf


def test_sgd_takes_the_rows_in_order_and_reports_on_all():
    generator = np.random.default_rng(2)
    x, y, coef = generator.normal(size=(13, 3)), generator.normal(size=(13, 2)), np.zeros((3, 2))
    for rows in np.arange(12).reshape(4, 3):
        coef -= 0.05 * 2 * x[rows].T @ (x[rows] @ coef - y[rows]) / 3
    path = rfx.solve.sgd(x, y, steps=[4, 0], learning_rate=0.05, batch=3)
    np.testing.assert_allclose(path(x), [x @ coef, 0 * y])
    assert path.train_loss[0] == pytest.approx(np.sum((x @ coef - y) ** 2) / 13) and path.status == "ok"
    assert path.gradient_norm[0] == pytest.approx(np.linalg.norm(2 * x.T @ (x @ coef - y) / 13))
    assert rfx.solve.sgd(x, y, steps=[4, 0], learning_rate=50, batch=3).status == "diverged"
    with pytest.raises(rfx.UsageError, match="need 15 rows"):
        rfx.solve.sgd(x, y, steps=5, learning_rate=0.05, batch=3)
