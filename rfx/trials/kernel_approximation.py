"""The error of each feature map's kernel estimate at one pair of points."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import jax.random as jr
import numpy as np
from jax import Array

import rfx
from rfx.trials import shared

DIM = 8
POINTS = np.stack([np.full(DIM, 0.3), np.full(DIM, 0.3) - np.resize([1, -1], DIM) / DIM**0.5])  # 1 apart
FOURIER: dict[str, dict[str, Any]] = {
    "phase": {},
    "sincos": {"form": "sincos"},
    "orthogonal": {"form": "sincos", "sampler": "orthogonal"},
    "hadamard": {"form": "sincos", "sampler": "hadamard"},
    "sobol": {"form": "sincos", "sampler": "sobol"},
    "matern32": {"form": "sincos", "kernel": "matern32"},
    "laplace": {"form": "sincos", "kernel": "laplace"},
}
MAPS: dict[str, Callable[[Array, int], Any]] = {
    **{
        name: lambda key, width, own=own: rfx.features.fourier(key, dim=DIM, width=width, **own)
        for name, own in FOURIER.items()
    },  # type: ignore[misc]
    "relu": lambda key, width: rfx.features.relu(key, dim=DIM, width=width),
    "erf": lambda key, width: rfx.features.neural(key, dim=DIM, width=width, activation="erf"),
    "sketch": lambda key, width: rfx.features.polynomial_sketch(key, dim=DIM, width=width, degree=2),
    "nystroem": lambda key, width: rfx.features.nystroem(
        key, 0.5 * rfx.random.normal(jr.fold_in(key, 2**31), (width, DIM)), width=width
    ),
}


def theory(width: int, map: str) -> dict[str, Any]:
    if map in ("relu", "erf"):
        return {
            "exact": rfx.theory.neural_variance(POINTS[:1], POINTS[1:], width=width, activation=map)[0, 0]
            ** 0.5
        }
    if map in FOURIER and map not in ("hadamard", "sobol"):
        return {
            "exact": rfx.theory.fourier_variance(POINTS[0] - POINTS[1], width=width, **FOURIER[map]) ** 0.5
        }
    return {}


@rfx.trial(path="width", theory=theory)
def trial(rng: rfx.Streams, *, width: np.ndarray, map: str = "phase") -> dict[str, Any]:
    width, make = shared.count("width", width), shared.choice("map", map, MAPS)
    widest = make(rng["features"], int(width[-1]))
    if map in ("sketch", "nystroem"):  # not nested, so each width is a map of its own
        estimates = jnp.stack([make(rng["features"], int(size))(POINTS).prod(axis=0).sum() for size in width])
    else:
        estimates = jnp.cumsum(widest(POINTS).prod(axis=0))[width - 1] * width[-1] / width
    return {"error": estimates - widest.kernel(POINTS)[0, 1]}
