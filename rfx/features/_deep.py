"""Random features for the kernels of deep, fully connected networks."""

import dataclasses
import itertools
import math

import jax
import jax.numpy as jnp
import jax.random as jr
from jax import Array, lax

from rfx import random
from rfx._errors import UsageError, check_choice, real_number, whole_number
from rfx._numerics import is_traced, require_key
from rfx.features._deep_kernel import Activation, deep_kernel
from rfx.features._map import FeatureMap
from rfx.features._neural import named_activation

_NARROWEST = 1024
_MOST_LAYERS = 10_000


def deep(
    key: Array,
    *,
    dim: int,
    width: int,
    depth: int = 2,
    activation: Activation = "relu",
    kind: str = "ntk",
    bias: float = 0.0,
) -> FeatureMap:
    """Features whose kernel is that of an infinitely wide network with `depth` hidden layers.

    Start from Σ = Θ = x·x′/dim. Each hidden layer adds bias² to both, and then, for (u, u′) ~ N(0, Σ), gives

        Σ ← E[f(u) f(u′)]    and    Θ ← E[f(u) f(u′)] + E[f′(u) f′(u′)]·Θ.

    The last Σ is the NNGP kernel, which is the covariance of the untrained network's output. The last Θ is
    the neural tangent kernel of [Jacot, Gabriel and Hongler (2018)](https://arxiv.org/abs/1806.07572), which
    governs its training. The output has no bias.

    A feature is a last-layer unit of a finite random network, plus, for Θ, that unit's derivative in a random
    direction of the weights. Layers after the first are circulant, so memory is linear in the width. The
    error falls as 1/√width. Beyond one layer it includes a bias, of the order of depth/max(width, 1024).

    Args:
        activation: "relu" (times √2) or "erf", whose kernels are in closed form; or any elementwise function,
            whose kernel takes a quadrature for each entry and layer. That is thousands of times slower, and
            with a kink anywhere but at 0 it is good to only about 1% a layer.
        kind: "ntk" or "nngp".
        bias: the standard deviation of every hidden unit's bias.

    With the same key, a narrower map is the first columns of a wider one, rescaled.

    Examples:
        >>> features = rfx.features.deep(jr.key(0), dim=2, width=512, depth=2)
        >>> x = np.sqrt(2) * np.eye(2)
        >>> features(x).shape
        (2, 512)
        >>> np.round(features.kernel(x), 4).tolist()
        [[3.0, 0.6857], [0.6857, 3.0]]
    """
    dim, width = whole_number("dim", dim), whole_number("width", width)
    depth = whole_number("depth", depth, 1, _MOST_LAYERS)
    require_key(key)
    check_choice("kind of deep kernel", kind, ("ntk", "nngp"))
    if not callable(activation):
        check_choice("activation", activation, ("relu", "erf"))
    if not is_traced(bias) and real_number("bias", bias) < 0:
        raise UsageError(f"bias is a standard deviation, so it cannot be {bias}.")
    units, copies = _borders(width)[-1], 2 if kind == "ntk" else 1

    def draw(stream: int, *shape: int) -> Array:
        """Weights and then, for a tangent kernel, a direction. More units only add rows to each."""
        keys = [jr.fold_in(jr.fold_in(key, stream), copy) for copy in range(copies)]
        return jnp.stack([random.normal(one, (units, *shape)) for one in keys])

    params = {
        "weights": draw(0, dim) / math.sqrt(dim),
        "bias": draw(1, depth),
        "taps": draw(2, depth - 1),
        "signs": jnp.sign(draw(3, depth - 1)),
        "bias_sd": bias if is_traced(bias) else float(bias),
        "columns": jnp.arange(width, dtype=jnp.int32),
    }
    network = _Network(activation, depth, kind)
    return FeatureMap(params, dim, width, network, _NetworkKernel(network), ("columns",))


def _borders(width: int) -> list[int]:
    """Columns come from independent networks that double in width, so no column depends on the total."""
    borders = [0, _NARROWEST]
    while borders[-1] < width:
        borders.append(2 * borders[-1])
    return borders


@dataclasses.dataclass(frozen=True)
class _Network:
    activation: Activation
    depth: int
    kind: str

    def __call__(self, params: dict[str, Array], x: Array) -> Array:
        spans = itertools.pairwise(_borders(params["weights"].shape[1]))
        outputs = [self._outputs(params, slice(*span), x) for span in spans]
        return jnp.concatenate(outputs, axis=1)[:, params["columns"]]

    def _outputs(self, params: dict[str, Array], units: slice, x: Array) -> Array:
        # The circulants' arrays become (layer, copy, 1, unit), to go with signals of (copy, row, unit).
        bias, taps, signs = (
            jnp.moveaxis(params[name][:, None, units], -1, 0) for name in ("bias", "taps", "signs")
        )
        bias = params["bias_sd"] * bias

        def layer(signal: Array, weights: tuple[Array, Array, Array]) -> tuple[Array, None]:
            return self._activated(_circulant(signal, *weights[:2]) + weights[2]), None

        first = jnp.stack([x @ weights.T for weights in params["weights"][:, units]]) + bias[0]
        return lax.scan(layer, self._activated(first), (taps, signs, bias[1:]))[0][-1]

    def _activated(self, inputs: Array) -> Array:
        """f(u) and, for a tangent kernel, f(u) + f′(u)·v. As v is centred, the cross terms average to 0."""
        function = named_activation(self.activation)
        if self.kind == "nngp":
            return function(inputs)
        value, change = jax.jvp(function, (inputs[0],), (inputs[1],))
        return jnp.stack([value, value + change])


def _circulant(signal: Array, taps: Array, signs: Array) -> Array:
    """A product with a matrix whose every row is N(0, I/size). The signs decorrelate its rows."""
    size = signal.shape[-1]
    return jnp.fft.irfft(jnp.fft.rfft(signal * signs) * jnp.fft.rfft(taps / math.sqrt(size)), size)


@dataclasses.dataclass(frozen=True)
class _NetworkKernel:
    network: _Network

    def __call__(self, params: dict[str, Array], x: Array, other: Array) -> Array:
        network = self.network
        return deep_kernel(x, other, params["bias_sd"], network.activation, network.depth, network.kind)
