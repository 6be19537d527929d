"""Four likelihood losses under noise that matches them and noise that does not."""

from typing import Any

import jax
import jax.numpy as jnp
import jax.random as jr
import numpy as np
from jax import Array

import rfx
from rfx.trials import shared

NOISES = ["Gaussian", "Laplace", "Gumbel", "heavy-tailed", "changing"]
REGRESSIONS, CLASSIFIERS = ["Gaussian loss", "Laplace loss"], ["Bernoulli loss", "categorical loss"]
QUANTILES, INPUTS, CHANCES = (
    np.linspace(-2.5, 2.5, 11),
    np.linspace(-1.5, 1.5, 7),
    np.linspace(0.1, 0.9, 5).round(1),
)


def noises(key: Array, x: Array) -> Array:
    """(kinds, rows, 3), each with variance 1. The last one's scale grows with the second input."""
    keys, shape = jr.split(key, 5), (len(x), 3)
    # Student's t on 3 degrees of freedom.
    student = jr.normal(keys[3], shape) / jnp.linalg.norm(jr.normal(keys[4], (*shape, 3)), axis=-1)
    normal, gumbel = jr.normal(keys[0], shape), (jr.gumbel(keys[2], shape) - np.euler_gamma) * 6**0.5 / np.pi
    return jnp.stack(
        [
            normal,
            jr.laplace(keys[1], shape) / 2**0.5,
            gumbel,
            student,
            normal * jnp.exp(x[:, 1:2] / 2 - 1 / 4),
        ]
    )


def theory() -> dict[str, Any]:
    """In the limit, n × a slope's variance is 1 for squared loss and 1/(2 f(median))² for absolute loss."""
    density = np.array(
        [
            (2 * np.pi) ** -0.5,
            2**-0.5,
            np.log(2) * np.pi / 24**0.5,
            2 / np.pi,
            (2 * np.pi) ** -0.5 * np.exp(3 / 8),
        ]
    )
    return {
        "efficiency": rfx.labelled(
            np.stack([np.ones(5), 1 / (2 * density) ** 2], axis=1), noise=NOISES, loss=REGRESSIONS
        ),
        "normal": rfx.labelled(QUANTILES, normal_quantile=QUANTILES),
        "zero": 0,
    }


def smoothed(values: Array, at: Array, centres: np.ndarray) -> Array:
    weights = jnp.exp(-2 * ((at[None] - centres[:, None]) / (centres[1] - centres[0])) ** 2)
    return weights @ values / weights.sum(axis=1)


@rfx.trial(theory=theory)
def trial(rng: rfx.Streams, *, n: int = 400) -> dict[str, Any]:
    n = shared.count("n", n, least=50)
    x = jr.normal(rng["data"], (n, 2))

    def under(noise: Array) -> dict[str, Array]:
        y, utilities = x[:, 0] + noise[:, 0], x[:, :1] * np.array([-1, 1, 0]) + noise
        targets = {
            "gaussian": y,
            "laplace": y,
            "bernoulli": utilities[:, 1] > utilities[:, 0],
            "categorical": jax.nn.one_hot(utilities.argmax(axis=1), 3),
        }
        fits = [
            rfx.solve.likelihood_fit(x, target, likelihood=name, intercept=True)
            for name, target in targets.items()
        ]
        residual = y - x @ fits[0].coef - fits[0].intercept
        chance = jax.nn.sigmoid(x @ fits[2].coef + fits[2].intercept)
        contrasts = jnp.stack([fits[2].coef, fits[3].coef[:, 1] - fits[3].coef[:, 0]])
        return {
            "slope_error": n * (jnp.stack([fit.coef[0] for fit in fits[:2]]) - 1) ** 2,
            "direction_error": n * jnp.arctan2(contrasts[:, 1], contrasts[:, 0]) ** 2,
            "residual": jnp.quantile(residual / residual.std(), jax.scipy.special.ndtr(QUANTILES)),
            "residual_size": smoothed(jnp.abs(residual), x[:, 1], INPUTS),
            "calibration": smoothed(targets["bernoulli"] - chance, chance, CHANCES),
            "converged": jnp.stack([fit.converged for fit in fits]).all(),
        }

    own: dict[str, dict[str, Any]] = {
        "slope_error": {"loss": REGRESSIONS},
        "direction_error": {"classifier": CLASSIFIERS},
        "residual": {"normal_quantile": QUANTILES},
        "residual_size": {"x2": INPUTS},
        "calibration": {"chance": CHANCES},
        "converged": {},
    }
    found = jax.lax.map(under, noises(rng["noise"], x))
    return {name: rfx.labelled(found[name], noise=NOISES, **dims) for name, dims in own.items()}
