"""Applying a recipe to every cell, of draws that are held or that come a slab at a time."""

import math
import operator
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple, cast

import numpy as np
import xarray as xr

from rfx.contract.columns import POINTWISE_LEVEL, REPLICATE, check_axis_name
from rfx.reduce import _bands
from rfx.reduce._recipe import Outcome, Recipe, batches, faulty_draws, summarise
from rfx.reduce._sample import Sample
from rfx.reduce._streamed import Piece, Streamed, row_counts


class Table(NamedTuple):
    """A recipe's arrays on one grid: a leading axis of length 1, the grid's axes, and the replicate."""

    recipe: Recipe
    coords: dict[str, np.ndarray]
    columns: list[np.ndarray]
    present: np.ndarray | None
    tried: np.ndarray | None

    @property
    def size(self) -> int:
        return math.prod(map(len, self.coords.values()))


class Reduced(NamedTuple):
    """Flat arrays over the cells."""

    results: dict[str, np.ndarray]
    faults: dict[str, np.ndarray]
    tried: np.ndarray | None  # the count of draws with those that `where` dropped

    @classmethod
    def empty(cls, size: int, tried: np.ndarray | None) -> "Reduced":
        numbers = {name: np.full(size, np.nan) for name in ("value", "se", "low", "high")}
        return cls(numbers | {name: np.zeros(size, int) for name in ("replicates", "nonfinite")}, {}, tried)

    def enter(self, cells: np.ndarray, outcome: Outcome) -> None:
        size = len(self.results["value"])
        for name, values in outcome.numbers.items():
            self.results.setdefault(name, np.full(size, np.nan))[cells] = values
        for code, flagged in outcome.faults.items():
            self.faults.setdefault(code, np.zeros(size, bool))[cells] = flagged


def tabulated(recipe: Recipe, sample: Sample, quantity: str) -> Table:
    present, tried = recipe.present, recipe.tried
    if present is None:
        present = sample.partial_quantities.get(quantity, sample.present)
        tried = None if sample.dropped is None else sample.where_tried(quantity)
    given = [*recipe.columns, *(mask for mask in (present, tried) if mask is not None)]
    arrays = xr.broadcast(*given) if len(given) > 1 else given
    axes = [str(dim) for dim in arrays[0].dims if dim != REPLICATE]
    for axis in axes:
        check_axis_name(axis)
    views = (array.transpose(*axes, REPLICATE).values[None] for array in arrays)
    columns = [next(views) for _ in recipe.columns]
    return Table(
        recipe, {axis: arrays[0][axis].values for axis in axes}, columns, next(views, None), next(views, None)
    )


def reduce_held(table: Table, level: float, along: list[int]) -> Reduced:
    """The cells along these axes share a band, which sets their level."""
    _, *shape, replicates = table.columns[0].shape
    reduced = Reduced.empty(table.size, None if table.tried is None else table.tried.sum(axis=-1).ravel())
    curves = np.arange(table.size)[None]
    if along:
        curves = np.moveaxis(curves.reshape(shape), along, range(-len(along), 0))
        curves = curves.reshape(-1, math.prod(shape[axis] for axis in along))
    for curve in curves:
        each = level
        if along:
            each = _bands.pointwise_level(
                table.recipe, level, batches(table.columns, table.present, curve), replicates
            )
            reduced.results.setdefault(POINTWISE_LEVEL, np.full(table.size, np.nan))[curve] = each
        for batch in batches(table.columns, table.present, curve):
            reduced.enter(batch.cells, summarise(table.recipe, each, batch.columns))
    return reduced


def reduce_streamed(tables: Callable[[], Iterator[Table]], level: float, room: int) -> Reduced:
    """One pass counts the draws. The recipe then makes as many more as it needs, for all cells together."""
    first = next(tables())
    counts = np.zeros((4, first.size), int)
    for table in tables():
        columns, mask = _piece(table)
        present = np.ones(columns[0].shape, bool) if mask is None else mask
        tried = present if table.tried is None else table.tried.reshape(present.shape)
        faulty = [flags & present for flags in faulty_draws(table.recipe, columns)]
        counts += [row_counts(flags) for flags in (present, tried, *faulty)]
    reduced = Reduced.empty(first.size, None if first.tried is None else counts[1])
    if len(cells := np.flatnonzero(counts[0])):
        chosen = cells if len(cells) < first.size else slice(None)

        def pieces() -> Iterator[Piece]:
            return (_piece(table, chosen) for table in tables())

        count, _, *faulty = counts[:, cells]
        streams = [
            Streamed(pieces, operator.itemgetter(place), count.astype(float), room)
            for place in range(len(first.columns))
        ]
        reduced.enter(cells, summarise(first.recipe, level, cast(list[np.ndarray], streams), faulty))
    return reduced


def _piece(table: Table, cells: np.ndarray | slice = slice(None)) -> Piece:
    columns = [np.ascontiguousarray(view, float).reshape(table.size, -1)[cells] for view in table.columns]
    is_whole = table.present is None or table.present.all()
    return Piece(
        columns, None if is_whole else np.ascontiguousarray(table.present).reshape(table.size, -1)[cells]
    )


def is_count(tables: Iterable[Table]) -> bool:
    """A count such as a rank is often constant by design. A 0 or 1 may be an event that has not yet come."""
    highest = 0.0
    for table in tables:
        values = table.columns[0][np.isfinite(table.columns[0])].astype(float)
        if table.recipe.watched is not None or (values % 1).any():
            return False
        highest = max(highest, values.max(initial=0))
    return highest > 1
