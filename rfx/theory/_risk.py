"""The risk of least squares and ridge regression on either side of the interpolation threshold."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from rfx._errors import check_choice
from rfx._numerics import as_floats, keeps_precision, require, require_positive


def _non_negative(**named: Any) -> list[Array]:
    for name, value in named.items():
        require(lambda v: v >= 0, value, f"{name} cannot be negative or NaN, and is {value}.")
    return jnp.broadcast_arrays(*as_floats(**named))


@keeps_precision
def gaussian_risk(width: Any, n: Any, *, used: Any, unused: Any, noise_variance: Any) -> Array:
    """The expected risk, noise included, of the minimum-norm fit on `width` coordinates from `n` rows.

    Exact at finite size for independent standard normal inputs and normal noise (Belkin, Hsu and Xu 2020).
    `used` and `unused` are |β|² on the fitted coordinates and on the rest. Infinite for |width − n| ≤ 1.
    """
    return _gaussian_risk(
        *_non_negative(width=width, n=n, used=used, unused=unused, noise_variance=noise_variance)
    )


@jax.jit
def _gaussian_risk(width: Array, n: Array, used: Array, unused: Array, noise_variance: Array) -> Array:
    unexplained, gap = unused + noise_variance, jnp.abs(width - n) - 1
    inflated = unexplained * (1 + jnp.minimum(width, n) / jnp.where(gap > 0, gap, 1))
    missed = used * jnp.maximum(width - n, 0) / jnp.maximum(width, 1)
    return missed + jnp.where((gap > 0) | (unexplained == 0) | (width == 0), inflated, jnp.inf)


@keeps_precision
def ridge_risk(gamma: Any, ridge: Any = 0.0, *, signal: Any, noise_variance: Any) -> Array:
    """The excess risk of `lstsq(x, y, ridge)` as rows n and columns p grow with p/n = `gamma`.

    It applies in that limit, to isotropic inputs and a linear target with |β|² = `signal` (Hastie,
    Montanari, Rosset and Tibshirani 2022). The best ridge is noise_variance·gamma/signal.
    """
    require_positive("gamma", gamma)
    return _ridge_risk(*_non_negative(gamma=gamma, ridge=ridge, signal=signal, noise_variance=noise_variance))


@jax.jit
def _ridge_risk(gamma: Array, ridge: Array, signal: Array, noise_variance: Array) -> Array:
    # In terms of the effective ridge, which solves k = ridge + gamma·k/(1 + k), nothing cancels as ridge → 0.
    middle = ridge + gamma - 1
    root = jnp.sqrt(middle**2 + 4 * ridge)
    effective = jnp.where(
        middle >= 0, (middle + root) / 2, 2 * ridge / jnp.where(middle >= 0, 1, root - middle)
    )
    top = signal * effective**2 + noise_variance * gamma
    return jnp.where(top == 0, 0, top / ((1 + effective) ** 2 - gamma))


@keeps_precision
def random_features_risk(
    width_ratio: Any,
    rows_ratio: Any,
    ridge: Any = 0.0,
    *,
    activation: str | Callable[[Array], Array] = "relu",
    signal: Any = 1.0,
    nonlinear: Any = 0.0,
    noise_variance: Any = 0.0,
) -> Array:
    """The excess risk of random-features regression as width N, rows n and dimension d grow together.

    It applies in that limit, with `width_ratio` = N/d and `rows_ratio` = n/d, to inputs and weights uniform
    on the sphere of radius √d and features activation(θ·x/√d), fitted by mean squared error + (N·ridge/d)|a|²
    (Mei and Montanari 2022). `signal` and `nonlinear` are the powers of the target's linear part and the
    rest.
    """
    require_positive("width_ratio", width_ratio)
    require_positive("rows_ratio", rows_ratio)
    values = _non_negative(
        width_ratio=width_ratio,
        rows_ratio=rows_ratio,
        ridge=ridge,
        signal=signal,
        nonlinear=nonlinear,
        noise_variance=noise_variance,
    )
    if not callable(activation):
        named: dict[str, Any] = {"relu": jax.nn.relu, "step": lambda t: jnp.heaviside(t, 0), "erf": lax.erf}
        check_choice("activation", activation, named)
        activation = named[activation]
    # Gauss-Legendre on each side of 0, where activations have their kinks.
    nodes, weights = np.polynomial.legendre.leggauss(64)
    z = np.concatenate([5 * (nodes - 1), 5 * (nodes + 1)])
    mass = jnp.asarray(np.tile(5 * weights, 2) * np.exp(-(z**2) / 2) / np.sqrt(2 * np.pi), values[0].dtype)
    points = jnp.asarray(z, mass.dtype)
    centred = activation(points) - mass @ activation(points)  # type: ignore[operator]
    slope = mass @ (centred * points)
    rest = mass @ (centred - slope * points) ** 2
    require(
        lambda share: (share > 1e-9) & (share < 1e9),
        rest / slope**2,
        "The activation needs both a linear and a non-linear part.",
    )
    return _mei_montanari(slope**2 / rest, rest, *values)


@jax.jit
def _mei_montanari(
    z: Array,
    rest: Array,
    psi1: Array,
    psi2: Array,
    ridge: Array,
    signal: Array,
    nonlinear: Array,
    noise_variance: Array,
) -> Array:
    def imbalance(t: Array) -> Array:
        """Zero at t = −χ, and increasing: the two fixed-point equations with a and b eliminated."""
        pull = psi1 * psi2 * ridge / rest * t
        return (
            t
            + z * t / (1 + z * t)
            - (psi1 + psi2 - jnp.sqrt((psi1 - psi2) ** 2 + 4 * pull + jnp.finfo(t.dtype).tiny)) / 2
        )

    def halve(_: int, ends: tuple[Array, Array]) -> tuple[Array, Array]:
        middle = (ends[0] + ends[1]) / 2
        above = imbalance(middle) > 0
        return jnp.where(above, ends[0], middle), jnp.where(above, middle, ends[1])

    t = lax.stop_gradient(lax.fori_loop(0, 100, halve, (jnp.zeros_like(psi1), jnp.minimum(psi1, psi2)))[1])
    residual, slope = jax.jvp(imbalance, (t,), (jnp.ones_like(t),))
    chi = residual / lax.stop_gradient(slope) - t  # one Newton step carries the derivative
    w, product = chi * z, psi1 * psi2
    e1 = psi2 * chi * w**2 - psi2 * chi * w + product * w - product
    e2 = (
        chi**2 * (w**3 - 3 * w**2 + 3 * w - 1)
        + (psi1 - 1) * w**3
        + 2 * chi * w**2
        - (psi1 + 1) * w**2
        - 2 * chi * w
    )
    e0 = -e2 + (product - psi2) * w**3 + (psi2 - 3 * product) * w**2 + 3 * product * w - product
    risk = (signal * e1 + (noise_variance + nonlinear) * e2) / e0 + nonlinear
    return jnp.where((ridge == 0) & (psi1 == psi2), jnp.inf, risk)
