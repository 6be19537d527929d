"""The log of a mean of exponentials, as an estimate of the log of their expectation."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from rfx._numerics import as_floats, keeps_precision, require

_LARGEST_SIGMA = 8


@keeps_precision
def log_mean_exp_bias(batch: Any, *, sigma: Any) -> Array:
    """E[log mean exp Z] − σ²/2 for `batch` independent Z ~ N(0, σ²). Exact at every batch, for σ up to 8."""
    return _checked_moments(batch, sigma)[0]


@keeps_precision
def log_mean_exp_variance(batch: Any, *, sigma: Any) -> Array:
    """The variance of that estimate, under the same conditions."""
    return _checked_moments(batch, sigma)[1]


def _checked_moments(batch: Any, sigma: Any) -> tuple[Array, Array]:
    require(lambda b: b >= 1, batch, f"batch must be at least 1, not {batch}.")
    require(
        lambda s: (s >= 0) & (s <= _LARGEST_SIGMA),
        sigma,
        f"sigma must be from 0 to {_LARGEST_SIGMA}, not {sigma}.",
    )
    return _moments(*jnp.broadcast_arrays(*as_floats(batch=batch, sigma=sigma)))


@jax.jit
def _moments(batch: Array, sigma: Array) -> tuple[Array, Array]:
    """With M the mean over its expectation, E exp(−M eᵘ) is the survival function of a Gumbel less log M.

    Its integrals give the moments of log M. Both integrands are smooth, so the trapezoid rule converges fast.
    """
    z = jnp.linspace(-9, 17, 801, dtype=sigma.dtype)
    density = jnp.exp(-(z**2) / 2) / jnp.sum(jnp.exp(-(z**2) / 2))

    def one(item: tuple[Array, Array]) -> tuple[Array, Array]:
        size, spread = item
        u = jnp.linspace(-32, 5 + spread**2 / 2 + 8 * spread, 601)
        rates = jnp.exp(u[:, None] + (spread * z - spread**2 / 2)[None]) / size
        lost = jnp.maximum(jnp.expm1(-rates) @ density, jnp.finfo(u.dtype).eps - 1)
        gap = (jnp.exp(-jnp.exp(u)) - jnp.exp(size * jnp.log1p(lost))) * (u[1] - u[0])
        bias = gap.sum()
        return bias, -2 * jnp.sum((u + np.euler_gamma) * gap) - bias**2

    applies = (batch >= 1) & (sigma >= 0) & (sigma <= _LARGEST_SIGMA)
    bias, variance = (
        jnp.where(applies, m.reshape(batch.shape), jnp.nan)
        for m in jax.lax.map(one, (batch.ravel(), sigma.ravel()))
    )
    return bias, variance
