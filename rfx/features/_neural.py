"""Features that are a frozen random layer, and the general case: any basis with a sampler."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import jax.random as jr
import numpy as np
from jax import Array

from rfx import random
from rfx._errors import UsageError, check_choice, real_number, whole_number
from rfx._numerics import is_traced, require_key, safe_sqrt
from rfx.features._kernels import squared_distances
from rfx.features._map import FeatureMap

_ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "relu": lambda t: math.sqrt(2) * jax.nn.relu(t),
    "step": lambda t: math.sqrt(2) * (t > 0).astype(t.dtype),
    "erf": jax.lax.erf,
}


def named_activation(activation: str | Callable[[Array], Array]) -> Callable[[Array], Array]:
    if callable(activation):
        return activation
    check_choice("activation", activation, _ACTIVATIONS)
    return _ACTIVATIONS[activation]


def relu(key: Array, *, dim: int, width: int, weights: str = "gaussian", bias: float = 0.0) -> FeatureMap:
    """Features √(2/width)·max(0, w·x + b), whose kernel is the arc-cosine kernel (Cho and Saul 2009).

    With no bias, k(x, x) = |x|²/dim. `neural` explains the options.
    """
    return neural(key, dim=dim, width=width, activation="relu", weights=weights, bias=bias)


def neural(
    key: Array,
    *,
    dim: int,
    width: int,
    activation: str | Callable[[Array], Array],
    weights: str = "gaussian",
    bias: float = 0.0,
) -> FeatureMap:
    """Features activation(w·x + b)/√width.

    Args:
        activation: "relu" or "step" (both times √2), "erf", or any elementwise function, whose kernel is
            then found by quadrature.
        weights: "gaussian" draws w from N(0, I/dim). "sphere" gives every unit the same length, with the
            same covariance; only "relu" and "step" then have an exact kernel.
        bias: the standard deviation of b.
    """
    dim, width = whole_number("dim", dim), whole_number("width", width)
    require_key(key)
    check_choice("weights", weights, ("gaussian", "sphere"))
    named_activation(activation)
    if not is_traced(bias) and real_number("bias", bias) < 0:
        raise UsageError(f"bias is a standard deviation, so it cannot be {bias}.")
    rows, offsets = random.normal(jr.fold_in(key, 0), (width, dim)), jnp.zeros(width)
    if is_traced(bias) or bias:
        offsets = jnp.where(bias > 0, random.normal(jr.fold_in(key, 1), (width,)), 0)
    if weights == "sphere":
        length = jnp.sqrt((jnp.sum(rows**2, axis=1) + offsets**2) / (dim + jnp.where(bias > 0, 1.0, 0.0)))
        rows, offsets = rows / length[:, None], offsets / length
    layer = _Layer(activation, weights)
    bias_sd = bias if is_traced(bias) else float(bias)
    params = {"weights": rows / math.sqrt(dim), "bias": bias * offsets, "bias_sd": bias_sd}
    return FeatureMap(params, dim, width, layer, _LayerKernel(layer), ("weights", "bias"))


@dataclasses.dataclass(frozen=True)
class _Layer:
    activation: str | Callable[[Array], Array]
    weights: str

    def __call__(self, params: dict[str, Any], x: Array) -> Array:
        return named_activation(self.activation)(x @ params["weights"].T + params["bias"][None])


@dataclasses.dataclass(frozen=True)
class _LayerKernel:
    layer: _Layer

    def __call__(self, params: dict[str, Any], x: Array, other: Array) -> Array:
        activation = self.layer.activation
        if self.layer.weights == "sphere" and activation not in ("relu", "step"):
            raise UsageError("This activation has an exact kernel only with weights='gaussian'.")
        return layer_kernel(x, other, activation, params["bias_sd"])


def layer_kernel(
    x: Array, other: Array, activation: str | Callable[[Array], Array], bias: float | Array
) -> Array:
    x, other = (
        jnp.pad(rows / math.sqrt(rows.shape[1]), ((0, 0), (0, 1)), constant_values=bias)
        for rows in (x, other)
    )
    left, right = (safe_sqrt(jnp.sum(rows**2, axis=1, keepdims=True)) for rows in (x, other))
    if activation == "erf":  # Williams 1997
        spread = jnp.sqrt((1 + 2 * left**2) * (1 + 2 * right.T**2))
        return 2 / math.pi * jnp.arcsin(2 * (x @ other.T) / spread)
    x, other = x / jnp.where(left > 0, left, 1), other / jnp.where(right > 0, right, 1)
    # From the two chords, as arccos loses half the digits of a small angle.
    chords = (safe_sqrt(squared_distances(x, sign * other)) for sign in (1, -1))
    angle = 2 * jnp.arctan2(next(chords), next(chords) + (left * right.T == 0))
    if callable(activation):
        return _expected_product(activation, *jnp.broadcast_arrays(left, right.T, angle))
    if activation == "step":
        return jnp.where(left * right.T > 0, 1 - angle / math.pi, 0)
    return left * right.T * (jnp.sin(angle) + (math.pi - angle) * jnp.cos(angle)) / math.pi


def _expected_product(activation: Callable[[Array], Array], left: Array, right: Array, angle: Array) -> Array:
    """E[f(u) f(v)] for centred normals with these SDs and correlation cos(angle).

    The integral is in polar coordinates, cut where u or v changes sign, so a kink at 0 costs no accuracy.
    """
    nodes, weights = (jnp.asarray(part, angle.dtype) for part in np.polynomial.legendre.leggauss(48))
    nodes, weights = (nodes + 1) / 2, weights / 2
    radius = 9 * nodes[:, None]
    radial = 9 * weights[:, None] * radius * jnp.exp(-(radius**2) / 2) / math.tau

    def entry(item: tuple[Array, Array, Array]) -> Array:
        u, v, gap = item
        starts = jnp.stack([0, gap, math.pi, math.pi + gap])[:, None]
        spans = jnp.stack([gap, math.pi - gap] * 2)[:, None]
        turn = (starts + spans * nodes[None]).reshape(1, -1)
        values = activation(u * radius * jnp.sin(turn)) * activation(v * radius * jnp.sin(turn - gap))
        return jnp.sum(values * radial * (spans * weights[None]).reshape(1, -1))

    entries = jax.lax.map(entry, (left.ravel(), right.ravel(), angle.ravel()), batch_size=16)
    return entries.reshape(angle.shape)


def random_basis(
    key: Array,
    *,
    dim: int,
    width: int,
    sample: Callable[[Array], Any],
    basis: Callable[[Any, Array], Array],
    kernel: Callable[[Array, Array], Array] | None = None,
) -> FeatureMap:
    """Features basis(θ, x)/√width for independent θ = sample(key).

    `basis` takes one θ (any pytree) and one row. `kernel` takes two rows and gives E[basis(θ, x) basis(θ,
    y)]; without it, the map has no exact kernel.
    """
    dim, width = whole_number("dim", dim), whole_number("width", width)
    require_key(key)
    units = jax.vmap(lambda index: sample(jr.fold_in(key, index)))(jnp.arange(width))
    return FeatureMap({"units": units}, dim, width, _Basis(basis), _GivenKernel(kernel), ("units",))


def _table(function: Callable[[Any, Any], Array], rows: Any, columns: Any) -> Array:
    table = jax.vmap(jax.vmap(function, (None, 0)), (0, None))(rows, columns)
    if table.ndim != 2:
        raise UsageError(f"basis and kernel must return one number, not an array of shape {table.shape[2:]}.")
    return table


@dataclasses.dataclass(frozen=True)
class _Basis:
    function: Callable[[Any, Array], Array]

    def __call__(self, params: dict[str, Any], x: Array) -> Array:
        return _table(self.function, params["units"], x).T


@dataclasses.dataclass(frozen=True)
class _GivenKernel:
    function: Callable[[Array, Array], Array] | None

    def __call__(self, params: dict[str, Any], x: Array, other: Array) -> Array:
        if self.function is None:
            raise UsageError("This basis has no exact kernel: pass kernel= to random_basis.")
        return _table(self.function, x, other)
