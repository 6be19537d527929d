"""Estimates on one screen: the findings, then the warnings, then as much of a table as fits."""

import textwrap
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from rfx._errors import listed
from rfx._labels import joined
from rfx.contract.columns import FAILURE_RATE
from rfx.reduce._estimate import Estimate
from rfx.reduce._phrases import axis_words, estimate_words, settings_words, value_words, with_se
from rfx.report.layout import by_grid
from rfx.report.tables import choices

_LINES, _WIDTH = 34, 120  # of a screen of 40, some go to progress and to the names of the files
_MOST_FINDINGS, _MOST_WARNING_LINES, _MOST_CHOICES, _FEWEST_ROWS = 2, 7, 4, 6
_KEY = "Entries are estimates ± standard errors, and * marks a warning."
_ALL = "For everything, add print_all=true (or --all), or see estimates.csv."

Panels = Sequence[Mapping[str, object]]


def summary(estimates: Sequence[Estimate], panels: Panels, *, everything: bool) -> str:
    """The figure's panels say which estimates lead, and which are limits of others."""
    limits = {name.removesuffix("?") for panel in panels for name in _limits(panel)}
    leading = list(
        dict.fromkeys([*(one for panel in panels for one in _shown(panel, estimates)), *estimates])
    )
    main = [one for one in leading if one.quantity not in limits] or leading
    paragraphs = [
        [line for one in main[:_MOST_FINDINGS] for line in _finding(one, _limits_of(one, panels, estimates))],
        _warnings(estimates, everything),
        *(_commonest(tally, everything) for tally in choices(estimates)[: None if everything else 1]),
    ]
    room = _LINES - sum(len(lines) + 1 for lines in paragraphs if lines) - 2
    groups = by_grid(leading if everything else main)
    may_fit = everything or sum(group[0]._is_tried.sum() for group in groups) <= room
    whole = [line for group in groups if may_fit for table in _tables(group) for line in [*table, ""]]
    if everything or 0 < len(whole) <= room + 2:
        paragraphs.append([*whole[:-1], _KEY])
    else:
        group = groups[0]
        is_curve = sum(size > 1 for size in group[0].value.shape) <= 1
        fits = group[0]._is_tried.sum() <= room - 2
        rows = max(_FEWEST_ROWS, room - 2)
        table = (
            _tables(group, _telling_cells(group[0], rows))[0]
            if is_curve or fits
            else _by_axis(group[0], rows)
        )
        paragraphs.append([*table, _KEY, _ALL])
    return "\n\n".join("\n".join(lines) for lines in paragraphs if lines)


def _limits(panel: Mapping[str, object]) -> Mapping[str, str]:
    return limits if isinstance(limits := panel.get("limits"), Mapping) else {}


def _shown(panel: Mapping[str, object], estimates: Sequence[Estimate]) -> list[Estimate]:
    found, reductions = [], listed(panel.get("reduction"))
    for name in listed(panel.get("show")):
        own = [one for one in estimates if one.quantity == name.removesuffix("?")]
        found += [one for one in own if one.reduction.label in reductions] if reductions else own[:1]
    return found


def _limits_of(estimate: Estimate, panels: Panels, estimates: Sequence[Estimate]) -> dict[str, Estimate]:
    return {
        label: limit
        for panel in panels
        if estimate in _shown(panel, estimates)
        for name, label in _limits(panel).items()
        for limit in _shown({"show": name}, estimates)
    }


def _entry(estimate: Estimate, cell: int) -> str:
    text = with_se(estimate.value.values.flat[cell], estimate.se.values.flat[cell])
    if (
        FAILURE_RATE in estimate.details.data_vars
        and (rate := estimate.details[FAILURE_RATE].values.flat[cell]) > 0
    ):
        text += f" ({100 * rate:.3g}% failed)"
    return text + "*" * bool(estimate.warning.values.flat[cell])


def _where(estimate: Estimate, cell: int, but: str = "") -> str:
    """Without the axes along which nothing changes there, as ReLU features have no lengthscale."""
    value, settings = estimate.value, {}
    index = tuple(map(int, np.unravel_index(cell, value.shape)))
    for place, axis in enumerate(value.dims):
        along = np.moveaxis(value.values, place, -1)[index[:place] + index[place + 1 :]]
        if (along != along[0]).any() and len(along) > 1 and axis != but:
            settings[str(axis)] = value[axis].values.tolist()[index[place]]
    return settings_words(dict(sorted(settings.items(), key=lambda pair: not isinstance(pair[1], str))))


def _finding(estimate: Estimate, limits: Mapping[str, Estimate]) -> list[str]:
    values, words = estimate.value.values, estimate_words(estimate)
    heading = textwrap.shorten(words[:1].upper() + words[1:], _WIDTH)
    if np.isnan(values).all():
        return [f"{heading}: no value"]
    low, high = int(np.nanargmin(values)), int(np.nanargmax(values))
    if low == high:
        return [f"{heading}: {_entry(estimate, low)}{' in every cell that has a value' * (values.size > 1)}"]
    named = {"peak" if _is_peak(estimate, high) else "highest": (estimate, high), "lowest": (estimate, low)}
    for label, limit in limits.items():
        if not np.isnan(limit.value).all():
            best = int(np.nanargmin(limit.value.values))
            named[f"lowest {label}" if _where(limit, best) else label] = limit, best
    rows = [(name, _entry(*cell), _where(*cell)) for name, cell in named.items()]
    first, second = (max(len(row[place]) for row in rows) for place in (0, 1))
    lines = [
        f"  {name:<{first}}  {entry:<{second}}  {place and 'at '}{place}".rstrip()
        for name, entry, place in rows
    ]
    return [heading, *(part for line in lines for part in textwrap.wrap(line, _WIDTH))]


def _is_peak(estimate: Estimate, cell: int) -> bool:
    """Whether the cell lies inside the longest axis, and that is numeric."""
    longest = int(np.argmax(estimate.value.shape))
    labels = estimate.value[estimate.value.dims[longest]].values
    at = labels[np.unravel_index(cell, estimate.value.shape)[longest]]
    return labels.dtype.kind in "iuf" and bool(labels.min() < at < labels.max())


def _warnings(estimates: Sequence[Estimate], everything: bool) -> list[str]:
    """Each piece of advice is given once."""
    lines, advised, left_out = list[str](), set[str](), 0
    for text in dict.fromkeys(text for estimate in estimates for text in estimate.warnings):
        fault, _, advice = text.partition(". ")
        wrapped = textwrap.wrap(
            f"Warning: {f'{fault}.' if advice and advice in advised else text}",
            _WIDTH,
            subsequent_indent="    ",
        )
        if everything or not lines or len(lines) + len(wrapped) < _MOST_WARNING_LINES:
            lines += wrapped
            advised.add(advice)
        else:
            left_out += 1
    return [*lines, f"{left_out} more warnings are in contracts.json."] if left_out else lines


def _commonest(tally: pd.DataFrame, everything: bool) -> list[str]:
    shown = tally if everything else tally.loc[tally.share.nlargest(_MOST_CHOICES).index].sort_index()
    table = shown.to_string(index=False, formatters={"share": "{:.0%}".format})
    return [f"The commonest choices ({len(shown)} of {len(tally):,}):", *table.splitlines()]


def _evenly(count: int, most: int) -> np.ndarray:
    return np.linspace(0, count - 1, min(count, most)).round().astype(int)


def _telling_cells(estimate: Estimate, most: int) -> np.ndarray:
    """Evenly spread, with the lowest and the highest among them."""
    cells, values = np.flatnonzero(estimate._is_tried), estimate.value.values
    if len(cells) <= most or np.isnan(values).all():
        return cells[_evenly(len(cells), most)]
    return np.union1d(cells[_evenly(len(cells), most - 2)], [np.nanargmin(values), np.nanargmax(values)])


def _aligned(columns: Sequence[Sequence[str]]) -> list[str]:
    justified = [[text.rjust(max(map(len, column))) for text in column] for column in columns]
    return [line for row in zip(*justified, strict=True) if (line := "  ".join(row).rstrip())]


def _tables(estimates: Sequence[Estimate], cells: np.ndarray | None = None) -> list[list[str]]:
    """A column for each estimate and a row for each cell, in as many tables as the screen's width needs."""
    first = estimates[0].value
    if cells is None:
        cells = np.flatnonzero(np.any([one._is_tried.ravel() for one in estimates], axis=0))
    places = np.unravel_index(cells, first.shape) if first.dims else ()
    labels = [
        ["", str(axis), *(value_words("", label) for label in first[axis].values[place].tolist())]
        for axis, place in zip(first.dims, places, strict=True)
    ]
    tables: list[list[list[str]]] = []
    for one in estimates:
        entries = [
            text if text.endswith("*") else f"{text} "
            for text in (_entry(one, cell) for cell in cells.tolist())
        ]
        column = [f"{one.quantity} ", f"{one.reduction.label} ", *entries]
        if not tables or sum(max(map(len, other)) + 2 for other in [*tables[-1], column]) > _WIDTH:
            tables.append(list(labels))
        tables[-1].append(column)
    return list(map(_aligned, tables))


def _by_axis(estimate: Estimate, most: int) -> list[str]:
    """For each value of each axis, the best and the worst cell that have it."""
    value, rows = estimate.value, [["axis", "value", "lowest", "highest", "the lowest is at"]]
    axes = sorted((dim for dim in value.dims if value.sizes[dim] > 1), key=value.sizes.__getitem__)
    numbers = np.arange(value.size).reshape(value.shape)
    for done, axis in enumerate(axes):
        share = max(1, (most + 1 - len(rows)) // (len(axes) - done))
        for order, place in enumerate(_evenly(value.sizes[axis], share)):
            cells = np.take(numbers, place, value.dims.index(axis)).ravel()
            row = [
                axis_words(str(axis)) * (order == 0),
                value_words(str(axis), value[axis].values.tolist()[place]),
            ]
            if np.isnan(values := value.values.flat[cells]).all():
                rows.append([*row, "NaN", "NaN", ""])
            else:
                low, high = int(cells[np.nanargmin(values)]), int(cells[np.nanargmax(values)])
                rows.append(
                    [*row, _entry(estimate, low), _entry(estimate, high), _where(estimate, low, str(axis))]
                )
    names = joined([axis_words(str(axis)) for axis in axes])
    lines = _aligned(list(zip(*rows, strict=True)))
    if max(map(len, lines)) > _WIDTH:
        lines = _aligned(list(zip(*rows, strict=True))[:-1])
    return [textwrap.shorten(f"{estimate_words(estimate)}, over {names}:", _WIDTH), *lines]
