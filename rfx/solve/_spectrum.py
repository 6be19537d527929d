"""Every ridge from one singular value decomposition."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from rfx._numerics import exponent, times_two_to


class Spectrum(NamedTuple):
    """The left singular vectors and singular values of a design; both are zero past its rank."""

    left: Array
    values: Array

    @property
    def rank(self) -> Array:
        return jnp.sum(self.values > 0, dtype=jnp.int32)


class Shrunk(NamedTuple):
    """Ridge fits, with one leading entry for each penalty."""

    coordinates: Array  # (penalties, directions, outputs): the coefficients in the right singular vectors
    dual: Array  # (penalties, rows, outputs): the coefficients are xᵀ times these
    train_loss: Array
    loo: Array
    gcv: Array
    dof: Array


def truncated(left: Array, values: Array, kept: Array) -> Spectrum:
    return Spectrum(jnp.where(kept[None], left, 0), jnp.where(kept, values, 0))


def shrink(spectrum: Spectrum, y: Array, penalties: Array, mean_leverage: Array | None = None) -> Shrunk:
    """Minimise |y − x a|² + penalty·|a|² for each penalty. `mean_leverage` is an intercept's share.

    Leave-one-out divides a residual by 1 − leverage, and both vanish with the penalty where the fit
    interpolates. So each is split into a part that no fit reaches and a multiple of the penalty, and
    the penalty is cancelled where the first part is zero.
    """
    left, values = spectrum
    rows, eps = len(y), jnp.finfo(y.dtype).eps
    kept = values > 0
    values = jnp.where(kept, values, 1)[None]
    # Each direction has its own unit at each penalty, in which value² + penalty is near 1.
    own = exponent(jnp.maximum(values, jnp.sqrt(lax.stop_gradient(penalties))[:, None]))
    values, penalty = times_two_to(values, -own), times_two_to(penalties[:, None], -2 * own)
    inverse = jnp.where(kept[None], 1 / (values**2 + penalty), 0)
    gain = times_two_to(values * inverse, -own)
    # Ratios of inverses need them in one unit: that of the largest.
    common = jnp.min(jnp.where(kept[None], own, own.max()), axis=1, keepdims=True)
    relative = times_two_to(inverse, 2 * (common - own))
    projected = (y.T @ left).T
    dual = jnp.einsum("nj,rjk->rnk", left, relative[:, :, None] * projected[None])
    dual_diagonal = relative @ (left**2).T

    mean_leverage = jnp.zeros(rows, y.dtype) if mean_leverage is None else mean_leverage
    unreached_share = 1 - jnp.sum(left**2, axis=1) - mean_leverage
    spare = rows - spectrum.rank - jnp.round(mean_leverage.sum())
    reached = (unreached_share < 16 * eps * len(values) ** 0.5) | (spare == 0)
    unreached = jnp.where(reached[:, None], 0, y - left @ projected)
    common_penalty = times_two_to(penalties[:, None], -2 * common)
    residual = unreached[None] + common_penalty[:, :, None] * dual
    train_loss = jnp.sum(residual**2, axis=(1, 2)) / rows

    top = jnp.where(reached[None, :, None], dual, residual)
    bottom = jnp.where(reached[None], dual_diagonal, unreached_share[None] + common_penalty * dual_diagonal)
    loo = jnp.sum((top / bottom[:, :, None]) ** 2, axis=(1, 2)) / rows

    trace = jnp.sum(relative, axis=1)
    squares = jnp.where(spare == 0, jnp.sum(dual**2, axis=(1, 2)), rows * train_loss)
    gcv = rows * squares / jnp.where(spare == 0, trace, spare + common_penalty[:, 0] * trace) ** 2
    dof = jnp.sum(inverse * values**2, axis=1) + mean_leverage.sum()
    dual = times_two_to(dual, -2 * common[:, :, None])
    return Shrunk(gain[:, :, None] * projected[None], dual, train_loss, loo, gcv, dof)
