"""Ridge regression on isotropic inputs, as columns and rows grow together (Hastie et al. 2022)."""

from typing import Any

import jax.numpy as jnp
import numpy as np

import rfx
from rfx.trials import shared


def theory(gamma: float, ridge: float, n: int, signal: float, noise_variance: float) -> dict[str, Any]:
    gamma = round(gamma * n) / n
    known = {"limit": rfx.theory.ridge_risk(gamma, ridge, signal=signal, noise_variance=noise_variance)}
    return known | ({"best_ridge": noise_variance * gamma / signal} if signal else {})


@rfx.trial(path=["gamma", "ridge"], theory=theory)
def trial(
    rng: rfx.Streams,
    *,
    gamma: np.ndarray,
    ridge: np.ndarray,
    n: int = 200,
    signal: float = 5.0,
    noise_variance: float = 1.0,
) -> dict[str, Any]:
    n = shared.count("n", n)
    columns = shared.count("gamma × n, rounded,", np.round(gamma * n))
    # Each gamma has its own target, spread evenly over its own columns: one output for each.
    beta = (jnp.arange(columns[-1])[:, None] < columns) * np.sqrt(shared.amount("signal", signal) / columns)
    x = rfx.random.normal(rng["data"], (columns[-1], n)).T
    y = x @ beta + shared.amount("noise_variance", noise_variance) ** 0.5 * rfx.random.normal(
        rng["noise"], (n, 1)
    )
    surface = rfx.solve.ridge_surface(
        x,
        y,
        jnp.eye(columns[-1]),
        widths=columns,
        ridges=ridge,
        score=lambda coef: jnp.sum((coef - beta) ** 2, axis=0),
    )
    return {"excess_risk": jnp.diagonal(surface.test, axis1=0, axis2=2).T}
