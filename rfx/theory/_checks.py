"""Checks on a spectrum and on the settings that go with it."""

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from rfx._errors import UsageError
from rfx._numerics import require


def require_non_negative(**named: ArrayLike) -> None:
    for name, value in named.items():
        require(
            lambda v: v.dtype.kind in "iuf" and np.isfinite(v) & (v >= 0),
            value,
            f"{name} must be finite and at least 0, not {value!r}.",
        )


def checked_spectrum(eigenvalues: Array, powers: Array) -> tuple[Array, Array]:
    """Both, with NaN for each traced value that would have been refused."""
    if eigenvalues.ndim != 1 or not eigenvalues.size or powers.shape != eigenvalues.shape:
        raise UsageError(
            f"eigenvalues and powers must each have one number for each mode, and have shapes "
            f"{eigenvalues.shape} and {powers.shape}. Sum the powers over outputs."
        )
    advice = {"eigenvalues": " If it is rounding error, clip them at 0.", "powers": ""}
    for name, values in (("eigenvalues", eigenvalues), ("powers", powers)):
        require(np.isfinite, values, f"{name} holds NaN or infinity.")
        require(lambda v: v >= 0, values, f"{name} holds a negative number.{advice[name]}")
    eigenvalues, powers = (jnp.where(jnp.isfinite(v) & (v >= 0), v, jnp.nan) for v in (eigenvalues, powers))
    return eigenvalues, powers
