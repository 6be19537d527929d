"""Centring and scaling on the training rows, whatever a column's size or offset."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

_ROUNDING = 4  # in units of the last place: values that differ by no more are one value
_MOST_OFFSET = 2**13  # over a column's spread; past it float32 keeps under three digits of the differences
_FLOAT32_RANGE = 1e30


def _unit(rows: Array) -> Array:
    """A power of two near each column's largest size. Dividing by it is exact, and keeps squares in range."""
    limits = jnp.finfo(rows.dtype)
    exponent = jnp.frexp(jnp.nan_to_num(jnp.nanmax(jnp.abs(rows), axis=0, keepdims=True)))[1]
    return jnp.ldexp(jnp.ones((), rows.dtype), jnp.clip(exponent, limits.minexp + 2, limits.maxexp - 3))


@jax.jit
def centred(y: Array, test_y: Array) -> tuple[Array, Array]:
    unit = _unit(y)
    mean = unit * jnp.mean(y / unit, axis=0, keepdims=True)
    return y - mean, test_y - mean


@jax.jit(static_argnames=("measured", "scale"))
def standardised(x: Array, test_x: Array, measured: int, *, scale: bool) -> tuple[Array, Array]:
    """Gaps get the training mean. With `scale`, the first `measured` columns get mean 0 and SD 1."""
    unit = _unit(x)
    low, high = (extreme(x / unit, axis=0, keepdims=True) for extreme in (jnp.nanmin, jnp.nanmax))
    # Measured from its lowest value, a column keeps the differences that a large offset would round away.
    origin = jnp.nan_to_num(low)
    mean = jnp.nan_to_num(jnp.nanmean(x / unit - origin, axis=0, keepdims=True))
    if not scale:
        fill = unit * (origin + mean)
        return jnp.where(jnp.isnan(x), fill, x), jnp.where(jnp.isnan(test_x), fill, test_x)
    train, test = (jnp.where(jnp.isnan(rows), 0, rows / unit - origin - mean) for rows in (x, test_x))
    # A column that is constant in training has no scale, and teaches nothing, so it becomes 0 throughout.
    varies = high - low > _ROUNDING * jnp.finfo(x.dtype).eps * jnp.maximum(jnp.abs(low), jnp.abs(high))
    sd = jnp.where(varies, jnp.sqrt(jnp.mean(train**2, axis=0, keepdims=True)), 1)
    is_measured = (jnp.arange(x.shape[1]) < measured)[None]
    return (
        jnp.where(is_measured, jnp.where(varies, train / sd, 0), x),
        jnp.where(is_measured, jnp.where(varies, test / sd, 0), test_x),
    )


def within_float32(
    pool: np.ndarray, test_pool: np.ndarray | None, measured: int, *, rescale: bool
) -> tuple[np.ndarray, np.ndarray | None]:
    """Shift and rescale, in float64, those of the first columns that float32 would flatten or overflow.

    Standardising undoes both, so nothing is learnt from rows that a replicate does not train on.
    """
    moved = [pool] if test_pool is None else [pool, test_pool]
    for place in range(measured):
        values = np.sort(pool[:, place])
        if not len(values := values[~np.isnan(values)]):
            continue
        middle = values[len(values) // 2]
        distances = np.abs(values / 2 - middle / 2)  # halved, so that they cannot overflow
        grain = 2 * _ROUNDING * np.spacing(abs(middle))
        apart = distances[distances > grain / 4]
        spread = np.median(apart) if len(apart) else 0
        is_offset = 0 < spread < abs(middle) / (2 * _MOST_OFFSET)
        size = distances.max() if is_offset else max(-values[0], values[-1])
        is_extreme = rescale and size > 0 and not 1 / _FLOAT32_RANGE < size < _FLOAT32_RANGE
        if (is_offset or is_extreme) and moved[0] is pool:
            moved = [rows.copy() for rows in moved]
        for rows in moved:
            if is_offset:  # what is only float64's rounding of the middle must not become a difference
                shifted = rows[:, place] - middle
                rows[:, place] = np.where(np.abs(shifted) <= grain / 2, 0, shifted)
            if is_extreme:
                rows[:, place] /= size
    return moved[0], None if test_pool is None else moved[1]
