"""A user's own table as a data set."""

import re
from collections.abc import Sequence
from os import PathLike
from typing import NamedTuple, TypeAlias

import numpy as np
import pandas as pd

from rfx._errors import UsageError, check_choice, listed
from rfx._labels import folded, lookalikes, one_spelling
from rfx._reading import check_cells
from rfx._tables.read import read_table
from rfx._tables.table import Options, Table
from rfx.data._assemble import MOST_CATEGORIES, make_dataset, target_doubts
from rfx.data._benchmark_files import LABEL, fill_absent_columns, read_any_text
from rfx.data._dataset import Dataset

Source: TypeAlias = str | PathLike[str] | pd.DataFrame
_IDENTIFIER = re.compile(r"(?i)(.*[_ .])?(id|uuid|index|key|row|no|nr)|unnamed: \d+")


class _Column(NamedTuple):
    """A column over all the tables: floats with NaN for a gap, or else places among `labels` with -1."""

    values: np.ndarray
    labels: np.ndarray | None = None

    @property
    def gaps(self) -> np.ndarray:
        return np.isnan(self.values) if self.labels is None else self.values < 0

    def at(self, rows: np.ndarray) -> "_Column":
        return self._replace(values=self.values[rows])

    def spelt(self) -> np.ndarray:
        return self.values if self.labels is None else self.labels[self.values]


def table(
    path: Source,
    *,
    target: str | None = None,
    task: str | None = None,
    test_path: Source | None = None,
    group: str | None = None,
    drop: Sequence[str] = (),
    categorical: Sequence[str] = (),
    missing: str = "refuse",
    standardise: bool = True,
    delimiter: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    header: int | None = None,
    sheet: str | None = None,
) -> Dataset:
    """A data set from a DataFrame, or a file of delimited text, Parquet, Excel, ARFF or LIBSVM.

    Text is one-hot encoded.

    Args:
        target: the column to predict. A LIBSVM file needs none.
        task: "regression" or "classification". By default, a text target means classification.
        test_path: a second table, whose first rows are the test set.
        group: a column whose groups are never split between training and test rows. It is not an input.
        drop: columns to leave out.
        categorical: columns to treat as text, though they look like numbers, or have NA as a label.
        missing: "refuse"; "drop" such rows; or "impute" the training mean, and a category of its own for
            text.
        standardise: give numeric inputs mean 0 and SD 1, and centre a numeric target, on the training rows.
        delimiter: like `decimal` and `encoding`, for where the file leaves that ambiguous.
        header: the header's line, or 0 if there is none.
        sheet: of a workbook, or the file in a zip archive.

    Examples:
        >>> import pandas as pd
        >>> frame = pd.DataFrame({"area": [30, 80, 55], "town": list("aba"), "price": [1.0, 3.1, 2.2]})
        >>> rfx.data.table(frame, target="price").dim
        3
    """
    check_choice("missing", missing, ("refuse", "drop", "impute"))
    if task is not None:
        check_choice("task", task, ("regression", "classification"))
    as_written = [*listed(categorical), *listed(group), *listed(target if task == "classification" else None)]
    options = Options(delimiter, decimal, encoding, header, sheet, as_written)
    tables = [first := read_table(path, options, read_any_text)]
    if test_path is not None:
        words = [name for name, cells in first.columns.items() if cells.dtype == object]
        tables.append(read_table(test_path, options._replace(as_text=as_written + words), read_any_text))
    fill_absent_columns(tables)
    target, group = _target(first, target), None if group is None else first.find(group, "group")
    dropped = {first.find(name, "drop") for name in listed(drop)}
    declared = {first.find(name, "categorical") for name in listed(categorical)}
    notes = [note for one in tables for note in one.notes]
    if _has_row_names(first) and "column_1" not in {target, group, *dropped, *declared}:
        dropped.add("column_1")
        notes.append(f"{first.name}: the first column has no heading and names the rows, so it is no input.")
    left_out = {target, group, *dropped}
    if not (inputs := [name for name in first.columns if name not in left_out]):
        raise UsageError(f"{first.name} has no input column besides {target!r}: check the option delimiter.")

    as_text = declared | {group} | first.categorical - ({target} if task == "regression" else set())
    as_text |= {target} if task == "classification" else set()
    columns = {
        name: _column(
            tables, name, name in as_text, name == target and task == "regression", name in declared
        )
        for name in [*inputs, *listed(group), target]
    }
    is_test = np.repeat(np.arange(len(tables)) == 1, [len(one.lines) for one in tables])
    kept, steps = _complete_rows(columns, is_test, tables, missing, inputs)
    if not kept.all():
        columns, is_test = {name: column.at(kept) for name, column in columns.items()}, is_test[kept]
    notes += [doubt for name in inputs for doubt in _input_doubts(name, columns[name], is_test)]
    notes += [
        f"{alike[0]!r} and {alike[1]!r} are two values of {name!r}: spell them alike if they are one."
        for name, column in columns.items()
        if column.labels is not None and (alike := lookalikes(column.labels))
    ]
    y, groups = columns[target].spelt(), None if group is None else columns[group].spelt()
    notes += target_doubts(y, target, task)
    if encoded := [name for name in inputs if columns[name].labels is not None]:
        steps.append(f"One-hot encoded: {', '.join(encoded)}.")
    if dropped:
        steps.append(f"Left out: {', '.join(sorted(dropped))}.")
    x = _matrix([columns[name] for name in inputs], first.name)
    origin = f"The table {' and '.join(one.name for one in tables)}, with the target {target}."
    return make_dataset(x, y, is_test, groups, len(inputs) - len(encoded), standardise, origin, steps, notes)


def _target(table: Table, name: str | None) -> str:
    if table.kind == "sparse" and (name is None or folded(name) in ("y", "target", "column_1")):
        return LABEL
    if name is None:
        raise UsageError(
            f"Set data.target to the column to predict. {table.name} has: {', '.join(table.columns)[:999]}."
        )
    return table.find(name, "target")


def _has_row_names(table: Table) -> bool:
    """R and pandas write them first, with no heading. Often they follow the classes, and give them away."""
    if table.headings[0] or "column_1" not in table.columns:
        return False
    cells = table.columns["column_1"]
    is_measured = cells.dtype.kind == "f" and (cells % 1 != 0).any()
    return not is_measured and len(pd.unique(cells)) == len(cells)


def _column(tables: list[Table], name: str, as_text: bool, as_numbers: bool, declared: bool) -> _Column:
    """The test table is read as the first one turns out to be."""
    names = [one.find(name, "input") for one in tables]
    values = None if as_text else tables[0].numbers(names[0], required=as_numbers)
    if values is None:
        return _labels(tables, names, declared)
    parts = [values, *(np.asarray(one.numbers(names[1], required=True)) for one in tables[1:])]
    for one, part in zip(tables, parts, strict=True):
        if (infinite := np.isinf(part)).any():
            raise UsageError(f"{one.where(infinite)}: {name!r} is infinite. Correct or empty that cell.")
    return _Column(np.concatenate(parts) if len(parts) > 1 else values)


def _labels(tables: list[Table], names: list[str], declared: bool) -> _Column:
    parts = [one.labels(name, declared=declared) for one, name in zip(tables, names, strict=True)]
    return _Column(*pd.factorize(one_spelling(np.concatenate(parts)), sort=True))


def _complete_rows(
    columns: dict[str, _Column], is_test: np.ndarray, tables: list[Table], policy: str, inputs: list[str]
) -> tuple[np.ndarray, list[str]]:
    """The rows to keep, and what was done about missing values."""
    gaps = {name: marked for name, column in columns.items() if (marked := column.gaps).any()}
    if not gaps:
        return np.ones(len(is_test), bool), []
    tolerated = {"refuse": set(), "impute": set(inputs), "drop": set(gaps)}[policy]
    if refused := {name: marked for name, marked in gaps.items() if name not in tolerated}:
        counts = ", ".join(f"{marked.sum()} in {name!r}" for name, marked in list(refused.items())[:30])
        rows = np.any(list(refused.values()), axis=0)
        place = tables[0].where(rows) if rows[~is_test].any() else tables[1].where(rows[is_test])
        remedy = "Set the option missing to drop or impute"
        if policy == "impute":
            remedy = "Only inputs are imputed: set missing to drop"
        if any(columns[name].labels is not None for name in refused):
            remedy += ". If NA is a label, list its column under the option categorical"
        raise UsageError(f"Values are missing: {counts}; the first at {place}. {remedy}.")
    if empty := [name for name, marked in gaps.items() if marked.all()]:
        raise UsageError(f"The column {empty[0]!r} has no values at all: list it under the option drop.")
    if policy == "impute":
        return np.ones(len(is_test), bool), [
            f"{sum(marked.sum() for marked in gaps.values())} missing values are imputed: by the training "
            "rows' mean, or for text as a category of their own."
        ]
    kept = ~np.any(list(gaps.values()), axis=0)
    if len(np.unique(is_test[kept])) < len(tables):
        raise UsageError(
            "Every row of a table has a missing value: set the option missing to impute, or drop columns."
        )
    return kept, [
        f"{(~kept).sum()} of {len(kept)} rows had missing values and were dropped, which may bias the pool."
    ]


def _input_doubts(name: str, column: _Column, is_test: np.ndarray) -> list[str]:
    values, notes = column.values[~column.gaps], []
    if column.labels is None:
        first = values[:10_000]  # enough to rule out most columns
        if (first % 1).any() or not (
            _IDENTIFIER.fullmatch(name) or (np.diff(first) == 1).sum() > 0.9 * (len(first) - 1)
        ):
            return []
    distinct = pd.unique(values)
    if len(distinct) >= max(8, 0.95 * len(values)):
        notes.append(
            f"The column {name!r} looks like an identifier, and is used as an input: consider the option "
            "drop."
        )
    if column.labels is None:
        return notes
    if len(distinct) > MOST_CATEGORIES:
        raise UsageError(
            f"The text column {name!r} has {len(distinct):,} different values, like an identifier: list it "
            "under the option drop."
        )
    if is_test.any() and not np.isin(column.values[is_test], column.values[~is_test]).any():
        notes.append(f"No value of {name!r} in the test table occurs in training: check their spelling.")
    return notes


def _matrix(columns: list[_Column], name: str) -> np.ndarray:
    """The numeric columns, and then the others one-hot, with any gap as their last category."""
    measured = [column.values for column in columns if column.labels is None]
    categories = [
        pd.factorize(np.where(column.gaps, len(column.labels), column.values), sort=True)
        for column in columns
        if column.labels is not None
    ]
    rows, start = len(columns[0].values), len(measured)
    check_cells(
        f"{name}, with its text one-hot encoded,", rows, start + sum(len(one) for _, one in categories)
    )
    x = np.zeros((rows, start + sum(len(one) for _, one in categories)))
    if measured:
        np.stack(measured, axis=1, out=x[:, :start])
    for codes, distinct in categories:
        x[np.arange(rows), start + codes] = 1
        start += len(distinct)
    return x
