"""Ridge regression by conjugate gradients, on features that are made a block of rows at a time."""

import dataclasses
import math
from collections.abc import Callable
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from rfx import _machine
from rfx._errors import UsageError, real_number, whole_number
from rfx._numerics import as_floats, as_numpy, decode, is_traced, keeps_precision, pytree
from rfx._progress import Progress
from rfx._routes import on_cpu
from rfx.features._map import FeatureMap
from rfx.features._sketches import unwhitened
from rfx.solve._preconditioner import Basis, Preconditioner, preconditioner, sample_size, sampled, solve_lower
from rfx.solve._problem import STATUSES, checked_problem, if_ok, single_ridge
from rfx.solve._rows import Block, Rows, Values

_STATUSES = (*STATUSES, "not_converged", "ill_conditioned", "overflow")
_TOLERANCE = {"float64": 1e-6, "float32": 1e-3}
_PROBES = 8  # random directions, from which a row's leverage is known well enough to sample by
_MARGIN = 2  # a sample may overstate the matrix along some direction, and so understate the error there
_CHECKED_VALUES = 2**22

State = TypeVar("State")


@pytree
class IterativeFit:
    """A fit by `conjugate_gradient`. Read `status` before trusting it.

    Attributes:
        coef: `(width,)` or `(width, outputs)`: the last iterate, even if it has not converged.
        iterations: each is one pass over the rows.
        residual: the largest over the outputs, recomputed from `coef`; see `tolerance`.
    """

    coef: Array
    intercept: Array
    iterations: Array
    residual: Array
    status_code: Array

    @property
    def status(self) -> str | np.ndarray:
        """ "ok"; "not_converged"; "ill_conditioned", if the ridge is too small; or as `Fit.status`."""
        return decode(_STATUSES, self.status_code)

    @property
    def converged(self) -> Array:
        return self.status_code == 0


@keeps_precision
def conjugate_gradient(
    x: ArrayLike,
    y: ArrayLike,
    ridge: ArrayLike = 0.0,
    weights: ArrayLike | None = None,
    *,
    features: Callable[[Array], Array] | None = None,
    intercept: bool = False,
    tolerance: float | None = None,
    max_iterations: int = 100,
    progress: bool = True,
) -> IterativeFit:
    """Minimise mean(weights·|y − features(x) a|²) + ridge·|a|², without ever holding the features.

    It holds one width × width matrix and a few numbers for each row. `x` and `y` may be memory-mapped, and
    their blocks are spread over all local devices. With Nyström features this is Falkon's method
    ([Rudi, Carratino and Rosasco 2017](https://arxiv.org/abs/1705.10958)). It has no derivatives.

    Args:
        features: a feature map, or any JAX function of a block of rows. By default `x` holds the columns.
        tolerance: for the residual of the normal equations, in the preconditioner's norm and relative to its
            first value, with a margin. That is about the relative error of the fitted values. By default it
            is 1e-6, or 1e-3 in float32.
        progress: report on standard error once a stage has taken ten seconds.

    Examples:
        >>> x = np.random.default_rng(0).normal(size=(5000, 3))
        >>> features = rfx.features.fourier(jr.key(0), dim=3, width=200)
        >>> fit = rfx.solve.conjugate_gradient(x, np.sin(x[:, 0]), ridge=1e-6, features=features)
        >>> fit.status, fit.coef.shape
        ('ok', (200,))
    """
    rows, basis, penalty, status = _checked(x, y, ridge, weights, features)
    if tolerance is None:
        tolerance = _TOLERANCE[rows.dtype.name]
    limits = _Limits(
        real_number("tolerance", tolerance, above=0, below=1),
        whole_number("max_iterations", max_iterations),
        progress and not rows.is_traced,
    )
    fit = _fit(rows, basis, penalty, status, intercept, limits)
    if np.ndim(y) == 1:
        return dataclasses.replace(fit, coef=fit.coef[:, 0], intercept=fit.intercept[0])
    return fit


class _Limits(NamedTuple):
    tolerance: float | Array
    iterations: int
    progress: bool


def _checked(
    x: ArrayLike, y: ArrayLike, ridge: ArrayLike, weights: ArrayLike | None, features: Callable | None
) -> tuple[Rows, Basis, Array, Array]:
    """The rows with weights that sum to 1, the features, the ridge for those weights, and the status."""
    inputs: Values
    targets: Values
    row_weights: Values
    columns: Callable[[Array], Array]
    if traced := is_traced(x, y, ridge, weights, features, lax.iota(jnp.int32, 1)):
        problem, _ = checked_problem(x, y, ridge, weights)
        inputs, targets, row_weights = problem.x, problem.y, problem.weights
    else:
        inputs, targets, row_weights = _on_host(x, y, weights)
        problem, _ = checked_problem(inputs[:1], targets[:1], ridge)
    single_ridge(problem)
    if isinstance(features, FeatureMap):
        features._rows("x", problem.x[:1])
        columns, whitening = unwhitened(features)
        if whitening is not None:
            whitening = (np if on_cpu() and not traced else jnp).asarray(whitening, problem.x.dtype)
    elif features is None or callable(features):
        columns, whitening = jax.tree_util.Partial(features or jnp.asarray), None
    else:
        raise UsageError(f"features must be a feature map or a function of rows, not {features!r}.")
    width = jax.eval_shape(columns, problem.x[:1]).shape[1]
    needed, free = width**2 * problem.x.dtype.itemsize, _machine.free_memory()
    if not traced and on_cpu() and needed > free:
        raise UsageError(
            f"The preconditioner for {width:,} features takes {_machine.format_bytes(needed)}, and "
            f"{_machine.format_bytes(free)} is free: lower the width, or pass x in float32."
        )
    relative = row_weights / row_weights.max()
    shares = (relative / relative.sum()).astype(problem.x.dtype)
    penalty = problem.ridge / (row_weights.max() * relative.mean())
    rows = Rows(inputs, targets.reshape(len(inputs), -1), shares, width)
    return rows, Basis(columns, whitening), penalty.astype(shares.dtype), problem.status


def _on_host(x: ArrayLike, y: ArrayLike, weights: ArrayLike | None) -> tuple[np.ndarray, ...]:
    """The checks of `lstsq`, with no copy of the rows."""
    inputs, targets = as_numpy(x), as_numpy(y)
    if inputs.ndim != 2 or not inputs.size or targets.ndim not in (1, 2) or len(targets) != len(inputs):
        raise UsageError(
            "x must have shape (rows, columns), and y (rows,) or (rows, outputs), with some of each: "
            f"they have {inputs.shape} and {targets.shape}."
        )
    for name, values in (("x", inputs), ("y", targets)):
        as_floats(**{name: values[:1]})
        step = max(1, _CHECKED_VALUES // values[0].size)
        if not all(np.isfinite(values[start : start + step]).all() for start in range(0, len(values), step)):
            raise UsageError(f"{name} holds NaN or infinity: remove or impute those rows.")
    if weights is None:
        return inputs, targets, np.ones(len(inputs))
    row_weights = np.asarray(as_floats(weights=weights)[0], float)
    if row_weights.shape != inputs.shape[:1]:
        raise UsageError(f"weights must have shape ({len(inputs)},), not {row_weights.shape}.")
    if not (np.isfinite(row_weights).all() and (row_weights >= 0).all() and row_weights.any()):
        raise UsageError("weights must be finite and at least 0, and some must be positive.")
    return inputs, targets, row_weights


class _Operands(NamedTuple):
    columns: Callable[[Array], Array]
    vectors: Values  # (outputs or probes, width), for the columns before any whitening
    centre: Values
    y_mean: Values
    y_scale: Values  # by which the centred targets are multiplied


def _pull(given: _Operands, block: Block) -> tuple[tuple[Array, Array], Array]:
    """Σ share·error·z, and Σ share·error, from which the centre's part of the first follows."""
    z = given.columns(block.x)
    fitted = given.vectors @ z.T - (given.vectors @ given.centre)[:, None]
    errors = (((block.y - given.y_mean[None]) * given.y_scale[None]).T - fitted) * block.shares[None]
    return (errors @ z, errors.sum(axis=1)), block.shares


def _survey(given: _Operands, block: Block) -> tuple[Array, Array]:
    """Σ share·[1 | y]ᵀ z, and each row's squared length along the probes."""
    z, targets = given.columns(block.x), (block.y - given.y_mean[None]) * given.y_scale[None]
    sides = jnp.concatenate([jnp.ones((1, len(z)), z.dtype), targets.T]) * block.shares[None]
    return sides @ z, jnp.sum((given.vectors @ z.T) ** 2, axis=0)


def _target_units(rows: Rows, intercept: bool) -> tuple[Values, Values]:
    """Each output's mean if that is fitted apart, and the size of what is left."""
    xp = jnp if rows.is_traced else np
    counts, y = (rows.shares > 0)[:, None], rows.y if rows.y.dtype.kind == "f" else rows.y.astype(rows.dtype)
    low, high = y.min(axis=0, where=counts, initial=np.inf), y.max(axis=0, where=counts, initial=-np.inf)
    mean = xp.clip(rows.shares @ y, low, high) * intercept
    size = xp.maximum(high - mean, mean - low)
    return mean.astype(rows.dtype), xp.where(size > 0, size, 1).astype(rows.dtype)


def _fit(
    rows: Rows, basis: Basis, ridge: Array, status: Array, intercept: bool, limits: _Limits
) -> IterativeFit:
    y_mean, y_unit = _target_units(rows, intercept)
    origin, size = np.zeros(rows.width, rows.dtype), sample_size(rows)
    probes: Values = np.zeros((rows.width, 0), rows.dtype)
    if size < len(rows):
        first = sampled(rows, rows.shares, size // 3)
        rough = preconditioner(rows, basis, first, origin, ridge, progress=limits.progress).factor
        normal = np.random.default_rng(0).normal(size=(rows.width, _PROBES)).astype(rows.dtype)
        probes = solve_lower(basis.whitening, solve_lower(rough, normal, transpose=True), transpose=True)
        del rough
    given = _Operands(basis.columns, probes.T, origin, y_mean, 1 / y_unit)
    sums, leverage = rows.visit(_survey, given)
    centre = sums[0] * intercept
    leverage = (jnp if rows.is_traced else np).nan_to_num(
        leverage, posinf=0
    )  # without them, rows count alike
    scores = rows.shares * (leverage + rows.shares @ leverage / 4 + np.finfo(rows.dtype).tiny ** 0.5)
    guide = preconditioner(rows, basis, sampled(rows, scores, size), centre, ridge, progress=limits.progress)

    def residual(coef: Values, with_targets: bool) -> Values:
        """Of the normal equations; without the targets, minus their matrix times `coef`."""
        vectors = solve_lower(basis.whitening, coef, transpose=True).T
        operands = given._replace(vectors=vectors, centre=centre, y_scale=with_targets * given.y_scale)
        (pulls, totals), _ = rows.visit(_pull, operands)
        return solve_lower(basis.whitening, pulls.T - centre[:, None] * totals[None]) - ridge * coef

    # Where the jitter outweighs the ridge, the preconditioner's norm understates the error.
    understated = jnp.where(guide.jitter_share() < 0.5, 1, jnp.sqrt(1 + guide.jitter.max() / ridge))
    margin = jnp.where(jnp.isfinite(understated), understated, 1) * (_MARGIN if size < len(rows) else 1)
    goal = limits.tolerance / margin
    start = solve_lower(basis.whitening, sums[1:].T)
    loop = lax.while_loop if rows.is_traced else _while_loop
    coef, iterations, reached = _iterate(residual, guide, start, limits._replace(tolerance=goal), loop)

    coef = coef * y_unit[None]
    offset = jnp.asarray(y_mean - centre @ solve_lower(basis.whitening, coef, transpose=True))
    faults = {
        "overflow": ~(jnp.isfinite(sums).all() & jnp.isfinite(guide.jitter).all()) | jnp.isinf(coef).any(),
        "ill_conditioned": ~jnp.isfinite(reached)
        | (~(reached <= goal) & (understated > 1))
        | jnp.isinf(understated),
        "not_converged": reached > goal,
    }
    code = jnp.select([status > 0, *faults.values()], [status, *map(_STATUSES.index, faults)], 0)
    return IterativeFit(
        if_ok(status, coef), if_ok(status, offset), iterations, reached * margin, code.astype(jnp.int32)
    )


def _while_loop(goes_on: Callable[[State], Array], step: Callable[[State], State], state: State) -> State:
    while goes_on(state):
        state = step(state)
    return state


class _Iterate(NamedTuple):
    coef: Array
    residual: Array
    direction: Array
    squares: Array  # of each output's residual, in the preconditioner's norm
    steps: Array


def _iterate(
    residual: Callable[[Values, bool], Values],
    guide: Preconditioner,
    start: Values,
    limits: _Limits,
    loop: Callable,
) -> tuple[Array, Array, Array]:
    """The coefficients, the iterations and the relative residual. Each output has its own step lengths."""

    def begun(coef: Array, rest: Values, steps: Array) -> _Iterate:
        direction = jnp.asarray(guide.solve(rest))
        return _Iterate(coef, jnp.asarray(rest), direction, jnp.sum(rest * direction, axis=0), steps)

    first = begun(jnp.zeros_like(start), start, jnp.int32(0))

    def relative(state: _Iterate) -> Array:
        return jnp.sqrt(jnp.abs(_ratio(state.squares, first.squares))).max()

    def is_short(state: _Iterate) -> Array:
        return (relative(state) > limits.tolerance) & (state.steps < limits.iterations)

    def step(state: _Iterate) -> _Iterate:
        change = residual(state.direction, False)
        length = _ratio(state.squares, -jnp.sum(state.direction * change, axis=0))[None]
        new = begun(state.coef + length * state.direction, state.residual + length * change, state.steps + 1)
        if limits.progress:
            bar.advance(_digits(relative(new), digits) - _digits(relative(state), digits))
        return new._replace(
            direction=new.direction + _ratio(new.squares, state.squares)[None] * state.direction
        )

    def converge(pair: tuple[_Iterate, Array]) -> tuple[_Iterate, Array]:
        """The updated residual drifts from the true one, so that is computed at the end."""
        state = loop(is_short, step, pair[0])
        return begun(state.coef, residual(state.coef, True), state.steps), relative(pair[0])

    def is_worth_another(pair: tuple[_Iterate, Array]) -> Array:
        return is_short(pair[0]) & (relative(pair[0]) < pair[1] / 2)

    digits = max(1, math.floor(1e-6 - math.log10(limits.tolerance))) if limits.progress else 1
    with Progress.of_a_fit(digits, "digits", shown=limits.progress) as bar:
        last, _ = loop(is_worth_another, converge, (first, jnp.full((), jnp.inf, first.squares.dtype)))
    return last.coef, last.steps, relative(last)


def _ratio(top: Array, bottom: Array) -> Array:
    """0 for an output that has nothing left to fit."""
    return jnp.where(bottom == 0, 0, top / bottom)


def _digits(residual: Array, most: int) -> float:
    return float(jnp.nan_to_num(jnp.clip(-jnp.log10(residual), 0, most)))
