"""The log of a mean of exponentials, as an estimate of the log of their expectation."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from rfx._numerics import as_floats, keeps_precision, polynomial, require

_LARGEST_SIGMA = 8
_EXP_REMAINDER = [(-1) ** k / math.factorial(k + 2) for k in range(14)]  # (e⁻ˣ − 1 + x)/x² in powers of x


@keeps_precision
def log_mean_exp_bias(batch: Any, *, sigma: Any) -> Array:
    """E[log mean exp Z] − σ²/2 for `batch` independent Z ~ N(0, σ²). Exact at every batch, for σ up to 8.

    Examples:
        >>> round(float(rfx.theory.log_mean_exp_bias(4, sigma=1)), 4)
        -0.1639
    """
    return _checked_moments(batch, sigma)[0]


@keeps_precision
def log_mean_exp_variance(batch: Any, *, sigma: Any) -> Array:
    """The variance of that estimate, under the same conditions.

    Examples:
        >>> round(float(rfx.theory.log_mean_exp_variance(4, sigma=1)), 4)
        0.3175
    """
    return _checked_moments(batch, sigma)[1]


def _checked_moments(batch: Any, sigma: Any) -> tuple[Array, Array]:
    require(lambda b: np.isfinite(b) & (b >= 1), batch, f"batch must be finite and at least 1, not {batch}.")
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

    def one(item: tuple[Array, Array]) -> tuple[Array, Array]:
        size, spread = item
        u = jnp.linspace(-32, 5 + spread**2 / 2 + 8 * spread, 601)
        gap = _survival_gap(u, size, spread) * ((u[-1] - u[0]) / (len(u) - 1))
        bias = gap.sum()
        return bias, -2 * jnp.sum((u + np.euler_gamma) * gap) - bias**2

    applies = (batch >= 1) & (sigma >= 0) & (sigma <= _LARGEST_SIGMA)
    bias, variance = (
        jnp.where(applies, m.reshape(batch.shape), jnp.nan)
        for m in jax.lax.map(one, (batch.ravel(), sigma.ravel()))
    )
    return bias, variance


def _survival_gap(u: Array, batch: Array, sigma: Array) -> Array:
    """exp(−eᵘ) − E exp(−M eᵘ), for M the mean of `batch` log-normal draws W with expectation 1.

    The two agree more and more as the batch grows or σ shrinks, so the log of their ratio is found from
    positive terms alone, and they are never subtracted.
    """
    z = jnp.linspace(-9, 25, 1051, dtype=sigma.dtype)
    total = jnp.sum(jnp.exp(-(z**2) / 2))
    density, tilted = jnp.exp(-(z**2) / 2) / total, jnp.exp(-((z - sigma) ** 2) / 2) / total  # times W
    log_w, log_rate = sigma * z - sigma**2 / 2, u - jnp.log(batch)
    # W − 1 is max(W, 1) times this, and W itself may overflow.
    is_above = log_w > 0
    deviation = jnp.where(is_above, -jnp.expm1(-jnp.maximum(log_w, 0)), jnp.expm1(jnp.minimum(log_w, 0)))

    def rate_times(log_factor: Array) -> Array:
        return _capped_exp(log_rate[:, None] + log_factor[None])

    # batch·E[exp(−rW) − 1], for the rate r = eᵘ/batch.
    near = -_capped_exp(u) * (_mean_decay(rate_times(log_w)) @ tilted)
    transform = jnp.maximum(jnp.exp(-rate_times(log_w)) @ density, jnp.finfo(u.dtype).eps ** 2)
    is_slow = log_rate < 0
    log_survival = jnp.where(
        is_slow, _compounded(jnp.where(is_slow, near, 0), batch), batch * jnp.log(transform)
    )
    # batch·E[exp(−x) − 1 + x], for x = r(W − 1), whose own mean is zero.
    x = jnp.maximum(rate_times(jnp.maximum(log_w, 0)) * deviation[None], -10)
    remainder = _capped_exp(u) * (_lag(x) @ (jnp.where(is_above, tilted, density) * deviation))
    log_ratio = jnp.where(log_rate < 2, _compounded(remainder, batch), _capped_exp(u) + log_survival)
    return jnp.exp(log_survival) * jnp.expm1(-jnp.maximum(log_ratio, 0))


def _capped_exp(x: Array) -> Array:
    """In range even in float32. What is capped ends as an exponent, whose exponential is 0 either way."""
    return jnp.exp(jnp.minimum(x, 80))


def _lag(x: Array) -> Array:
    """(e⁻ˣ − 1 + x)/x."""
    is_small = jnp.abs(x) < 0.5
    small, large = jnp.where(is_small, x, 0), jnp.where(is_small, 1, x)
    return jnp.where(is_small, small * polynomial(_EXP_REMAINDER, small), 1 + jnp.expm1(-large) / large)


def _mean_decay(x: Array) -> Array:
    """(1 − e⁻ˣ)/x, for x of at least 0."""
    large = jnp.maximum(x, 0.5)
    return jnp.where(x < 0.5, 1 - _lag(x), -jnp.expm1(-large) / large)


def _compounded(total: Array, batch: Array) -> Array:
    """batch·log(1 + total/batch), even if the quotient underflows."""
    share = total / batch
    return jnp.where(jnp.abs(share) < jnp.finfo(share.dtype).eps, total, batch * jnp.log1p(share))
