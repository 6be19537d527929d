"""Estimates arranged as tables for a paper, with one axis across."""

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from rfx._errors import UsageError, check_choice, listed, unknown
from rfx._labels import joined
from rfx.contract.columns import FAILURE_RATE
from rfx.reduce._estimate import Estimate
from rfx.reduce._phrases import axis_words, estimate_words, value_words
from rfx.reduce._sample import find_axes

_MOST_ACROSS, _MOST_ROWS = 8, 200
_CHARACTERS = {"text": 74, "page": 100, "column": 48}  # in a plain article, and in one of two columns


class Entry(NamedTuple):
    value: float
    se: float
    warning: str


class Row(NamedTuple):
    labels: list[str]
    entries: list[Entry | None]  # None where the grid has no such cell


class Layout(NamedTuple):
    title: str
    stub: list[str]  # the headings of the rows' labels
    across: str  # what the columns are values of
    columns: list[str]
    rows: list[Row]
    notes: list[str]
    characters: int  # that fit across the page


def layouts(estimates: Sequence[Estimate], asked: object) -> list[Layout]:
    """`asked` is a config's `tables`. Without any, every estimate is shown."""
    if not (entries := listed(asked)):
        return [table for group in by_grid(estimates) for table in _of_group(group, {})]
    found = []
    for entry in entries:
        if not isinstance(entry, Mapping) or "show" not in entry:
            raise UsageError(f"A table is a mapping with the key show, as in {{show: risk}}, not {entry!r}.")
        for key in entry:
            check_choice("key in a table:", key, ("show", "reduction", "across", "select", "title", "width"))
        check_choice("width of a table", entry.get("width", "text"), _CHARACTERS)
        found += [table for group in by_grid(_named(entry, estimates)) for table in _of_group(group, entry)]
    return found


def _named(entry: Mapping[str, object], estimates: Sequence[Estimate]) -> list[Estimate]:
    found = []
    for name in listed(entry["show"]):
        if not (own := [one for one in estimates if one.quantity == name]):
            raise unknown(
                "estimated quantity in a table:", name, dict.fromkeys(one.quantity for one in estimates)
            )
        by_label = {one.reduction.label: one for one in own}
        for label in listed(entry.get("reduction")) or list(by_label)[:1]:
            check_choice(f"reduction of {name} in a table:", label, by_label)
            found.append(by_label[label])
    return found


def _grid(estimate: Estimate) -> dict[str, list[object]]:
    return {str(axis): estimate.value[axis].values.tolist() for axis in estimate.value.dims}


def by_grid(estimates: Sequence[Estimate]) -> list[list[Estimate]]:
    groups: dict[str, list[Estimate]] = {}
    for one in estimates:
        groups.setdefault(repr(_grid(one)), []).append(one)
    return list(groups.values())


class _Arrangement(NamedTuple):
    """Which places on each axis are shown, and which axes go down and across."""

    labels: dict[str, list[object]]
    places: dict[str, list[int]]
    down: list[str]
    across: str | None

    def words(self, axis: str, place: int) -> str:
        return value_words(axis, self.labels[axis][place])

    def cells(self, axes: Sequence[str]) -> Iterator[dict[str, int]]:
        for index in itertools.product(*(self.places[axis] for axis in axes)):
            yield dict(zip(axes, index, strict=True))

    def entry(self, estimate: Estimate, cell: Mapping[str, int]) -> Entry | None:
        index = tuple(cell.get(axis, places[0]) for axis, places in self.places.items())
        if not np.asarray(estimate._is_tried)[index]:
            return None
        return Entry(*(array.data[index] for array in (estimate.value, estimate.se, estimate.warning)))

    def row(self, cell: Mapping[str, int], columns: Iterable[tuple[Estimate, Mapping[str, int]]]) -> Row:
        entries = [self.entry(estimate, {**cell, **column}) for estimate, column in columns]
        return Row([self.words(*pair) for pair in cell.items()], entries)


def _arranged(estimate: Estimate, asked: Mapping[str, object]) -> _Arrangement:
    labels, select = _grid(estimate), asked.get("select") or {}
    places = {axis: list(range(len(values))) for axis, values in labels.items()}
    if not isinstance(select, Mapping):
        raise UsageError(f"A table's select must be a mapping, not {select!r}.")
    for name, wanted in select.items():
        (axis,) = find_axes(name, list(labels), "axis in a table's select:")
        for label in listed(wanted) or [None]:
            check_choice(f"value of {axis}", label, labels[axis])
        places[axis] = [labels[axis].index(label) for label in listed(wanted)]
    varied = sorted((axis for axis in labels if len(places[axis]) > 1), key=lambda axis: len(places[axis]))
    across = next((axis for axis in reversed(varied) if len(places[axis]) <= _MOST_ACROSS), None)
    if asked.get("across"):
        (across,) = find_axes(str(asked["across"]), list(labels), "axis in a table's across:")
    return _Arrangement(labels, places, [axis for axis in varied if axis != across], across)


def _of_group(estimates: Sequence[Estimate], asked: Mapping[str, object]) -> list[Layout]:
    """Along one axis the estimates share a table. Over more, each has its own."""
    grid = _arranged(estimates[0], asked)
    down, across = grid.down, grid.across
    fixed = [
        f"{axis_words(axis)} = {grid.words(axis, places[0])}"
        for axis, places in grid.places.items()
        if axis not in (*down, across)
    ]

    def table(shown: Sequence[Estimate], columns: list[str], rows: Iterable[Row]) -> Layout:
        title = estimate_words(shown[0]) if len(shown) == 1 and across and down else ""
        title = str(asked.get("title") or ", ".join(filter(None, [title[:1].upper() + title[1:], *fixed])))
        kept = list(itertools.islice((row for row in rows if any(row.entries)), _MOST_ROWS + 1))
        stub, room = list(map(axis_words, down)) or [""], _CHARACTERS[str(asked.get("width", "text"))]
        shown_rows = _without_repeats(kept[:_MOST_ROWS])
        return Layout(title, stub, axis_words(across or ""), columns, shown_rows, _notes(shown, kept), room)

    names = [estimate_words(one) for one in estimates]
    if down and not across:
        return [
            table(
                estimates,
                names,
                (grid.row(cell, [(one, {}) for one in estimates]) for cell in grid.cells(down)),
            )
        ]
    columns = list(grid.cells([across] if across else []))
    headings = [grid.words(across, place) for place in grid.places[across]] if across else ["estimate"]
    if not down:
        rows = [
            Row([name], [grid.entry(one, column) for column in columns])
            for name, one in zip(names, estimates, strict=True)
        ]
        return [table(estimates, headings, rows)]
    return [
        table(
            [one],
            headings,
            (grid.row(cell, [(one, column) for column in columns]) for cell in grid.cells(down)),
        )
        for one in estimates
    ]


def _without_repeats(rows: Sequence[Row]) -> list[Row]:
    """One row for a group in which the last label makes no difference, as a lengthscale to ReLU."""
    kept = []
    for outer, group in itertools.groupby(rows, lambda row: row.labels[:-1]):
        first, *others = group
        is_idle = outer and others and all(row.entries == first.entries for row in others)
        kept += [Row([*outer, "any"], first.entries)] if is_idle else [first, *others]
    return kept


def _notes(estimates: Sequence[Estimate], rows: Sequence[Row]) -> list[str]:
    counts = np.concatenate([one.replicates.values[one.replicates.values > 0] for one in estimates])
    span = " to ".join(dict.fromkeys(f"{end(counts, default=0):,}" for end in (min, max)))
    notes = [f"Estimates ± Monte Carlo standard errors, over {span} replicates."]
    if conditions := list(dict.fromkeys(step.condition for one in estimates for step in one._steps)):
        notes.append(f"They are {joined(conditions)}.")
    if rates := [
        float(one.details[FAILURE_RATE].max()) for one in estimates if FAILURE_RATE in one.details.data_vars
    ]:
        notes.append(f"Up to {100 * max(rates):.3g}% of a cell's replicates were dropped.")
    texts = {entry.warning for row in rows[:_MOST_ROWS] for entry in row.entries if entry and entry.warning}
    if kinds := sorted({part.partition(" (")[0] for text in texts for part in text.split("; ")}):
        notes.append(f"† Warning: {'; '.join(kinds)}.")
    if len(rows) > _MOST_ROWS:
        notes.append(f"These are the first {_MOST_ROWS} rows only.")
    return notes
