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

from rfx._errors import UsageError, check_choice, whole_number
from rfx._numerics import decode, keeps_precision, pytree, require, require_positive
from rfx.solve._decompose import decompose, triangular_inverse
from rfx.solve._lstsq import checked_cutoff
from rfx.solve._problem import (
    STATUSES,
    Problem,
    checked_problem,
    if_ok,
    single_ridge,
    weighted,
)

_STATUSES = (*STATUSES, "not_converged", "separable", "bad_labels")
_LIKELIHOODS = ("gaussian", "laplace", "bernoulli", "categorical")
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
        """ "ok"; "not_converged"; "separable", where no finite optimum exists; or a fault in traced input."""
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


def _row_losses(likelihood: Any, predictor: Array, y: Array, scale: Array, smoothing: Any) -> Array:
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
    return jnp.sum(jnp.hypot(error, smoothing) + jnp.log(2 * scale)[None], axis=1)


@jax.jit(static_argnums=(2, 3, 4))
def _fit(
    problem: Problem, given_scale: Array | None, likelihood: Any, intercept: bool, max_steps: int
) -> LikelihoodFit:
    import optax

    x, y, weights = (if_ok(problem.status, value, 1) for value in (problem.x, problem.y, problem.weights))
    ridge, dtype = if_ok(problem.status, problem.ridge, 0), x.dtype
    for_labels = likelihood in ("bernoulli", "categorical")
    start = lax.stop_gradient(
        _start(problem, given_scale, intercept, not for_labels and not callable(likelihood))
    )
    whiten, x_mean, first, unit = start

    def unpack(params: Any) -> tuple[Array, Array, Array]:
        coef = whiten @ params["coef"] * unit[None]
        offset = intercept * (params["offset"] * unit - (x_mean @ coef)[0])
        return coef, offset, unit * jnp.exp(params["log_scale"]) if given_scale is None else given_scale

    def mean_loss(params: Any, smoothing: Any) -> Array:
        coef, offset, scale = unpack(params)
        return jnp.mean(
            weights
            * _row_losses(
                likelihood,
                x @ coef + offset[None],
                y,
                scale,
                smoothing * unit[None] / scale[None] if given_scale is not None else smoothing,
            )
        )

    # Dividing by this makes the gradient free of the units of the weights and of a fixed scale.
    power = {"gaussian": 2, "laplace": 1}.get(likelihood, 0) if given_scale is not None else 0
    norm = lax.stop_gradient(
        weights.mean() * (jnp.mean((unit / given_scale) ** power) if given_scale is not None else 1)
    )

    def objective(params: Any, smoothing: Any) -> Array:
        return (mean_loss(params, smoothing) + ridge * jnp.sum(unpack(params)[0] ** 2)) / norm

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

    params, steps = lax.custom_root(gradient, first, minimise, newton_solve, has_aux=True)
    slope, hessian = jax.linearize(gradient, lax.stop_gradient(params))
    gradient_norm = lax.stop_gradient(optax.tree.norm(slope))
    status = jnp.where(gradient_norm <= accepted, 0, _STATUSES.index("not_converged"))
    coef, offset, scale = unpack(params)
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
            (_row_losses(likelihood, x @ coef + offset[None], y, scale, 0) < 0.5)
            & jnp.all(y % 1 == 0, axis=1)
            | (weights == 0)
        )
        one_class = intercept & jnp.any(weights @ y == 0) | intercept & jnp.any(weights @ (1 - y) == 0)
        status = jnp.where((flat | certain) & (ridge == 0) | one_class, _STATUSES.index("separable"), status)
    numbers = {
        "coef": coef,
        "intercept": offset,
        "scale": scale,
        "loss": mean_loss(params, 0.0),
        "gradient_norm": gradient_norm,
    }
    return LikelihoodFit(
        **{name: if_ok(problem.status, value) for name, value in numbers.items()},
        steps=steps.astype(jnp.int32),
        status_code=jnp.where(problem.status > 0, problem.status, status),
    )


def _start(
    problem: Problem, scale: Array | None, intercept: bool, regression: bool
) -> tuple[Array, Array, Any, Array]:
    """A basis that whitens the design, the inputs' mean, a first guess, and the unit of each output."""
    rows = weighted(problem, intercept)
    total = if_ok(problem.status, problem.weights, 1).sum()
    factors = decompose(rows.x, rows.scale, checked_cutoff(None, rows.x))
    identity = jnp.eye(len(factors.core), dtype=rows.x.dtype)
    projected = factors.left.T @ rows.y
    unit = jnp.ones(rows.y.shape[1], rows.y.dtype)
    if regression:
        spread = jnp.sqrt(jnp.sum((rows.y - factors.left @ projected) ** 2, axis=0) / total)
        whole = jnp.sqrt(jnp.sum(rows.y**2, axis=0) / total)
        unit = jnp.where(whole > 0, jnp.maximum(spread, 1e-3 * whole), 1)
    curvature = (
        2
        * len(rows.x)
        * if_ok(problem.status, problem.ridge, 0)
        * jnp.mean(unit**2 if scale is None else scale**2)
    )
    q, r = jnp.linalg.qr(jnp.concatenate([factors.core, jnp.sqrt(curvature) * identity]))
    whiten = factors.right @ triangular_inverse(r) * jnp.sqrt(total)
    first = {
        "coef": regression * q[: len(r)].T @ projected / (jnp.sqrt(total) * unit[None]),
        "offset": regression * rows.y_mean[0] / unit,
        "log_scale": jnp.zeros_like(unit),
    }
    return whiten, rows.x_mean, first, unit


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
