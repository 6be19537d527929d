"""Products with the first columns of a design, whether it is held whole or made a run at a time."""

import itertools
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from rfx.solve._widths.common import Columns

_STREAM_RUN = 1024


def _over_runs(columns: Columns, width: Any, most: int, step: Callable[..., Array], start: Array) -> Array:
    """Fold `step(total, block, offset)` over the first `width` columns."""
    size = min(_STREAM_RUN, most)

    def visit(total: Array, first: Any) -> tuple[Array, None]:
        length = jnp.minimum(size, width - first)
        return lax.cond(
            length > 0, lambda: step(total, *columns.run(first, length, size)), lambda: total
        ), None

    return lax.scan(visit, start, np.arange(0, most, size))[0]


def _padded(columns: Columns, most: int) -> int:
    """A run may reach past the widest fit, into columns that it has set to zero."""
    return most if columns.features is None else columns.features.width + 1


def transposed_by_runs(columns: Columns, duals: Array, width: Any, most: int) -> Array:
    """duals @ columns[:, :width], padded with zeros to `most` columns. The width may be traced."""

    def add(total: Array, block: Array, offset: Array) -> Array:
        before = lax.dynamic_slice_in_dim(total, offset, block.shape[1], axis=1)
        return lax.dynamic_update_slice_in_dim(total, before + duals @ block, offset, axis=1)

    return _over_runs(
        columns, width, most, add, jnp.zeros((len(duals), _padded(columns, most)), duals.dtype)
    )[:, :most]


def product_by_runs(columns: Columns, coef: Array, width: Any) -> Array:
    """coef[:, :width] @ columns[:, :width].T."""
    most = coef.shape[1]
    coef = jnp.pad(coef, ((0, 0), (0, _padded(columns, most) - most)))

    def add(total: Array, block: Array, offset: Array) -> Array:
        return total + lax.dynamic_slice_in_dim(coef, offset, block.shape[1], axis=1) @ block.T

    return _over_runs(columns, width, most, add, jnp.zeros((len(coef), len(columns)), coef.dtype))


def _staircase(widths: np.ndarray) -> list[tuple[int, int, int]]:
    """Three steps that cover each row up to its width: (first row, first column, last column)."""
    ends = np.unique(widths[(np.arange(1, 4) * len(widths) - 1) // 3]).tolist()
    return [
        (int(np.searchsorted(widths, low, "right")), low, high)
        for low, high in itertools.pairwise([0, *ends])
    ]


def transposed_product(columns: Columns, duals: Array, widths: np.ndarray) -> Array:
    """duals @ columns, with each row zero past its own width."""
    most = int(widths[-1])
    if columns.features is None:
        steps = [
            jnp.pad(duals[row:] @ columns.values[:, low:high], ((row, 0), (0, 0)))
            for row, low, high in _staircase(widths)
        ]
        coef = jnp.concatenate(steps, axis=1)
    else:
        coef = transposed_by_runs(columns, duals, most, most)
    return jnp.where(jnp.arange(most)[None] < widths[:, None], coef, 0)


def product(columns: Columns, coef: Array, widths: np.ndarray) -> Array:
    """coef @ columns.T, for rows that are zero past their own width."""
    if columns.features is not None:
        return product_by_runs(columns, coef, coef.shape[1])
    steps = [
        jnp.pad(coef[row:, low:high] @ columns.values[:, low:high].T, ((row, 0), (0, 0)))
        for row, low, high in _staircase(widths)
    ]
    return sum(steps[1:], steps[0])
