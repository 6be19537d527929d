"""Least squares for more rows than fit in memory."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from rfx._errors import UsageError, is_number
from rfx._numerics import as_numpy, is_traced, keeps_precision
from rfx._routes import on_cpu
from rfx.solve import _gram
from rfx.solve._lstsq import Fit, checked_cutoff, fit_weighted, one_output
from rfx.solve._problem import (
    Weighted,
    checked_problem,
    column_lengths,
    default_cutoff,
    if_ok,
    single_ridge,
    weighted,
)

_GRAM_COLUMNS = 128


def streaming_lstsq(
    batches: Iterable[Sequence[Any]],
    ridge: Any = 0.0,
    *,
    features: Callable[[Any], Any] | None = None,
    intercept: bool = False,
    cutoff: float | None = None,
) -> Fit:
    """`lstsq` on batches `(x, y)` or `(x, y, weights)`, holding one batch and one triangular factor.

    `features` is applied to each `x`; its columns share a scale, so they are not equilibrated.

    With a ridge and at least 128 columns, a CPU sums a Gram matrix instead, which is several times quicker,
    for as long as the ridge is large enough to leave about nine digits. The fit's `method` is then "gram".
    """
    state, sums, rows, shapes = None, None, 0, None
    may_sum = cutoff is None and is_number(ridge) and ridge > 0 and on_cpu()
    for number, batch in enumerate(batches):
        if len(batch) not in (2, 3):
            raise UsageError(f"Batch {number} must be (x, y) or (x, y, weights), not {len(batch)} items.")
        x, y, *weights = batch
        x = x if features is None else features(x)
        seen = (jnp.shape(x)[1:], jnp.shape(y)[1:])
        if seen != (shapes := shapes or seen):
            raise UsageError(f"Batch {number} has rows of shapes {seen}, but the first had {shapes}.")
        rows += len(x)
        if may_sum and state is None and (plain := _plain_arrays(x, y, *weights)):
            more = _gram.added(sums, *plain)
            if _gram.vouches(more, ridge):
                sums, like = more, np.zeros(1, np.result_type(plain[0].dtype, *_float_types(plain[1])))
                continue
        if sums:
            state, sums = (_gram.as_factor(sums).astype(like.dtype), np.int32(0)), None
        state = _absorb(state, x, y, ridge, *weights)
    if shapes is None:
        raise UsageError("There were no batches: an iterator can be read only once.")
    if sums:
        fit = keeps_precision(lambda like: _gram.fit(sums, ridge, intercept, features is None, like.dtype))(
            like
        )
    else:
        fit = _finish(state, rows, shapes[0][0], ridge, intercept, features is None, cutoff)
    return fit if shapes[1] else one_output(fit)


def _plain_arrays(
    x: object, y: object, weights: object = None
) -> tuple[np.ndarray, np.ndarray, np.ndarray | None] | None:
    """The batch in NumPy, if it is wide enough to gain and well formed. The QR's checks name any fault."""
    if is_traced(x, y, weights, jnp.zeros(1)):
        return None
    design, targets = as_numpy(x), as_numpy(y)
    row_weights = None if weights is None else as_numpy(weights)
    well_formed = (
        design.ndim == 2
        and design.dtype in (np.float32, np.float64)
        and targets.dtype.kind in "biuf"
        and targets.ndim in (1, 2)
        and len(targets) == len(design)
        and (
            row_weights is None or (row_weights.dtype.kind in "biuf" and row_weights.shape == (len(design),))
        )
    )
    return (design, targets, row_weights) if well_formed and design.shape[1] >= _GRAM_COLUMNS else None


def _float_types(array: np.ndarray) -> list[np.dtype]:
    return [array.dtype] if array.dtype.kind == "f" else []


@keeps_precision
def _absorb(state: Any, x: Any, y: Any, ridge: Any, weights: Any = None) -> tuple[Array, Array]:
    """The R of a QR of [1 | x | y] over all rows so far, and the worst status."""
    problem, _ = checked_problem(x, y, ridge, weights)
    single_ridge(problem)
    rows = weighted(problem, intercept=False)
    stacked = jnp.concatenate(
        [jnp.sqrt(if_ok(problem.status, problem.weights, 0))[:, None], rows.x, rows.y], 1
    )
    factor, status = state or (jnp.zeros((0, stacked.shape[1]), stacked.dtype), problem.status)
    return jnp.linalg.qr(jnp.concatenate([factor, stacked]), mode="r"), jnp.maximum(status, problem.status)


@keeps_precision
def _finish(
    state: Any, rows: int, columns: int, ridge: Any, intercept: bool, equilibrate: bool, cutoff: Any
) -> Fit:
    factor, status = jnp.asarray(state[0]), jnp.asarray(state[1])
    # The first row holds the column means; the rows below it are the centred problem.
    means = intercept * factor[:1] / factor[0, 0]
    body = factor.at[0].multiply(not intercept)
    x, y = slice(1, columns + 1), slice(columns + 1, None)
    reduced = Weighted(body[:, x], body[:, y], means[:, x], means[:, y], column_lengths(factor[:, x]))
    penalty = jnp.asarray(rows * ridge, factor.dtype) if is_traced(ridge) or ridge != 0 else None
    cutoff = default_cutoff(rows, columns, factor.dtype) if cutoff is None else checked_cutoff(cutoff, factor)
    return fit_weighted(reduced, penalty, cutoff, equilibrate, status)[0]
