"""Test sets too large to hold: the routes find coefficients, which then predict a block of rows at a time.

The coefficients are the predictions at rows whose features are those of an identity matrix.
"""

import jax
import jax.numpy as jnp
from jax import Array, lax

from rfx.features._map import FeatureMap, unscaled_columns
from rfx.solve._widths.common import Columns, Score, score_each

_BLOCK_VALUES = 2**22  # of features
_GROUP_VALUES = 2**24  # of predictions, for which the features are made once


def identity(width: int, features: FeatureMap, dtype: jnp.dtype) -> Columns:
    """Its runs of columns begin and end where those of `features` do."""
    unit = features._unit_columns
    places = jnp.arange(-(-features.width // unit) * unit, dtype=dtype)
    ones = FeatureMap(
        {"places": places.reshape(-1, unit)}, 1, features.width, _is_at, None, ("places",), unit
    )
    return Columns(places[:width, None], ones)


def _is_at(params: dict[str, Array], x: Array) -> Array:
    return (x == params["places"].reshape(1, -1)).astype(x.dtype)


def scores_of(coef: Array, test: Array, features: FeatureMap, score: Score) -> object:
    """For `coef` of shape (widths, and perhaps ridges, columns, outputs)."""
    *fits, width, outputs = coef.shape
    flat = coef.mT.reshape(-1, outputs, width)
    blocks = _in_parts(test, _BLOCK_VALUES // width)

    def of_group(group: Array) -> object:
        vectors = group.reshape(-1, width)
        parts = lax.map(lambda rows: vectors @ unscaled_columns(features, rows, 0, width).T, blocks)
        return score_each(
            score, jnp.moveaxis(parts, 0, 1).reshape(len(group), outputs, -1)[:, :, : len(test)]
        )

    scores = lax.map(of_group, _in_parts(flat, _GROUP_VALUES // (outputs * len(test))))
    return jax.tree.map(
        lambda leaf: leaf.reshape(-1, *leaf.shape[2:])[: len(flat)].reshape(*fits, *leaf.shape[2:]), scores
    )


def _in_parts(array: Array, most: int) -> Array:
    """Equal parts along a new first axis. The last entry is repeated to fill them."""
    parts = -(-len(array) // max(1, most))
    padding = [(0, -len(array) % parts)] + [(0, 0)] * (array.ndim - 1)
    return jnp.pad(array, padding, "edge").reshape(parts, -1, *array.shape[1:])
