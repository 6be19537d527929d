"""Widths up to a little past the number of rows, from one QR.

Columns are taken in order. One that is independent of those before it extends the QR. One that is not
(a dead unit, a copy, any column once the rank is full) adds a null vector, and the minimum-norm fit is
the QR's fit with the null vectors projected out. Either way the coefficients change by one outer product.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from rfx._numerics import rarely, safe_sqrt
from rfx.solve._decompose import triangular_inverse
from rfx.solve._problem import default_cutoff
from rfx.solve._widths.common import Design, Fits, Score, running_scores, score_each, take, within_tolerance


def head_width(rows: int) -> int:
    """Far enough past the threshold that dead units are made up for and the conditioning has recovered."""
    return rows + max(32, rows // 4)


class Head(NamedTuple):
    basis: Array  # (rows, size): orthonormal, and the first `rank` columns span the design
    rank: Array
    columns: Array  # (terms,): the column that each term belongs to, or `width` for an unused term
    directions: Array  # (terms, terms): each term's change of the coefficients, which are in the same order
    gains: Array  # (terms, outputs)
    residuals: Array  # (size + 1,): the residual sum of squares at each rank
    ranks: Array  # (width,): at each width from 1
    trusted: Array  # (width,)


def factorise(x: Array, y: Array) -> Head:
    rows, width = x.shape
    size = min(rows, width)
    lengths = jnp.linalg.norm(lax.stop_gradient(x), axis=0)
    order, basis, rotated, rank = _independent_first(x, lengths)
    slot = jnp.arange(size)
    used = slot < rank
    position = jnp.argsort(order)
    independent = position < rank
    ranks = jnp.cumsum(independent, dtype=jnp.int32)
    triangle = jnp.where(used[:, None] & used[None], rotated[:, :size], jnp.eye(size, dtype=x.dtype))
    inverse = jnp.where(used[None], triangular_inverse(triangle), 0)

    capacity = min(width, 2 * (head_width(rows) - rows))
    null_columns = jnp.argsort(independent, stable=True)[:capacity]
    is_null = jnp.arange(capacity) < width - rank
    coordinates = jnp.where(is_null[None], rotated[:, position[null_columns]], 0)
    explained = jnp.where(slot[:, None] < ranks[null_columns][None], coordinates, 0)
    null, _ = jnp.linalg.qr(jnp.concatenate([-inverse @ explained, jnp.eye(capacity, dtype=x.dtype)]))
    columns = jnp.concatenate([jnp.where(used, order[:size], width), jnp.where(is_null, null_columns, width)])

    overlap = null[:size].T @ inverse
    null_came_first = columns[size:, None] < columns[None, :size]
    extended = jnp.pad(inverse, ((0, capacity), (0, 0))) - null @ jnp.where(null_came_first, overlap, 0)
    removed = jnp.where(null_came_first, 0, overlap)
    projected = basis.T @ y
    outside = jnp.sum((y - basis @ projected) ** 2) if rows > width else 0
    residuals = jnp.append(lax.cumsum(jnp.sum(projected**2, axis=1), reverse=True), 0) + outside

    def by_width(basic: Array, of_null: Array) -> Array:
        steps = jnp.zeros(width + 1, x.dtype).at[columns].add(jnp.concatenate([basic, of_null]))
        return lax.stop_gradient(safe_sqrt(jnp.cumsum(steps[:-1])))

    # The Frobenius norm of the pseudo-inverse, with and without the null vectors projected out.
    inverse_norm = by_width(jnp.sum(extended**2, axis=0), -jnp.sum(removed**2, axis=1))
    worst_inverse_norm = by_width(jnp.sum(inverse**2, axis=0), jnp.zeros(capacity, x.dtype))
    leak = jnp.sum(((coordinates - explained) @ null[size:]) ** 2, axis=0)
    discarded = by_width(jnp.zeros(size, x.dtype), leak)  # bounds the singular values taken as zero
    widths = jnp.arange(1, width + 1)
    upper, lower = norm_bounds(lengths, rows)
    cutoff = default_cutoff(rows, widths, x.dtype)
    trusted = (
        (widths - ranks <= capacity)
        & (discarded <= cutoff * lower)
        & (upper * worst_inverse_norm * cutoff < 1)
        & within_tolerance(lower * worst_inverse_norm, lower * inverse_norm)
    )
    directions = jnp.concatenate([extended, null], axis=1)
    gains = jnp.concatenate([projected, -removed @ projected])
    return Head(basis, rank, columns, directions, gains, residuals, ranks, trusted)


def norm_bounds(lengths: Array, rows: int) -> tuple[Array, Array]:
    """Upper and lower bounds on the largest singular value at each width, from the columns' lengths."""
    upper = jnp.sqrt(jnp.cumsum(lengths**2))
    return upper, jnp.maximum(lax.cummax(lengths), upper / rows**0.5)


def _independent_first(x: Array, lengths: Array) -> tuple[Array, Array, Array, Array]:
    """An order with the independent columns first, its QR, and their count.

    The choice only has to be right usually: `factorise` checks the outcome against the cut-off.
    """
    rows, width = x.shape
    size = min(rows, width)
    tiny = jnp.finfo(x.dtype).eps ** 0.7 * lengths.max()

    def qr(matrix: Array, dependent: Array) -> tuple[Array, Array, Array, Array]:
        order = jnp.argsort(dependent, stable=True)
        basis, triangle = jnp.linalg.qr(matrix[:, order[:size]])
        rotated = jnp.concatenate([triangle, basis.T @ matrix[:, order[size:]]], axis=1)
        return order, basis, rotated, jnp.minimum(size, jnp.sum(~dependent)).astype(jnp.int32)

    def newly_dependent(order: Array, rotated: Array, rank: Array) -> Array:
        collapsed = (jnp.abs(jnp.diagonal(rotated)) <= tiny) & (jnp.arange(size) < rank)
        first = jnp.argmax(collapsed)
        # Columns that lie in the span of those before the first collapse go too, to save passes.
        beyond = jnp.linalg.norm(jnp.where(jnp.arange(size)[:, None] >= first, rotated, 0), axis=0)
        spanned = collapsed.any() & (jnp.arange(width) >= first) & (beyond <= tiny)
        return (jnp.pad(collapsed, (0, width - size)) | spanned)[jnp.argsort(order)]

    def another_pass(state: tuple) -> tuple:
        dependent = state[0] | state[1]
        order, basis, rotated, rank = qr(lax.stop_gradient(x), dependent)
        return dependent, newly_dependent(order, rotated, rank), (order, basis, rotated, rank)

    dead = lengths <= tiny
    first_try = qr(x, dead)
    constant = lax.stop_gradient(first_try)
    found = newly_dependent(constant[0], constant[2], constant[3])

    def repeat() -> tuple[Array, Array, Array, Array]:
        order, basis, rotated, rank = lax.while_loop(
            lambda s: s[1].any(), another_pass, (dead, found, constant)
        )[2]
        # The loop hides x from derivatives, which do not exist at a change of rank: make them NaN, not wrong.
        return order, basis, rotated + jnp.sqrt(jnp.sum(x - lax.stop_gradient(x))), rank

    return rarely(found.any(), repeat, first_try)


def fits(head: Head, design: Design, widths: np.ndarray, score: Score) -> Fits:
    width = len(head.ranks)
    test = design.test[:, jnp.minimum(head.columns, width - 1)]
    outputs = design.y.shape[1]
    if len(widths) * outputs <= width:
        gains = jnp.where(head.columns[None, None] < widths[:, None, None], head.gains.T[None], 0)
        coef = gains @ head.directions.T
        scores, norms = score_each(score, coef @ test.T), jnp.sum(coef**2, axis=(1, 2))
    else:
        terms = jnp.argsort(head.columns)[: widths[-1]]
        directions, gains = head.directions.T[terms], head.gains[terms]
        start = jnp.zeros((outputs, len(test) + len(head.columns)), test.dtype)
        scores, norms = take(
            running_scores(
                lambda both: (score(both[: len(test)]), jnp.sum(both[len(test) :] ** 2)),
                start,
                jnp.concatenate([directions @ test.T, directions], axis=1),
                gains,
            )[1],
            widths - 1,
        )
    ranks = head.ranks[widths - 1]
    return Fits(scores, head.residuals[ranks] / len(design.y), norms, ranks)
