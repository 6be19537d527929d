"""Normal draws that are quicker on a CPU than JAX's own, and do not depend on its global flags."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from rfx import _threefry
from rfx._errors import UsageError
from rfx._numerics import polynomial, require_key

__all__ = ["normal"]

# The normal quantile as three rational functions (Wichura 1988, algorithm AS 241), lowest power first.
# fmt: off
_CENTRE = (
    (3.387132872796366608, 133.14166789178437745, 1971.5909503065514427, 13731.693765509461125,
     45921.953931549871457, 67265.770927008700853, 33430.575583588128105, 2509.0809287301226727),
    (1.0, 42.313330701600911252, 687.1870074920579083, 5394.1960214247511077,
     21213.794301586595867, 39307.89580009271061, 28729.085735721942674, 5226.495278852854561),
)
_TAIL = (
    (1.42343711074968357734, 4.6303378461565452959, 5.7694972214606914055, 3.64784832476320460504,
     1.27045825245236838258, 0.24178072517745061177, 0.0227238449892691845833, 7.7454501427834140764e-4),
    (1.0, 2.05319162663775882187, 1.6763848301838038494, 0.68976733498510000455,
     0.14810397642748007459, 0.0151986665636164571966, 5.475938084995344946e-4, 1.05075007164441684324e-9),
)
_FAR_TAIL = (
    (6.6579046435011037772, 5.4637849111641143699, 1.7848265399172913358, 0.29656057182850489123,
     0.026532189526576123093, 0.0012426609473880784386, 2.71155556874348757815e-5, 2.01033439929228813265e-7),
    (1.0, 0.59983220655588793769, 0.13692988092273580531, 0.0148753612908506148525,
     7.868691311456132591e-4, 1.8463183175100546818e-5, 1.4215117583164458887e-7, 2.04426310338993978564e-15),
)
# fmt: on


def normal(key: Array, shape: tuple[int, ...] = (), dtype: Any = float) -> Array:
    """Standard normal draws; in float64 they equal `jax.random.normal`'s to about ten digits.

    Unlike JAX's, the float32 draws are the same numbers at lower precision, and a draw with more rows
    always begins with the draw with fewer.
    """
    require_key(key)
    return _normal(key, tuple(shape), jax.dtypes.canonicalize_dtype(dtype))


@jax.jit(static_argnums=(1, 2))
def _normal(key: Array, shape: tuple[int, ...], dtype: Any) -> Array:
    return normal_quantile(uniform(key, shape, dtype))


def uniform(key: Array, shape: tuple[int, ...], dtype: Any = float) -> Array:
    """Uniform draws strictly inside (0, 1)."""
    dtype = jax.dtypes.canonicalize_dtype(dtype)
    high, low = words(key, shape)
    if dtype == jnp.float32:
        return ((high >> 9).astype(dtype) + 0.5) * 2.0**-23
    if dtype != jnp.float64:
        raise UsageError(f"Draws are float32 or float64, not {dtype}.")
    mantissa = (high.astype(jnp.uint64) << 20) | (low >> 12).astype(jnp.uint64)
    return _from_bits(mantissa | np.uint64(1023 << 52)) - (1 - 2.0**-53)


def words(key: Array, shape: tuple[int, ...]) -> tuple[Array, Array]:
    """Two random 32-bit words for each element, from its flat index."""
    if math.prod(shape) >= 2**32:
        raise UsageError(f"One key gives fewer than 2**32 draws, not {math.prod(shape):,}: draw in blocks.")
    require_key(key)
    data = jax.random.key_data(key)
    if data.ndim != 1:
        raise UsageError(f"Expected one key, not an array of {data.shape[:-1]} keys: use jax.vmap.")
    if data.shape != (2,):  # another generator's key
        data = jax.random.bits(key, (2,), jnp.uint32)
    index = lax.iota(jnp.uint32, math.prod(shape)).reshape(shape)
    return threefry((data[0], data[1]), (jnp.zeros_like(index), index))


# JAX runs the rounds as a loop over whole arrays on a CPU. Unrolled, they stay in registers.
threefry = jax.jit(_threefry.threefry)


def normal_quantile(p: Array) -> Array:
    if p.dtype != jnp.float64:
        return math.sqrt(2) * lax.erf_inv(2 * p - 1)
    offset = p - 0.5
    depth = jnp.sqrt(-_log(jnp.minimum(p, 1 - p)))

    def part(index: int) -> tuple[Array, Array]:
        tail = jnp.where(
            depth <= 5, polynomial(_TAIL[index], depth - 1.6), polynomial(_FAR_TAIL[index], depth - 5)
        )
        return polynomial(_CENTRE[index], 0.180625 - offset * offset), tail

    (centre_top, tail_top), (centre_bottom, tail_bottom) = part(0), part(1)
    central = jnp.abs(offset) <= 0.425
    top = jnp.where(central, offset * centre_top, jnp.where(offset < 0, -tail_top, tail_top))
    return top / jnp.where(central, centre_bottom, tail_bottom)


def _log(x: Array) -> Array:
    """The log of a positive, normal float64. XLA's own calls the C library once for each element."""
    # Adding this before reading the exponent leaves the mantissa between √½ and √2.
    carry = np.float64(1).view(np.uint64) - np.float64(math.sqrt(0.5)).view(np.uint64)
    bits = lax.bitcast_convert_type(x, jnp.uint64)
    exponent = (bits + carry) >> 52
    mantissa = _from_bits(bits - (exponent << 52) + np.uint64(1023 << 52))
    power = _from_bits(exponent | np.float64(2.0**52).view(np.uint64)) - (2.0**52 + 1023)
    # s = (mantissa − 1)/(mantissa + 1) = −t(1 + t)(1 + t²)...: XLA would store a quotient in memory.
    t = (1 - mantissa) * 0.5
    s = -t
    for _ in range(5):
        s, t = s + s * t, t * t
    return power * math.log(2) + s * polynomial([2 / (2 * k + 1) for k in range(10)], s * s)


def _from_bits(bits: Array) -> Array:
    return lax.bitcast_convert_type(bits, jnp.float64)
