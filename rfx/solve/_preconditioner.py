"""The Cholesky factor of a ridge fit's matrix, estimated from some of its rows.

Falkon (Rudi et al. 2017) estimates it from the centres. Here the sample may be larger, and favours the rows
that few others resemble (Rudi et al. 2018), which a uniform sample misses and the iteration then pays for.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy.linalg
from jax import Array

from rfx._progress import Progress
from rfx._routes import on_cpu
from rfx.solve._decompose import probe
from rfx.solve._rows import Rows, Values

_BATCH_VALUES = 2**23
_FEWEST_BATCH_ROWS = 1024  # for a Gram matrix to be summed at full speed
_FEATURE_COST = (
    200  # to make and use one feature, beside its inner product; in operations of a matrix product
)
_PASSES = 3  # the sample is to cost about as much as this many passes over all rows
_FEWEST_ROWS_EACH, _MOST_ROWS_EACH = 3, 100  # in the sample, for each feature


class Basis(NamedTuple):
    """Features are `columns(x) @ inverse(whitening).T`. Passes apply that inverse to vectors, not to rows."""

    columns: Callable[[Array], Array]
    whitening: Values | None


class Sample(NamedTuple):
    places: Values
    shares: Values


class Preconditioner(NamedTuple):
    factor: Values
    jitter: Values  # added to the diagonal beside the ridge, so that rounding cannot stop the factorisation

    def solve(self, vectors: Values) -> Values:
        return solve_lower(self.factor, solve_lower(self.factor, vectors), transpose=True)

    def jitter_share(self) -> Values:
        """The largest share of the matrix, along any direction, that is jitter. It is 1 if singular."""
        root = self.jitter[:, None] ** 0.5
        vector: Values = probe(len(root), root.dtype)[:, None]
        for _ in range(4):
            vector = root * self.solve(root * vector / jnp.linalg.norm(vector))
        return jnp.linalg.norm(vector)


def solve_lower(factor: Values | None, vectors: Values, *, transpose: bool = False) -> Values:
    """None stands for the identity. On the host, SciPy does this without a copy of the factor."""
    if factor is None:
        return vectors
    linalg = scipy.linalg if isinstance(factor, np.ndarray) else jax.scipy.linalg
    return linalg.solve_triangular(factor, vectors, trans=int(transpose), lower=True, check_finite=False)


def sample_size(rows: Rows) -> int:
    """All rows, where a sample would save under half."""
    balanced = _PASSES * len(rows) * (2 * rows.x.shape[1] + _FEATURE_COST) // rows.width
    size = min(max(balanced, _FEWEST_ROWS_EACH * rows.width), _MOST_ROWS_EACH * rows.width)
    return len(rows) if len(rows) <= max(2 * size, _BATCH_VALUES // rows.width) else size


def sampled(rows: Rows, scores: Values, size: int) -> Sample:
    """Rows in proportion to their scores, with shares that keep sums unbiased. The same every time."""
    xp = jnp if rows.is_traced else np
    if size >= len(rows):
        return Sample(xp.arange(len(rows)), rows.shares)
    for _ in range(8):  # a row need not be drawn more than once
        scores = xp.minimum(scores, scores.sum() / size)
    ends = xp.cumsum(scores.astype(float))
    strata = (np.arange(size) + np.random.default_rng(0).random(size)) / size
    places = xp.minimum(xp.searchsorted(ends, strata * ends[-1]), len(rows) - 1)
    shares = rows.shares[places] * ends[-1] / (size * xp.where(scores[places] > 0, scores[places], 1))
    return Sample(places, shares.astype(rows.dtype))


def preconditioner(
    rows: Rows, basis: Basis, sample: Sample, centre: Values, ridge: Values, *, progress: bool
) -> Preconditioner:
    """For the sum of share·zzᵀ over the sample, plus the ridge, where z is the features less their centre."""
    on_host, count = on_cpu() and not rows.is_traced, len(sample.places)
    size = min(count, max(_FEWEST_BATCH_ROWS, _BATCH_VALUES // max(rows.width, rows.x.shape[1])))
    shape = (rows.width, rows.width)
    gram = np.zeros(shape, rows.dtype, order="F") if on_host else jnp.zeros(shape, rows.dtype)
    syrk = scipy.linalg.get_blas_funcs("syrk", dtype=rows.dtype)
    with Progress.of_a_fit(count, "rows of the preconditioner", shown=progress) as bar:
        for start in range(0, count, size):
            index = np.arange(start, start + size)
            shares = sample.shares[index % count] * (index < count)
            x = rows.x[sample.places[index % count]].astype(rows.dtype)
            block = solve_lower(basis.whitening, _weighted_columns(basis.columns, x, centre, shares, on_host))
            if on_host:  # in place, and only one triangle
                gram = syrk(1.0, block, 1.0, gram, lower=True, overwrite_c=True)
            else:
                gram = gram + block @ block.T
            bar.advance(min(size, count - start))
    info = np.finfo(rows.dtype)
    jitter = (2 * rows.width + 16) * info.eps * gram.diagonal() + info.tiny**0.5 * (gram.diagonal() == 0)
    if not isinstance(gram, np.ndarray):
        return Preconditioner(jnp.linalg.cholesky(gram + jnp.diag(jitter + ridge)), jitter)
    gram[np.diag_indices(rows.width)] += jitter + np.asarray(ridge)
    potrf = scipy.linalg.get_lapack_funcs("potrf", dtype=rows.dtype)
    factor, failed = potrf(gram, lower=True, overwrite_a=True, clean=False)
    return Preconditioner(factor * np.nan if failed else factor, jitter)


def _weighted_columns(
    columns: Callable[[Array], Array], x: Values, centre: Values, shares: Values, on_host: bool
) -> Values:
    """With a row for each feature."""
    block = _weighted_rows(columns, x, centre, shares)
    return (np.asarray(block) if on_host else block).T


@jax.jit
def _weighted_rows(columns: Callable[[Array], Array], x: Array, centre: Array, shares: Array) -> Array:
    return (columns(x) - centre[None]) * jnp.sqrt(shares)[:, None]
