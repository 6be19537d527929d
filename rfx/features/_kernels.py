"""The stationary kernels, which are functions of a distance."""

import dataclasses
import math
from typing import Any

import jax.numpy as jnp
from jax import Array

from rfx._errors import UsageError, check_choice
from rfx._numerics import as_floats, keeps_precision, require_positive, safe_sqrt
from rfx.features._distances import l1_distances, squared_distances

MATERN_DEGREES_OF_FREEDOM = {"matern12": 1, "matern32": 3, "matern52": 5}
KERNELS = ("gaussian", "laplace", *MATERN_DEGREES_OF_FREEDOM)
FAR = 1000  # exp(−FAR) is 0 in any precision


@dataclasses.dataclass(frozen=True)
class Stationary:
    """The kernel of this name at `params["lengthscale"]`."""

    name: str

    def __post_init__(self) -> None:
        check_choice("kernel", self.name, KERNELS)

    def __call__(self, params: dict[str, Any], x: Array, other: Array) -> Array:
        if self.name == "laplace":
            return jnp.exp(-l1_distances(x, other, params["lengthscale"]))
        squared = squared_distances(x, other, params["lengthscale"])
        if self.name == "gaussian":
            return jnp.exp(-squared / 2)
        t = math.sqrt(MATERN_DEGREES_OF_FREEDOM[self.name]) * safe_sqrt(jnp.minimum(squared, FAR**2))
        if self.name == "matern12":
            return jnp.exp(-t)
        value = jnp.exp(-t) * (1 + t if self.name == "matern32" else 1 + t + t * t / 3)
        return jnp.where(value > 1, 1, value)  # its two factors round separately


def lengthscale_row(lengthscale: Any, dim: int) -> Any:
    """One lengthscale, or one for each dimension, with shape (1, 1) or (1, dim)."""
    require_positive("lengthscale", lengthscale)
    row = _as_row(lengthscale)
    if row.shape[1] not in (1, dim):
        raise UsageError(f"lengthscale must be one number or {dim} of them, not {row.shape[1]}.")
    return row


@keeps_precision
def _as_row(values: Any) -> Array:
    return as_floats(lengthscale=values)[0].reshape(1, -1)
