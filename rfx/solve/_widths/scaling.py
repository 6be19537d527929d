"""The quick routes take up to fourth powers of the columns, so they get them scaled to about 1."""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from rfx._numerics import exponent, two_to
from rfx.solve._widths.common import Design

_SAMPLED_COLUMNS = 64


def near_one(design: Design, widths: np.ndarray, streamed: bool) -> tuple[Design, Array, Array]:
    """The design in one unit, and held unless it is streamed; that unit's exponent; and the widths it suits.

    Where later columns dwarf all of a width's own, no one unit suits both, and an SVD must give that width.
    """
    widest, features, dtype = int(widths[-1]), design.train.features, design.y.dtype
    if features is not None and features._is_bounded:
        return design if streamed else design.held(widest), jnp.int32(0), jnp.ones(len(widths), bool)
    # Features are drawn alike, so their first columns stand for the rest.
    count = widest if features is None else min(widest, _SAMPLED_COLUMNS)
    sizes = lax.cummax(jnp.max(jnp.abs(lax.stop_gradient(design.train.first(count))), axis=0))
    limit = jnp.finfo(dtype).maxexp
    unit, own = jnp.minimum(exponent(sizes[-1]), limit - 2), sizes[np.minimum(widths, count) - 1]
    suits = jnp.where(own == 0, widths <= count, jnp.isfinite(own) & (exponent(own) > unit - limit // 8))
    scaled = design.times(two_to(-unit, dtype))
    return scaled if streamed else scaled.held(widest), unit, suits
