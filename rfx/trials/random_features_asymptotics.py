"""ReLU features on the sphere, with a linear target (Mei and Montanari 2022)."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import rfx
from rfx.trials import shared


def theory(width_ratio: float, ridge: float, n: int, d: int, noise_sd: float) -> dict[str, Any]:
    limit = rfx.theory.random_features_risk(
        round(width_ratio * d) / d, n / d, ridge, noise_variance=noise_sd**2
    )
    return {"limit": limit, "threshold": n / d}


@rfx.trial(path=["width_ratio", "ridge"], theory=theory)
def trial(
    rng: rfx.Streams,
    *,
    width_ratio: np.ndarray,
    ridge: np.ndarray,
    n: int = 300,
    d: int = 100,
    n_test: int = 1000,
    noise_sd: float = 0.0,
) -> dict[str, Any]:
    n, d, n_test = shared.count("n", n), shared.count("d", d), shared.count("n_test", n_test)
    widths = shared.count("width_ratio × d, rounded,", np.round(width_ratio * d))
    x = rfx.random.normal(rng["data"], (n + n_test, d))
    x *= d**0.5 / jnp.linalg.norm(x, axis=1, keepdims=True)
    y = x[:n, 0] + shared.amount("noise_sd", noise_sd) * rfx.random.normal(rng["noise"], (n,))
    mapping = rfx.features.neural(
        rng["features"], dim=d, width=widths[-1], activation=jax.nn.relu, weights="sphere"
    )
    # The paper's penalty (Nλ/d)|a|² on unscaled features is λ/d on features scaled by 1/√N.
    surface = rfx.solve.ridge_surface(
        x[:n],
        y,
        x[n:],
        widths=widths,
        ridges=ridge / d,
        features=mapping,
        score=lambda fit: shared.squared_error(fit, x[n:, 0]),
    )
    return {"excess_risk": surface.test}
