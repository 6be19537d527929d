"""A table whose columns are typed on demand, with errors that name the row."""

import collections
import dataclasses
import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from rfx._errors import UsageError, unknown
from rfx._labels import folded
from rfx._tables import numbers


class Options(NamedTuple):
    delimiter: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    header: int | None = None
    sheet: str | None = None
    as_text: Sequence[object] = ()  # columns whose spelling matters, even if they hold numbers


@dataclasses.dataclass
class Table:
    name: str
    unit: str
    lines: Sequence[int]  # each row's number, in that unit
    headings: list[str]
    cells: list[np.ndarray]  # for each column, numbers or the text as it was written
    notes: list[str] = dataclasses.field(default_factory=list)
    decimal: str | None = None
    usual_decimal: str | None = "."  # for a file whose numbers do not settle it
    evidence: set[str] = dataclasses.field(default_factory=set)  # the marks that some number demands
    kind: str = "text"  # or "typed", where a gap is a null; or "sparse", where an absent column is 0
    categorical: set[str] = dataclasses.field(default_factory=set)  # as the source typed them

    def __post_init__(self) -> None:
        names = [heading or f"column_{place + 1}" for place, heading in enumerate(self.headings)]
        if repeated := [name for name, count in collections.Counter(names).items() if count > 1]:
            raise UsageError(f"{self.name} repeats the name {repeated[0]!r}: rename one, or set header=0.")
        self.columns = {
            name: cells
            for name, heading, cells in zip(names, self.headings, self.cells, strict=True)
            if heading or any(str(cell).strip() for cell in cells if cell == cell)
        }

    def find(self, name: object, role: str) -> str:
        """The column of this name, in any letter case."""
        if str(name) in self.columns:
            return str(name)
        matches = [column for column in self.columns if folded(column) == folded(name)]
        if len(matches) != 1:
            raise unknown(f"{role} column in {self.name}:", name, self.columns)
        return matches[0]

    def where(self, marked: np.ndarray) -> str:
        """The place of the first marked row."""
        return f"{self.name}, {self.unit} {self.lines[int(marked.argmax())]}"

    def spellings(self, column: str) -> tuple[np.ndarray, np.ndarray]:
        """The column's distinct texts, and the place of each row's among them."""
        codes, cells = pd.factorize(self.columns[column], use_na_sentinel=False)
        texts = [
            cell.strip() if isinstance(cell, str) else str(cell).removesuffix(".0") if cell == cell else ""
            for cell in cells.tolist()
        ]
        return np.array(texts, object), codes

    def labels(self, column: str, *, declared: bool = False) -> np.ndarray:
        """The column as text, with None where it is missing."""
        texts, codes = self.spellings(column)
        gaps = {""} if column in self.categorical else set(numbers.MISSING)
        words = {text.lower() for text in texts if not numbers.marks(text)} - gaps
        if words and (declared or self.kind == "typed"):  # North America, or the null hypothesis
            gaps -= {"na", "null"}
        return np.array([None if text.lower() in gaps else text for text in texts], object)[codes]

    def numbers(self, column: str, *, required: bool = False) -> np.ndarray | None:
        """The column as floats, with NaN where it is missing; or None if it holds categories."""
        if self.columns[column].dtype.kind in "iuf":
            return self.columns[column].astype(float, copy=False)
        texts, codes = self.spellings(column)
        counts = np.bincount(codes) * [text.lower() not in numbers.MISSING for text in texts]
        readings = np.array(list(map(numbers.marks, texts)))

        def refuse(wrong: np.ndarray, problem: str) -> UsageError:
            text = texts[codes[wrong[codes].argmax()]]
            return UsageError(f"{self.where(wrong[codes])}: {text!r} in the column {column!r} {problem}.")

        if (words := (readings == "") & (counts > 0)).any():
            remedy = "" if required else ", or list the column under the option categorical or drop"
            if counts[words].sum() > counts.sum() / 2:
                for kind, pattern in numbers.DISGUISED.items():
                    fitting = [bool(pattern.fullmatch(text)) for text in texts[words]]
                    if counts[words] @ fitting > counts[words].sum() / 2:
                        raise refuse(words, f"is one of its {kind}. Write plain numbers{remedy}")
                if not required and (readings != "").sum() <= words.sum():
                    return None
            if words[codes[0]] and counts[words].sum() == 1:
                remedy += f". If that {self.unit} is the header, set the option header to {self.lines[0]}"
            raise refuse(words, f"is not a number. Correct or empty that cell{remedy}")
        demanded = {mark: counts[readings == mark].sum() for mark in ",." if mark in readings}
        decimal = self.decimal or max(demanded, key=demanded.__getitem__, default=None)
        if not decimal and (marked := (counts > 0) & [bool({".", ","} & set(text)) for text in texts]).any():
            usual = None if self._all_evidence or "," in "".join(texts) else self.usual_decimal
            if not (decimal := min(self._all_evidence) if len(self._all_evidence) == 1 else usual):
                raise refuse(marked, "may have a decimal or a thousands mark. Set the option decimal")
        if (other := readings == {".": ",", ",": ".", None: "none"}[decimal]).any():
            raise refuse(other, f"lacks the decimal mark {decimal!r}. Correct it, or set the option decimal")
        parsed = [numbers.parse(text, decimal or ".") if numbers.marks(text) else np.nan for text in texts]
        return np.array(parsed)[codes]

    @functools.cached_property
    def _all_evidence(self) -> set[str]:
        texts = [self.spellings(name) for name, cells in self.columns.items() if cells.dtype == object]
        readings = [np.array(list(map(numbers.marks, spellings)))[codes] for spellings, codes in texts]
        return self.evidence.union(*({".", ","} & set(one) for one in readings if (one != "").mean() > 0.5))
