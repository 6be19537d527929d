"""The predicted loss: its allowance for leverage, and where it refuses."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import rfx
from rfx.trials import leverage
from rfx.trials.prediction import predicted_loss

SETTINGS = {"n_train": 100, "n_pool": 200, "width": 150, "ridge": 0.0, "label_noise": 0.0}


@given(
    st.integers(5, 250),
    st.integers(5, 1000),
    st.sampled_from([0, 1e-9, 1e-3, 1e4]),
    st.sampled_from([0, 0.3]),
)
def test_with_equal_leverage_it_is_the_gaussian_formula(n, width, ridge, noise_sd):
    modes, settings = np.arange(1.0, 301), {"n": n, "width": width, "ridge": ridge, "noise_sd": noise_sd}
    even = leverage.Profile(np.ones(300), np.ones(7), np.ones(300), np.ones(300))
    spectrum = leverage.Spectrum(modes**-1.5, modes**-2, np.zeros(1), [even])
    expected = rfx.theory.spectral_risk(modes**-1.5, modes**-2, pool=True, **settings)
    assert leverage.risk(spectrum, **settings) == pytest.approx(float(expected), rel=1e-5)


@pytest.mark.parametrize("uneven", ["rows", "features", "dead features"])
def test_uneven_rows_and_features_are_predicted_where_the_gaussian_formula_fails(uneven):
    random, dim, n, width, noise_sd = np.random.default_rng(0), 400, 60, 150, 0.3
    sds = np.arange(1, dim + 1) ** -0.6

    def scales(kind, count):
        """Of mean square 1."""
        if not uneven.endswith(kind):
            return np.ones(count)
        return np.sqrt(random.permutation(np.resize([0, 2] if "dead" in uneven else [0.1, 1.9], count)))

    def rows(count):
        x = random.normal(size=(count, dim)) * sds * scales("rows", count)[:, None]
        return x, x @ sds[:, None]

    def weights(count):
        return random.normal(size=(dim, count)) * scales("features", count)

    def simulated():
        (x, y), projection = rows(n), weights(width)
        coef = projection @ np.linalg.lstsq(x @ projection, y + noise_sd * random.normal(size=y.shape))[0]
        return np.sum((sds * (coef[:, 0] - sds)) ** 2)

    x, y = rows(1000)
    eigenvalues, modes = np.linalg.eigh(x @ x.T / len(x))
    spectrum = leverage.measure(np.where(eigenvalues > 1e-12, eigenvalues, 0), modes, y, x @ weights(1000))
    settings = {"n": n, "width": width, "ridge": 0, "noise_sd": noise_sd}
    truth = np.mean([simulated() for _ in range(600)])  # to an SE of under 2%
    assert leverage.risk(spectrum, **settings) == pytest.approx(truth, rel=0.1)
    assert (
        rfx.theory.spectral_risk(spectrum.eigenvalues, spectrum.powers, pool=True, **settings) < 0.8 * truth
    )


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"label_noise": 0.1}, "redrawn class labels"),
        ({"n_pool": 110}, "has 110 for n_train=100"),
        ({"n_train": 1500, "n_pool": 4000}, "has 1,796"),
        ({"n_pool": 10**6}, "n_pool must be"),
    ],
)
def test_what_cannot_be_predicted_is_refused(changes, words):
    with pytest.raises(rfx.UsageError, match=words):
        predicted_loss(rfx.data.digits(), {"kind": "fourier"}, **SETTINGS | changes)


@pytest.mark.slow
def test_a_spectrum_that_is_lost_in_rounding_gives_no_prediction():
    data, features = rfx.data.teacher(dim=1), {"kind": "fourier", "lengthscale": 1.0}
    with pytest.warns(UserWarning, match="lost in rounding"):
        assert np.isnan(predicted_loss(data, features, **SETTINGS))
    assert 0 < predicted_loss(data, features, **SETTINGS | {"ridge": 1e-4}) < 0.01
