"""A reduction made specific to one sample, and the loop that applies it to cells."""

import dataclasses
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import xarray as xr

from rfx.contract.contract import Wording
from rfx.reduce._intervals import Summary
from rfx.reduce._streamed import count_of, elementwise, moments_of
from rfx.reduce._tails import heavy_tails

_BATCH_VALUES = 2**21  # cells are reduced a few at a time, so that temporaries stay small


@dataclasses.dataclass(frozen=True)
class Recipe:
    columns: Sequence[xr.DataArray]
    summarise: Callable[..., Summary]  # (level, one (cells, replicates) array for each column)
    wording: Wording
    moments: int = 2  # that the interval needs; 0 for none
    enough: int = 5  # replicates, below which the interval is not to be trusted
    watched: Callable[..., np.ndarray] | None = None  # checked for tails and ties; else the first column
    orders: bool = False  # it only ranks the draws, so neither infinities nor ties trouble it
    # In place of the sample's: the draws that exist, and those with the ones that `where` dropped.
    present: xr.DataArray | None = None
    tried: xr.DataArray | None = None
    warnings: tuple[str, ...] = ()
    label: str | None = None  # for figures, where the quantity's own name would mislead
    streams: bool = False  # `summarise` and `watched` also take `Streamed` draws


class Batch(NamedTuple):
    """Cells that have the same replicates, with their draws as float64."""

    cells: np.ndarray
    replicates: np.ndarray | slice
    columns: list[np.ndarray]


class Outcome(NamedTuple):
    numbers: Mapping[str, np.ndarray]
    faults: Mapping[str, np.ndarray]
    influence: np.ndarray | None


def batches(views: list[np.ndarray], mask: np.ndarray | None, wanted: np.ndarray) -> Iterator[Batch]:
    """`views` and `mask` have the replicate last, and `wanted` holds flat indices into their other axes."""
    *shape, count = views[0].shape
    step = max(1, _BATCH_VALUES // max(count, 1))
    for start in range(0, len(wanted), step):
        cells = wanted[start : start + step]
        index = np.unravel_index(cells, shape)
        columns = [view[index].astype(float, copy=False) for view in views]
        if mask is None:
            yield Batch(cells, slice(None), columns)
            continue
        patterns = mask[index]
        groups: dict[bytes, list[int]] = {}
        for row, pattern in enumerate(patterns):
            groups.setdefault(pattern.tobytes(), []).append(row)
        for rows in groups.values():
            if (pattern := patterns[rows[0]]).any():
                yield Batch(cells[rows], pattern, [column[rows][:, pattern] for column in columns])


def faulty_draws(recipe: Recipe, columns: Sequence[np.ndarray]) -> list[np.ndarray]:
    """Where a draw is not finite, and where that leaves its cell no estimate."""
    nonfinite = functools.reduce(np.logical_or, [~np.isfinite(column) for column in columns])
    return [nonfinite, np.isnan(columns[0]) if recipe.orders else nonfinite]


def summarise(
    recipe: Recipe, level: float, columns: list[np.ndarray], faulty: Sequence[np.ndarray] = ()
) -> Outcome:
    """`faulty` is each cell's count of `faulty_draws`, if that is known."""
    nonfinite, ruinous = faulty or [flags.sum(axis=1) for flags in faulty_draws(recipe, columns)]
    count, spoiled = count_of(columns[0]), ruinous > 0
    if spoiled.any():  # their results become NaN below, so any finite stand-in will do
        columns = [
            elementwise(np.where, np.isfinite(one) | ~spoiled[:, None], one, np.ones(1)) for one in columns
        ]
    summary = recipe.summarise(level, *columns)
    numbers = {"value": summary.value, "se": summary.se, "low": summary.low, "high": summary.high}
    numbers |= summary.details
    watched = columns[0] if recipe.watched is None else recipe.watched(*columns)
    unbounded = ~(np.isfinite(summary.low) & np.isfinite(summary.high)) & (nonfinite == 0)
    faults = {
        "too_few": (count < recipe.enough) | (unbounded & np.isfinite(summary.value)),
        "undefined": ~np.isfinite(summary.value) & (nonfinite == 0),
    }
    if not recipe.orders:
        found = moments_of(watched)
        faults["constant"] = (count > 1) & (found.lowest == found.highest)
    if recipe.moments:
        numbers["tail_index"], faults["heavy_tail"] = heavy_tails(watched, recipe.moments)
    faults |= {code: flagged | faults.get(code, False) for code, flagged in summary.faults.items()}
    if "skewed" in faults:  # each of these tells more
        for code in faults.keys() & {"too_few", "heavy_tail", "uneven_weights"}:
            faults["skewed"] = faults["skewed"] & ~faults[code]
    faults = {code: flagged & ~spoiled for code, flagged in faults.items()}
    numbers = {name: np.where(spoiled, np.nan, values) for name, values in numbers.items()}
    counts = {"replicates": count, "nonfinite": nonfinite}
    return Outcome({**numbers, **counts}, {"nonfinite": nonfinite > 0} | faults, summary.influence)
