"""The cheapest flow from sources to sinks, by successive shortest paths.

Costs and masses may span the whole range of floats, so every tolerance belongs to the one number it guards.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from rfx._numerics import largest_exponent, two_to


class _Mass(NamedTuple):
    """Amounts, and the rounding error that each may have gathered."""

    value: Array
    noise: Array

    def plus(self, times: Array, amount: "_Mass") -> "_Mass":
        """What is left within the noise is dropped, or it might have to make a forbidden move."""
        value = self.value + times * amount.value
        rounding = jnp.finfo(value.dtype).eps * jnp.maximum(value, self.value)
        noise = jnp.where(times == 0, self.noise, jnp.maximum(self.noise, amount.noise) + rounding)
        return _Mass(jnp.where((times < 0) & (value <= noise), 0, value), noise)


class _Paths(NamedTuple):
    """The distance to each source and sink, and the node that each is reached from."""

    to_source: Array
    to_sink: Array
    via_sink: Array
    via_source: Array


class _State(NamedTuple):
    flow: _Mass
    supply: _Mass
    demand: _Mass
    steps: Array

    @property
    def is_unfinished(self) -> Array:
        return (self.supply.value > 0).any() | (self.demand.value > 0).any()


@jax.jit
def optimal_flow(p: Array, q: Array, cost: Array) -> tuple[Array, Array, Array]:
    """The flow, and the derivatives of its cost in p and in q."""
    info = jnp.finfo(cost.dtype)
    headroom = jnp.maximum(largest_exponent(cost) - (info.maxexp - 16), 0)  # for sums along a path
    cost = cost * two_to(-headroom, cost.dtype)
    nothing, limit = jnp.zeros_like(cost), 4 * cost.size + 16
    is_valid = jnp.isfinite(p).all() & jnp.isfinite(q).all() & ~jnp.isnan(cost).any()
    state = lax.while_loop(
        lambda state: is_valid & state.is_unfinished & (state.steps < limit),
        lambda state: _augment(state, cost),
        _State(_Mass(nothing, nothing), _Mass(p, 2 * info.eps * p), _Mass(q, 2 * info.eps * q), jnp.int32(0)),
    )
    paths, unit = _shortest_paths(cost, state.flow.value, jnp.zeros_like(p)), two_to(headroom, cost.dtype)
    flow = jnp.where(is_valid & ~state.is_unfinished, state.flow.value, jnp.nan)
    return flow, -paths.to_source * unit, paths.to_sink * unit


def _shortest_paths(cost: Array, flow: Array, start: Array) -> _Paths:
    """Bellman-Ford, forwards along any move and backwards along those that carry flow."""
    eps = jnp.finfo(cost.dtype).eps

    def relax(known: Array, via: Array, origin: Array, steps: Array) -> tuple[Array, Array, Array]:
        # Sums are rounded up, so that a round trip that costs nothing never looks like a gain.
        offers = origin[:, None] + steps + 2 * eps * (jnp.abs(origin)[:, None] + jnp.abs(steps))
        best = offers.min(axis=0)
        better = best + 8 * eps * jnp.abs(best) < known
        return jnp.where(better, best, known), jnp.where(better, offers.argmin(axis=0), via), better.any()

    def both_ways(state: tuple[_Paths, Array, Array]) -> tuple[_Paths, Array, Array]:
        paths, _, rounds = state
        to_sink, via_source, _ = relax(paths.to_sink, paths.via_source, paths.to_source, cost)
        to_source, via_sink, changed = relax(paths.to_source, paths.via_sink, to_sink, refunds)
        return _Paths(to_source, to_sink, via_sink, via_source), changed, rounds + 1

    refunds, (sources, sinks) = jnp.where(flow > 0, -cost, jnp.inf).T, cost.shape
    first = _Paths(start, jnp.full(sinks, jnp.inf, cost.dtype), jnp.full(sources, -1), jnp.full(sinks, -1))
    return lax.while_loop(
        lambda state: state[1] & (state[2] <= sources), both_ways, (first, jnp.bool_(True), jnp.int32(0))
    )[0]


def _available(side: _Mass, other: _Mass) -> Array:
    """What each node has left. Once none has any, the other side's last specks hide in the noise."""
    specks = other.value.sum()
    spare = jnp.where(side.noise >= jnp.minimum(specks, side.noise.max()), 2 * specks, 0)
    return jnp.where((side.value > 0).any(), side.value, spare)


def _augment(state: _State, cost: Array) -> _State:
    """Send mass along the cheapest route left, which may undo earlier moves."""
    flow, supply, demand, steps = state
    offered, wanted = _available(supply, demand), _available(demand, supply)
    start = jnp.where(offered > 0, 0, jnp.inf).astype(cost.dtype)
    _, to_sink, via_sink, via_source = _shortest_paths(cost, flow.value, start)
    sink = jnp.argmin(jnp.where(wanted > 0, to_sink, jnp.inf))

    def walk_back(walk: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        route, source, length = walk
        previous = via_sink[source]
        route = route.at[source, previous].add(-1).at[via_source[previous], previous].add(1)
        return route, via_source[previous], length + 1

    first = (jnp.zeros_like(cost).at[via_source[sink], sink].set(1), via_source[sink], jnp.int32(0))
    route, source, _ = lax.while_loop(
        lambda walk: (via_sink[walk[1]] >= 0) & (walk[2] <= len(cost)), walk_back, first
    )
    undone = jnp.where(route < 0, flow.value, jnp.inf).ravel()
    narrowest = jnp.argmin(undone)
    limits = jnp.stack([offered[source], wanted[sink], undone[narrowest]])
    noises = jnp.stack([supply.noise[source], demand.noise[sink], flow.noise.ravel()[narrowest]])
    amount = _Mass(limits.min(), noises[jnp.argmin(limits)])
    return _State(
        flow.plus(route, amount),
        supply.plus(jnp.zeros_like(offered).at[source].set(-1), amount),
        demand.plus(jnp.zeros_like(wanted).at[sink].set(-1), amount),
        steps + 1,
    )
