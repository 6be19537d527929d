"""Features that are a frozen random layer, and the general case: any basis with a sampler."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import jax.random as jr
from jax import Array

from rfx import random
from rfx._errors import UsageError, check_choice, real_number, whole_number
from rfx._numerics import is_traced, require_key
from rfx.features._layer_kernel import layer_kernel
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
    """Features √(2/width)·max(0, w·x + b), whose kernel is the arc-cosine kernel.

    With no bias, k(x, x) = |x|²/dim. `neural` explains the options.

    See [Cho and Saul 2009](https://papers.nips.cc/paper/3628-kernel-methods-for-deep-learning).

    Examples:
        >>> features = rfx.features.relu(jr.key(0), dim=2, width=100)
        >>> features.kernel([[1.0, 1.0]], [[1.0, 1.0], [1.0, -1.0]]).round(4).tolist()
        [[1.0, 0.3183]]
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

    Examples:
        >>> rfx.features.neural(jr.key(0), dim=3, width=50, activation="erf")(np.eye(3)).shape
        (3, 50)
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

    Examples:
        >>> steps = rfx.features.random_basis(
        ...     jr.key(0), dim=1, width=50, sample=jr.uniform, basis=lambda edge, x: 1.0 * (x[0] > edge)
        ... )
        >>> steps([[0.5]]).shape
        (1, 50)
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
