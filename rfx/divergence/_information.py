"""Divergences that ignore the distance between outcomes."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from rfx._errors import UsageError
from rfx._numerics import as_floats, keeps_precision, require


def distributions(**named: Any) -> list[Array]:
    """Each argument as probabilities along its last axis."""
    result = []
    for (name, given), weights in zip(named.items(), as_floats(**named), strict=True):
        if not weights.ndim:
            raise UsageError(f"{name} must be an array of weights, not one number.")
        message = f"{name} must be finite and at least 0, with a positive sum."
        require(lambda w: np.all(np.isfinite(w) & (w >= 0)) and np.all(w.sum(axis=-1) > 0), given, message)
        result.append(jnp.where(weights < 0, jnp.nan, weights) / weights.sum(axis=-1, keepdims=True))
    return result


def _pair(p: Any, q: Any) -> list[Array]:
    p, q = distributions(p=p, q=q)
    if p.shape[-1] != q.shape[-1]:
        raise UsageError(f"p and q must weigh the same outcomes, but have {p.shape[-1]} and {q.shape[-1]}.")
    return jnp.broadcast_arrays(p, q)


def _relative_entropy(p: Array, q: Array) -> Array:
    idle = (p == 0) & ~jnp.isnan(q)
    return jnp.sum(p * (jnp.log(jnp.where(idle, 1, p)) - jnp.log(jnp.where(idle, 1, q))), axis=-1)


@keeps_precision
def kl(p: Any, q: Any) -> Array:
    """Σ p·log(p/q) over the last axis: infinite if q is 0 where p is not."""
    return _relative_entropy(*_pair(p, q))


@keeps_precision
def jensen_shannon(p: Any, q: Any) -> Array:
    """The mean KL divergence of p and q from their mixture: at most log 2. SciPy returns its square root."""
    p, q = _pair(p, q)
    return (_relative_entropy(p, (p + q) / 2) + _relative_entropy(q, (p + q) / 2)) / 2
