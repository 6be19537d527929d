"""Ridge regression along a path of penalties."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from rfx._errors import UsageError
from rfx._numerics import decode, keeps_precision, pytree
from rfx.solve._decompose import decompose
from rfx.solve._lstsq import checked_cutoff
from rfx.solve._problem import STATUSES, Problem, checked_problem, if_ok, weighted
from rfx.solve._spectrum import shrink, truncated


@pytree
class RidgePath:
    """One fit for each ridge, along the first axis.

    Attributes:
        train_loss: the weighted squared error, summed over outputs and averaged over rows.
        loo: the same for leave-one-out predictions, each with the penalty `len(x) * ridge` unchanged.
        gcv: generalised cross-validation, which gives every row the mean leverage.
        dof: the trace of the hat matrix.
    """

    coef: Array
    intercept: Array
    train_loss: Array
    loo: Array
    gcv: Array
    dof: Array
    rank: Array
    status_code: Array

    @property
    def status(self) -> Any:
        return decode(STATUSES, self.status_code)


@keeps_precision
def ridge_path(
    x: Any,
    y: Any,
    ridges: Any,
    weights: Any = None,
    *,
    intercept: bool = False,
    equilibrate: bool = True,
    cutoff: float | None = None,
) -> RidgePath:
    """`lstsq` at every ridge from one factorisation, with exact leave-one-out error, even at ridge 0."""
    problem, vector = checked_problem(x, y, ridges, weights)
    several_ridges(problem)
    path = _ridge_path(problem, checked_cutoff(cutoff, problem.x), intercept, equilibrate)
    if vector:
        return dataclasses.replace(path, coef=path.coef[..., 0], intercept=path.intercept[..., 0])
    return path


def several_ridges(problem: Problem) -> None:
    if problem.ridge.ndim != 1 or not problem.ridge.size:
        raise UsageError(f"ridges must be a list of numbers, not an array of shape {problem.ridge.shape}.")


@jax.jit(static_argnums=(2, 3))
def _ridge_path(problem: Problem, cutoff: Array, intercept: bool, equilibrate: bool) -> RidgePath:
    rows = weighted(problem, intercept)
    factors = decompose(rows.x, rows.scale if equilibrate else None, cutoff)
    kept = jnp.arange(len(factors.core)) < factors.rank
    u, s, vt = jnp.linalg.svd(jnp.where(kept[None], factors.core, 0), full_matrices=False)
    leverage = problem.weights / problem.weights.sum() if intercept else None
    fits = shrink(truncated(factors.left @ u, s, kept), rows.y, len(rows.x) * problem.ridge, leverage)
    fits = jax.tree.map(lambda value: if_ok(problem.status, value), fits)
    coef = jnp.einsum("pj,rjk->rpk", factors.right @ vt.T, fits.coordinates)
    offset = rows.y_mean - jnp.einsum("p,rpk->rk", rows.x_mean[0], coef)
    return RidgePath(
        coef, offset, fits.train_loss, fits.loo, fits.gcv, fits.dof, factors.rank, problem.status
    )
