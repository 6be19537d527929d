"""Posteriors against scikit-learn's Gaussian process."""

import jax
import jax.numpy as jnp
import jax.random as jr
import numpy as np
import optax
import pytest
from helpers import assert_mean_within
from hypothesis import given
from hypothesis import strategies as st
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, ConstantKernel, DotProduct, WhiteKernel

import rfx
from rfx.solve import gaussian_process

GENERATOR = np.random.default_rng(0)
X, TEST = GENERATOR.uniform(-2, 2, (40, 2)), GENERATOR.uniform(-3, 3, (5, 2))
Y = np.sin(2 * X[:, 0]) + 0.5 * X[:, 1] + 0.2 * GENERATOR.normal(size=40)


def fourier(width, lengthscale=1.0):
    options = {"lengthscale": lengthscale, "form": "sincos", "sampler": "sobol"}
    return rfx.features.fourier(jr.key(0), dim=2, width=width, **options)


def on_features(z, y, noise_sd, prior_sd=1.0):
    kernel = ConstantKernel(prior_sd**2) * DotProduct(1e-100)
    return GaussianProcessRegressor(kernel, alpha=noise_sd**2, optimizer=None).fit(z, y)


@given(st.sampled_from([8, 100]), st.floats(0.02, 5), st.floats(0.1, 10))
def test_both_forms_match_scikit_learn_on_the_same_features(width, noise_sd, prior_sd):
    features, y = fourier(width), np.c_[Y, Y**2]
    gp = gaussian_process(X, y, features=features, noise_sd=noise_sd, prior_sd=prior_sd)
    oracle = on_features(features(X), y, noise_sd, prior_sd)
    np.testing.assert_allclose(gp.predict(TEST), oracle.predict(features(TEST), return_std=True), 1e-6, 1e-8)
    assert gp.log_evidence == pytest.approx(oracle.log_marginal_likelihood_value_)
    assert (gp.status, gp.method) == ("ok", "primal" if width == 8 else "dual")


@pytest.mark.parametrize("width", [8, 100])
def test_samples_are_functions_with_the_posterior_covariance(width):
    features = fourier(width)
    gp = gaussian_process(X, Y, features=features, noise_sd=0.3, prior_sd=2)
    mean, covariance = on_features(features(X), Y, 0.3, 2).predict(features(TEST), return_cov=True)
    errors = gp.sample(jr.key(1), TEST, 4000) - mean
    assert_mean_within(errors, 0)
    assert_mean_within(errors[:, :, None] * errors[:, None], covariance)
    np.testing.assert_allclose(gp.sample(jr.key(1), TEST[::-1])[::-1], mean + errors[0], atol=1e-12)


def test_tiny_noise_keeps_its_digits_or_is_reported():
    gp = gaussian_process(X[:2], Y[:2], features=lambda x: jnp.c_[x, x**2], noise_sd=1e-10)
    np.testing.assert_allclose(gp.predict(X[:2]), [Y[:2], [1e-10, 1e-10]], rtol=1e-6)
    lost = gaussian_process(X, Y, features=fourier(100), noise_sd=1e-18)
    assert lost.status == "ill_conditioned" and np.isnan(lost.predict(TEST)).all()


@pytest.mark.slow
@pytest.mark.parametrize("lengthscale", [1.0, np.ones(2)], ids=["one", "each column"])
def test_the_evidence_finds_scikit_learns_hyperparameters(lengthscale):
    fit = ["lengthscale", "noise_sd", "prior_sd"]
    gp = gaussian_process(X, Y, features=fourier(16384, lengthscale), noise_sd=0.5, fit=fit)
    oracle = GaussianProcessRegressor(ConstantKernel() * RBF(lengthscale) + WhiteKernel(0.25)).fit(X, Y)
    found = np.r_[gp.prior_sd**2, gp.features.params["lengthscale"][0], gp.noise_sd**2]
    # What is left is the features' error, which at this width is near 1/√16384 of the kernel.
    assert gp.status == "ok" and oracle.log_marginal_likelihood(np.log(found)) == pytest.approx(
        oracle.log_marginal_likelihood_value_, abs=0.05
    )
    np.testing.assert_allclose(gp.predict(X)[0], oracle.predict(X), atol=0.03)


@pytest.mark.slow
def test_a_fitted_noise_is_scikit_learns_and_a_short_search_says_so():
    features = fourier(8)
    kernel = DotProduct(1e-100, "fixed") + WhiteKernel(1.0)
    oracle = GaussianProcessRegressor(kernel).fit(features(X), Y)
    gp = gaussian_process(X, Y, features=features, noise_sd=1, fit="noise_sd")
    assert gp.status == "ok" and gp.noise_sd**2 == pytest.approx(oracle.kernel_.k2.noise_level, rel=1e-4)
    short = gaussian_process(X, Y, features=features, noise_sd=1, fit="noise_sd", optimizer=optax.adam(1e-4))
    assert short.status == "not_converged" and gp.noise_sd < short.noise_sd < 1


def test_too_few_features_are_too_sure_far_from_the_data():
    far = GENERATOR.uniform(20, 30, (50, 2))
    few, many = (gaussian_process(X, Y, features=fourier(width), noise_sd=0.2) for width in (8, 100))
    assert few.predict(far)[1].mean() < 0.3 and many.predict(far)[1].mean() > 0.8


@pytest.mark.slow
def test_traced_faults_have_a_status():
    make = jax.jit(jax.vmap(lambda y, sd: gaussian_process(X, y, features=jnp.sin, noise_sd=sd)))
    gp = make(jnp.array([Y, Y, Y * np.nan]), jnp.array([0.2, -0.2, 0.2]))
    assert gp.status.tolist() == ["ok", "bad_scale", "nonfinite_input"] and np.isnan(gp.coef[1:]).all()
    oracle = on_features(np.sin(X), Y, 0.2).log_marginal_likelihood_value_
    assert gp.log_evidence[0] == pytest.approx(oracle, rel=1e-5)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"noise_sd": 0}, "noise_sd must be a positive"),
        ({"noise_sd": [1, 2]}, "one number"),
        ({"features": None}, "feature map or a function"),
        ({"features": jnp.log}, "NaN or infinity"),
        ({"features": jnp.sum}, "shape"),
        ({"fit": "noise"}, "Did you mean 'noise_sd'"),
        ({"fit": "lengthscale"}, "Only fourier and radial"),
    ],
)
def test_bad_input_is_refused(options, words):
    with pytest.raises(rfx.UsageError, match=words):
        gaussian_process(X, Y, **{"features": jnp.sin, "noise_sd": 0.2, **options})
