"""What the parts of a width path exchange."""

import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

Score = Callable[[Array], Any]  # from one width's (test rows, outputs) predictions to any pytree


class Design(NamedTuple):
    """Columns that share a scale: a fit at width D uses the first D."""

    train: Array
    y: Array
    test: Array


class Fits(NamedTuple):
    """One leading entry for each width."""

    test: Any
    train_loss: Array
    squared_norm: Array
    rank: Array
    loo: Array | None = None
    gcv: Array | None = None


def concatenate(parts: list[Any]) -> Any:
    return jax.tree.map(lambda *leaves: jnp.concatenate(leaves), *parts)


def take(tree: Any, indices: Any) -> Any:
    return jax.tree.map(lambda leaf: leaf[indices], tree)


def column_blocks(matrix: Array, size: int) -> Array:
    """(blocks, rows, size), with zero columns added at the end."""
    padded = jnp.pad(matrix, ((0, 0), (0, -matrix.shape[1] % size)))
    return padded.reshape(len(matrix), padded.shape[1] // size, size).transpose(1, 0, 2)


def score_each(score: Score, predictions: Array) -> Any:
    """Score (widths, outputs, test rows) predictions."""
    return lax.map(lambda one: score(one.T), predictions)


def running_scores(score: Score, start: Array, columns: Array, gains: Array) -> tuple[Array, Any]:
    """Add the outer products of the rows of `gains` and `columns` to `start`, scoring every partial sum.

    Predictions are (outputs, test rows) here, so that the long axis is the one that vectorises.
    """

    def step(total: Array, term: tuple[Array, Array]) -> tuple[Array, Any]:
        total = total + term[1][:, None] * term[0][None]
        return total, score(total.T)

    return lax.scan(step, start, (columns, gains))


def pieces(widths: np.ndarray, start: int, size: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Cut the columns from `start` into runs of at most `size` that end at every width.

    Returns each run's first column and its length, and for each width the run that ends there.
    """
    edges = [start, *widths.tolist()]
    firsts = np.concatenate([np.arange(low, high, size) for low, high in itertools.pairwise(edges)])
    ends = np.append(firsts[1:], edges[-1])
    return firsts, ends - firsts, np.searchsorted(ends, widths)


def masked_run(matrix: Array, first: Array, length: Array, size: int) -> Array:
    """`size` columns that hold the run's, and zeros elsewhere."""
    offset = jnp.minimum(first, matrix.shape[1] - size)
    index = offset + jnp.arange(size)
    inside = (index >= first) & (index < first + length)
    return jnp.where(inside[None], lax.dynamic_slice_in_dim(matrix, offset, size, axis=1), 0)


def within_tolerance(amplification: Array, condition: Array) -> Array:
    """Whether a route that amplifies rounding this much may stand in for an SVD at this condition number.

    It may if it keeps over half the digits (nine in float64), or loses few more than the SVD would.
    """
    eps = jnp.finfo(amplification.dtype).eps
    return amplification <= jnp.maximum(eps**-0.45, condition * jnp.where(condition > eps**-0.45, 1e3, 30))
