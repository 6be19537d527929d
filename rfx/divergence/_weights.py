"""From weights of any size to distributions."""

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from rfx._errors import UsageError
from rfx._numerics import as_floats, bits, exponent, largest_exponent, require, times_two_to


def rescaled(power: int, **named: ArrayLike) -> list[Array]:
    """Each argument's weights, times the power of two that takes the largest to about 2^power."""
    result = []
    for (name, given), weights in zip(named.items(), as_floats(**named), strict=True):
        if not weights.ndim:
            raise UsageError(f"{name} must be an array of weights, not one number.")
        message = f"{name} must be finite and at least 0, with a positive sum."
        require(lambda w: np.all(np.isfinite(w) & (w >= 0)) and np.all(np.any(w > 0, -1)), given, message)
        result.append(_shifted(jnp.where(weights < 0, jnp.nan, weights), power))
    return result


def _shifted(weights: Array, power: int) -> Array:
    # XLA computes with subnormal numbers as if they were 0, so they are read from their bits.
    info, stored = jnp.finfo(weights.dtype), bits(weights)
    is_subnormal = (stored > 0) & (stored < 1 << info.nmant)
    steps, step = jnp.where(is_subnormal, stored, 0).astype(weights.dtype), info.minexp - info.nmant
    largest = jnp.max(jnp.where(is_subnormal, 0, weights), axis=-1, keepdims=True)
    shift = power - jnp.where(largest > 0, exponent(largest), largest_exponent(steps, -1) + step)
    return jnp.where(is_subnormal, times_two_to(steps, shift + step), times_two_to(weights, shift))


def distributions(power: int, **named: ArrayLike) -> list[Array]:
    """Each argument's weights, scaled to sum to 2^power along the last axis."""
    return [
        weights / jnp.sum(weights * 2.0**-power, axis=-1, keepdims=True)
        for weights in rescaled(power, **named)
    ]
