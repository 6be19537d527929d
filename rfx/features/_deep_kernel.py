"""The NNGP and tangent kernels of an infinitely wide, fully connected network."""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from rfx._numerics import lengths, require, safe_sqrt
from rfx.features._layer_kernel import (
    NODES,
    erf_cosine,
    erf_damping,
    is_resolved,
    normal_pair_rule,
    polar,
    with_bias,
)

Activation = str | Callable[[Array], Array]
_BLOCK_ENTRIES = 2**18


class _Signal(NamedTuple):
    """The joint law of one unit's values at two inputs, for each pair.

    The angle repeats what the rest says, but near 0 an arccosine would lose half its digits, and the
    derivative of a kinked activation turns that into an error of the tangent kernel.
    """

    left: Array  # the SDs, as a column
    right: Array  # and as a row
    covariance: Array
    chord: Array  # squared, between the two directions: 2 − 2·correlation

    @property
    def angle(self) -> Array:
        return 2 * jnp.arctan2(safe_sqrt(self.chord), safe_sqrt(4 - self.chord))


def deep_kernel(x: Array, other: Array, bias: Array, activation: Activation, depth: int, kind: str) -> Array:
    if not len(x) or not len(other):
        return jnp.zeros((len(x), len(other)), x.dtype)
    if callable(activation):  # it may close over values that have changed, so jit must not remember it
        compute = jax.jit(functools.partial(_in_blocks, activation=activation, depth=depth, kind=kind))
        kernel = compute(x, other, bias)
    else:
        kernel = _closed_form(x, other, bias, activation, depth, kind)
    require(
        np.isfinite,
        kernel,
        "The kernel cannot be found: the signal overflows, or the activation is not finite or varies too "
        "fast for quadrature at some layer's scale. Scale x or the activation down.",
    )
    return kernel


def _in_blocks(x: Array, other: Array, bias: Array, activation: Activation, depth: int, kind: str) -> Array:
    """A few rows at a time, each recomputed for a gradient, so that only the result is held whole."""
    x, other = with_bias(x, bias), with_bias(other, bias)
    count = -(-len(x) // max(1, _BLOCK_ENTRIES // len(other)))
    size = -(-len(x) // count)
    blocks = jnp.pad(x, ((0, count * size - len(x)), (0, 0)), mode="edge").reshape(count, size, -1)
    one = jax.checkpoint(lambda rows: _block(rows, other, bias, activation, depth, kind))
    kernel = lax.map(one, blocks).reshape(-1, len(other))[: len(x)]
    if callable(activation):
        left, right = (_stays_resolved(rows, bias, activation, depth, kind) for rows in (x, other))
        kernel = jnp.where(left[:, None] & right[None], kernel, jnp.nan)
    return kernel


_closed_form = jax.jit(_in_blocks, static_argnums=(3, 4, 5))


def _block(x: Array, other: Array, bias: Array, activation: Activation, depth: int, kind: str) -> Array:
    left, right, supplement = polar(x, other)
    covariance = x @ other.T
    first = _Signal(left, right, covariance, (2 * jnp.sin((math.pi - supplement) / 2)) ** 2)

    def layer(carry: tuple[_Signal, Array]) -> tuple[_Signal, Array]:
        signal, tangent = carry
        if callable(activation):
            output, slopes = _by_quadrature(activation, signal)
        else:
            output, slopes = _relu(signal) if activation == "relu" else _erf(signal)
        return output, output.covariance + slopes * tangent

    def biased_layer(_: int, carry: tuple[_Signal, Array]) -> tuple[_Signal, Array]:
        output, tangent = layer(carry)
        return _biased(output, bias), tangent + bias**2

    output, tangent = layer(lax.fori_loop(0, depth - 1, biased_layer, (first, covariance)))
    kernel = tangent if kind == "ntk" else output.covariance
    return jnp.where(jnp.isfinite(covariance), kernel, jnp.nan)


def _inverse(sd: Array) -> Array:
    return jnp.where(sd > 0, 1 / jnp.where(sd > 0, sd, 1), 0)


def _biased(signal: _Signal, bias: Array) -> _Signal:
    left, right = (lengths(jnp.stack([sd, jnp.full_like(sd, bias)]), axis=0) for sd in signal[:2])
    own_left, own_right = signal.left * _inverse(left), signal.right * _inverse(right)
    apart = (own_left - own_right) ** 2 + (bias * _inverse(left) - bias * _inverse(right)) ** 2
    return _Signal(left, right, signal.covariance + bias**2, apart + own_left * own_right * signal.chord)


def _relu(signal: _Signal) -> tuple[_Signal, Array]:
    """A layer's output, and E[f′(u) f′(v)] (Cho and Saul 2009)."""
    angle = signal.angle
    gain = (jnp.sin(angle) - angle * jnp.cos(angle)) / math.pi
    covariance = signal.left * jnp.maximum(jnp.cos(angle) + gain, 0) * signal.right
    return signal._replace(covariance=covariance, chord=signal.chord - 2 * gain), 1 - angle / math.pi


def _erf(signal: _Signal) -> tuple[_Signal, Array]:
    def arcsine(left: Array, right: Array, covariance: Array, angle: Array) -> tuple[Array, Array]:
        damping, cosine = erf_damping(left) * erf_damping(right), erf_cosine(left, right, angle)
        return 2 / math.pi * jnp.arctan2(covariance * damping, cosine), 2 / math.pi * damping / cosine

    covariance, slopes = arcsine(*signal[:3], signal.angle)
    left, right = (safe_sqrt(arcsine(sd, sd, sd**2, jnp.zeros_like(sd))[0]) for sd in signal[:2])
    return _Signal(left, right, covariance, 2 - 2 * covariance * _inverse(left) * _inverse(right)), slopes


def _slope(activation: Callable[[Array], Array], at: Array) -> Array:
    return jax.jvp(activation, (at,), (jnp.ones_like(at),))[1]


def _output_sds(activation: Callable[[Array], Array], sds: Array) -> Array:
    @jax.checkpoint
    def one(sd: Array) -> Array:
        u, _, mass = normal_pair_rule(sd, sd, jnp.zeros_like(sd), NODES)
        return safe_sqrt(jnp.sum(activation(u) ** 2 * mass))

    return lax.map(one, sds.ravel(), batch_size=16).reshape(sds.shape)


def _by_quadrature(activation: Callable[[Array], Array], signal: _Signal) -> tuple[_Signal, Array]:
    @jax.checkpoint
    def entry(item: list[Array]) -> tuple[Array, Array, Array]:
        left, right, angle, left_scale, right_scale = item
        u, v, mass = normal_pair_rule(left, right, angle, NODES)
        first, second = activation(u), activation(v)
        return (
            jnp.sum(first * second * mass),
            jnp.sum((first * left_scale - second * right_scale) ** 2 * mass),
            jnp.sum(_slope(activation, u) * _slope(activation, v) * mass),
        )

    left, right = _output_sds(activation, signal.left), _output_sds(activation, signal.right)
    items = jnp.broadcast_arrays(signal.left, signal.right, signal.angle, _inverse(left), _inverse(right))
    entries = lax.map(entry, [item.ravel() for item in items], batch_size=16)
    covariance, chord, slopes = (part.reshape(signal.chord.shape) for part in entries)
    return _Signal(left, right, covariance, chord), slopes


def _stays_resolved(
    rows: Array, bias: Array, activation: Callable[[Array], Array], depth: int, kind: str
) -> Array:
    """Whether the quadrature can be trusted for each row, at every layer."""

    def layer(sds: Array, _: None) -> tuple[Array, Array]:
        resolved = is_resolved(activation, sds)
        if kind == "ntk":
            resolved &= is_resolved(functools.partial(_slope, activation), sds)
        return jnp.hypot(_output_sds(activation, sds), lax.stop_gradient(bias)), resolved

    return lax.scan(layer, lax.stop_gradient(lengths(rows, axis=1)), length=depth)[1].all(axis=0)
