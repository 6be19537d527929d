"""Random Fourier features (Rahimi and Recht 2007)."""

import math
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from rfx._errors import UsageError, check_choice, whole_number
from rfx._numerics import polynomial, require_key
from rfx._routes import on_demand
from rfx.features._kernels import MATERN_DEGREES_OF_FREEDOM, Stationary, lengthscale_row
from rfx.features._map import FeatureMap
from rfx.features._samplers import SAMPLERS, normal_rows

_SINE_OF_TURNS = [(-1) ** k * math.tau ** (2 * k + 1) / math.factorial(2 * k + 1) for k in range(11)]


def fourier(
    key: Array,
    *,
    dim: int,
    width: int,
    lengthscale: Any = 1.0,
    kernel: str = "gaussian",
    form: str = "phase",
    sampler: str = "iid",
) -> FeatureMap:
    """Features √(2/width)·cos(ω·x/lengthscale + b), with ω drawn from the kernel's spectrum.

    They are those of [Rahimi and Recht
    (2007)](https://papers.nips.cc/paper/3182-random-features-for-large-scale-kernel-machines).

    Args:
        lengthscale: one number, or one for each dimension. See also `median_distance`.
        kernel: "gaussian", "laplace" (L1), "matern12", "matern32" or "matern52".
        form: "phase" gives each column its own frequency. "sincos" gives each frequency a cosine and a
            sine, which has less variance; an odd width then ends on one phase feature.
        sampler: "iid", "orthogonal", "hadamard" or "sobol".

    With the same key, a narrower map is the first columns of a wider one, rescaled.

    Examples:
        >>> features = rfx.features.fourier(jr.key(0), dim=1, width=10_000)
        >>> z = features([[0.0], [1.0]])
        >>> round(float(z[0] @ z[1]), 1), round(float(features.kernel([[0.0]], [[1.0]])[0, 0]), 4)
        (0.6, 0.6065)
    """
    dim, width = whole_number("dim", dim), whole_number("width", width)
    require_key(key)
    limit = Stationary(kernel)
    check_choice("form", form, ("phase", "sincos"))
    check_choice("sampler", sampler, SAMPLERS)
    if kernel == "laplace" and sampler in ("orthogonal", "hadamard"):
        raise UsageError(
            f"sampler={sampler!r} needs a kernel that is the same in every direction, and the Laplace (L1) "
            "kernel is not: use sampler='sobol', or kernel='matern12'."
        )
    paired = form == "sincos"
    with jax.default_matmul_precision("highest"):
        weights, phase = _spectrum(key, kernel, sampler, -(-width // 2) if paired else width, dim)
    params = {"weights": weights, "phase": phase, "lengthscale": lengthscale_row(lengthscale, dim)}
    basis, unit_columns = (_pairs, 2) if paired else (_cosines, 1)
    return FeatureMap(params, dim, width, basis, limit, ("weights", "phase"), unit_columns, _is_bounded=True)


@jax.jit(static_argnums=(1, 2, 3, 4))
def _spectrum(key: Array, kernel: str, sampler: str, count: int, dim: int) -> tuple[Array, Array]:
    degrees = MATERN_DEGREES_OF_FREEDOM.get(kernel, 0)
    weights, extra = normal_rows(key, sampler, count, dim, 1 + degrees)
    if kernel == "laplace":
        weights = jnp.sign(weights) / jnp.tan(math.pi * jax.scipy.special.ndtr(-jnp.abs(weights)))  # Cauchy
    elif degrees:  # a multivariate t: one radius for the whole row, so the kernel has no preferred axes
        weights = weights / jnp.sqrt(jnp.mean(extra[:, 1:] ** 2, axis=1, keepdims=True))
    return weights, math.tau * jax.scipy.special.ndtr(extra[:, 0])


def _cosines(params: dict[str, Any], x: Array) -> Array:
    return math.sqrt(2) * _cos(_turns(params, x))


def _pairs(params: dict[str, Any], x: Array) -> Array:
    # A pair shares a phase, which cancels in its inner product and lets any prefix stay unbiased.
    turns = _turns(params, x)[:, :, None] - jnp.array([[[0, 0.25]]], x.dtype)
    return math.sqrt(2) * _cos(turns).reshape(len(x), -1)


def _turns(params: dict[str, Any], x: Array) -> Array:
    """ω·x + b in whole turns, less an integer."""
    x, weights = x / params["lengthscale"], params["weights"]
    angle = x @ weights.T
    # Dividing by 2π costs one rounding of the angle, which matters only where few of its digits are left.
    bound = jnp.max(jnp.sum(jnp.abs(x), axis=1), initial=0) * jnp.max(jnp.abs(weights))
    huge = jax.lax.stop_gradient(bound) > jnp.finfo(x.dtype).eps ** -0.5
    angle = on_demand(huge, lambda: jnp.arctan2(jnp.sin(angle), jnp.cos(angle)), angle)
    turns = angle * (1 / math.tau)
    return turns - jnp.round(turns) + params["phase"][None] * (1 / math.tau)


@jax.custom_jvp
def _cos(turns: Array) -> Array:
    """cos(2π·turns) by a Taylor series, which vectorises where XLA's cosine does not."""
    quarter = 0.25 - jnp.abs(turns - jnp.round(turns))
    return quarter * polynomial(_SINE_OF_TURNS, quarter * quarter)


_cos.defjvps(lambda tangent, _, turns: math.tau * _cos(turns + 0.25) * tangent)
