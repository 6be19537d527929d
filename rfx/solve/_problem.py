"""Checking a regression problem, and what every solver does to one before it factorises."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from rfx._errors import UsageError
from rfx._numerics import as_floats, as_numpy, is_traced, lengths, require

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
        require(lambda w: np.isfinite(w) & (w >= 0) & (w > 0).any(), weights, message)
        _require_in_range("weights", weights, design.dtype, can_vanish=False)
    _require_in_range("ridge", ridge, design.dtype, can_vanish=True)
    ridge = jnp.asarray(ridge, design.dtype)
    faults = [
        ~(all_finite(design, targets, ridge)),
        jnp.any(ridge < 0),
        ~(all_finite(row_weights) & jnp.all(row_weights >= 0) & jnp.any(row_weights > 0)),
    ]
    status = jnp.select(faults, [1, 2, 3], 0).astype(jnp.int32)
    return Problem(design, targets.reshape(len(design), -1), ridge, row_weights, status), targets.ndim == 1


def _require_in_range(name: str, value: ArrayLike, dtype: np.dtype, *, can_vanish: bool) -> None:
    """x and y set the precision, and in float32 a Python number may round to infinity or to zero."""
    if is_traced(value) or not np.size(value):
        return
    largest, info = float(as_numpy(value).max()), np.finfo(dtype)
    if largest > float(info.max) or (largest < float(info.tiny) and not can_vanish):
        raise UsageError(
            f"{name} reaches {largest:g}, which {dtype} cannot hold: rescale it, or pass x in float64."
        )


def heaviest_first(problem: Problem) -> Problem:
    """In this order of rows a QR stays accurate in the light ones."""
    order = jnp.argsort(-problem.weights)
    return problem._replace(x=problem.x[order], y=problem.y[order], weights=problem.weights[order])


def with_overflow(status: Array, code: int, *results: Array) -> Array:
    """The status, or `code` if good input gave results that are not finite."""
    return jnp.where((status == 0) & ~all_finite(*results), code, status)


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
    rows = Weighted(centred_x, centred_y, x_mean, y_mean, column_lengths(root * x))
    return without_constants(rows, 2 * jnp.finfo(x.dtype).eps) if intercept else rows


def without_constants(rows: Weighted, noise: ArrayLike) -> Weighted:
    """Zero the columns of which centring left only this share, so that no fit takes it for a signal."""
    is_constant = lengths(lax.stop_gradient(rows.x), axis=0) <= noise * rows.scale
    return rows._replace(x=jnp.where(is_constant[None], 0, rows.x))


def column_lengths(x: Array) -> Array:
    """Euclidean lengths, and 1 for a column of zeros."""
    found = lengths(x, axis=0)
    return jnp.where(found > 0, found, 1)


def default_cutoff(rows: Any, columns: Any, dtype: Any) -> Any:
    """Singular values below this share of the largest count as zero.

    Float64 follows NumPy. In float32 that rule would cut real directions, so it takes the typical
    rounding error in place of the worst.
    """
    size = jnp.maximum(rows, columns).astype(dtype)
    return jnp.finfo(dtype).eps * (size if dtype == jnp.float64 else 2 + jnp.sqrt(size))
