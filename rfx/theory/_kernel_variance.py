"""How far z(x)·z(y) strays from the kernel, over draws of the features."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import gammaln, xlogy

from rfx._errors import UsageError, check_choice, whole_number
from rfx._numerics import as_floats, keeps_precision
from rfx.features._kernels import Stationary
from rfx.features._neural import layer_kernel, named_activation


@keeps_precision
def fourier_variance(
    difference: Any, *, width: int, kernel: str = "gaussian", form: str = "phase", sampler: str = "iid"
) -> Array:
    """The variance of `features.fourier`'s kernel estimate at `difference` = (x − y)/lengthscale.

    Exact for "iid" frequencies (Sutherland and Schneider 2015), and for "orthogonal" ones with the Gaussian
    kernel (Yu et al. 2016). No formula is known for the other samplers.
    """
    width, (difference,) = whole_number("width", width), as_floats(difference=difference)
    check_choice("form", form, ("phase", "sincos"))
    if sampler != "iid" and (sampler, kernel) != ("orthogonal", "gaussian"):
        raise UsageError(f"No variance formula applies to sampler={sampler!r} with kernel={kernel!r}.")
    difference = jnp.atleast_1d(difference)
    dim = difference.shape[-1]
    rows = difference.reshape(-1, dim)
    near, far = (
        Stationary(kernel)({"lengthscale": 1}, k * rows, jnp.zeros_like(rows[:1]))[:, 0] for k in (1, 2)
    )
    shares = np.array([2] * (width // 2) + [1] * (width % 2) if form == "sincos" else [1] * width) / width
    unpaired = width % 2 if form == "sincos" else width  # each adds the variance ½ of its phase term
    variance = float(np.sum(shares**2)) * ((1 + far) / 2 - near**2) + unpaired / (2 * width**2)
    if sampler == "orthogonal":
        blocks = np.add.reduceat(shares, np.arange(0, len(shares), dim))
        covariance = _orthogonal_moment(jnp.sum(rows**2, axis=1) / 2, dim) - near**2
        variance += float(np.sum(blocks**2) - np.sum(shares**2)) * covariance
    return variance.reshape(difference.shape[:-1])


def _orthogonal_moment(s: Array, dim: int) -> Array:
    """₁F₁(dim; dim/2; −s). Kummer's transformation makes it a Poisson mean of terms no larger than 1."""
    k = np.arange(400.0)
    ratios = np.cumprod(np.append(1, (k[:-1] - dim / 2) / (k[:-1] + dim / 2)))
    counts = jnp.asarray(k, s.dtype)[None]
    return jnp.exp(xlogy(counts, s[:, None]) - s[:, None] - gammaln(counts + 1)) @ jnp.asarray(
        ratios, s.dtype
    )


@keeps_precision
def neural_variance(
    x: Any, other: Any, *, width: int, activation: str | Callable[[Array], Array] = "relu", bias: float = 0.0
) -> Array:
    """The variance of `features.neural`'s kernel estimate between each row of `x` and of `other`.

    It applies to Gaussian weights.
    """
    x, other = as_floats(x=x, other=other)
    if x.ndim != 2 or other.shape[1:] != x.shape[1:]:
        raise UsageError(f"x and other must both have shape (rows, dim), not {x.shape} and {other.shape}.")
    function = named_activation(activation)
    second_moment = layer_kernel(x, other, lambda t: function(t) ** 2, bias)
    return (second_moment - layer_kernel(x, other, activation, bias) ** 2) / whole_number("width", width)
