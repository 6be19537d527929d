"""Wasserstein-1 distances."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from rfx._errors import UsageError
from rfx._numerics import as_floats, keeps_precision, require
from rfx.divergence._information import distributions


@keeps_precision
def wasserstein(x: Any, y: Any, x_weights: Any = None, y_weights: Any = None) -> Array:
    """Wasserstein-1 between weighted samples on a line: the area between their distribution functions."""
    x, y = as_floats(x=x, y=y)
    masses = []
    for name, points, weights in (("x", x, x_weights), ("y", y, y_weights)):
        require(np.isfinite, points, f"{name} holds NaN or infinity: remove those points.")
        if points.ndim != 1 or not points.size or (weights is not None and np.shape(weights) != points.shape):
            raise UsageError(f"{name} must be a non-empty vector, with one weight for each point if any.")
        masses += distributions(**{f"{name}_weights": jnp.ones_like(points) if weights is None else weights})
    points = jnp.concatenate([x, y])
    order = jnp.argsort(points)
    excess = jnp.cumsum(jnp.concatenate([masses[0], -masses[1]]).astype(points.dtype)[order])
    return jnp.sum(jnp.abs(excess[:-1]) * jnp.diff(points[order]))


@keeps_precision
def transport_cost(p: Any, q: Any, cost: Any) -> Array:
    """The least cost of moving p onto q: Wasserstein-1, if `cost[i, j]` is a ground metric.

    It is exact, with no entropic smoothing, and suits up to some hundreds of points.
    """
    require(np.isfinite, cost, "cost holds NaN or infinity: give a forbidden move a large, finite cost.")
    p, q, cost = as_floats(**dict(zip("pq", distributions(p=p, q=q), strict=True)), cost=cost)
    if cost.shape != p.shape + q.shape or cost.ndim != 2:
        raise UsageError(
            f"cost must have shape (len(p), len(q)) for vectors p and q, not {cost.shape} for {p.shape} and "
            f"{q.shape}."
        )
    flow, source_price, sink_price = _optimal_flow(*lax.stop_gradient((p, q, cost)))
    # The last two terms are zero, and carry the derivatives in p and q.
    return (
        jnp.sum(flow * cost)
        + source_price @ (p - lax.stop_gradient(p))
        + sink_price @ (q - lax.stop_gradient(q))
    )


@jax.jit
def _optimal_flow(p: Array, q: Array, cost: Array) -> tuple[Array, Array, Array]:
    """Successive shortest paths: send mass along the cheapest route left, which may undo earlier moves."""
    eps = jnp.finfo(cost.dtype).eps
    slack = 8 * eps * jnp.abs(cost).max()

    def distances(flow: Array, start: Array) -> tuple[Array, ...]:
        """Bellman-Ford: the distance to each source and sink, and the node that each is reached from."""

        def relax(state: Any) -> Any:
            to_source, to_sink, via_sink, via_source, _, rounds = state
            onward = to_source[:, None] + cost
            better = onward.min(axis=0) < to_sink - slack
            to_sink, via_source = (
                jnp.where(better, onward.min(axis=0), to_sink),
                jnp.where(better, onward.argmin(axis=0), via_source),
            )
            back = jnp.where(flow > 0, to_sink[None] - cost, jnp.inf)
            better = back.min(axis=1) < to_source - slack
            to_source, via_sink = (
                jnp.where(better, back.min(axis=1), to_source),
                jnp.where(better, back.argmin(axis=1), via_sink),
            )
            return to_source, to_sink, via_sink, via_source, better.any(), rounds + 1

        state = (
            start,
            jnp.full_like(q, jnp.inf),
            jnp.full(len(p), -1),
            jnp.full(len(q), -1),
            jnp.bool_(True),
            jnp.int32(0),
        )
        return lax.while_loop(lambda state: state[4] & (state[5] <= len(p)), relax, state)[:4]

    def augment(state: Any) -> Any:
        flow, supply, demand, steps = state
        _, to_sink, via_sink, via_source = distances(flow, jnp.where(supply > 0, 0, jnp.inf).astype(p.dtype))
        sink = jnp.argmin(jnp.where(demand > 0, to_sink, jnp.inf))

        def walk_back(walk: Any) -> Any:
            route, source, length = walk
            previous = via_sink[source]
            route = route.at[source, previous].add(-1).at[via_source[previous], previous].add(1)
            return route, via_source[previous], length + 1

        first = (jnp.zeros_like(flow).at[via_source[sink], sink].set(1), via_source[sink], jnp.int32(0))
        route, source, _ = lax.while_loop(
            lambda walk: (via_sink[walk[1]] >= 0) & (walk[2] <= len(p)), walk_back, first
        )
        amount = jnp.minimum(
            jnp.minimum(supply[source], demand[sink]), jnp.min(jnp.where(route < 0, flow, jnp.inf))
        )
        return flow + amount * route, supply.at[source].add(-amount), demand.at[sink].add(-amount), steps + 1

    def unfinished(state: tuple[Array, ...]) -> Array:
        return (state[1] > 0).any() & (state[2] > 0).any()

    limit = 4 * cost.size + 16
    state = lax.while_loop(
        lambda state: unfinished(state) & (state[3] < limit),
        augment,
        (jnp.zeros_like(cost), p, q, jnp.int32(0)),
    )
    to_source, to_sink = distances(state[0], jnp.zeros_like(p))[:2]
    return jnp.where(unfinished(state), jnp.nan, state[0]), -to_source, to_sink
