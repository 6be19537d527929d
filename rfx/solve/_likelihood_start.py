"""Where a likelihood fit starts, and the coordinates in which it moves."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from rfx._numerics import lengths
from rfx.solve._decompose import decompose, penalised_qr, triangular_inverse
from rfx.solve._lstsq import checked_cutoff
from rfx.solve._problem import Problem, weighted

Params = dict[str, Array]


class Start(NamedTuple):
    whiten: Array  # a basis in which the design is white
    x_mean: Array
    params: Params
    unit: Array  # of each output
    rounding: Array  # residuals this small are those of an exact fit


def start(problem: Problem, scale: Array | None, intercept: bool, regression: str | None) -> Start:
    """`regression` is "gaussian" or "laplace", which start from least squares. The others start from 0."""
    rows, total = weighted(problem, intercept), problem.weights.sum()
    factors = decompose(rows.x, rows.scale, checked_cutoff(None, rows.x))
    if regression == "laplace":
        tamed, mean_error = _without_outliers(problem, factors.left, intercept)
        rows = weighted(problem._replace(y=tamed), intercept)
    projected = factors.left.T @ rows.y
    unit, rounding = jnp.ones_like(rows.y[0]), jnp.zeros_like(rows.y[0])
    if regression:
        spread, whole = (
            lengths(y, axis=0) / jnp.sqrt(total) for y in (rows.y - factors.left @ projected, rows.y)
        )
        rounding = 8 * jnp.finfo(whole.dtype).eps * (whole + jnp.abs(rows.y_mean[0]))
        # A ridge can take the fit far from least squares, however well that fits.
        unit = jnp.maximum(jnp.maximum(spread, rounding), jnp.where(problem.ridge > 0, 1e-3 * whole, 0))
        unit = jnp.where(unit > 0, unit, 1)
    noise = unit if scale is None else scale
    if regression == "laplace":
        noise = jnp.sqrt(unit) * jnp.sqrt(jnp.maximum(mean_error, unit) if scale is None else scale)
    root_curvature = jnp.sqrt(2 * len(rows.x) * problem.ridge / len(noise)) * lengths(noise, axis=0)
    q, r = penalised_qr(factors.core, root_curvature)
    params = {
        "coef": bool(regression) * q.T @ (projected / unit[None]) / jnp.sqrt(total),
        "offset": bool(regression) * rows.y_mean[0] / unit,
        "log_scale": jnp.zeros_like(unit),
    }
    return Start(factors.right @ triangular_inverse(r) * jnp.sqrt(total), rows.x_mean, params, unit, rounding)


def _without_outliers(problem: Problem, left: Array, intercept: bool) -> tuple[Array, Array]:
    """One output, with its outliers drawn in towards a fit to the rest; and that fit's mean absolute error.

    Least squares follows an outlier, and would set a unit too coarse to tell the other rows apart.
    """
    y, weights = problem.y, problem.weights[:, None]
    root, shares = jnp.sqrt(jnp.where(weights > 0, weights, 1)), weights / weights.sum()

    def fitted(targets: Array) -> Array:
        mean = intercept * jnp.sum(shares * targets)
        return mean + left @ (left.T @ (jnp.sqrt(weights) * (targets - mean))) / root

    def typical(values: Array) -> Array:
        return jnp.nan_to_num(
            jnp.nanmedian(jnp.where((weights > 0) & (values != 0), jnp.abs(values), jnp.nan))
        )

    def refit(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        fit, size, _ = state
        fit = fitted(fit + jnp.clip(y - fit, -2 * size, 2 * size))
        return fit, typical(y - fit), size

    # It goes on while the typical residual shrinks, but not into the rounding of an exact fit.
    floor, fit = jnp.finfo(y.dtype).eps * typical(y), fitted(y)
    fit, size, _ = lax.while_loop(
        lambda state: (state[1] < 0.99 * state[2]) & (state[1] > floor),
        refit,
        (fit, typical(y - fit), jnp.array(jnp.inf, y.dtype)),
    )
    return fit + jnp.clip(y - fit, -10 * size, 10 * size), jnp.sum(shares * jnp.abs(y - fit))
