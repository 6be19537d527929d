"""Every width: each further column changes the predictions by one outer product.

Past the head, the rows are first whitened so that the head's Gram matrix is the identity. That leaves the
minimum-norm fit as it was, and removes the ill-conditioning that a Gram matrix would otherwise square.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from rfx._numerics import safe_sqrt, transposed
from rfx._routes import on_cpu
from rfx.solve._decompose import largest_singular_value, triangular_inverse
from rfx.solve._problem import default_cutoff
from rfx.solve._widths.common import (
    Design,
    Fits,
    Score,
    concatenate,
    is_harmless,
    replaced,
    take,
    within_tolerance,
)
from rfx.solve._widths.head import Head, factorise, head_width, norm_bounds

_BLOCK = 96
_SMALL_WIDTH = 128  # up to here, more null vectors in the head cost less than setting up the far part
_SMALL_SUMS = 2**16  # partial sums that fit in cache are made all at once


def fits(design: Design, widths: np.ndarray, score: Score, many_repeats: bool) -> tuple[Fits, Array]:
    """The fits, and whether each can be trusted."""
    train, y, test = design.train.values, design.y, design.test.values
    rows, boundary = len(y), head_width(len(y))
    spare = boundary - rows
    if widths[-1] <= max(boundary, _SMALL_WIDTH):
        boundary = int(widths[-1])
    near, far = widths[widths <= boundary], widths[widths > boundary]
    past = near[(near > spare) & many_repeats]
    # The whitening needs Q itself, which the QR gives as Qᵀ times the identity.
    targets = jnp.concatenate([y, jnp.eye(rows, dtype=y.dtype)], axis=1) if far.size or past.size else y
    head = factorise(train[:, :boundary], targets, design.distinct)
    parts = [_near(head, y, test, near, score)] if near.size else []
    if past.size:  # repeats bring the threshold forward, and these widths may lie far past it
        start, base = len(near) - len(past), design.distinct + spare
        needed = ~parts[0][1][start:] & (past > base)
        parts[0] = replaced(
            parts[0], start, needed, lambda: _far(head, design.held(boundary), past, score, spare, base)
        )
    return concatenate(parts + ([_far(head, design, far, score, boundary, boundary)] if far.size else []))


def _running_scores(score: Score, start: Array, columns: Array, gains: Array) -> tuple[Array, Any]:
    """Add the outer products of the rows of `gains` and `columns` to `start`, scoring every partial sum.

    Predictions are (outputs, test rows) here, so that the long axis is the one that vectorises.
    """
    if len(gains) * start.size <= _SMALL_SUMS or not on_cpu():
        lower = jnp.tri(len(gains), dtype=gains.dtype)
        sums = start[None] + (lower[:, None] * gains.T[None]) @ columns
        return sums[-1], jax.vmap(lambda total: score(total.T))(sums)

    def step(total: Array, term: tuple[Array, Array]) -> tuple[Array, Any]:
        total = total + term[1][:, None] * term[0][None]
        return total, score(total.T)

    return lax.scan(step, start, (columns, gains))


def _near(head: Head, y: Array, test: Array, widths: np.ndarray, score: Score) -> tuple[Fits, Array]:
    size, width = len(head.triangle), len(head.ranks)
    inverse = jnp.where((head.columns[:size] < width)[None], triangular_inverse(head.triangle), 0)
    overlap = transposed(head.null[:size]) @ inverse
    null_came_first = head.columns[size:, None] < head.columns[None, :size]
    extended = jnp.pad(inverse, ((0, len(overlap)), (0, 0))) - head.null @ jnp.where(
        null_came_first, overlap, 0
    )
    removed = jnp.where(null_came_first, 0, overlap)
    squared_norms = (
        jnp.sum(inverse**2, axis=0),
        jnp.concatenate([jnp.sum(extended**2, axis=0), -jnp.sum(removed**2, axis=1)]),
    )
    triangle_inverse, pseudo_inverse = (
        safe_sqrt(head.by_width(terms))[widths - 1] for terms in squared_norms
    )

    # Each column's term: a direction in the coefficients, times a gain for each output.
    # Columns past the capacity for null vectors get a last term of zeros.
    projected = head.rotated[:size, : y.shape[1]]
    terms = (
        jnp.full(width + 1, len(head.columns), jnp.int32)
        .at[head.columns]
        .set(jnp.arange(len(head.columns), dtype=jnp.int32))[: widths[-1]]
    )
    directions = jnp.pad(jnp.concatenate([extended.T, head.null.T]), (0, 1))[terms][:, terms]
    gains = jnp.concatenate([projected, -removed @ projected, 0 * projected[:1]])[terms]

    def sums(scored: Score, columns: Array) -> Any:
        return take(
            _running_scores(scored, jnp.zeros((y.shape[1], columns.shape[1]), y.dtype), columns, gains)[1],
            widths - 1,
        )

    scores, norms = (
        sums(score, directions @ test[:, : widths[-1]].T),
        sums(lambda coef: jnp.sum(coef**2), directions),
    )
    trusted = head.trusted(widths, len(y), triangle_inverse, pseudo_inverse)
    return Fits(scores, head.train_loss(widths, y), safe_sqrt(norms), head.ranks[widths - 1]), trusted


def _far(
    head: Head, design: Design, widths: np.ndarray, score: Score, start: int, base: Array | int
) -> tuple[Fits, Array]:
    """The first `base` columns, at least `start`, whiten the rows. The others are added in turn."""
    train, y, test = design.train.values, design.y, design.test.values
    rows, end = len(y), len(head.ranks)
    first, rest, test_rest = train[:, :end], train[:, start:], test[:, start:]
    if start < end:
        first = jnp.where(jnp.arange(end)[None] < base, first, 0)
        rest, test_rest = (
            jnp.where(jnp.arange(start, train.shape[1])[None] < base, 0, part) for part in (rest, test_rest)
        )
    used, rotation = (jnp.arange(rows) < head.ranks[-1])[:, None], head.rotated[:, y.shape[1] :]
    basis, triangle = jnp.linalg.qr(jnp.pad((rotation @ first).T, ((0, max(0, rows - end)), (0, 0))))
    left_out = jnp.sum(lax.stop_gradient(jnp.where(used, 0, triangle)) ** 2)
    # Rows past the rank (repeated training rows) are left unscaled, and measure what leaks out of the span.
    whiten = (
        transposed(triangular_inverse(jnp.where(used, triangle, jnp.eye(rows, dtype=y.dtype)))) @ rotation
    )
    tail, places = whiten @ rest, widths - start - 1
    predictor = jnp.where(used, transposed(basis[:end]) @ test[:, :end].T, 0)
    scores, norms = _woodbury(
        jnp.where(used, tail, 0), jnp.where(used, whiten @ y, 0), predictor, test_rest, places, score
    )

    tail, train, whiten = lax.stop_gradient((tail, train, whiten))
    growth, leak = (
        jnp.cumsum(jnp.sum(jnp.where(part, tail**2, 0), axis=0))[places] for part in (used, ~used)
    )
    # That sum bounds the whitened Gram matrix's growth, but loosely enough to fail every float32 fit.
    largest = jnp.nan_to_num(largest_singular_value(jnp.where(used, tail, 0)), nan=jnp.inf)
    growth = jnp.minimum(growth, 1.5 * largest**2)
    upper, lower = (bound[widths - 1] for bound in norm_bounds(jnp.linalg.norm(train, axis=0), rows))
    cutoff, inverse_norm = default_cutoff(rows, widths, y.dtype), jnp.linalg.norm(jnp.where(used, whiten, 0))
    discarded = jnp.sqrt(leak + left_out)
    trusted = (
        (discarded <= cutoff * lower)
        & is_harmless(discarded, inverse_norm)
        & (upper * inverse_norm * cutoff < 1)
        & within_tolerance(
            jnp.maximum(lower * inverse_norm, growth), lower * inverse_norm / jnp.sqrt(1 + growth)
        )
    )
    last = np.full(len(widths), end)
    return Fits(scores, head.train_loss(last, y), safe_sqrt(norms), head.ranks[last - 1]), trusted


def _blocks(matrix: Array, size: int) -> Array:
    """The columns as (blocks, size, rows), with zero columns added at the end."""
    return jnp.pad(matrix.T, ((0, -matrix.shape[1] % size), (0, 0))).reshape(
        -(-matrix.shape[1] // size), size, len(matrix)
    )


def _woodbury(
    tail: Array, y: Array, predictor: Array, test: Array, places: np.ndarray, score: Score
) -> tuple[Any, Array]:
    """Woodbury's identity a block at a time, from a Gram matrix of I and the predictions y.T @ predictor."""
    size = min(_BLOCK, tail.shape[1])

    def add_block(state: Any, block: tuple[Array, Array]) -> tuple[Any, Any]:
        inverse_gram, predictor, prediction = state
        columns, test_columns = block
        solved = columns @ inverse_gram
        factor = jnp.linalg.cholesky(jnp.eye(size, dtype=y.dtype) + solved @ columns.T)
        decorrelate = triangular_inverse(factor, lower=True)
        updates, surprises = decorrelate @ solved, decorrelate @ (test_columns - columns @ predictor)
        gains = updates @ y
        prediction, scores = _running_scores(score, prediction, surprises, gains)
        directions = transposed(updates)
        state = (inverse_gram - directions @ updates, predictor + directions @ surprises, prediction)
        return state, (scores, jnp.sum(gains**2, axis=1))

    start = (jnp.eye(len(y), dtype=y.dtype), predictor, y.T @ predictor)
    scores, drops = lax.scan(add_block, start, (_blocks(tail, size), _blocks(test, size)))[1]
    return take(scores, (places // size, places % size)), jnp.sum(y**2) - jnp.cumsum(drops.ravel())[places]
