"""A user's own table as a data set."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from rfx._errors import UsageError, check_choice
from rfx._tables.read import read_table
from rfx._tables.table import Table
from rfx.data._assemble import MOST_CATEGORIES, make_dataset, target_doubts
from rfx.data._dataset import Dataset

_IDENTIFIER = re.compile(r"(?i)(.*[_ .])?(id|uuid|index|key|row|no|nr)|unnamed: \d+")


def table(
    path: Any,
    *,
    target: str,
    task: str | None = None,
    test_path: Any = None,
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
    """A data set from a DataFrame, or from a delimited text, Parquet or Excel file. Text is one-hot encoded.

    Args:
        task: "regression" or "classification". By default, a text target means classification.
        test_path: a second table, whose first rows are the test set.
        group: a column whose groups are never split between training and test rows. It is not an input.
        drop: columns to leave out.
        categorical: columns to treat as text, though they look like numbers.
        missing: "refuse"; "drop" such rows; or "impute" the training mean, and a category of its own for
            text.
        standardise: give numeric inputs mean 0 and SD 1, and centre a numeric target, on the training rows.
        delimiter, decimal, encoding, header, sheet: settle what the file leaves ambiguous. `header` is the
            header's line, or 0 if there is none.
    """
    check_choice("missing", missing, ("refuse", "drop", "impute"))
    options: dict[str, Any] = {
        "delimiter": delimiter,
        "decimal": decimal,
        "encoding": encoding,
        "header": header,
        "sheet": sheet,
    }
    tables = [read_table(source, **options) for source in (path, *([] if test_path is None else [test_path]))]
    first = tables[0]
    if target is None:
        raise UsageError(
            f"Set data.target to the column to predict. {first.name} has: {', '.join(first.cells)}."
        )
    target, group = first.find(target, "target"), None if group is None else first.find(group, "group")
    dropped, as_text = (
        {first.find(name, role) for name in _listed(names)}
        for role, names in (("drop", drop), ("categorical", categorical))
    )
    inputs = [column for column in first.cells if column not in {target, group, *dropped}]
    if not inputs:
        raise UsageError(f"{first.name} has no input column besides {target!r}: check the option delimiter.")
    if task is not None:
        check_choice("task", task, ("regression", "classification"))
    as_text |= {group} if group else set()
    as_text |= first.categorical - ({target} if task == "regression" else set())
    columns = {
        name: _column(tables, name, name in as_text, False) for name in [*inputs, *filter(None, [group])]
    }
    columns[target] = _column(
        tables, target, task == "classification" or target in as_text, task == "regression"
    )
    frame, steps = _complete(pd.DataFrame(columns), tables, missing, inputs)
    notes = [note for one in tables for note in one.notes] + _input_doubts(frame, inputs)
    notes += target_doubts(frame[target].to_numpy(), target, task)

    measured = [name for name in inputs if frame[name].dtype.kind == "f"]
    encoded = [_one_hot(frame[name]) for name in inputs if name not in measured]
    if encoded:
        steps.append(f"One-hot encoded: {', '.join(name for name in inputs if name not in measured)}.")
    if left_out := sorted(dropped):
        steps.append(f"Left out: {', '.join(left_out)}.")
    x, is_test = np.hstack([frame[measured].to_numpy(float), *encoded]), frame.index.get_level_values(0) == 1
    groups = None if group is None else frame[group].to_numpy()
    origin = f"The table {' and '.join(one.name for one in tables)}, with the target {target}."
    return make_dataset(
        x, frame[target].to_numpy(), is_test, groups, len(measured), standardise, origin, steps, notes
    )


def _listed(names: Any) -> list[Any]:
    return list(names) if isinstance(names, list | tuple) else [] if names is None else [names]


def _column(tables: list[Table], name: str, as_text: bool, as_numbers: bool) -> pd.Series:
    """A column over all tables, indexed by (table, row): floats, or objects for categories."""
    parts = []
    for one in tables:
        column = one.find(name, "input")
        values = None if as_text else one.numbers(column, required=as_numbers)
        as_text, as_numbers = values is None, values is not None  # the test table follows the first
        if values is not None and np.isinf(values).any():
            raise UsageError(
                f"{one.where(np.isinf(values).idxmax())}: {column!r} is infinite. Correct or empty that cell."
            )
        parts.append(one.labels(column) if values is None else values)
    return pd.concat(parts, keys=range(len(parts)))


def _complete(
    frame: pd.DataFrame, tables: list[Table], policy: str, inputs: list[str]
) -> tuple[pd.DataFrame, list[str]]:
    gaps = frame.isna()
    refused = gaps if policy == "refuse" else gaps.drop(columns=inputs if policy == "impute" else list(gaps))
    if refused.any(axis=None):
        counts = ", ".join(f"{count} in {name!r}" for name, count in refused.sum().items() if count)
        part, row = refused.any(axis=1).idxmax()
        remedy = (
            "Set the option missing to drop or impute"
            if policy == "refuse"
            else "Only inputs are imputed: set missing to drop"
        )
        raise UsageError(f"Values are missing: {counts}; the first at {tables[part].where(row)}. {remedy}.")
    if not gaps.any(axis=None):
        return frame, []
    if empty := [name for name in frame if gaps[name].all()]:
        raise UsageError(f"The column {empty[0]!r} has no values at all: list it under the option drop.")
    if policy == "impute":
        return frame, [
            f"{gaps.sum(axis=None)} missing values are imputed: by the training rows' mean, or for text as a "
            "category of their own."
        ]
    kept = frame.dropna()
    if kept.index.get_level_values(0).nunique() < len(tables):
        raise UsageError(
            "Every row of a table has a missing value: set the option missing to impute, or drop columns."
        )
    return kept, [
        f"{len(frame) - len(kept)} of {len(frame)} rows had missing values and were dropped, which may bias "
        "the pool."
    ]


def _input_doubts(frame: pd.DataFrame, inputs: list[str]) -> list[str]:
    notes = []
    for name in inputs:
        values = frame[name].dropna()
        is_text, distinct = values.dtype.kind != "f", values.nunique()
        if is_text and distinct > MOST_CATEGORIES:
            raise UsageError(
                f"The text column {name!r} has {distinct:,} different values, like an identifier: list it "
                "under the option drop."
            )
        counts = (
            not is_text
            and (values % 1 == 0).all()
            and (_IDENTIFIER.fullmatch(name) or (values.diff().dropna() == 1).mean() > 0.9)
        )
        if distinct >= max(8, 0.95 * len(values)) and (is_text or counts):
            notes.append(
                f"The column {name!r} looks like an identifier, and is used as an input: consider the "
                "option drop."
            )
        if is_text and values.str.casefold().nunique() < distinct:
            notes.append(
                f"Some values of {name!r} differ only in letter case, and count as different categories."
            )
    return notes


def _one_hot(labels: pd.Series) -> np.ndarray:
    codes, names = pd.factorize(labels, sort=True, use_na_sentinel=False)
    return np.eye(len(names))[codes]
