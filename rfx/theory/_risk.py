"""The risk of least squares and ridge regression on either side of the interpolation threshold."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from rfx._errors import check_choice
from rfx._numerics import as_floats, exponent, keeps_precision, require, require_positive, times_two_to


def _non_negative(**named: Any) -> list[Array]:
    """The values, broadcast. Traced ones cannot be refused, so a negative one becomes NaN."""
    for name, value in named.items():
        require(lambda v: v >= 0, value, f"{name} cannot be negative or NaN, and is {value}.")
        if name != "n":
            require(np.isfinite, value, f"{name} must be finite, not {value}.")
    return jnp.broadcast_arrays(*(jnp.where(value < 0, jnp.nan, value) for value in as_floats(**named)))


@keeps_precision
def gaussian_risk(width: Any, n: Any, *, used: Any, unused: Any, noise_variance: Any) -> Array:
    """The expected risk, noise included, of the minimum-norm fit on `width` coordinates from `n` rows.

    Exact at finite size for independent standard normal inputs and normal noise ([Belkin, Hsu and Xu
    2020](https://arxiv.org/abs/1903.07571)). `used` and `unused` are |β|² on the fitted coordinates and on
    the rest. Infinite for |width − n| ≤ 1.

    With s = unused + noise_variance and p = width, it is s(1 + p/(n − p − 1)) below the threshold, and
    used·(1 − n/p) + s(1 + n/(p − n − 1)) above it.

    Examples:
        >>> round(float(rfx.theory.gaussian_risk(10, 40, used=0.1, unused=0.9, noise_variance=0.04)), 4)
        1.2641
    """
    return _gaussian_risk(
        *_non_negative(width=width, n=n, used=used, unused=unused, noise_variance=noise_variance)
    )


@jax.jit
def _gaussian_risk(width: Array, n: Array, used: Array, unused: Array, noise_variance: Array) -> Array:
    unexplained, gap = unused + noise_variance, jnp.abs(width - n) - 1
    inflated = unexplained * (1 + jnp.minimum(width, n) / jnp.where(gap > 0, gap, 1))
    missed = used * (jnp.maximum(width - n, 0) / jnp.maximum(width, 1))
    diverges = (gap <= 0) & (unexplained > 0) & (jnp.minimum(width, n) > 0)
    return missed + jnp.where(diverges, jnp.inf, inflated)


@keeps_precision
def ridge_risk(gamma: Any, ridge: Any = 0.0, *, signal: Any, noise_variance: Any) -> Array:
    """The excess risk of `lstsq(x, y, ridge)` as rows n and columns p grow with p/n = `gamma`.

    It applies in that limit, to isotropic inputs and a linear target with |β|² = `signal` ([Hastie,
    Montanari, Rosset and Tibshirani 2022](https://arxiv.org/abs/1903.08560)). The best ridge is
    noise_variance·gamma/signal.

    With no ridge it is noise_variance·γ/(1 − γ) below γ = 1, and signal·(1 − 1/γ) + noise_variance/(γ − 1)
    above.

    Examples:
        >>> round(float(rfx.theory.ridge_risk(2, 0.4, signal=5, noise_variance=1)), 4)
        3.1085
    """
    require_positive("gamma", gamma)
    return _ridge_risk(*_non_negative(gamma=gamma, ridge=ridge, signal=signal, noise_variance=noise_variance))


@jax.jit
def _ridge_risk(gamma: Array, ridge: Array, signal: Array, noise_variance: Array) -> Array:
    # In terms of the effective ridge, which solves k = ridge + gamma·k/(1 + k), nothing cancels as ridge → 0.
    middle = ridge + (gamma - 1)
    power = exponent(jnp.maximum(jnp.abs(middle), jnp.sqrt(lax.stop_gradient(ridge))))
    root = jnp.sqrt(times_two_to(middle, -power) ** 2 + 4 * times_two_to(ridge, -2 * power))
    root = times_two_to(root, power)
    effective = jnp.where(
        middle >= 0, middle / 2 + root / 2, 2 * ridge / jnp.where(middle >= 0, 1, root - middle)
    )
    # The usual denominator, (1 + k)² − gamma, is (1 + k)·root.
    divisor = jnp.where(root == 0, 1, root)
    bias = signal * (effective / (1 + effective)) * (effective / divisor)
    variance = noise_variance * (gamma / (1 + effective) * (1 / divisor))
    return bias + jnp.where((root == 0) & (noise_variance > 0), jnp.inf, variance)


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
    ([Mei and Montanari 2022](https://arxiv.org/abs/1908.05355)). `signal` and `nonlinear` are the powers of
    the target's linear part and the rest.

    Examples:
        >>> round(float(rfx.theory.random_features_risk(1, 3, 1e-3)), 4)
        0.667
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
    """The paper's polynomials in χ = −t cancel badly, so they are regrouped into positive terms.

    The fit shrinks the linear part by s = zt/(1 + zt), and spends t + s degrees of freedom a dimension.
    What that leaves of ψ₁ and of ψ₂ has the product ψ₁ψ₂·ridge·t/rest.
    """
    is_narrow = psi1 < psi2
    fewer, more = jnp.where(is_narrow, psi1, psi2), jnp.where(is_narrow, psi2, psi1)
    apart = (more - fewer) / more

    def spare_share(t: Array) -> Array:
        """What is left of the smaller ψ, as a share of it."""
        pull = ridge * t / rest
        squared = apart**2 + 4 * pull * (fewer / more)
        return 2 * pull / (apart + jnp.sqrt(jnp.where(squared == 0, 1, squared)))

    def imbalance(t: Array) -> Array:
        """Zero at the solution, and increasing."""
        return (t + t / (1 / z + t)) / fewer + spare_share(t) - 1

    def halve(_: int, ends: tuple[Array, Array]) -> tuple[Array, Array]:
        middle = ends[0] / 2 + ends[1] / 2
        above = imbalance(middle) > 0
        return jnp.where(above, ends[0], middle), jnp.where(above, middle, ends[1])

    most = lax.stop_gradient(jnp.minimum(fewer, rest / ridge))
    t = lax.stop_gradient(lax.fori_loop(0, 100, halve, (jnp.zeros_like(most), most))[1])
    residual, slope = jax.jvp(imbalance, (t,), (t,))
    slope = lax.stop_gradient(jnp.where(slope > 0, slope, 1))
    t = t * (1 - (residual - lax.stop_gradient(residual)) / slope)  # a Newton step carries the derivative

    learned, missed = t / (1 / z + t), 1 / (1 + z * t)
    spare = fewer * spare_share(t)
    spare_width = jnp.where(is_narrow, spare, spare + (more - fewer))
    spare_rows = jnp.where(is_narrow, spare + (more - fewer), spare)
    partial = t + learned * missed
    settled, sampled = spare_width / (spare_width + partial), partial / (spare_width + partial)
    room = spare_rows + settled * partial
    diverges, noise = room == 0, noise_variance + nonlinear
    room = jnp.where(diverges, 1, room)
    bias = missed * (psi2 / room) * (settled * missed + sampled)
    risk = signal * bias + noise * ((learned**2 + sampled * partial) / room) + nonlinear
    return jnp.where(diverges & (signal + noise > 0), jnp.inf, risk)
