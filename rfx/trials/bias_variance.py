"""The risk split into bias², three variances and noise, each without bias."""

from typing import Any

import jax.numpy as jnp
import jax.random as jr
import numpy as np
from jax import Array

import rfx
from rfx.trials import shared


@rfx.trial(path="width", theory=lambda n_train: {"threshold": n_train})
def trial(
    rng: rfx.Streams,
    *,
    data: Any,
    width: np.ndarray,
    n_train: int = 50,
    n_test: int = 200,
    noise_sd: float = 0.3,
    ridge: float = 1e-4,
    lengthscale: float = 3.0,
) -> dict[str, Any]:
    if not isinstance(data, rfx.data.Teacher):
        raise rfx.UsageError("Bias needs the true function: use data=teacher.")
    teacher, width, noise_sd = data, shared.count("width", width), shared.amount("noise_sd", noise_sd)
    _, _, test_x, truth = teacher.split(rng["test", 0], 1, n_test)

    def predict(data: Array, features: Array) -> Array:
        inputs, noise = jr.split(data)
        x, y, _, _ = teacher.split(inputs, n_train, 1)
        y += noise_sd * jr.normal(noise, y.shape)
        mapping = rfx.features.fourier(features, dim=teacher.dim, width=width[-1], lengthscale=lengthscale)
        return rfx.solve.ridge_surface(x, y, test_x, widths=width, ridges=[ridge], features=mapping).test[
            :, 0
        ]

    parts = rfx.variance_components(predict, rng, ["data", "features"], truth=truth[None])
    result = {name: value.mean(axis=(1, 2)) for name, value in parts.items() if name != "mse"}
    # The risk comes from a third fit and noisy targets, so that the sum is a check and not an identity.
    noise = noise_sd * jr.normal(rng["test", 1], truth.shape)
    risk = jnp.mean((predict(rng["data", 2], rng["features", 2]) - truth - noise) ** 2, axis=(1, 2))
    total = result["bias_squared"] + result["variance"] + jnp.mean(noise**2)
    return result | {"noise": jnp.mean(noise**2), "sum": total, "risk": risk}
