"""Telling numbers from text in a column of cells, under either decimal mark."""

import re

import numpy as np
import pandas as pd

MISSING = frozenset(["", "na", "n/a", "nan", "-nan", "null", "#n/a", "<na>", "?"])
_GROUPING = " '’\u00a0\u202f\u2009"
_WITH_UNIT = r"[$€£¥]?\s?\(?[-+−]?[$€£¥]?\d[\d.,\s]*\)?\s?(?:[%$€£¥]|\s[A-Za-z²]{1,4})?"
_DATE = r"\d{1,4}[-/.]\d{1,2}[-/.]\d{1,4}(?:[ T].*)?|\d{1,2}:\d\d(?::\d\d)?"


def _pattern(decimal: str) -> str:
    point, other = re.escape(decimal), "," if decimal == "." else r"\."
    whole = rf"(?:\d+|[1-9]\d{{0,2}}(?:[{other}{_GROUPING}]\d{{3}})+)"
    return rf"[-+−]?(?:(?:{whole}(?:{point}\d*)?|{point}\d+)(?:[eE][-+−]?\d+)?|[iI]nf(?:inity)?)"


def reads_as(cells: pd.Series, decimal: str) -> pd.Series:
    return cells.str.fullmatch(_pattern(decimal)).astype(bool)


def is_numeric(cells: pd.Series) -> pd.Series:
    return reads_as(cells, ".") | reads_as(cells, ",")


def decimal_evidence(cells: pd.Series) -> set[str]:
    """The marks that some cell can only be read with."""
    point, comma = reads_as(cells, "."), reads_as(cells, ",")
    return {mark for mark, only in ((".", point & ~comma), (",", comma & ~point)) if only.any()}


def parse(cells: pd.Series, decimal: str) -> np.ndarray:
    table = str.maketrans(
        {"−": "-", decimal: ".", "," if decimal == "." else ".": None} | dict.fromkeys(_GROUPING)
    )
    return np.array([float(cell.translate(table)) for cell in cells.tolist()])


def disguise(cells: pd.Series) -> str | None:
    """What mostly non-numeric cells are, if they are measurements and not categories."""
    if cells.str.fullmatch(_DATE).mean() > 0.5:
        return "dates or times"
    return "numbers with units" if cells.str.fullmatch(_WITH_UNIT).mean() > 0.5 else None
