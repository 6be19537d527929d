"""Estimates arranged as tables for a paper, with one axis across."""

import itertools
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from rfx._errors import UsageError, check_choice, listed, unknown
from rfx.contract.columns import FAILURE_RATE
from rfx.reduce._estimate import Estimate
from rfx.reduce._phrases import axis_words, estimate_words, joined, value_words
from rfx.reduce._sample import find_axes

_MOST_ACROSS, _MOST_ROWS = 8, 200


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


def layouts(estimates: Sequence[Estimate], asked: object) -> list[Layout]:
    """`asked` lists mappings with `show`, `reduction`, `across`, `select` and `title`; none means all."""
    if not (entries := listed(asked)):
        return [table for group in _by_grid(estimates) for table in _of_group(group, {})]
    found = []
    for entry in entries:
        if not isinstance(entry, Mapping) or "show" not in entry:
            raise UsageError(f"A table is a mapping with the key show, as in {{show: risk}}, not {entry!r}.")
        for key in entry:
            check_choice("key in a table:", key, ("show", "reduction", "across", "select", "title"))
        found += [table for group in _by_grid(_named(entry, estimates)) for table in _of_group(group, entry)]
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


def _by_grid(estimates: Sequence[Estimate]) -> list[list[Estimate]]:
    groups: dict[str, list[Estimate]] = {}
    for one in estimates:
        groups.setdefault(repr(_grid(one)), []).append(one)
    return list(groups.values())


def _of_group(estimates: Sequence[Estimate], asked: Mapping[str, object]) -> list[Layout]:
    """Along one axis the estimates share a table. Over more, each has its own."""
    whole, select = _grid(estimates[0]), asked.get("select") or {}
    places = {axis: list(range(len(labels))) for axis, labels in whole.items()}
    if not isinstance(select, Mapping):
        raise UsageError(f"A table's select must be a mapping, not {select!r}.")
    for name, wanted in select.items():
        (axis,) = find_axes(name, list(whole), "axis in a table's select:")
        for label in listed(wanted):
            check_choice(f"value of {axis}", label, whole[axis])
        places[axis] = [whole[axis].index(label) for label in listed(wanted)]
    varied = [axis for axis in whole if len(places[axis]) > 1]
    short = [axis for axis in varied if len(places[axis]) <= _MOST_ACROSS]
    across = max(short, key=lambda axis: len(places[axis])) if short else None
    if asked.get("across"):
        (across,) = find_axes(str(asked["across"]), list(whole), "axis in a table's across:")
    down = sorted((axis for axis in varied if axis != across), key=lambda axis: len(places[axis]))
    fixed = [
        f"{axis_words(axis)} = {value_words(axis, whole[axis][places[axis][0]])}"
        for axis in whole
        if axis not in (*varied, across)
    ]

    def entry(estimate: Estimate, cell: Mapping[str, int]) -> Entry | None:
        index = tuple(cell.get(axis, places[axis][0]) for axis in whole)
        parts = (array.values[index] for array in (estimate.value, estimate.se, estimate.warning))
        return Entry(*parts) if np.asarray(estimate._is_tried)[index] else None

    def table(shown: Sequence[Estimate], stub: list[str], columns: list[str], rows: list[Row]) -> Layout:
        title = estimate_words(shown[0]) if len(shown) == 1 else ""
        title = str(asked.get("title") or ", ".join(filter(None, [title[:1].upper() + title[1:], *fixed])))
        rows = [row for row in rows if any(row.entries)]
        return Layout(title, stub, axis_words(across or ""), columns, rows[:_MOST_ROWS], _notes(shown, rows))

    cells = [
        dict(zip(down, index, strict=True)) for index in itertools.product(*(places[axis] for axis in down))
    ]
    labels = [[value_words(axis, whole[axis][place]) for axis, place in cell.items()] for cell in cells]
    names, stub = [estimate_words(one) for one in estimates], list(map(axis_words, down))
    if across is None and down:
        rows = [
            Row(own, [entry(one, cell) for one in estimates]) for own, cell in zip(labels, cells, strict=True)
        ]
        return [table(estimates, stub, names, rows)]
    columns = [{across: place} for place in places[across]] if across else [{}]
    headings = (
        [value_words(across, whole[across][place]) for place in places[across]] if across else ["estimate"]
    )
    if not down:
        rows = [
            Row([name], [entry(one, column) for column in columns])
            for name, one in zip(names, estimates, strict=True)
        ]
        return [table(estimates, [""], headings, rows)]
    return [
        table(
            [one],
            stub,
            headings,
            [
                Row(own, [entry(one, cell | column) for column in columns])
                for own, cell in zip(labels, cells, strict=True)
            ],
        )
        for one in estimates
    ]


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
        notes.append(f"These are the first {_MOST_ROWS} of {len(rows):,} rows.")
    return notes
