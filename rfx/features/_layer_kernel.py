"""The kernel of an infinitely wide layer with Gaussian weights."""

import functools
import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from rfx._numerics import largest_exponent, lengths, require, safe_sqrt, two_to
from rfx.features._distances import squared_distances

NODES = 48
_QUADRATURE_TOLERANCE = 0.01


def layer_kernel(
    x: Array, other: Array, activation: str | Callable[[Array], Array], bias: float | Array
) -> Array:
    x, other = with_bias(x, bias), with_bias(other, bias)
    if not callable(activation):
        return _closed_form(x, other, activation)
    kernel, resolved = jax.jit(functools.partial(_by_quadrature, activation))(x, other)
    require(
        np.all,
        resolved,
        "The activation varies too fast, or is not finite, at inputs this large, so quadrature cannot find "
        "its kernel: scale x down.",
    )
    return kernel


def with_bias(rows: Array, bias: float | Array) -> Array:
    """Rows whose inner products are the covariances of a unit's inputs."""
    return jnp.pad(rows / math.sqrt(rows.shape[1]), ((0, 0), (0, 1)), constant_values=bias)


def _by_quadrature(activation: Callable[[Array], Array], x: Array, other: Array) -> tuple[Array, Array]:
    """The kernel, and for each row of both whether it could be found."""
    left, right, supplement = polar(x, other)
    resolved = is_resolved(activation, jnp.concatenate([left[:, 0], right[0]]))
    left, right, angle = jnp.broadcast_arrays(left, right, math.pi - supplement)
    kernel = _expected_product(activation, left, right, angle, NODES)
    return jnp.where(resolved[: len(x), None] & resolved[None, len(x) :], kernel, jnp.nan), resolved


def _directions(rows: Array) -> Array:
    rows = rows * two_to(-largest_exponent(rows, 1), rows.dtype)
    size = lengths(rows, axis=1)[:, None]
    return rows / jnp.where(size > 0, size, 1)


@jax.jit
def polar(x: Array, other: Array) -> tuple[Array, Array, Array]:
    """The lengths of `x` as a column and of `other` as a row, and π less the angle between each pair."""
    left, right = lengths(x, axis=1)[:, None], lengths(other, axis=1)[None]
    x, other = _directions(x), _directions(other)
    # From the two chords, as arccos loses half the digits of a small angle.
    apart, opposed = (
        safe_sqrt(squared_distances(x, sign * other, jnp.ones((1, 1), x.dtype))) for sign in (1, -1)
    )
    return left, right, 2 * jnp.arctan2(opposed + ((left == 0) | (right == 0)).astype(x.dtype), apart)


@jax.jit(static_argnums=2)
def _closed_form(x: Array, other: Array, activation: str) -> Array:
    left, right, supplement = polar(x, other)
    if activation == "step":
        return jnp.where((left == 0) | (right == 0), 0, jnp.minimum(supplement / math.pi, 1))
    if activation == "relu":
        arc = (jnp.sin(supplement) - supplement * jnp.cos(supplement)) / math.pi
        return left * jnp.maximum(arc, 0) * right
    left_damping, right_damping = erf_damping(left), erf_damping(right)
    sine = (x * left_damping) @ (other * right_damping.T).T
    return jnp.clip(2 / math.pi * jnp.arctan2(sine, erf_cosine(left, right, supplement)), -1, 1)


def erf_damping(sd: Array) -> Array:
    return 1 / jnp.hypot(math.sqrt(0.5), sd)


def erf_cosine(left: Array, right: Array, angle: Array) -> Array:
    """The cosine of Williams's (1997) arcsine, whose sine alone rounds to 1 when inputs are large."""
    left_damping, right_damping = erf_damping(left), erf_damping(right)
    left, right = left * left_damping, right * right_damping
    return safe_sqrt(
        (left_damping**2 + (left * right_damping) ** 2) / 2 + (left * right * jnp.sin(angle)) ** 2
    )


def is_resolved(activation: Callable[[Array], Array], sds: Array) -> Array:
    """Whether the quadrature gives each row's own kernel as a finer rule does."""
    sds = lax.stop_gradient(sds)
    usual, finer = (
        _expected_product(activation, sds, sds, jnp.zeros_like(sds), nodes) for nodes in (NODES, NODES + 25)
    )
    return jnp.abs(usual - finer) <= _QUADRATURE_TOLERANCE * finer


def _expected_product(
    activation: Callable[[Array], Array], left: Array, right: Array, angle: Array, count: int
) -> Array:
    """E[f(u) f(v)] for centred normals with these SDs and correlation cos(angle)."""

    def entry(item: tuple[Array, Array, Array]) -> Array:
        u, v, mass = normal_pair_rule(*item, count)
        return jnp.sum(activation(u) * activation(v) * mass)

    entries = lax.map(entry, (left.ravel(), right.ravel(), angle.ravel()), batch_size=16)
    return entries.reshape(angle.shape)


def normal_pair_rule(left: Array, right: Array, angle: Array, count: int) -> tuple[Array, Array, Array]:
    """Nodes u and v, and their weights, for one pair of normals with these SDs and correlation cos(angle).

    The rule is in polar coordinates, cut where u or v changes sign, so a kink at 0 costs no accuracy.
    """
    nodes, weights = (jnp.asarray(part, angle.dtype) for part in np.polynomial.legendre.leggauss(count))
    nodes, weights = (nodes + 1) / 2, weights / 2
    radius = 9 * nodes[:, None]
    radial = 9 * weights[:, None] * radius * jnp.exp(-(radius**2) / 2) / math.tau
    starts = jnp.stack([0, angle, math.pi, math.pi + angle])[:, None]
    spans = jnp.stack([angle, math.pi - angle] * 2)[:, None]
    turn = (starts + spans * nodes[None]).reshape(1, -1)
    u, v = left * radius * jnp.sin(turn), right * radius * jnp.sin(turn - angle)
    return u, v, radial * (spans * weights[None]).reshape(1, -1)
