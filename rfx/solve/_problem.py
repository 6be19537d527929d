"""Checking a regression problem, and what every solver does to one before it factorises."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from rfx._errors import UsageError
from rfx._numerics import as_floats, require

STATUSES = ("ok", "nonfinite_input", "negative_ridge", "bad_weights")


class Problem(NamedTuple):
    x: Array  # (rows, columns)
    y: Array  # (rows, outputs)
    ridge: Array
    weights: Array
    status: Array  # an index into STATUSES, for traced values that could not be refused


def checked_problem(x: Any, y: Any, ridge: Any = 0.0, weights: Any = None) -> tuple[Problem, bool]:
    """The problem with `y` as a matrix, and whether `y` was a vector."""
    for name, value in (("x", x), ("y", y), ("ridge", ridge), ("weights", weights)):
        if isinstance(value, str) or (value is None and name != "weights"):
            raise UsageError(f"{name} must be numeric, not {value!r}.")
    require(
        lambda r: r.dtype.kind in "iuf" and np.isfinite(r) & (r >= 0),
        ridge,
        f"ridge must be finite and at least 0, not {ridge}.",
    )
    design, targets = as_floats(x=x, y=y)
    if design.ndim != 2 or not design.size:
        raise UsageError(f"x must have shape (rows, columns) with some of each, not {design.shape}.")
    if targets.ndim not in (1, 2) or len(targets) != len(design):
        raise UsageError(
            f"y must have shape ({len(design)},) or ({len(design)}, outputs) to match x, not {targets.shape}."
        )
    for name, value in (("x", x), ("y", y)):
        message = f"{name} holds NaN or infinity: remove or impute those rows."
        require(lambda values: np.isfinite(values.astype(float, copy=False)), value, message)
    row_weights = jnp.ones(len(design), design.dtype)
    if weights is not None:
        row_weights = as_floats(weights=weights)[0].astype(design.dtype)
        if row_weights.shape != (len(design),):
            raise UsageError(f"weights must have shape ({len(design)},), not {row_weights.shape}.")
        message = "weights must be finite and at least 0, and some must be positive."
        require(lambda w: np.isfinite(w) & (w >= 0) & (w.sum() > 0), weights, message)
    ridge = jnp.asarray(ridge, design.dtype)
    faults = [
        ~(all_finite(design, targets, ridge)),
        jnp.any(ridge < 0),
        ~(all_finite(row_weights) & jnp.all(row_weights >= 0) & jnp.any(row_weights > 0)),
    ]
    status = jnp.select(faults, [1, 2, 3], 0).astype(jnp.int32)
    return Problem(design, targets.reshape(len(design), -1), ridge, row_weights, status), targets.ndim == 1


def single_ridge(problem: Problem) -> None:
    if problem.ridge.ndim:
        raise UsageError("ridge must be one number here: rfx.solve.ridge_path takes several.")


def all_finite(*arrays: Array) -> Array:
    return jnp.all(jnp.stack([jnp.all(jnp.isfinite(array)) for array in arrays]))


def if_ok(status: Array, value: Array, otherwise: Any = jnp.nan) -> Array:
    return jnp.where(status == 0, value, otherwise)


class Weighted(NamedTuple):
    """Rows times √weight, centred first if there is an intercept."""

    x: Array
    y: Array
    x_mean: Array  # (1, columns)
    y_mean: Array  # (1, outputs)
    scale: Array  # column lengths before centring, so that what centring leaves of a constant stays tiny


def weighted(problem: Problem, intercept: bool) -> Weighted:
    # LAPACK may not return on NaN, so a refused problem is solved as an empty one.
    weights = if_ok(problem.status, problem.weights, 1)[:, None]
    root = jnp.where(weights > 0, jnp.sqrt(jnp.where(weights > 0, weights, 1)), 0)

    def centre(values: Array) -> tuple[Array, Array]:
        mean = jnp.zeros_like(values[:1])
        for _ in range(2 * intercept):  # the second pass removes the rounding error of the first
            shift = jnp.sum(weights * values, axis=0, keepdims=True) / weights.sum()
            values, mean = values - shift, mean + shift
        return root * values, mean

    x, y = if_ok(problem.status, problem.x, 0), if_ok(problem.status, problem.y, 0)
    (centred_x, x_mean), (centred_y, y_mean) = centre(x), centre(y)
    return Weighted(centred_x, centred_y, x_mean, y_mean, column_lengths(root * x))


def column_lengths(x: Array) -> Array:
    """Euclidean lengths that neither overflow nor underflow, and 1 for a column of zeros."""
    largest = jnp.max(jnp.abs(x), axis=0, keepdims=True)
    largest = jnp.where(largest > 0, largest, 1)
    return largest[0] * jnp.sqrt(jnp.maximum(jnp.sum((x / largest) ** 2, axis=0), 1))


def default_cutoff(rows: Any, columns: Any, dtype: Any) -> Any:
    """Singular values below this share of the largest count as zero.

    Float64 follows NumPy. In float32 that rule would cut real directions, so it takes the typical
    rounding error in place of the worst.
    """
    size = jnp.maximum(rows, columns).astype(dtype)
    return jnp.finfo(dtype).eps * (size if dtype == jnp.float64 else 2 + jnp.sqrt(size))
