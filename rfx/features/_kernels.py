"""Distances, and the stationary kernels that are functions of them."""

import dataclasses
import math
from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from rfx._errors import UsageError, check_choice
from rfx._numerics import as_floats, keeps_precision, require_positive, safe_sqrt

MATERN_DEGREES_OF_FREEDOM = {"matern12": 1, "matern32": 3, "matern52": 5}
KERNELS = ("gaussian", "laplace", *MATERN_DEGREES_OF_FREEDOM)
_DIRECT_DIM = 16  # up to here, subtracting coordinates costs no more than a matrix product


def squared_distances(x: Array, other: Array) -> Array:
    if x.shape[1] <= _DIRECT_DIM:
        return jnp.sum((x[:, None] - other[None]) ** 2, axis=-1)
    centre = lax.stop_gradient(other.mean(axis=0, keepdims=True))
    x, other = x - centre, other - centre
    lengths = jnp.sum(x * x, axis=1)[:, None] + jnp.sum(other * other, axis=1)[None]
    squared = lengths - 2 * x @ other.T
    # What cancellation leaves of a zero would grow to √eps under a square root.
    return jnp.where(squared <= 32 * jnp.finfo(x.dtype).eps * lengths, 0, squared)


def l1_distances(x: Array, other: Array) -> Array:
    return lax.map(lambda row: jnp.sum(jnp.abs(row[None] - other), axis=1), x)


@dataclasses.dataclass(frozen=True)
class Stationary:
    """The kernel of this name at `params["lengthscale"]`."""

    name: str

    def __post_init__(self) -> None:
        check_choice("kernel", self.name, KERNELS)

    def __call__(self, params: dict[str, Any], x: Array, other: Array) -> Array:
        x, other = x / params["lengthscale"], other / params["lengthscale"]
        if self.name == "laplace":
            return jnp.exp(-l1_distances(x, other))
        squared = squared_distances(x, other)
        if self.name == "gaussian":
            return jnp.exp(-squared / 2)
        t = math.sqrt(MATERN_DEGREES_OF_FREEDOM[self.name]) * safe_sqrt(squared)
        return (
            jnp.exp(-t)
            * {"matern12": jnp.ones_like(t), "matern32": 1 + t, "matern52": 1 + t + t * t / 3}[self.name]
        )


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


@keeps_precision
def median_distance(x: Any, *, kernel: str = "gaussian") -> Array:
    """The median distance between distinct rows of `x`: the median heuristic for a lengthscale.

    The distance is the one that `kernel` uses: L1 for "laplace", else Euclidean. It is 1 if all rows are
    equal. The cost is quadratic in the rows, and a few hundred are enough.
    """
    check_choice("kernel", kernel, KERNELS)
    (x,) = as_floats(x=x)
    if x.ndim != 2:
        raise UsageError(f"x must have shape (rows, dim), not {x.shape}.")
    distances = l1_distances(x, x) if kernel == "laplace" else safe_sqrt(squared_distances(x, x))
    pairs = distances[jnp.triu_indices(len(x), 1)]
    if not pairs.size:
        return jnp.ones((), x.dtype)
    median = jnp.nanmedian(jnp.where(pairs > 0, pairs, jnp.nan))
    return jnp.where(jnp.all(pairs == 0), 1, median)
