"""Gaussian regression on the first p of d coordinates (Belkin, Hsu and Xu 2020)."""

from typing import Any

import jax.numpy as jnp
import numpy as np

import rfx
from rfx.trials import shared


def theory(width: int, n: int, d: int, noise_sd: float) -> dict[str, Any]:
    risk = rfx.theory.gaussian_risk(
        width, n, used=width / d, unused=1 - width / d, noise_variance=noise_sd**2
    )
    return {"exact_risk": risk, "threshold": n}


def auto(d: Any) -> dict[str, Any]:
    return {"width": range(1, np.min(shared.count("d", d)) + 1)}


@rfx.trial(path="width", theory=theory, auto=auto)
def trial(
    rng: rfx.Streams, *, width: np.ndarray, n: int = 40, d: int = 100, noise_sd: float = 0.2
) -> dict[str, Any]:
    n, d = shared.count("n", n), shared.count("d", d)
    width = shared.count("Each of grid.width", width, most=d)
    x = rfx.random.normal(rng["data"], (d, n)).T
    y = x.sum(axis=1) / d**0.5 + shared.amount("noise_sd", noise_sd) * rfx.random.normal(rng["noise"], (n,))
    # For isotropic inputs the excess risk is |coef − beta|², and the prediction at beta is their product.
    path = rfx.solve.width_path(x, y, jnp.full((1, d), d**-0.5), widths=width)
    return {"risk": path.coef_norm**2 - 2 * path.test[:, 0] + 1 + noise_sd**2}
