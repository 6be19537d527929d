"""Least squares and ridge regression for one design."""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.linalg import solve_triangular

from rfx._numerics import decode, is_traced, keeps_precision, lengths, pytree, require
from rfx.solve._decompose import Decomposition, decompose, penalised_qr
from rfx.solve._problem import (
    STATUSES,
    Problem,
    Weighted,
    checked_problem,
    default_cutoff,
    heaviest_first,
    if_ok,
    single_ridge,
    weighted,
    with_overflow,
)
from rfx.solve._units import Units, in_own_units

METHODS = ("qr", "svd", "cholesky", "eigh", "gram")
FIT_STATUSES = (*STATUSES, "overflow")


@pytree
class Fit:
    """A linear fit, and how it was found.

    Attributes:
        coef: `(columns,)` or `(columns, outputs)`; NaN unless `status` is "ok".
        intercept: zero unless one was asked for.
        rank: the design's numerical rank, after centring if there is an intercept.
        condition: an estimate of the largest over the smallest singular value that was kept.
        cutoff: singular values below this share of the largest were treated as zero.
        equilibrated: whether rank and condition refer to columns scaled to unit length.
        se, intercept_se: standard errors, if they were asked for.
    """

    coef: Array
    intercept: Array
    rank: Array
    condition: Array
    cutoff: Array
    equilibrated: Array
    method_code: Array
    status_code: Array
    se: Array | None = None
    intercept_se: Array | None = None

    @property
    def method(self) -> Any:
        """The factorisation that decided the rank, such as "qr", "svd" or "gram"."""
        return decode(METHODS, self.method_code)

    @property
    def status(self) -> Any:
        """ "ok"; "overflow" if the precision cannot hold the fit; or a fault in traced input."""
        return decode(FIT_STATUSES, self.status_code)

    @property
    def dtype(self) -> Any:
        return self.coef.dtype


@keeps_precision
def lstsq(
    x: Any,
    y: Any,
    ridge: Any = 0.0,
    weights: Any = None,
    *,
    intercept: bool = False,
    equilibrate: bool = True,
    cutoff: float | None = None,
    standard_errors: bool = False,
) -> Fit:
    """Minimise mean(weights·|y − x a|²) + ridge·|a|²; among equal fits, take the least |a|.

    scikit-learn's `alpha` is `len(x) * ridge`.

    Args:
        intercept: add an unpenalised intercept, which also stays out of the minimum norm.
        equilibrate: decide the rank on columns scaled to unit length, so that units cannot hide a
            direction. Turn it off where columns share a scale and one may be pure rounding noise.
        cutoff: treat singular values below this share of the largest as zero.
        standard_errors: also estimate the coefficients' SEs, for independent errors whose variance is
            inversely proportional to the weights. They are NaN where the fit interpolates.

    Examples:
        >>> x = np.random.default_rng(0).normal(size=(20, 3))
        >>> y = x @ [1.0, 2.0, 3.0]
        >>> fit = rfx.solve.lstsq(x, y)
        >>> fit.coef.round(6).tolist(), int(fit.rank)
        ([1.0, 2.0, 3.0], 3)
    """
    problem, vector = checked_problem(x, y, ridge, weights)
    single_ridge(problem)
    if weights is not None:
        problem = heaviest_first(problem)
    penalised = is_traced(ridge) or bool(ridge != 0)
    fit = _lstsq(
        problem, checked_cutoff(cutoff, problem.x), intercept, equilibrate, penalised, standard_errors
    )
    return one_output(fit) if vector else fit


def checked_cutoff(cutoff: Any, x: Array) -> Array:
    if cutoff is None:
        return default_cutoff(len(x), x.shape[1], x.dtype)
    require(lambda c: (c >= 0) & (c < 1), cutoff, f"cutoff must be at least 0 and below 1, not {cutoff}.")
    return jnp.asarray(cutoff, x.dtype)


def one_output(fit: Fit) -> Fit:
    names = [name for name in ("coef", "intercept", "se", "intercept_se") if getattr(fit, name) is not None]
    return dataclasses.replace(fit, **{name: getattr(fit, name)[..., 0] for name in names})


@jax.jit(static_argnums=(2, 3, 4, 5))
def _lstsq(
    problem: Problem,
    cutoff: Array,
    intercept: bool,
    equilibrate: bool,
    penalised: bool,
    standard_errors: bool,
) -> Fit:
    problem, units = in_own_units(problem)
    rows = weighted(problem, intercept)
    penalty = if_ok(problem.status, len(problem.x) * problem.ridge, 0) if penalised else None
    fit, factors = fit_weighted(rows, penalty, cutoff, equilibrate, problem.status)
    if not standard_errors:
        return restored(fit, units)
    influence = _shrunk(factors, penalty, jnp.eye(len(factors.core), dtype=rows.x.dtype))
    hat = factors.core @ influence * (jnp.arange(len(influence)) < factors.rank)[None]
    # The expected residual sum of squares over the noise variance.
    spare = jnp.sum(problem.weights > 0) - intercept - 2 * jnp.trace(hat) + jnp.sum(hat**2)
    residual = lengths(rows.y - rows.x @ fit.coef, axis=0)
    noise = jnp.where(spare > jnp.finfo(hat.dtype).eps ** 0.5, residual / jnp.sqrt(spare), jnp.nan)
    influence = factors.right @ influence
    at_origin = jnp.sum((rows.x_mean @ influence) ** 2) + intercept / problem.weights.sum()
    return dataclasses.replace(
        restored(fit, units),
        se=units.restore_coef(lengths(influence, axis=1)[:, None] * noise[None]),
        intercept_se=units.restore_target(jnp.sqrt(at_origin) * noise),
    )


def restored(fit: Fit, units: Units) -> Fit:
    """A fit that was made in these units, in the caller's."""
    coef, intercept = units.restore_coef(fit.coef), units.restore_target(fit.intercept)
    status = with_overflow(fit.status_code, FIT_STATUSES.index("overflow"), coef, intercept)
    return dataclasses.replace(
        fit, coef=if_ok(status, coef), intercept=if_ok(status, intercept), status_code=status
    )


def fit_weighted(
    rows: Weighted, penalty: Array | None, cutoff: Array, equilibrate: bool, status: Array
) -> tuple[Fit, Decomposition]:
    """Minimise |y − x a|² + penalty·|a|² for rows that are already weighted and centred."""
    scale = rows.scale if equilibrate else None
    factors = decompose(*jax.lax.stop_gradient((rows.x, scale, cutoff)))
    coef = if_ok(status, _solve(rows.x, rows.y, penalty, scale, cutoff, factors))
    fit = Fit(
        coef=coef,
        intercept=(rows.y_mean - rows.x_mean @ coef)[0],
        rank=factors.rank,
        condition=factors.condition,
        cutoff=cutoff,
        equilibrated=jnp.bool_(equilibrate),
        method_code=factors.used_svd.astype(jnp.int32),
        status_code=status,
    )
    return fit, factors


def _shrunk(factors: Decomposition, penalty: Array | None, targets: Array) -> Array:
    """The z that minimises |targets − core z|² + penalty·|z|²."""
    if penalty is None:
        return solve_triangular(factors.core, targets, lower=factors.is_wide)
    q, r = penalised_qr(factors.core, jnp.sqrt(penalty))
    return solve_triangular(r, q.T @ targets)


@jax.custom_jvp
def _solve(
    x: Array, y: Array, penalty: Array | None, scale: Array | None, cutoff: Array, factors: Decomposition
) -> Array:
    return factors.right @ _shrunk(factors, penalty, factors.left.T @ y)


@_solve.defjvp
def _solve_jvp(primals: tuple[Any, ...], tangents: tuple[Any, ...]) -> tuple[Array, Array]:
    """The derivative at constant rank (Golub and Pereyra 1973). An SVD's own is NaN at repeated zeros."""
    x, y, penalty, scale, cutoff, _ = primals
    dx, dy, dpenalty = tangents[:3]
    factors = decompose(x, scale, cutoff)  # again, so that second derivatives see through it
    left, core, right = factors[:3]
    coef = _solve(*primals)
    residual = y - x @ coef
    influence = _shrunk(factors, penalty, jnp.eye(len(core), dtype=x.dtype))
    inverse_transpose = functools.partial(solve_triangular, core, trans=1, lower=factors.is_wide)
    pull = dx.T @ residual - (0 if penalty is None else dpenalty * coef)
    within = right @ (influence @ (left.T @ (dy - dx @ coef) + inverse_transpose(right.T @ pull)))
    dual = left @ inverse_transpose(right.T @ coef)
    if penalty is not None:
        unreached = residual - left @ (left.T @ residual)
        opens = (penalty > 0) & (factors.rank < len(core))
        dual = dual + jnp.where(opens, unreached / jnp.where(opens, penalty, 1), 0)
    turned = dx.T @ dual
    return coef, within + jnp.where(factors.rank < len(right), turned - right @ (right.T @ turned), 0)
