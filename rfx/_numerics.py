"""What the JAX maths shares: precision, scaling, and checks on values."""

import dataclasses
import functools
import numbers
from collections.abc import Callable, Sequence
from typing import Any, ParamSpec, TypeVar, dataclass_transform

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import DTypeLike

from rfx._errors import UsageError

P = ParamSpec("P")
T = TypeVar("T")


def static(**options: Any) -> Any:
    """A dataclass field that is part of a pytree's structure, not one of its leaves."""
    return dataclasses.field(metadata={"static": True}, **options)


@dataclass_transform(frozen_default=True, field_specifiers=(static,))
def pytree(cls: type[T]) -> type[T]:
    return jax.tree_util.register_dataclass(dataclasses.dataclass(frozen=True, eq=False)(cls))


def is_traced(*values: Any) -> bool:
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(values))


def as_numpy(value: Any) -> np.ndarray:
    """`np.asarray`, but masked values become NaN, and a DataFrame of mixed numeric types becomes floats."""
    if np.ma.is_masked(value):
        return value.astype(float if value.dtype.kind in "biu" else value.dtype).filled(np.nan)
    array = np.asarray(value)
    if array.dtype == object and hasattr(value, "dtypes"):
        dtypes = list(value.dtypes) if array.ndim == 2 else [value.dtype]
        if all(dtype.kind in "biuf" for dtype in dtypes):
            return value.astype(float).to_numpy()
    return array


def _wants_float64(values: Any) -> bool:
    """Whether NumPy would compute on these in float64: some are, or only lists and integers are given."""
    leaves = jax.tree.leaves(values, is_leaf=lambda leaf: isinstance(leaf, list))
    arrays = [leaf for leaf in leaves if isinstance(leaf, list) or hasattr(leaf, "__array__")]
    dtypes = [leaf.dtype if isinstance(leaf, Array) else as_numpy(leaf).dtype for leaf in arrays]
    floats = [dtype for dtype in dtypes if jnp.issubdtype(dtype, jnp.floating)]
    return any(dtype == np.float64 for dtype in floats) or not floats


def keeps_precision(function: Callable[P, T]) -> Callable[P, T]:
    """Compute float64 input in float64 whatever JAX's global setting, and never multiply in TF32.

    Where x64 is off, JAX would round a float64 result to float32 at its next use, so it is returned as NumPy.
    """

    @functools.wraps(function)
    def wrapper(*args: P.args, **kwargs: P.kwargs) -> T:
        with jax.default_matmul_precision("highest"):
            direct = not is_traced(args, kwargs, lax.iota(jnp.int32, 1))  # under jit even iota is traced
            if jax.config.jax_enable_x64 or not direct or not _wants_float64((args, kwargs)):  # type: ignore[attr-defined]
                return function(*args, **kwargs)
            with jax.enable_x64(True):
                return jax.tree.map(_to_host, function(*args, **kwargs))

    return wrapper


def _to_host(leaf: Any) -> Any:
    return np.asarray(leaf) if isinstance(leaf, Array) else leaf


def as_floats(**named: Any) -> list[Array]:
    """The arguments as real arrays of one floating type, float32 at the least."""
    arrays = []
    for name, value in named.items():
        try:
            array = jnp.asarray(value if is_traced(value) or isinstance(value, Array) else as_numpy(value))
        except (TypeError, ValueError):
            raise UsageError(
                f"{name} must be a rectangular array of numbers: rfx.data.table encodes text."
            ) from None
        if jnp.iscomplexobj(array):
            raise UsageError(f"{name} is complex: pass its real and imaginary parts as columns.")
        arrays.append(array)
    floats = [
        array.dtype
        for array, value in zip(arrays, named.values(), strict=True)
        if jnp.issubdtype(array.dtype, jnp.floating) and not isinstance(value, numbers.Number)
    ]
    dtype = jnp.result_type(jnp.float32, *floats) if floats else jnp.result_type(float)
    return [array.astype(dtype) for array in arrays]


def require(test: Callable[[np.ndarray], Any], value: Any, message: str) -> None:
    """Refuse a concrete value that fails `test`. Traced values cannot be read, and pass."""
    if not is_traced(value) and not np.all(test(as_numpy(value))):
        raise UsageError(message)


def require_key(key: Any) -> None:
    dtype = getattr(key, "dtype", int)
    if not (jnp.issubdtype(dtype, jax.dtypes.prng_key) or (dtype == np.uint32 and np.ndim(key))):
        raise UsageError(f'key must be a JAX key, such as jax.random.key(0) or rng["features"], not {key!r}.')


def require_positive(name: str, value: Any) -> None:
    require(
        lambda v: v.dtype.kind in "iuf" and np.isfinite(v) & (v > 0),
        value,
        f"{name} must be a positive, finite number, not {value!r}.",
    )


def transposed(matrix: Array) -> Array:
    """`matrix.T` for the left of a product, which a CPU does five times slower if XLA folds this into it."""
    return lax.optimization_barrier(matrix.T)


def polynomial(coefficients: Sequence[float], x: Array) -> Array:
    """Horner's rule, lowest power first, unrolled so that XLA fuses and vectorises it."""
    total = jnp.full_like(x, coefficients[-1])
    for coefficient in coefficients[-2::-1]:
        total = total * x + coefficient
    return total


def safe_sqrt(x: Array) -> Array:
    """√max(x, 0), with derivative 0 and not NaN at 0."""
    return jnp.where(x <= 0, 0, jnp.sqrt(jnp.where(x <= 0, 1, x)))


def bits(x: Array) -> Array:
    """The same bits as signed integers, which for positive numbers are in the same order."""
    return lax.bitcast_convert_type(lax.stop_gradient(x), jnp.dtype(f"int{8 * x.dtype.itemsize}"))


def exponent(magnitude: Array) -> Array:
    """⌊log₂⌋ of positive numbers, and 0 for zero."""
    info = jnp.finfo(magnitude.dtype)
    stored = lax.convert_element_type(bits(magnitude) >> info.nmant, jnp.int32)
    return jnp.where(stored > 0, stored - (info.maxexp - 1), 0)


def largest_exponent(x: Array, axis: int | None = None) -> Array:
    """The exponent of the largest magnitude. An axis is kept, with length 1."""
    return exponent(jnp.max(jnp.abs(lax.stop_gradient(x)), axis, keepdims=axis is not None, initial=0))


def two_to(power: Array, dtype: DTypeLike) -> Array:
    """2^power exactly, or the nearest power of two whose reciprocal is a normal number too."""
    info = jnp.finfo(dtype)
    stored = jnp.clip(power, info.minexp, -info.minexp) + (info.maxexp - 1)
    return lax.bitcast_convert_type(stored.astype(f"int{info.bits}") << info.nmant, dtype)


def times_two_to(x: Array, power: Array) -> Array:
    """x·2^power without rounding, even where 2^power itself is out of range."""
    power = lax.expand_dims(power, range(x.ndim - power.ndim))
    half = power >> 1
    return x * two_to(half, x.dtype) * two_to(power - half, x.dtype)


def lengths(x: Array, axis: int) -> Array:
    """Euclidean lengths along an axis, whose squares need not be in range. The derivative at zero is 0."""
    power = largest_exponent(x, axis)
    scaled = safe_sqrt(jnp.sum((x * two_to(-power, x.dtype)) ** 2, axis=axis))
    return scaled * two_to(power.squeeze(axis), x.dtype)


def require_finite(name: str, value: Array) -> None:
    require(np.isfinite, value, f"{name} holds NaN or infinity: remove or impute those rows.")


def decode(names: Sequence[str], code: Any) -> Any:
    """The name for an integer code, or an array of names for a batch of codes."""
    if is_traced(code):
        raise UsageError("Names cannot be read under jit or vmap: return the result, then read them.")
    return np.array(names)[np.asarray(code)].tolist() if np.ndim(code) == 0 else np.array(names)[code]
