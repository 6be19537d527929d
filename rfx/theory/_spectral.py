"""The risk of ridge regression on random features, from the spectrum of their kernel."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from rfx._errors import UsageError, flag
from rfx._numerics import as_floats, bits, keeps_precision, largest_exponent, require, times_two_to
from rfx.theory._checks import checked_spectrum, require_non_negative


@keeps_precision
def spectral_risk(
    eigenvalues: ArrayLike,
    powers: ArrayLike,
    *,
    n: ArrayLike,
    width: ArrayLike = math.inf,
    ridge: ArrayLike = 0.0,
    noise_sd: ArrayLike = 0.0,
    pool: bool = False,
) -> Array:
    """The expected excess risk of `lstsq(features(x), y, ridge)` on `n` rows, for a kernel of any spectrum.

    With d₁ = Σλ/(λ + κ) and d₂ = Σλ²/(λ + κ)², κ solves κ(1 − d₁/n)(1 − d₁/width) = ridge. Then

        risk = [ρ Σv κ²/(λ + κ)² + (1 − ρ) Σv κ/(λ + κ) + γ noise_sd²] / (1 − γ)

    where ρ = (width − d₁)/(width − d₂) and γ = ((1 − ρ)d₁ + ρd₂)/n. This is the deterministic equivalent of
    [Defilippis, Loureiro and Misiakiewicz (2024)](https://arxiv.org/abs/2405.15699). It treats the modes as
    independent Gaussians, over both rows and features, and needs `n` and `width` to be some tens at least.
    With no ridge it is infinite at width = n.

    Args:
        eigenvalues: the kernel's λ, in any order. They sum to the mean of k(x, x).
        powers: the target's mean square v in each mode. What no mode can fit goes with an eigenvalue of 0.
        n: the number of training rows. It broadcasts with `width`, `ridge` and `noise_sd`.
        width: the number of features. Infinity gives kernel ridge regression.
        noise_sd: of noise that is added to the training targets, and not counted in the risk.
        pool: whether the spectrum is that of a sample of N > n rows: all N eigenvalues of K/N, with
            v = (Uᵀy)²/N for its eigenvectors U. The result is then the loss on new rows, with their noise.

    Examples:
        >>> j = np.arange(1.0, 1001)
        >>> risk = rfx.theory.spectral_risk(j**-1.5, j**-2, n=100, width=[50, 400], ridge=1e-4, noise_sd=0.1)
        >>> np.round(risk, 3).tolist()
        [0.177, 0.048]
    """
    for name, value in (("n", n), ("width", width)):
        require(lambda v: v.dtype.kind in "iuf" and v > 0, value, f"{name} must be positive, not {value!r}.")
    require_non_negative(ridge=ridge, noise_sd=noise_sd)
    eigenvalues, powers, *settings = as_floats(
        eigenvalues=eigenvalues, powers=powers, n=n, width=width, ridge=ridge, noise_sd=noise_sd
    )
    eigenvalues, powers = checked_spectrum(eigenvalues, powers)
    if flag("pool", pool):
        message = f"A pool of {len(eigenvalues):,} rows predicts only for a smaller n, not {n}."
        require(lambda rows: rows < len(eigenvalues), n, message)
    try:
        np.broadcast_shapes(*(setting.shape for setting in settings))
    except ValueError:
        shapes = ", ".join(str(setting.shape) for setting in settings)
        raise UsageError(f"n, width, ridge and noise_sd must broadcast, and have shapes {shapes}.") from None
    return _risks(
        eigenvalues, powers, jnp.broadcast_arrays(*settings), len(eigenvalues) if pool else math.inf
    )


class _Balance(NamedTuple):
    """The effective ridge κ, and the shares of the rows and of the features that the fit leaves unspent."""

    effective: Array
    spare_rows: Array
    spare_width: Array


@jax.jit(static_argnums=3)
def _risks(eigenvalues: Array, powers: Array, settings: list[Array], pool: float) -> Array:
    unit = largest_exponent(eigenvalues)
    eigenvalues = times_two_to(eigenvalues, -unit)

    def risk(setting: list[Array]) -> Array:
        n, width, ridge, noise_sd = setting
        is_valid = (n > 0) & (width > 0) & (ridge >= 0) & (noise_sd >= 0) & ((n < pool) | math.isinf(pool))
        # Beyond this cap nothing is learned, and the search for κ could overflow.
        ridge = jnp.minimum(times_two_to(ridge, -unit), math.sqrt(jnp.finfo(ridge.dtype).max))
        found = _risk(eigenvalues, powers, n, width, ridge, noise_sd, pool)
        return jnp.where(is_valid & ~jnp.isnan(eigenvalues).any(), found, jnp.nan)

    at_once = max(1, 2**20 // len(eigenvalues))
    risks = lax.map(risk, [setting.ravel() for setting in settings], batch_size=at_once)
    return risks.reshape(settings[0].shape)


def _risk(
    eigenvalues: Array, powers: Array, n: Array, width: Array, ridge: Array, noise_sd: Array, pool: float
) -> Array:
    effective, spare_rows, spare_width = _balance(eigenvalues, n, width, ridge, pool)
    learned, missed = _shares(eigenvalues, effective)
    partial = learned @ missed  # d₁ − d₂
    unfitted, unfitted_twice = powers @ missed, powers @ missed**2

    # A pool flatters itself as training rows do. Its κ is the population's times 1 − d₁/N, with the same d₁,
    # and the population's three sums follow from that as in generalised cross-validation.
    spare_pool = 1 - learned.sum() / pool
    partial = partial / (1 - partial / pool / spare_pool)
    unfitted = unfitted / spare_pool
    unfitted_twice = unfitted_twice * (spare_pool + partial / pool) / spare_pool**2

    # In these terms ρ, 1 − ρ and 1 − γ are all sums of positive numbers, so nothing cancels near the peak.
    total = spare_width + partial / width
    settled, sampled = (part / jnp.where(total > 0, total, 1) for part in (spare_width, partial / width))
    settled = jnp.where(total > 0, settled, 1)
    room = spare_rows + settled * partial / n
    spent = (learned.sum() - settled * partial) / n
    excess = settled * unfitted_twice + sampled * unfitted + spent * noise_sd**2
    return jnp.where((room <= 0) & (excess > 0), jnp.inf, excess / jnp.where(room > 0, room, 1))


def _shares(eigenvalues: Array, effective: Array) -> tuple[Array, Array]:
    """How much of each mode is learned, λ/(λ + κ), and how much is missed."""
    is_empty = eigenvalues + effective == 0
    total = jnp.where(is_empty, 1, eigenvalues + effective)
    return eigenvalues / total, jnp.where(is_empty, 1, effective / total)


def _spare(size: Array, learned: Array, missed: Array) -> Array:
    """1 − d₁/size. A mode that is nearly learned counts as 1 less a little, which keeps its digits."""
    is_whole = learned > missed
    left = size - is_whole.sum(dtype=size.dtype) + jnp.sum(jnp.where(is_whole, missed, -learned))
    return jnp.where(jnp.isinf(size), 1, left / size)


def _solve(eigenvalues: Array, n: Array, width: Array, ridge: Array, pool: float) -> _Balance:
    fewer, more = jnp.minimum(n, width), jnp.maximum(n, width)

    def is_enough(effective: Array) -> Array:
        learned, missed = _shares(eigenvalues, effective)
        least, most = _spare(fewer, learned, missed), _spare(more, learned, missed)
        return (least >= 0) & (effective * least * most >= ridge * (1 - learned.sum() / pool))

    def halve(_: int, ends: tuple[Array, Array]) -> tuple[Array, Array]:
        middle = ends[0] + (ends[1] - ends[0]) // 2
        enough = is_enough(lax.bitcast_convert_type(middle, ridge.dtype))
        return jnp.where(enough, ends[0], middle), jnp.where(enough, middle, ends[1])

    # Halving the range of the bits finds κ to its last digit, whatever its size.
    zero, top = jnp.zeros_like(ridge), bits(4 * (ridge + eigenvalues.sum() / fewer))
    found = lax.fori_loop(0, jnp.finfo(ridge.dtype).bits, halve, (jnp.zeros_like(top), top))[1]
    effective = jnp.where(is_enough(zero), zero, lax.bitcast_convert_type(found, ridge.dtype))

    # Near a peak the smaller spare share is lost in κ's rounding, but the product of the two is known.
    learned, missed = _shares(eigenvalues, effective)
    apart = jnp.where(jnp.isinf(more), 1, (more - fewer) / more)
    product = ridge * (1 - learned.sum() / pool) / effective
    divisor = apart + jnp.sqrt(apart**2 + 4 * product * (1 - apart))
    least = jnp.where(
        effective > 0, 2 * product / jnp.where(divisor > 0, divisor, 1), _spare(fewer, learned, missed)
    )
    most = apart + least * (1 - apart)
    return _Balance(effective, jnp.where(n <= width, least, most), jnp.where(n <= width, most, least))


_balance = jax.custom_jvp(_solve, nondiff_argnums=(4,))


@_balance.defjvp
def _balance_jvp(pool: float, at: tuple[Array, ...], change: tuple[Array, ...]) -> tuple[_Balance, _Balance]:
    """By implicit differentiation of κ(1 − d₁/n)(1 − d₁/width) = ridge·(1 − d₁/pool)."""
    (eigenvalues, n, width, ridge), (d_eigenvalues, d_n, d_width, d_ridge) = at, change
    balance = effective, spare_rows, spare_width = _balance(*at, pool)
    learned, missed = _shares(eigenvalues, effective)
    spent, total = learned.sum(), eigenvalues + effective
    inverse = jnp.where(total > 0, 1 / jnp.where(total > 0, total, 1), 0)
    gained, shrinkage = (missed * inverse) @ d_eigenvalues, learned @ inverse  # d₁'s slopes in λ and −κ
    more_rows, more_width = spent / n**2 * d_n, spent / width**2 * d_width
    pull = effective * (spare_width / n + spare_rows / width) - ridge / pool
    slope = spare_rows * spare_width + pull * shrinkage
    d_effective = (
        d_ridge * (1 - spent / pool)
        + pull * gained
        - effective * (spare_width * more_rows + spare_rows * more_width)
    ) / jnp.where(slope > 0, slope, 1)
    d_spent = gained - shrinkage * d_effective
    return balance, _Balance(d_effective, more_rows - d_spent / n, more_width - d_spent / width)
