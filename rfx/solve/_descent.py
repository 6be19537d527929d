"""Training by gradient steps, with the state kept at chosen times."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.flatten_util import ravel_pytree

from rfx._errors import UsageError, whole_number
from rfx._numerics import (
    as_floats,
    decode,
    is_traced,
    keeps_precision,
    largest_exponent,
    lengths,
    pytree,
    require_positive,
    static,
    times_two_to,
)
from rfx.features import neural
from rfx.features._neural import named_activation
from rfx.solve._decompose import largest_singular_value
from rfx.solve._problem import STATUSES, checked_problem, if_ok, single_ridge, with_overflow
from rfx.solve._units import Units, target_unit

_STATUSES = (*STATUSES, "diverged", "overflow")


@pytree
class Descent:
    """A model at each of the steps asked for, along the first axis. Call it on inputs to predict at each.

    Attributes:
        coef: the output weights.
        hidden: the first layer's `weights` and `bias`, for a network.
        train_loss: the squared error, summed over outputs and averaged over rows.
        gradient_norm: of the objective; near 0 once training has converged.
    """

    coef: Array
    hidden: dict[str, Array] | None
    train_loss: Array
    gradient_norm: Array
    status_code: Array
    _activation: Any = static(default=None)

    @property
    def status(self) -> Any:
        """ "ok", "diverged", "overflow", or a fault in traced input."""
        return decode(_STATUSES, self.status_code)

    @keeps_precision
    def __call__(self, x: Any) -> Array:
        (x,) = as_floats(x=x)
        return jax.vmap(lambda coef, hidden: _predict(coef, hidden, self._activation, x))(
            jnp.asarray(self.coef), self.hidden
        )


def _predict(coef: Array, hidden: Any, activation: Any, x: Array) -> Array:
    if hidden is not None:
        x = named_activation(activation)(x @ hidden["weights"].T + hidden["bias"][None]) / math.sqrt(
            len(coef)
        )
    return x @ coef


@keeps_precision
def gradient_descent(
    x: Any, y: Any, ridge: Any = 0.0, *, steps: Any, learning_rate: Any = None, optimizer: Any = None
) -> Descent:
    """Minimise `lstsq`'s objective from zero by full-batch steps, keeping the state at each count in `steps`.

    Plain descent tends to the minimum-norm fit. The default `learning_rate` is the inverse of the largest
    curvature. `optimizer` is any optax optimiser, in place of plain descent.

    Examples:
        >>> x = np.random.default_rng(0).normal(size=(20, 3))
        >>> y = x @ [1.0, 2.0, 3.0]
        >>> rfx.solve.gradient_descent(x, y, steps=[500]).coef.round(3).tolist()
        [[1.0, 2.0, 3.0]]
    """
    import optax

    problem, vector = checked_problem(x, y, ridge)
    single_ridge(problem)
    columns = problem.x.shape[1]
    if optimizer is not None:
        if learning_rate is not None:
            raise UsageError("Give a learning_rate or an optimizer, but not both.")
        # An optimiser's steps may depend on the units, so they stay as they are.
        return _train(problem, vector, columns, None, False, None, steps, optimizer)
    x_unit = largest_exponent(
        jnp.append(jnp.abs(problem.x).max(), jnp.sqrt(lax.stop_gradient(problem.ridge)))
    )
    units = Units(x_unit, target_unit(problem.y), jnp.int32(0))
    problem = problem._replace(
        x=times_two_to(problem.x, -units.x),
        y=times_two_to(problem.y, -units.y),
        ridge=units.ridge(problem.ridge),
    )
    if learning_rate is None:
        curvature = 2 * (
            jnp.nan_to_num(largest_singular_value(problem.x)) ** 2 / len(problem.x) + problem.ridge
        )
        rate = lax.stop_gradient(1 / jnp.where(curvature > 0, curvature, 1))
    else:
        require_positive("learning_rate", learning_rate)
        rate = times_two_to(jnp.asarray(learning_rate, problem.x.dtype), 2 * units.x)
    path = _train(problem, vector, columns, None, False, None, steps, optax.sgd(rate))
    coef = units.restore_coef(path.coef)
    return dataclasses.replace(
        path,
        coef=coef,
        train_loss=units.restore_loss(path.train_loss),
        gradient_norm=times_two_to(path.gradient_norm, units.x + units.y),
        status_code=with_overflow(path.status_code, _STATUSES.index("overflow"), coef),
    )


@keeps_precision
def network(
    key: Array,
    x: Any,
    y: Any,
    ridge: Any = 0.0,
    *,
    width: int,
    steps: Any,
    activation: str | Callable[[Array], Array] = "relu",
    bias: float = 1.0,
    frozen: bool = False,
    optimizer: Any = None,
) -> Descent:
    """Train a network with one hidden layer on squared error, by default with `optax.adam(0.01)`.

    It starts from zero output weights and the layer of `features.neural(key, ...)`. With `frozen` that layer
    stays, which makes it a random-features model. The ridge penalises the output weights.

    Examples:
        >>> x = np.random.default_rng(0).normal(size=(20, 3))
        >>> y = x @ [1.0, 2.0, 3.0]
        >>> fit = rfx.solve.network(jr.key(0), x, y, width=50, steps=[0, 500])
        >>> bool(fit.train_loss[1] < fit.train_loss[0] / 100)
        True
    """
    import optax

    problem, vector = checked_problem(x, y, ridge)
    single_ridge(problem)
    layer = neural(key, dim=problem.x.shape[1], width=width, activation=activation, bias=bias)
    return _train(
        problem,
        vector,
        layer.width,
        layer._params_like(problem.x),
        frozen,
        activation,
        steps,
        optimizer or optax.adam(0.01),
    )


def _train(
    problem: Any,
    vector: bool,
    width: int,
    hidden: Any,
    frozen: bool,
    activation: Any,
    steps: Any,
    optimizer: Any,
) -> Descent:
    import optax

    if is_traced(steps):
        raise UsageError("steps sets the length of a loop, so it cannot be traced.")
    asked = [whole_number("Each of steps", count, 0) for count in np.atleast_1d(steps).tolist()]
    if not asked:
        raise UsageError("Give at least one count in steps.")
    counts, places = np.unique(asked, return_inverse=True)

    def losses(params: Any) -> tuple[Array, Array]:
        coef, layer = params
        loss = jnp.sum(
            (_predict(coef, hidden if frozen else layer, activation, problem.x) - problem.y) ** 2
        ) / len(problem.y)
        return loss + problem.ridge * jnp.sum(coef**2), loss

    def step(carry: Any, slot: Any) -> tuple[Any, None]:
        params, state, kept = carry
        (value, loss), grad = jax.value_and_grad(losses, has_aux=True)(params)
        # Every step writes to the slot of the next count asked for, so the last write is the right one.
        kept = jax.tree.map(
            lambda slots, now: slots.at[slot].set(now),
            kept,
            (params, loss, lengths(ravel_pytree(grad)[0], axis=0)),
        )
        updates, state = stepper.update(
            grad, state, params, value=value, grad=grad, value_fn=lambda at: losses(at)[0]
        )
        return (optax.apply_updates(params, updates), state, kept), None

    stepper = optax.with_extra_args_support(optimizer)
    zero = jnp.zeros((), problem.x.dtype)
    first = (jnp.zeros((width, problem.y.shape[1]), zero.dtype), None if frozen else hidden)
    empty = jax.tree.map(lambda leaf: jnp.zeros((len(counts), *leaf.shape), leaf.dtype), (first, zero, zero))
    slots = jnp.searchsorted(jnp.asarray(counts), jnp.arange(counts[-1] + 1), method="scan_unrolled")
    kept = lax.scan(step, (first, stepper.init(first), empty), slots)[0][2]
    (coef, layer), loss, slope = jax.tree.map(lambda leaf: if_ok(problem.status, leaf[places]), kept)
    if frozen:
        layer = jax.tree.map(lambda leaf: jnp.broadcast_to(leaf, (len(places), *leaf.shape)), hidden)
    diverged = ~jnp.all(jnp.isfinite(loss) & (loss <= 100 * losses(first)[1]))
    if hidden is not None:  # Adam squares the gradient, and stands still if that overflows
        diverged |= ~jnp.isfinite(slope**2).all()
    status = jnp.where((problem.status == 0) & diverged, _STATUSES.index("diverged"), problem.status)
    return Descent(coef[..., 0] if vector else coef, layer, loss, slope, status, activation)
