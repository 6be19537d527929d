"""Stochastic gradient descent that sees each row once."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from rfx._errors import UsageError, whole_number
from rfx._numerics import is_traced, keeps_precision, lengths, require_positive, transposed
from rfx.solve._descent import _STATUSES, Descent
from rfx.solve._problem import Problem, checked_problem, if_ok


@keeps_precision
def sgd(x: ArrayLike, y: ArrayLike, *, steps: ArrayLike, learning_rate: ArrayLike, batch: int = 1) -> Descent:
    """One pass of stochastic gradient descent from zero, kept after each count in `steps`.

    Each step takes the next `batch` rows (X, Y), in the order given, and descends their mean squared error:

        coef ← coef − (2·learning_rate/batch)·Xᵀ(X·coef − Y)

    `rfx.theory.sgd_risk` gives its expected risk. `train_loss` and `gradient_norm` are over all the rows,
    seen or not, and the status is "diverged" if that loss has grown a hundredfold.

    Examples:
        >>> x = np.random.default_rng(0).normal(size=(400, 2))
        >>> path = rfx.solve.sgd(x, x @ [1.0, -2.0], steps=[0, 200], learning_rate=0.1, batch=2)
        >>> np.round(path.coef, 3).tolist()
        [[0.0, 0.0], [1.0, -2.0]]
    """
    problem, vector = checked_problem(x, y)
    batch = whole_number("batch", batch)
    require_positive("learning_rate", learning_rate)
    if np.ndim(learning_rate):
        raise UsageError("learning_rate must be one number: jax.vmap takes several.")
    if is_traced(steps):
        raise UsageError("steps sets the length of a loop, so it cannot be traced.")
    asked = [whole_number("Each of steps", count, 0) for count in np.atleast_1d(steps).tolist()]
    if not asked:
        raise UsageError("Give at least one count in steps.")
    if max(asked) * batch > len(problem.x):
        raise UsageError(
            f"{max(asked):,} steps with batch={batch} need {max(asked) * batch:,} rows, as each is used "
            f"once, and x has {len(problem.x):,}."
        )
    return _sgd(problem, jnp.asarray(learning_rate, problem.x.dtype), tuple(asked), batch, vector)


@jax.jit(static_argnums=(2, 3, 4))
def _sgd(problem: Problem, learning_rate: Array, asked: tuple[int, ...], batch: int, vector: bool) -> Descent:
    x, y = problem.x, problem.y
    counts, places = np.unique(asked, return_inverse=True)
    last = int(counts[-1])

    def step(carry: tuple[Array, Array], item: tuple[Array, ...]) -> tuple[tuple[Array, Array], None]:
        (coef, kept), (rows, targets, slot) = carry, item
        coef = coef - 2 * learning_rate / batch * (rows.T @ (rows @ coef - targets))
        # Every step writes to the slot of the next count asked for, so the last write is the right one.
        return (coef, kept.at[slot].set(coef)), None

    batches = [part[: last * batch].reshape(last, batch, part.shape[1]) for part in (x, y)]
    slots = jnp.searchsorted(jnp.asarray(counts), jnp.arange(1, last + 1), method="scan_unrolled")
    start = jnp.zeros((len(counts), x.shape[1], y.shape[1]), x.dtype)
    coef = lax.scan(step, (start[0], start), (*batches, slots))[0][1][places]

    residuals = jnp.einsum("rc,sco->rso", x, coef) - y[:, None]
    size = lengths(residuals.transpose(1, 0, 2).reshape(len(coef), -1), axis=1)
    gradient = jnp.einsum("cr,rso->sco", transposed(x), residuals) * (2 / len(x))
    slope = lengths(gradient.reshape(len(coef), -1), axis=1)
    diverged = ~jnp.all(size <= 10 * lengths(y.ravel(), axis=0))
    status = jnp.where((problem.status == 0) & diverged, _STATUSES.index("diverged"), problem.status)
    coef, loss, slope = (if_ok(problem.status, part) for part in (coef, size**2 / len(x), slope))
    return Descent(coef[..., 0] if vector else coef, None, loss, slope, status)
