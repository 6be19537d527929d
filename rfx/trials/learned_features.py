"""A trained first layer against a frozen one, and gradient descent on its way to the minimum norm."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import rfx
from rfx.trials import shared


@rfx.trial(path="steps")
def trial(
    rng: rfx.Streams, *, data: Any, steps: np.ndarray, n_train: int = 60, n_test: int = 500, width: int = 150
) -> dict[str, Any]:
    steps = shared.count("steps", steps)
    x, y, test_x, test_y = data.split(rng["data"], n_train, n_test)
    result = {}
    for name in ("frozen", "trained"):
        model = rfx.solve.network(rng["features"], x, y, width=width, steps=steps, frozen=name == "frozen")
        result[f"{name}_test_loss"] = jax.vmap(shared.squared_error, (0, None))(model(test_x), test_y)

    z = rfx.features.fourier(rng["features"], dim=data.dim, width=width, lengthscale=data.dim**0.5 / 2)(x)
    _, values, right = jnp.linalg.svd(z, full_matrices=False)
    least = rfx.solve.lstsq(z, y).coef
    descent = rfx.solve.gradient_descent(z, y, steps=steps, learning_rate=0.95 * len(z) / values[0] ** 2)
    # Along each singular vector, a step shrinks what is left by the same factor.
    left = (1 - 1.9 * (values / values[0]) ** 2) ** steps[:, None] * jnp.linalg.norm(right @ least, axis=1)
    return result | {
        "distance": jnp.linalg.norm(descent.coef - least, axis=(1, 2)) / jnp.linalg.norm(least),
        "closed_form_distance": jnp.linalg.norm(left, axis=1) / jnp.linalg.norm(least),
    }
