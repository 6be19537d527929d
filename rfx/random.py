"""Random draws that are quicker on a CPU than JAX's own, and do not depend on its global flags."""

import math
import warnings
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from rfx import _threefry
from rfx._errors import UsageError, check_choice
from rfx._numerics import polynomial, require_key

__all__ = ["normal", "uniform"]

_SOBOL_DIMENSIONS = 21201

# The normal quantile is (2p − 1) times this rational function of w = −log(4p(1 − p)), lowest power first.
# It was fitted at 60 digits, to a relative 7e-17 for p from 2⁻⁵³ to 1 − 2⁻⁵³. One piece needs no branch.
# fmt: off
_NUMERATOR = (
    1.2533141373155003, 0.5262979299365652, 0.152121948148866, 0.031895605051583516, 0.00513569878507451,
    0.0006604925852754746, 6.861651428129506e-05, 5.801856106747489e-06, 4.0468384076979344e-07,
    2.3658427039940012e-08, 1.146133441839592e-09, 3.995358731147381e-11, 1.5830636832694858e-12,
    2.080000675522476e-14, 4.757213844007732e-17,
)
_DENOMINATOR = (
    1.0, 0.1581256048797495, 0.0669465302845854, 0.008496631505222724, 0.0015619555697805455,
    0.00015399632268411111, 1.5540580203607378e-05, 1.1580471433761495e-06, 7.188541658709685e-08,
    4.076126213987435e-09, 1.5089947455283893e-10, 6.172112196594741e-12, 1.5568980411878597e-13,
    9.170370041767187e-16, 5.546759000957936e-19,
)
# fmt: on


def normal(key: Array, shape: tuple[int, ...] = (), dtype: Any = float, *, sampler: str = "iid") -> Array:
    """Standard normal draws; in float64 they equal `jax.random.normal`'s to about ten digits.

    Unlike JAX's, the float32 draws agree with the float64 ones, to about four digits and less in the tails.
    A draw with more rows always begins with the draw with fewer. `sampler` is as in `uniform`.

    Examples:
        >>> z = rfx.random.normal(jr.key(0), (4,), sampler="antithetic")
        >>> round(abs(float(z.sum())), 5)
        0.0
    """
    require_key(key)
    return _normal(key, tuple(shape), jax.dtypes.canonicalize_dtype(dtype), sampler)


@jax.jit(static_argnums=(1, 2, 3))
def _normal(key: Array, shape: tuple[int, ...], dtype: Any, sampler: str) -> Array:
    return normal_quantile(uniform(key, shape, dtype, sampler=sampler))


def uniform(key: Array, shape: tuple[int, ...] = (), dtype: Any = float, *, sampler: str = "iid") -> Array:
    """Uniform draws strictly inside (0, 1).

    Every row is a row of independent uniforms, so a mean over the rows is unbiased. `sampler` can make the
    rows depend on each other, so that this mean varies less. SEs over replicates stay valid.

    Args:
        sampler: "iid"; "antithetic", where each odd row is 1 minus the row before; or "sobol", for scrambled
            Sobol points, which are most even in powers of two.

    Examples:
        >>> round(float(rfx.random.uniform(jr.key(0), (1024,), sampler="sobol").mean()), 3)
        0.5
    """
    shape, dtype = tuple(shape), jax.dtypes.canonicalize_dtype(dtype)
    check_choice("sampler", sampler, ("iid", "antithetic", "sobol"))
    if dtype not in (jnp.float32, jnp.float64):
        raise UsageError(f"Draws are float32 or float64, not {dtype}.")
    if sampler != "iid":
        if not shape or not all(shape):
            raise UsageError(f"The {sampler} sampler spreads out rows, so it needs a shape such as (64,).")
        return (_rfx_antithetic if sampler == "antithetic" else _rfx_sobol)(key, shape, dtype)
    high, low = words(key, shape)
    if dtype == jnp.float32:
        return ((high >> 9).astype(dtype) + 0.5) * 2.0**-23
    mantissa = (high.astype(jnp.uint64) << 20) | (low >> 12).astype(jnp.uint64)
    return _from_bits(mantissa | np.uint64(1023 << 52)) - (1 - 2.0**-53)


# A sweep finds these two by name in a traced trial, and then says in the contracts that they were used.
@jax.jit(static_argnums=(1, 2))
def _rfx_antithetic(key: Array, shape: tuple[int, ...], dtype: np.dtype) -> Array:
    half = uniform(key, (-(-shape[0] // 2), *shape[1:]), dtype)
    return jnp.stack([half, 1 - half], axis=1).reshape(-1, *shape[1:])[: shape[0]]


@jax.jit(static_argnums=(1, 2))
def _rfx_sobol(key: Array, shape: tuple[int, ...], dtype: np.dtype) -> Array:
    return sobol(key, shape[0], math.prod(shape[1:]), dtype).reshape(shape)


def sobol(key: Array, rows: int, dim: int, dtype: np.dtype) -> Array:
    """Sobol points under a random linear scramble and digital shift (Matoušek 1998)."""
    from scipy.stats import qmc

    if dim > _SOBOL_DIMENSIONS:
        raise UsageError(f"Sobol points have at most {_SOBOL_DIMENSIONS} dimensions: use sampler='iid'.")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # SciPy prefers powers of two, but any prefix is unbiased
        plain = (qmc.Sobol(dim, scramble=False, bits=32).random(rows) * 2.0**32).astype(np.uint32)
    noise, _ = words(key, (33, 1, dim))
    digits = jnp.broadcast_to(noise[32], (rows, dim))
    for place in range(31, 31 - rows.bit_length(), -1):  # the plain points' lower bits are all zero
        bit = np.uint32(1 << place)
        column = bit | (noise[place] & (bit - np.uint32(1)))
        digits = digits ^ jnp.where(jnp.asarray(plain) & bit > 0, column, np.uint32(0))
    kept = 32 if dtype == jnp.float64 else 23
    return ((digits >> (32 - kept)).astype(dtype) + 0.5) * 2.0**-kept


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
    w = -_log(4 * p * (1 - p))
    return (2 * p - 1) * polynomial(_NUMERATOR, w) / polynomial(_DENOMINATOR, w)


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
