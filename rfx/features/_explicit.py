"""Bases with nothing random in them. Their kernel is their own inner product."""

import dataclasses
import itertools
import math
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from rfx._errors import UsageError, real_number, whole_number
from rfx._numerics import as_floats, keeps_precision, require_finite
from rfx.features._kernels import Stationary, lengthscale_row
from rfx.features._map import FeatureMap

MOST_MONOMIALS = 2_000_000


def polynomial(*, dim: int, degree: int, offset: float = 1.0) -> FeatureMap:
    """Every monomial, scaled so that the inner product is exactly (offset + x·y)^degree.

    Examples:
        >>> z = rfx.features.polynomial(dim=2, degree=2)([[1.0, 2.0], [1.0, 1.0]])
        >>> round(float(z[0] @ z[1]), 6)
        16.0
    """
    dim = whole_number("dim", dim)
    kernel = PolynomialKernel.checked(degree, offset)
    variables = dim + bool(offset)
    width = math.comb(variables + kernel.degree - 1, kernel.degree)
    if width > MOST_MONOMIALS:
        raise UsageError(
            f"Degree {degree} in {dim} dimensions has {width:,} monomials, and the limit is "
            f"{MOST_MONOMIALS:,}: use polynomial_sketch, which estimates the same kernel at any width."
        )
    factors = np.array(list(itertools.combinations_with_replacement(range(variables), kernel.degree)))
    ways, repeats = np.ones(width), np.ones(width)
    for place in range(1, kernel.degree):  # the multinomial coefficient, built up factor by factor
        repeats = np.where(factors[:, place] == factors[:, place - 1], repeats + 1, 1)
        ways *= (place + 1) / repeats
    # Integers stay exact whichever precision the map is later called in, and floats would not.
    return FeatureMap({"factors": factors.astype(np.int32)}, dim, width, _Monomials(kernel, (*ways,)), kernel)


@dataclasses.dataclass(frozen=True)
class PolynomialKernel:
    degree: int
    offset: float

    @classmethod
    def checked(cls, degree: int, offset: float) -> "PolynomialKernel":
        if real_number("offset", offset) < 0:
            raise UsageError(f"offset cannot be negative ({offset}): the kernel would have no feature map.")
        return cls(whole_number("degree", degree), float(offset))

    def __call__(self, params: dict[str, Any], x: Array, other: Array) -> Array:
        return (self.offset + x @ other.T) ** self.degree

    def with_constant(self, x: Array) -> Array:
        return jnp.pad(x, ((0, 0), (int(bool(self.offset)), 0)), constant_values=math.sqrt(self.offset))


@dataclasses.dataclass(frozen=True)
class _Monomials:
    kernel: PolynomialKernel
    multiplicity: tuple[float, ...] = dataclasses.field(repr=False)

    def __call__(self, params: dict[str, Any], x: Array) -> Array:
        x = self.kernel.with_constant(x)
        z = jnp.asarray(np.sqrt(self.multiplicity), x.dtype)[None]
        for place in range(self.kernel.degree):
            z = z * x[:, params["factors"][:, place]]
        return z


def fourier_series(*, order: int, period: float = math.tau) -> FeatureMap:
    """The columns 1, cos t, sin t, ..., cos(order·t), sin(order·t) of one input, with t = 2πx/period.

    A value below the rounding error of its own angle is returned as 0, so a column that vanishes at every
    sample is exactly zero, and no solver can mistake it for a signal.

    Examples:
        >>> rfx.features.fourier_series(order=1, period=4)([[1.0]]).round(6).tolist()
        [[1.0, 0.0, 1.0]]
    """
    series = _Series(whole_number("order", order, 0), real_number("period", period, above=0))
    return FeatureMap({}, 1, 2 * series.order + 1, series)


@dataclasses.dataclass(frozen=True)
class _Series:
    order: int
    period: float

    def __call__(self, params: dict[str, Any], x: Array) -> Array:
        frequency = (math.tau / self.period) * jnp.arange(1, self.order + 1, dtype=x.dtype)[None]
        angle = x * frequency
        waves = jnp.stack([jnp.cos(angle), jnp.sin(angle)], axis=-1)
        # A grid such as linspace(-π, π) carries the rounding of its ends even near 0.
        noise = 4 * jnp.finfo(x.dtype).eps * jnp.maximum(jnp.abs(angle), frequency * self.period)
        waves = waves - jnp.where(jnp.abs(waves) <= noise[..., None], lax.stop_gradient(waves), 0)
        return jnp.concatenate([jnp.ones_like(x), waves.reshape(len(x), -1)], axis=1)


@keeps_precision
def radial(centres: Any, *, lengthscale: Any = 1.0, kernel: str = "gaussian") -> FeatureMap:
    """Radial basis functions: column j is kernel(x, centres[j]).

    Examples:
        >>> rfx.features.radial([[0.0], [1.0]])([[0.0]]).round(4).tolist()
        [[1.0, 0.6065]]
    """
    (centres,) = as_floats(centres=centres)
    if centres.ndim != 2 or not centres.size:
        raise UsageError(f"centres must have shape (width, dim), not {centres.shape}.")
    require_finite("centres", centres)
    width, dim = centres.shape
    params = {"centres": centres, "lengthscale": lengthscale_row(lengthscale, dim)}
    return FeatureMap(params, dim, width, _Bumps(Stationary(kernel)))


@dataclasses.dataclass(frozen=True)
class _Bumps:
    kernel: Stationary

    def __call__(self, params: dict[str, Any], x: Array) -> Array:
        return self.kernel(params, x, params["centres"])
