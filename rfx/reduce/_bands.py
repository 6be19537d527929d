"""Simultaneous bands: the level at which pointwise intervals hold in all cells of a curve at once.

This is the sup-t band (Montiel Olea and Plagborg-Møller 2019). The cells' errors are taken as normal, with
the correlations that their shared replicates show. Each reduction then forms its own interval at that level.
"""

from collections.abc import Iterable

import numpy as np
from scipy import special

from rfx.reduce._recipe import Batch, Recipe, summarise

SIMULATIONS = 20_000
_VALUES_AT_ONCE = 2**22


def pointwise_level(recipe: Recipe, level: float, curve: Iterable[Batch], replicates: int) -> float:
    directions, unknown = [np.zeros((0, replicates))], 0
    for batch in curve:
        outcome = summarise(recipe, level, batch.columns)
        has_value = np.isfinite(outcome.numbers["value"])
        if outcome.influence is None:
            unknown += has_value.sum()
            continue
        influence = outcome.influence[has_value].astype(float)
        influence -= influence[:, :1].copy()
        influence -= influence.mean(axis=1, keepdims=True)
        size = np.abs(influence).max(axis=1)
        varies = size > 0
        unknown += (~varies).sum()
        directions.append(np.zeros((varies.sum(), replicates)))
        directions[-1][:, batch.replicates] = influence[varies] / size[varies, None]
    known = np.concatenate(directions)
    known /= np.linalg.norm(known, axis=1, keepdims=True)
    # Taking a cell as independent of the others can only widen the band (Šidák 1967).
    widest = level ** (1 / max(len(known) + unknown, 1))
    if len(known) < 2:
        return widest
    peaks = np.sort(_largest_errors(known))
    each = 2 * special.ndtr(peaks) - 1
    is_enough = np.arange(1, len(peaks) + 1) / len(peaks) * each**unknown >= level
    return float(np.clip(each[is_enough.argmax()] if is_enough.any() else widest, level, widest))


def _largest_errors(directions: np.ndarray) -> np.ndarray:
    """Seeded draws of the largest size among standard normals that correlate as these unit rows do."""
    factor = np.linalg.qr(directions.T, mode="r") if directions.shape[1] > len(directions) else directions.T
    generator, parts = np.random.default_rng(0), -(-SIMULATIONS * len(directions) // _VALUES_AT_ONCE)
    sizes = [len(part) for part in np.array_split(np.arange(SIMULATIONS), min(parts, SIMULATIONS))]
    return np.concatenate(
        [np.abs(generator.normal(size=(size, len(factor))) @ factor).max(axis=1) for size in sizes]
    )
