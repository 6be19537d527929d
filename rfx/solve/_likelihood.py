"""Linear fits under a likelihood, by optax's L-BFGS."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.flatten_util import ravel_pytree
from jax.scipy.sparse.linalg import cg
from jax.typing import ArrayLike

from rfx._errors import UsageError, check_choice, whole_number
from rfx._numerics import decode, keeps_precision, pytree, require, require_positive, times_two_to
from rfx.solve._likelihood_start import Params, start
from rfx.solve._problem import (
    STATUSES,
    Problem,
    checked_problem,
    if_ok,
    single_ridge,
    with_overflow,
)
from rfx.solve._units import in_own_units

_STATUSES = (*STATUSES, "not_converged", "separable", "bad_labels", "overflow")
_REGRESSIONS = ("gaussian", "laplace")
_LIKELIHOODS = (*_REGRESSIONS, "bernoulli", "categorical")
# |r| is approached through √(r² + δ²), as L-BFGS stalls at a kink. δ is in units of the residual's scale.
_LAPLACE_SMOOTHING = (1.0, 0.1, 1e-2, 1e-3, 1e-4, 1e-5)


@pytree
class LikelihoodFit:
    """A maximum-likelihood fit. Read `status` or `converged` before trusting it.

    Attributes:
        scale: each output's noise scale, given or learned; 1 for labels.
        loss: the mean negative log-likelihood, without the penalty.
        gradient_norm: in coordinates that whiten the design, and so free of its units.
    """

    coef: Array
    intercept: Array
    scale: Array
    loss: Array
    gradient_norm: Array
    steps: Array
    status_code: Array

    @property
    def status(self) -> Any:
        """ "ok"; "not_converged"; "separable", where no finite optimum exists; or as `Fit.status`."""
        return decode(_STATUSES, self.status_code)

    @property
    def converged(self) -> Array:
        return self.status_code == 0

    @property
    def separable(self) -> Array:
        return self.status_code == _STATUSES.index("separable")


@keeps_precision
def likelihood_fit(
    x: Any,
    y: Any,
    ridge: Any = 0.0,
    weights: Any = None,
    *,
    likelihood: str | Callable[[Array, Array, Array], Array],
    scale: Any = 1.0,
    intercept: bool = False,
    max_steps: int = 1000,
) -> LikelihoodFit:
    """Minimise mean(weights·negative log-likelihood) + ridge·|a|² over the linear predictor x a.

    Args:
        y: for "bernoulli", 0 or 1; for "categorical", one-hot rows. Probabilities also do.
        likelihood: "gaussian", "laplace", "bernoulli", "categorical", or a function of one row's
            (predictor, y, scale), each with an entry for every output, that gives its negative
            log-likelihood.
        scale: the noise scale, or "learn" to fit one for each output.

    Examples:
        >>> fit = rfx.solve.likelihood_fit(np.ones((4, 1)), [1, 1, 1, 0], likelihood="bernoulli")
        >>> fit.status, round(float(np.exp(fit.coef[0])), 3)  # the odds
        ('ok', 3.0)
    """
    problem, vector = checked_problem(x, y, ridge, weights)
    single_ridge(problem)
    if not callable(likelihood):
        check_choice("likelihood", likelihood, _LIKELIHOODS)
    learn = isinstance(scale, str) and scale == "learn"
    if not learn:
        require_positive('scale (or "learn")', scale)
    if likelihood in ("bernoulli", "categorical"):
        if learn:
            raise UsageError(f"The {likelihood} likelihood has no scale to learn.")
        valid = jnp.all((problem.y >= 0) & (problem.y <= 1))
        if likelihood == "categorical":
            valid &= jnp.all(jnp.abs(problem.y.sum(axis=1) - 1) < 1e-4) & (problem.y.shape[1] > 1)
        wanted = "0 or 1" if likelihood == "bernoulli" else "one-hot rows: see jax.nn.one_hot"
        require(np.all, valid, f"For the {likelihood} likelihood, y must be {wanted}.")
        problem = problem._replace(
            status=jnp.where(valid | (problem.status > 0), problem.status, _STATUSES.index("bad_labels"))
        )
    given = None if learn else jnp.broadcast_to(jnp.asarray(scale, problem.x.dtype), problem.y.shape[1:])
    fit = _fit(problem, given, likelihood, intercept, whole_number("max_steps", max_steps))
    return (
        dataclasses.replace(fit, coef=fit.coef[:, 0], intercept=fit.intercept[0], scale=fit.scale[0])
        if vector
        else fit
    )


def _row_losses(likelihood: Any, predictor: Array, y: Array, scale: Array) -> Array:
    import optax

    if callable(likelihood):
        return jax.vmap(lambda row, target: jnp.sum(likelihood(row, target, scale)))(predictor, y)
    if likelihood == "categorical":
        return optax.softmax_cross_entropy(predictor, y)
    if likelihood == "bernoulli":
        return optax.sigmoid_binary_cross_entropy(predictor, y).sum(axis=1)
    error = (y - predictor) / scale[None]
    if likelihood == "gaussian":
        return jnp.sum(error**2 / 2 + jnp.log(math.sqrt(math.tau) * scale)[None], axis=1)
    return jnp.sum(jnp.abs(error) + jnp.log(2 * scale)[None], axis=1)


def _absolute_change(error: Array, shift: Array, smoothing: ArrayLike) -> Array:
    """How the smoothed |error| changes with a shift. Subtracting two values would lose that in an outlier."""
    after = error - shift
    return -shift * ((error + after) / (jnp.hypot(error, smoothing) + jnp.hypot(after, smoothing)))


@jax.jit(static_argnums=(2, 3, 4))
def _fit(
    problem: Problem, given_scale: Array | None, likelihood: Any, intercept: bool, max_steps: int
) -> LikelihoodFit:
    scaled, units = in_own_units(problem)
    y = if_ok(problem.status, problem.y, 1)
    problem = Problem(
        scaled.x,
        y,
        if_ok(problem.status, scaled.ridge, 0),
        if_ok(problem.status, scaled.weights, 1),
        problem.status,
    )
    if likelihood in _REGRESSIONS:
        # The outputs share nothing. Fitted together, a large one would hide that a small one is far off.
        def one(output: tuple[Array, Array | None]) -> LikelihoodFit:
            target, scale = jax.tree.map(lambda leaf: leaf[..., None], output)
            return _minimise(problem._replace(y=target), scale, likelihood, intercept, max_steps)

        fits = lax.map(one, (jnp.where(problem.weights[None] > 0, y.T, 0), given_scale))
        fit = LikelihoodFit(
            coef=fits.coef[..., 0].T,
            intercept=fits.intercept[:, 0],
            scale=fits.scale[:, 0],
            loss=fits.loss.sum(),
            gradient_norm=jnp.linalg.norm(fits.gradient_norm),
            steps=fits.steps.max(),
            status_code=fits.status_code.max(),
        )
    else:
        fit = _minimise(problem, given_scale, likelihood, intercept, max_steps)
    coef = times_two_to(fit.coef, -units.x)
    status = with_overflow(fit.status_code, _STATUSES.index("overflow"), coef, fit.intercept)
    return dataclasses.replace(fit, coef=coef, loss=times_two_to(fit.loss, units.weight), status_code=status)


def _minimise(
    problem: Problem, given_scale: Array | None, likelihood: Any, intercept: bool, max_steps: int
) -> LikelihoodFit:
    import optax

    (x, y, ridge, weights, _), dtype = problem, problem.x.dtype
    for_labels = likelihood in ("bernoulli", "categorical")
    regression = likelihood if likelihood in _REGRESSIONS else None
    whiten, x_mean, first, unit, rounding = start(
        *lax.stop_gradient((problem, given_scale)), intercept, regression
    )
    shares = (weights / weights.sum())[:, None]

    def linear(params: Params) -> tuple[Array, Array]:
        """The coefficients and the intercept, in each output's unit."""
        coef = whiten @ params["coef"]
        return coef, intercept * (params["offset"] - (x_mean @ coef)[0])

    def predict(params: Params) -> Array:
        coef, offset = linear(params)
        return x @ coef + offset[None]

    def unpack(params: Params) -> tuple[Array, Array, Array]:
        coef, offset = linear(optax.tree.add(first, params))
        coef, offset = coef * unit[None], offset * unit
        if given_scale is not None:
            return coef, offset, given_scale
        if likelihood == "laplace":
            return coef, offset, jnp.sum(shares * jnp.abs(y - x @ coef - offset[None]), axis=0)
        return coef, offset, unit * jnp.exp(params["log_scale"])

    def mean_loss(params: Params) -> Array:
        coef, offset, scale = unpack(params)
        return jnp.mean(weights * _row_losses(likelihood, x @ coef + offset[None], y, scale))

    def objective(params: Params, smoothing: ArrayLike) -> Array:
        """The loss and the penalty, less a constant and times a factor that leave the gradient no units."""
        penalty, squares = ridge / weights.mean(), jnp.sum(linear(optax.tree.add(first, params))[0] ** 2)
        if not regression:
            return mean_loss(params) / weights.mean() + penalty * squares
        # `params` is the move from the first guess, so that a close fit keeps the digits of its residuals.
        size, error = unit[0], y / unit[None] - predict(first)
        shift = predict(params)
        if likelihood == "gaussian":
            loss = jnp.sum(shares * (error - shift) ** 2) / 2
            if given_scale is not None:
                return loss + penalty * given_scale[0] * given_scale[0] * squares
            log_scale = params["log_scale"][0]
            return loss * jnp.exp(-2 * log_scale) + log_scale + penalty * size * size * squares
        change = jnp.sum(shares * _absolute_change(error, shift, smoothing))
        if given_scale is not None:
            return change + penalty * size * given_scale[0] * squares
        # The best scale is the mean absolute error, which leaves its log to minimise.
        level = jnp.sum(shares * jnp.hypot(error, smoothing))
        return level * jnp.log1p(change / level) + penalty * size * (size * level) * squares

    eps = float(jnp.finfo(dtype).eps)
    stages = (
        [delta for delta in _LAPLACE_SMOOTHING if delta > eps**0.45] if likelihood == "laplace" else [0.0]
    )
    accepted = 100 * eps**0.45 if likelihood == "laplace" else 3 * eps**0.45

    def gradient(params: Any) -> Any:
        return jax.grad(objective)(params, stages[-1])

    def minimise(_: Any, params: Any) -> tuple[Any, Array]:
        def stage(params: Any, smoothing: Array) -> tuple[Any, Array]:
            return _lbfgs(lambda at: objective(at, smoothing), params, eps**0.55, max_steps)

        params, steps = lax.scan(stage, params, jnp.array(stages, dtype))
        return params, steps.sum().astype(dtype)

    def damped_solve(hessian: Any, vector: Any) -> Any:
        """The damping bounds the step in directions that change nothing, such as a shift of all logits."""
        return cg(
            lambda v: optax.tree.add_scale(hessian(v), 100 * eps, v), vector, tol=eps**0.5, maxiter=500
        )[0]

    def newton_solve(hessian: Any, vector: Any) -> Any:
        # As one array: JAX cannot transpose the solve if some leaf, such as an unused scale, is a constant.
        flat, unflatten = ravel_pytree(vector)
        return unflatten(
            lax.custom_linear_solve(
                lambda v: ravel_pytree(hessian(unflatten(v)))[0], flat, damped_solve, symmetric=True
            )
        )

    params, steps = lax.custom_root(
        gradient, optax.tree.zeros_like(first), minimise, newton_solve, has_aux=True
    )
    slope, hessian = jax.linearize(gradient, lax.stop_gradient(params))
    gradient_norm = lax.stop_gradient(optax.tree.norm(slope))
    coef, offset, scale = unpack(params)
    converged = gradient_norm <= accepted
    if (
        regression and given_scale is None
    ):  # at an exact fit the likelihood grows without end as the scale falls
        converged &= jnp.all(scale > jnp.maximum(rounding, stages[-1] * unit))
    status = jnp.where(converged, 0, _STATUSES.index("not_converged"))
    if for_labels:
        # At an optimum a Newton step is nil. Along a separating direction it always moves logits by about 1.
        step_coef, step_offset, _ = unpack(damped_solve(hessian, slope))
        moves = x @ step_coef + step_offset[None]
        moves = (
            jnp.abs(moves - (likelihood == "categorical") * moves.mean(axis=1, keepdims=True))
            * (weights > 0)[:, None]
        )
        flat = (gradient_norm <= accepted) & ~(moves.max() < 0.2)
        certain = jnp.all(
            (_row_losses(likelihood, x @ coef + offset[None], y, scale) < 0.5) & jnp.all(y % 1 == 0, axis=1)
            | (weights == 0)
        )
        one_class = intercept & jnp.any(weights @ y == 0) | intercept & jnp.any(weights @ (1 - y) == 0)
        status = jnp.where((flat | certain) & (ridge == 0) | one_class, _STATUSES.index("separable"), status)
    numbers = {
        "coef": coef,
        "intercept": offset,
        "scale": scale,
        "loss": mean_loss(params),
        "gradient_norm": gradient_norm,
    }
    return LikelihoodFit(
        **{name: if_ok(problem.status, value) for name, value in numbers.items()},
        steps=steps.astype(jnp.int32),
        status_code=jnp.where(problem.status > 0, problem.status, status),
    )


def _lbfgs(
    objective: Callable[[Any], Array], params: Any, tolerance: float, max_steps: int
) -> tuple[Any, Array]:
    import optax

    optimiser = optax.lbfgs(memory_size=20)
    value_and_grad = optax.value_and_grad_from_state(objective)

    def step(carry: tuple[Any, Any, Array]) -> tuple[Any, Any, Array]:
        params, state, stalls = carry
        value, grad = value_and_grad(params, state=state)
        updates, state = optimiser.update(grad, state, params, value=value, grad=grad, value_fn=objective)
        return (
            optax.apply_updates(params, updates),
            state,
            jnp.where(optax.tree.get(state, "value") < value, 0, stalls + 1),
        )

    def unfinished(carry: tuple[Any, Any, Array]) -> Array:
        count, slope = optax.tree.get(carry[1], "count"), optax.tree.norm(optax.tree.get(carry[1], "grad"))
        return jnp.where(count == 0, steep, (count < max_steps) & (slope > tolerance) & (carry[2] < 3))

    steep = optax.tree.norm(jax.grad(objective)(params)) > tolerance
    params, state, _ = lax.while_loop(unfinished, step, (params, optimiser.init(params), jnp.int32(0)))
    return params, optax.tree.get(state, "count")
