"""The one type that every feature map has."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from rfx._errors import UsageError
from rfx._numerics import as_floats, keeps_precision, pytree, require_finite, static


@pytree
class FeatureMap:
    """A map from `(n, dim)` to `(n, width)`, scaled so that `z @ z.T` estimates `kernel(x)`.

    Build one with the functions of `rfx.features`. `params` holds its frozen arrays by name.
    """

    params: dict[str, Any]
    dim: int = static()
    width: int = static()
    _basis: Callable[[dict[str, Any], Array], Array] = static(repr=False)
    _limit: Callable[[dict[str, Any], Array, Array], Array] | None = static(default=None, repr=False)
    # The params with one row for each unit of a nested map: a narrower one is its first columns, rescaled.
    _unit_params: tuple[str, ...] = static(default=(), repr=False)
    _unit_columns: int = static(default=1, repr=False)
    _is_bounded: bool = static(
        default=False, repr=False
    )  # whether columns are about 1 in size, whatever x is

    @keeps_precision
    def __call__(self, x: Any) -> Array:
        return _features(self, self._rows("x", x))

    @keeps_precision
    def kernel(self, x: Any, other: Any = None) -> Array:
        """The exact kernel between the rows of `x` and of `other` (by default `x`)."""
        x = self._rows("x", x)
        x, other = (x, x) if other is None else as_floats(x=x, other=self._rows("other", other))
        if self._limit is None:
            return self(x) @ self(other).T
        return self._limit(self._params_like(x), x, other)

    def _rows(self, name: str, x: Any) -> Array:
        (x,) = as_floats(**{name: x})
        if x.ndim != 2 or x.shape[1] != self.dim:
            raise UsageError(
                f"{name} must have shape (rows, {self.dim}), not {x.shape}. "
                "Check dim, or write x[:, None] for one input column."
            )
        require_finite(name, x)
        return x

    def _params_like(self, x: Array) -> dict[str, Any]:
        def cast(leaf: Any) -> Array:
            leaf = jnp.asarray(leaf)
            return leaf.astype(x.dtype) if jnp.issubdtype(leaf.dtype, jnp.floating) else leaf

        return jax.tree.map(cast, self.params)


@jax.jit
def _features(features: FeatureMap, x: Array) -> Array:
    z = features._basis(features._params_like(x), x)[:, : features.width]
    return z / math.sqrt(features.width) if features._unit_params else z


def unscaled_columns(features: FeatureMap, x: Array, start: Any, count: int) -> Array:
    """Columns of a nested map before the division by √width. `start` is even, and may be traced."""
    units = -(-count // features._unit_columns)
    params = features._params_like(x)
    for name in features._unit_params:
        params[name] = jax.tree.map(
            lambda leaf: lax.dynamic_slice_in_dim(leaf, start // features._unit_columns, units), params[name]
        )
    return features._basis(params, x)[:, :count]
