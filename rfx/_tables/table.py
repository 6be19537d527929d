"""A table whose columns are typed on demand, with errors that name the row."""

import dataclasses
import functools
import unicodedata
from typing import Any

import pandas as pd

from rfx._errors import UsageError, unknown
from rfx._tables import numbers


def _folded(name: Any) -> str:
    return " ".join(unicodedata.normalize("NFKC", str(name)).casefold().split())


@dataclasses.dataclass
class Table:
    """Columns hold trimmed text, or numbers where the source typed them. The index is the row's number."""

    cells: pd.DataFrame
    name: str
    unit: str = "row"
    decimal: str | None = None
    usual_decimal: str | None = "."  # for a file whose numbers do not settle it
    categorical: frozenset[str] = frozenset()  # the columns that the source typed as categories
    notes: list[str] = dataclasses.field(default_factory=list)

    def find(self, name: Any, role: str) -> str:
        """The column of this name, in any letter case."""
        if str(name) in self.cells:
            return str(name)
        matches = [column for column in self.cells if _folded(column) == _folded(name)]
        if len(matches) != 1:
            raise unknown(f"{role} column in {self.name}:", name, self.cells)
        return matches[0]

    def where(self, row: Any) -> str:
        return f"{self.name}, {self.unit} {row}"

    def missing(self, column: str) -> pd.Series:
        cells = self.cells[column]
        return cells.isna() if cells.dtype.kind in "iuf" else cells.str.lower().isin(numbers.MISSING)

    def labels(self, column: str) -> pd.Series:
        """The column as text, with NaN where it is missing."""
        cells = self.cells[column]
        if cells.dtype.kind in "iuf":
            cells = cells.map(lambda value: str(value).removesuffix(".0"))
        return cells.astype(object).where(~self.missing(column))

    def numbers(self, column: str, *, required: bool = False) -> pd.Series | None:
        """The column as floats, with NaN where it is missing; or None if it holds categories."""
        if self.cells[column].dtype.kind in "iuf":
            return self.cells[column].astype(float)
        cells = self.cells[column][~self.missing(column)]
        numeric = numbers.is_numeric(cells)
        remedy = "" if required else ", or list the column under the option categorical or drop"
        if not numeric.all():
            if kind := numbers.disguise(cells[~numeric]) if numeric.mean() < 0.5 else None:
                row = numeric.idxmin()
                raise UsageError(
                    f"{self.where(row)}: {column!r} holds {kind}, such as {cells[row]!r}. Write plain "
                    f"numbers{remedy}."
                )
            if (
                not required
                and numeric.mean() < 0.5
                and cells[numeric].nunique() <= cells[~numeric].nunique()
            ):
                return None
            row = numeric.idxmin()
            if row == self.cells.index[0] and numeric.iloc[1:].all():
                remedy += f". If that {self.unit} is the header, set the option header to {row}"
            raise UsageError(
                f"{self.where(row)}: {cells[row]!r} in the column {column!r} is not a number. Correct or "
                f"empty that cell{remedy}."
            )
        decimal = self._decimal_of(column, cells)
        if not (readable := numbers.reads_as(cells, decimal)).all():
            row = readable.idxmin()
            raise UsageError(
                f"{self.where(row)}: {cells[row]!r} in {column!r} is not a number with the decimal mark "
                f"{decimal!r}. Correct it, or set the option decimal."
            )
        return pd.Series(numbers.parse(cells, decimal), cells.index, float).reindex(self.cells.index)

    def _decimal_of(self, column: str, cells: pd.Series) -> str:
        if self.decimal:
            return self.decimal
        if own := numbers.decimal_evidence(cells):
            return max(sorted(own), key=lambda mark: numbers.reads_as(cells, mark).sum())
        marked = cells[cells.str.contains("[.,]")]
        if marked.empty:
            return "."
        if len(self._evidence) == 1:
            return next(iter(self._evidence))
        if not self._evidence and self.usual_decimal and not marked.str.contains(",").any():
            return self.usual_decimal
        raise UsageError(
            f"{self.where(marked.index[0])}: the mark in {marked.iloc[0]!r} ({column!r}) could be decimal or "
            "separate thousands. Set the option decimal to '.' or ','."
        )

    @functools.cached_property
    def _evidence(self) -> set[str]:
        columns = [cells for _, cells in self.cells.items() if cells.dtype.kind not in "iuf"]
        return set().union(
            *(numbers.decimal_evidence(cells) for cells in columns if numbers.is_numeric(cells).mean() > 0.5)
        )
