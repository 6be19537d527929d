"""How a reused validation set flatters the best of many candidates."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import rfx
from rfx.trials import shared


@rfx.trial(path="candidates", theory=lambda n, p, noise_sd: {"fixed_design": 2 * noise_sd**2 * p / n})
def trial(
    rng: rfx.Streams,
    *,
    candidates: np.ndarray,
    n: int = 50,
    p: int = 5,
    noise_sd: float = 1.0,
    signal_sd: float = 0.3,
) -> dict[str, Any]:
    """Each candidate is least squares on its own p columns. The three sets differ only in noise."""
    candidates, n = shared.count("candidates", candidates), shared.count("n", n)
    designs = rfx.random.normal(rng["design", 0], (candidates[-1], n, shared.count("p", p, most=n)))
    signal = shared.amount("signal_sd", signal_sd) * rfx.random.normal(rng["design", 1], (n,))
    sets = signal + shared.amount("noise_sd", noise_sd) * rfx.random.normal(rng["noise"], (3, n))
    fitted = jax.vmap(lambda x: x @ rfx.solve.lstsq(x, sets[0]).coef)(designs)
    training, validation, test = jnp.mean((fitted[None] - sets[:, None]) ** 2, axis=2)
    best = jnp.argmin(
        jnp.where(jnp.arange(candidates[-1]) < candidates[:, None], validation, jnp.inf), axis=1
    )
    return {
        "training": training[best],
        "validation": validation[best],
        "test": test[best],
        "training_optimism": jnp.cumsum(test - training)[candidates - 1] / candidates,
        "validation_optimism": test[best] - validation[best],
    }
