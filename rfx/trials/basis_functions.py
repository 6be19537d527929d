"""One target under five bases, and a conic decision boundary from a quadratic one."""

from typing import Any

import jax
import jax.numpy as jnp
import jax.random as jr
import numpy as np
from jax import Array

import rfx
from rfx.trials import shared

LINE = np.linspace(-1, 1, 201).round(2)
PLANE = np.linspace(-2.5, 2.5, 31).round(3)
BASES = ["polynomial", "Fourier series", "radial", "random, Gaussian", "random, heavy-tailed"]


def target(x: Any) -> Any:
    return jnp.sin(4 * x) + 0.5 * x


@rfx.trial(theory=lambda: {"target": rfx.labelled(target(LINE), x=LINE)})
def trial(
    rng: rfx.Streams, *, n: int = 30, noise_sd: float = 0.2, ridge: float = 1e-4, width: int = 300
) -> dict[str, Any]:
    n, noise_sd = shared.count("n", n), shared.amount("noise_sd", noise_sd)
    polynomial = rfx.features.polynomial(dim=1, degree=7)

    def fits(data_key: Array, features_key: Array) -> tuple[Array, Array]:
        """Each basis's curve, and how far the polynomial's is from kernel ridge with its kernel."""
        x = jnp.linspace(-1, 1, n)[:, None]
        y = target(x[:, 0]) + noise_sd * jr.normal(data_key, (n,))
        maps = [
            polynomial,
            rfx.features.fourier_series(order=4, period=3.0),
            rfx.features.radial(np.linspace(-1, 1, 9)[:, None], lengthscale=0.3),
            *(
                rfx.features.fourier(features_key, dim=1, width=width, lengthscale=0.4, kernel=name)
                for name in ("gaussian", "matern12")
            ),
        ]
        curves = jnp.stack([one(LINE[:, None]) @ rfx.solve.lstsq(one(x), y, ridge).coef for one in maps])
        by_kernel = (
            polynomial.kernel(LINE[:, None], x) @ rfx.solve.kernel_ridge(polynomial.kernel(x), y, ridge).coef
        )
        return curves, jnp.abs(curves[0] - by_kernel).max()

    keys = [jnp.stack([rng[name], rng["example", place]]) for place, name in enumerate(("data", "features"))]
    (curves, example), (gap, _) = jax.lax.map(lambda pair: fits(*pair), keys)

    points = jr.normal(rng["data", 1], (200, 2))
    inside = points[:, 0] ** 2 + points[:, 0] * points[:, 1] + 1.5 * points[:, 1] ** 2 < 1.5
    quadratic = rfx.features.polynomial(dim=2, degree=2)
    plane = np.stack(np.meshgrid(PLANE, PLANE, indexing="ij"), axis=-1).reshape(-1, 2)
    score = quadratic(plane) @ rfx.solve.lstsq(quadratic(points), 2.0 * inside - 1).coef
    return {
        "test_loss": rfx.labelled(jnp.mean((curves - target(LINE)) ** 2, axis=1), basis=BASES),
        "roughness": rfx.labelled(jnp.mean((jnp.diff(curves, 2) / 0.01**2) ** 2, axis=1) ** 0.5, basis=BASES),
        "kernel_gap": gap,
        "example": rfx.labelled(example, basis=BASES, x=LINE),
        "score": rfx.labelled(score.reshape(len(PLANE), -1), x1=PLANE, x2=PLANE),
    }
