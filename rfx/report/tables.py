"""Estimates as `estimates.csv`, as `contracts.json`, and as a table for the terminal."""

import itertools
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from rfx._files import atomic, write_json
from rfx.contract.columns import COLUMNS, FAILURE_RATE, POINTWISE_LEVEL
from rfx.reduce._estimate import Estimate

CHOICES_FILE = "choices.csv"
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
_TERMINAL_ROWS, _TERMINAL_WIDTH, _TERMINAL_CHOICES = 32, 130, 10


def stacked(frames: Sequence[pd.DataFrame], last: Sequence[str]) -> pd.DataFrame:
    """Frames one under another. An axis that some lack is empty there, and its integers stay integers."""
    axes = list(dict.fromkeys(column for frame in frames for column in frame if column not in last))
    partial = [axis for axis in axes if not all(axis in frame for frame in frames)]
    frames = [frame.astype({axis: object for axis in partial if axis in frame}) for frame in frames]
    return pd.concat(frames, ignore_index=True)[[*axes, *last]]


def estimates_frame(estimates: Sequence[Estimate]) -> pd.DataFrame:
    frames = [estimate.to_frame() for estimate in estimates]
    extra = [
        name
        for name in (FAILURE_RATE, POINTWISE_LEVEL)
        if any(name in e.details.data_vars for e in estimates)
    ]
    for estimate, frame in zip(estimates, frames, strict=True):  # a width written as 1e3 is still an integer
        for axis in estimate.value.dims:
            if (
                frame[axis].dtype.kind == "f"
                and ((frame[axis].abs() < 1e15) & (frame[axis] == frame[axis].round())).all()
            ):
                frame[axis] = frame[axis].astype(int)
    return stacked(frames, [*COLUMNS, *extra])


def _as_text(cell: Any) -> Any:
    """A leading apostrophe stops a spreadsheet from running a user's text as a formula."""
    return f"'{cell}" if isinstance(cell, str) and cell.lstrip(" ").startswith(_FORMULA_STARTS) else cell


def write_csv(frames: Iterable[pd.DataFrame], path: Path) -> None:
    """Frames with the same columns, one under another."""
    with atomic(path) as temporary, open(temporary, "w", encoding="utf-8", newline="") as file:
        for place, frame in enumerate(frames):
            frame = frame.copy(deep=False)
            for column in [column for column in frame if frame[column].dtype.kind not in "biuf"]:
                cells = frame[column].fillna("").tolist()
                frame[column] = pd.Series([_as_text(cell) for cell in cells], frame.index, object)
            frame.rename(columns=_as_text).to_csv(
                file, header=place == 0, index=False, na_rep="nan", lineterminator="\n"
            )


def contracts(estimates: Sequence[Estimate]) -> list[dict[str, Any]]:
    return [
        {
            "quantity": estimate.quantity,
            "label": estimate.reduction.label,
            "settings": estimate.reduction.to_dict(),
            **estimate.contract.to_dict(),
            "warnings": list(estimate.warnings),
        }
        for estimate in estimates
    ]


def write_estimates(estimates: Sequence[Estimate], folder: Path) -> None:
    write_csv([estimates_frame(estimates)], folder / "estimates.csv")
    write_json(folder / "contracts.json", contracts(estimates))
    if tallies := choices(estimates):
        write_csv([stacked(tallies, ["replicates", "share"])], folder / CHOICES_FILE)
    else:
        (folder / CHOICES_FILE).unlink(missing_ok=True)


def choices(estimates: Sequence[Estimate]) -> list[pd.DataFrame]:
    """What won, in each distinct selection."""
    return list({tally.to_csv(): tally for estimate in estimates for tally in estimate._choices}.values())


def commonest(tally: pd.DataFrame) -> str:
    shown = tally.loc[tally.share.nlargest(_TERMINAL_CHOICES).index].sort_index()
    table = shown.to_string(index=False, formatters={"share": "{:.0%}".format})
    return f"The commonest choices ({len(shown)} of {len(tally):,}):\n{table}"


def with_se(value: float, se: float) -> str:
    """The value to the digits that its SE supports."""
    if not (np.isfinite(value) and np.isfinite(se) and se > abs(value) * 1e-9):
        return f"{value:.4g} ± {se:.2g}"
    digits = int(np.floor(np.log10(se)))
    if -7 < digits < 4:
        return f"{value:.{max(0, 1 - digits)}f} ± {se:.{max(0, 1 - digits)}f}"
    return f"{value:.3g} ± {se:.2g}"


def compact(estimates: Sequence[Estimate]) -> str:
    """A column for each estimate and a row for each cell, thinned and wrapped to fit a screen."""
    blocks = []
    for axes in dict.fromkeys(estimate.value.dims for estimate in estimates):
        group = [estimate for estimate in estimates if estimate.value.dims == axes]
        for _, same in itertools.groupby(
            group, lambda e: [e.value[axis].values.tolist() for axis in e.value.dims]
        ):
            blocks += _tables(list(same))
    return "\n\n".join([*blocks, "Each entry is an estimate ± its standard error; * marks a warning."])


def _failures(estimate: Estimate, cell: int) -> str:
    rate = (
        estimate.details[FAILURE_RATE].values.flat[cell] if FAILURE_RATE in estimate.details.data_vars else 0
    )
    return f" ({100 * rate:.3g}% failed)" if rate > 0 else ""


def _tables(estimates: list[Estimate]) -> list[str]:
    first = estimates[0].value
    cells = np.flatnonzero(np.any([estimate._is_tried.ravel() for estimate in estimates], axis=0))
    most = _TERMINAL_ROWS if len(cells) <= _TERMINAL_ROWS else _TERMINAL_ROWS // 2
    shown = cells[np.linspace(0, len(cells) - 1, min(len(cells), most)).round().astype(int)]
    places = np.unravel_index(shown, first.shape) if first.dims else ()
    labels = [
        ["", str(axis), *map(str, first[axis].values[place])]
        for axis, place in zip(first.dims, places, strict=True)
    ]
    tables: list[list[list[str]]] = []
    for e in estimates:
        entries = [
            with_se(e.value.values.flat[cell], e.se.values.flat[cell])
            + _failures(e, cell)
            + " *"[bool(e.warning.values.flat[cell])]
            for cell in shown
        ]
        column = [f"{e.quantity} ", f"{e.reduction.label} ", *entries]
        if not tables or sum(max(map(len, one)) + 2 for one in [*tables[-1], column]) > _TERMINAL_WIDTH:
            tables.append(list(labels))
        tables[-1].append(column)
    rest = [f"({len(shown)} of {len(cells):,} cells; estimates.csv has them all)"] * (len(shown) < len(cells))
    justified = [
        [[text.rjust(max(map(len, column))) for text in column] for column in table] for table in tables
    ]
    return [
        "\n".join([*("  ".join(row).rstrip() for row in zip(*table, strict=True)), *rest])
        for table in justified
    ]
