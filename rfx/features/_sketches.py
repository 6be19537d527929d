"""Low-rank stand-ins for a kernel that are not averages of independent features."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from rfx import random
from rfx._errors import UsageError, whole_number
from rfx._numerics import as_floats, keeps_precision, require_finite
from rfx.features._explicit import PolynomialKernel
from rfx.features._kernels import Stationary, lengthscale_row
from rfx.features._map import FeatureMap


@keeps_precision
def nystroem(
    key: Array, x: Any, *, width: int, lengthscale: Any = 1.0, kernel: str = "gaussian"
) -> FeatureMap:
    """Nyström features on `width` landmarks drawn from the rows of `x`.

    They are exact at the landmarks and below the kernel elsewhere: accurate, but not unbiased.

    With L the Cholesky factor of the landmarks' kernel matrix, a row's features are L⁻¹k(landmarks, x). See
    [Williams and Seeger
    2001](https://papers.nips.cc/paper/1866-using-the-nystrom-method-to-speed-up-kernel-machines).

    Examples:
        >>> x = np.random.default_rng(0).normal(size=(5, 2))
        >>> features = rfx.features.nystroem(jr.key(0), x, width=5)
        >>> np.allclose(features(x) @ features(x).T, features.kernel(x))
        True
    """
    (x,) = as_floats(x=x)
    if x.ndim != 2:
        raise UsageError(f"x must have shape (rows, dim), not {x.shape}.")
    require_finite("x", x)
    width = whole_number("width (landmarks are rows of x)", width, 1, len(x))
    limit = Stationary(kernel)
    landmarks = x[jnp.argsort(random.words(key, (len(x),))[0])[:width]]
    params = {"landmarks": landmarks, "lengthscale": lengthscale_row(lengthscale, x.shape[1]).astype(x.dtype)}
    params["factor"] = _landmark_factor(limit, params)
    return FeatureMap(params, x.shape[1], width, _Whitened(limit), limit)


@jax.jit(static_argnums=0)
def _landmark_factor(kernel: Stationary, params: dict[str, Array]) -> Array:
    gram = kernel(params, params["landmarks"], params["landmarks"])
    # A ridge at the rounding level lets repeated landmarks factorise, and unlike a cut-off it is smooth.
    jitter = 4 * len(gram) * jnp.finfo(gram.dtype).eps
    return jnp.linalg.cholesky(gram + jitter * jnp.eye(len(gram), dtype=gram.dtype))


def unwhitened(features: FeatureMap) -> tuple[FeatureMap, Array | None]:
    """Nyström features as the kernel at the landmarks, and the factor that whitens it. Others have none."""
    if not isinstance(features._basis, _Whitened):
        return features, None
    params = {name: value for name, value in features.params.items() if name != "factor"}
    plain = dataclasses.replace(features, params=params, _basis=_AtLandmarks(features._basis.kernel))
    return plain, features.params["factor"]


@dataclasses.dataclass(frozen=True)
class _AtLandmarks:
    kernel: Stationary

    def __call__(self, params: dict[str, Array], x: Array) -> Array:
        return self.kernel(params, x, params["landmarks"])


@dataclasses.dataclass(frozen=True)
class _Whitened:
    kernel: Stationary

    def __call__(self, params: dict[str, Any], x: Array) -> Array:
        cross = self.kernel(params, params["landmarks"], x)
        return jax.scipy.linalg.solve_triangular(params["factor"], cross, lower=True).T


def polynomial_sketch(key: Array, *, dim: int, width: int, degree: int, offset: float = 1.0) -> FeatureMap:
    """TensorSketch: an unbiased estimate of (offset + x·y)^degree at any width.

    See [Pham and Pagh 2013](https://doi.org/10.1145/2487575.2487591).

    Examples:
        >>> features = rfx.features.polynomial_sketch(jr.key(0), dim=2, width=4096, degree=2)
        >>> z = features([[1.0, 2.0], [1.0, 1.0]])
        >>> round(float(z[0] @ z[1]))
        16
    """
    dim, width = whole_number("dim", dim), whole_number("width", width)
    kernel = PolynomialKernel.checked(degree, offset)
    bins, signs = random.words(key, (kernel.degree, dim + bool(offset)))
    params = {"bins": (bins % np.uint32(width)).astype(jnp.int32), "negated": signs & np.uint32(1) > 0}
    return FeatureMap(params, dim, width, _TensorSketch(kernel, width), kernel)


@dataclasses.dataclass(frozen=True)
class _TensorSketch:
    kernel: PolynomialKernel
    width: int

    def __call__(self, params: dict[str, Any], x: Array) -> Array:
        x = self.kernel.with_constant(x)

        def spectrum(bins: Array, negated: Array) -> Array:
            counts = jnp.zeros((len(x), self.width), x.dtype).at[:, bins].add(jnp.where(negated[None], -x, x))
            return jnp.fft.rfft(counts)

        spectra = jax.vmap(spectrum)(params["bins"], params["negated"])
        return jnp.fft.irfft(jnp.prod(spectra, axis=0), self.width)
