"""Widths past the head, by updating an n × n Gram matrix.

The rows are first whitened so that the head's Gram matrix is the identity. That leaves the minimum-norm
fit as it was, and takes away the ill-conditioning that forming a Gram matrix would otherwise square.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.linalg import cho_solve

from rfx.solve._decompose import triangular_inverse
from rfx.solve._problem import default_cutoff
from rfx.solve._widths.common import (
    Design,
    Fits,
    Score,
    column_blocks,
    masked_run,
    pieces,
    running_scores,
    score_each,
    within_tolerance,
)
from rfx.solve._widths.head import Head, norm_bounds

_BLOCK = 128


class _Whitened(NamedTuple):
    head: Array  # (head width, rows): the head's columns, transposed and now orthonormal
    tail: Array  # (rows, later columns)
    y: Array


def fits(head: Head, design: Design, widths: np.ndarray, score: Score) -> tuple[Fits, Array]:
    """The fits at these widths, and whether each can be trusted."""
    rows, start = len(design.y), len(head.ranks)
    used = jnp.arange(rows) < head.rank
    basis, triangle = jnp.linalg.qr(design.train[:, :start].T @ head.basis)
    left_out = jnp.sum(lax.stop_gradient(jnp.where(used[:, None], 0, triangle)) ** 2)
    # Rows past the rank (repeated training rows) are left unscaled, and measure what leaks out of the span.
    triangle = jnp.where(used[:, None], triangle, jnp.eye(rows, dtype=triangle.dtype))
    whiten = (head.basis @ triangular_inverse(triangle)).T
    tail = whiten @ design.train[:, start:]
    whitened = _Whitened(
        jnp.where(used[None], basis, 0),
        jnp.where(used[:, None], tail, 0),
        jnp.where(used[:, None], whiten @ design.y, 0),
    )
    one_by_one = len(widths) * (design.y.shape[1] + rows // 12) > 2 * tail.shape[1]
    scores, norms = (_every_width if one_by_one else _few_widths)(
        whitened, design.test, widths - start, score
    )

    tail, train = lax.stop_gradient((tail, design.train))
    growth = 1 + jnp.cumsum(jnp.sum(jnp.where(used[:, None], tail**2, 0), axis=0))[widths - start - 1]
    leak = jnp.cumsum(jnp.sum(jnp.where(used[:, None], 0, tail**2), axis=0))[widths - start - 1]
    upper, lower = (bound[widths - 1] for bound in norm_bounds(jnp.linalg.norm(train, axis=0), rows))
    cutoff = default_cutoff(rows, widths, train.dtype)
    inverse_norm = jnp.linalg.norm(lax.stop_gradient(jnp.where(used[:, None], whiten, 0)))
    condition = lower * inverse_norm
    trusted = (
        (jnp.sqrt(leak + left_out) <= cutoff * lower)
        & (upper * inverse_norm * cutoff < 1)
        & within_tolerance(jnp.maximum(condition, growth), condition / jnp.sqrt(growth))
    )
    same = jnp.ones(len(widths), jnp.int32)
    return Fits(scores, same * head.residuals[head.rank] / rows, norms, same * head.rank), trusted


def _few_widths(whitened: _Whitened, test: Array, counts: np.ndarray, score: Score) -> tuple[Any, Array]:
    """Add runs of columns to the Gram matrix, and factorise it only at the widths asked for."""
    head, tail, y = whitened
    size = int(np.clip(np.median(np.diff(counts, prepend=0)), 1, tail.shape[1]))
    firsts, lengths, last_runs = pieces(counts, 0, size)

    def add_run(gram: Array, run: Any) -> tuple[Array, Array]:
        columns = masked_run(tail, run[0], run[1], size)
        gram = gram + columns @ columns.T

        def solve() -> Array:
            return cho_solve((lax.linalg.cholesky(gram, symmetrize_input=False), True), y).T

        return gram, lax.cond(run[2], solve, lambda: jnp.zeros_like(y.T))

    wanted = np.isin(np.arange(len(firsts)), last_runs)
    duals = lax.scan(add_run, jnp.eye(len(y), dtype=y.dtype), (firsts, lengths, wanted))[1][last_runs]
    later = jnp.where(jnp.arange(tail.shape[1])[None, None] < counts[:, None, None], duals @ tail, 0)
    coef = jnp.concatenate([duals @ head.T, later], axis=2)
    return score_each(score, coef @ test.T), jnp.sum(coef**2, axis=(1, 2))


def _every_width(whitened: _Whitened, test: Array, counts: np.ndarray, score: Score) -> tuple[Any, Array]:
    """Woodbury's identity a block at a time: each further column adds one outer product to the prediction."""
    head, tail, y = whitened
    size = min(_BLOCK, tail.shape[1])
    predictor = head.T @ test[:, : len(head)].T  # (rows, test rows): predictions are y.T @ predictor

    def add_block(state: Any, block: tuple[Array, Array]) -> tuple[Any, Any]:
        inverse_gram, predictor, prediction = state
        columns, test_columns = block[0].T, block[1].T
        solved = columns @ inverse_gram
        factor = jnp.linalg.cholesky(jnp.eye(size, dtype=y.dtype) + solved @ columns.T)
        decorrelate = triangular_inverse(factor, lower=True)
        updates, surprises = decorrelate @ solved, decorrelate @ (test_columns - columns @ predictor)
        gains = updates @ y
        prediction, scores = running_scores(score, prediction, surprises, gains)
        state = (inverse_gram - updates.T @ updates, predictor + updates.T @ surprises, prediction)
        return state, (scores, jnp.sum(gains**2, axis=1))

    start = (jnp.eye(len(y), dtype=y.dtype), predictor, y.T @ predictor)
    blocks = (column_blocks(tail, size), column_blocks(test[:, len(head) :], size))
    scores, drops = lax.scan(add_block, start, blocks)[1]
    picked = jax.tree.map(lambda leaf: leaf[(counts - 1) // size, (counts - 1) % size], scores)
    return picked, jnp.sum(y**2) - jnp.cumsum(drops.ravel())[counts - 1]
