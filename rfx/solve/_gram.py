"""Ridge regression from a Gram matrix, for tall problems whose ridge makes up for squaring them.

The Gram matrix is rounded by about eps times its trace, and the penalty is a floor under its eigenvalues. So
their ratio bounds the digits that are lost, and it is known before anything is solved. The sums are made by
BLAS, which unlike XLA does only half of a symmetric product.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
import scipy.linalg

from rfx.solve._lstsq import METHODS, Fit
from rfx.solve._widths.common import safe_amplification

_EPS = np.finfo(float).eps


class Sums(NamedTuple):
    """Of weighted rows, in float64. The side columns are [1 | y]."""

    inner: np.ndarray  # xᵀx
    cross: np.ndarray  # xᵀ side
    side: np.ndarray  # sideᵀ side
    rows: int


def added(sums: Sums | None, x: np.ndarray, y: np.ndarray, weights: np.ndarray | None) -> Sums:
    x, side = x.astype(float, copy=False), np.column_stack([np.ones(len(x)), y])
    with np.errstate(all="ignore"):  # what is not finite is not vouched for
        if weights is not None:
            root = np.sqrt(weights)[:, None]
            x, side = root * x, root * side
        new = Sums(x.T @ x, x.T @ side, side.T @ side, len(x))
        return Sums(*(part + earlier for part, earlier in zip(new, sums, strict=True))) if sums else new


def vouches(sums: Sums, ridge: float) -> bool:
    """Whether the fit keeps about nine digits. More rows only raise the penalty, so this stays true of these."""
    is_sound = np.isfinite(sums.side).all() and sums.side[0, 0] > 0
    return bool(is_sound and np.trace(sums.inner) <= safe_amplification(np.float64) * sums.rows * ridge)


def as_factor(sums: Sums) -> np.ndarray:
    """Rows with the same Gram matrix as [1 | x | y], from which a QR can go on."""
    columns = len(sums.inner)
    order = [columns, *range(columns), *range(columns + 1, columns + len(sums.side))]
    gram = np.block([[sums.inner, sums.cross], [sums.cross.T, sums.side]])[np.ix_(order, order)]
    lengths = np.sqrt(np.diagonal(gram))
    lengths[lengths == 0] = 1
    values, vectors = np.linalg.eigh(gram / np.outer(lengths, lengths))
    kept = values > _EPS * values[-1]
    return (vectors[:, kept] * np.sqrt(values[kept])).T * lengths


def fit(sums: Sums, ridge: float, intercept: bool, equilibrate: bool, dtype: np.dtype) -> Fit:
    total, columns = sums.side[0, 0], len(sums.inner)
    x_mean, y_mean = intercept * sums.cross[:, 0] / total, intercept * sums.side[0, 1:] / total
    gram = sums.inner - total * np.outer(x_mean, x_mean)
    factor = scipy.linalg.cho_factor(gram + sums.rows * ridge * np.eye(columns), check_finite=False)
    coef = scipy.linalg.cho_solve(factor, sums.cross[:, 1:] - total * np.outer(x_mean, y_mean))

    squares = np.diagonal(sums.inner)
    lengths = np.sqrt(np.where(squares > 0, squares, 1)) if equilibrate else np.ones(columns)
    values = scipy.linalg.eigvalsh(gram / np.outer(lengths, lengths), check_finite=False)
    # Eigenvalues are squared singular values, so the rank is resolved to half as many digits as by a QR.
    cutoff = np.sqrt(_EPS * columns)
    kept = values[values > max(cutoff**2 * values[-1], _EPS * np.sum(squares / lengths**2))]
    return Fit(
        coef=jnp.asarray(coef, dtype),
        intercept=jnp.asarray(y_mean - x_mean @ coef, dtype),
        rank=jnp.int32(len(kept)),
        condition=jnp.asarray(np.sqrt(kept[-1] / kept[0]) if len(kept) else 1, dtype),
        cutoff=jnp.asarray(cutoff, dtype),
        equilibrated=jnp.bool_(equilibrate),
        method_code=jnp.int32(METHODS.index("gram")),
        status_code=jnp.int32(0),
    )
