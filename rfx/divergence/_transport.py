"""Wasserstein-1 distances."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from rfx._errors import UsageError
from rfx._numerics import as_floats, keeps_precision, require
from rfx.divergence._flow import optimal_flow
from rfx.divergence._weights import distributions, rescaled


@keeps_precision
def wasserstein(
    x: ArrayLike, y: ArrayLike, x_weights: ArrayLike | None = None, y_weights: ArrayLike | None = None
) -> Array:
    """Wasserstein-1 between weighted samples on a line: the area between their distribution functions.

    That is ∫|F(t) − G(t)| dt.

    Examples:
        >>> float(rfx.divergence.wasserstein([0, 1], [2, 3]))
        2.0
    """
    x, y = as_floats(x=x, y=y)
    masses = []
    for name, points, weights in (("x", x, x_weights), ("y", y, y_weights)):
        require(np.isfinite, points, f"{name} holds NaN or infinity: remove those points.")
        if points.ndim != 1 or not points.size or (weights is not None and np.shape(weights) != points.shape):
            raise UsageError(f"{name} must be a non-empty vector, with one weight for each point if any.")
        masses += rescaled(0, **{f"{name}_weights": jnp.ones_like(points) if weights is None else weights})
    return _area_between(jnp.concatenate([x, y]), *(mass.astype(x.dtype) for mass in masses))


@jax.jit
def _area_between(points: Array, x_mass: Array, y_mass: Array) -> Array:
    order = jnp.argsort(points)
    masses = jnp.stack([jnp.pad(x_mass, (0, len(y_mass))), jnp.pad(y_mass, (len(x_mass), 0))])[:, order]
    below, above = (lax.cumsum(masses, axis=1, reverse=reverse) for reverse in (False, True))
    below, above = below[:, :-1] / below[:, -1:], above[:, 1:] / above[:, :1]
    # Each gap is weighed from its nearer end, where a light tail is not lost beside the bulk.
    shares = jnp.where(below.sum(axis=0, keepdims=True) < 1, below, above)
    excess = jnp.abs(shares[0] - shares[1])
    # A wide gap would turn the rounding of two equal shares into a distance.
    is_noise = excess <= 4 * jnp.finfo(points.dtype).eps * shares.max(axis=0)
    half_gaps = jnp.diff(points[order] / 2)  # a whole gap can overflow
    return 2 * jnp.sum(jnp.where(is_noise, 0, excess) * half_gaps)


@keeps_precision
def transport_cost(p: ArrayLike, q: ArrayLike, cost: ArrayLike) -> Array:
    """The least cost of moving p onto q: Wasserstein-1, if `cost[i, j]` is a ground metric.

    It is exact, with no entropic smoothing, and suits up to some hundreds of points.

    It minimises Σ plan·cost over plans whose rows sum to p and columns to q ([Peyré and Cuturi
    2019](https://arxiv.org/abs/1803.00567)).

    Examples:
        >>> float(rfx.divergence.transport_cost([1, 0], [0.5, 0.5], [[0, 3], [3, 0]]))
        1.5
    """
    require(np.isfinite, cost, "cost holds NaN or infinity: give a forbidden move a large, finite cost.")
    p, q = distributions(0, p=p, q=q)
    p, q, cost = as_floats(p=p, q=q, cost=cost)
    if cost.shape != p.shape + q.shape or cost.ndim != 2:
        raise UsageError(
            f"cost must have shape (len(p), len(q)) for vectors p and q, not {cost.shape} for {p.shape} and "
            f"{q.shape}."
        )
    flow, source_price, sink_price = optimal_flow(*lax.stop_gradient((p, q, cost)))
    # The last two terms are zero, and carry the derivatives in p and q.
    return (
        jnp.sum(flow * cost)
        + source_price @ (p - lax.stop_gradient(p))
        + sink_price @ (q - lax.stop_gradient(q))
    )
