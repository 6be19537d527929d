"""Least squares for more rows than fit in memory."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from rfx._errors import UsageError, is_number
from rfx._numerics import is_traced, keeps_precision
from rfx._routes import on_cpu
from rfx.solve._gram import Sums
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
    state: tuple[ArrayLike, ArrayLike] | None = None
    rows, shapes = 0, None
    sums = Sums(ridge) if cutoff is None and is_number(ridge) and ridge > 0 and on_cpu() else None
    for number, batch in enumerate(batches):
        if len(batch) not in (2, 3):
            raise UsageError(f"Batch {number} must be (x, y) or (x, y, weights), not {len(batch)} items.")
        x, y, *weights = batch
        x = x if features is None else features(x)
        seen = (jnp.shape(x)[1:], jnp.shape(y)[1:])
        if seen != (shapes := shapes or seen):
            raise UsageError(f"Batch {number} has rows of shapes {seen}, but the first had {shapes}.")
        rows += len(x)
        if sums and sums.add(x, y, *weights):
            continue
        if sums and sums.rows:
            state = sums.as_factor(), np.int32(0)
        state, sums = _absorb(state, x, y, ridge, *weights), None
    if shapes is None:
        raise UsageError("There were no batches: an iterator can be read only once.")
    if sums:
        fit = sums.fit(intercept, features is None)
    else:
        fit = _finish(state, rows, shapes[0][0], ridge, intercept, features is None, cutoff)
    return fit if shapes[1] else one_output(fit)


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
