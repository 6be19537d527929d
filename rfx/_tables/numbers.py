"""Telling numbers from text in a cell, under either decimal mark."""

import re

MISSING = frozenset(["", "na", "n/a", "nan", "-nan", "null", "#n/a", "<na>", "?"])
_GROUPING = " '’\u00a0\u202f\u2009"
DISGUISED = {  # measurements that would otherwise pass for categories
    "dates or times": re.compile(
        r"(\d{1,4}[-/.]\d{1,2}[-/.]\d{1,4}|\d\d-[A-Z][a-z]{2}-\d{4})([ T].*)?|\d{1,2}:\d\d(:\d\d)?"
    ),
    "numbers with units": re.compile(
        r"[$€£¥]?\s?\(?[-+−]?[$€£¥]?\d[\d.,\s]*\)?\s?([%$€£¥]|\s[A-Za-z²]{1,4})?"
    ),
}


def _pattern(point: str, other: str) -> re.Pattern[str]:
    whole = rf"(\d+|[1-9]\d{{0,2}}([{other}{_GROUPING}]\d{{3}})+)"
    return re.compile(rf"[-+−]?(({whole}([{point}]\d*)?|[{point}]\d+)([eE][-+−]?\d+)?|(?i:inf(inity)?))")


_PATTERNS = {".": _pattern(".", ","), ",": _pattern(",", ".")}
_PLAIN = {point: str.maketrans("−" + point, "-.", other + _GROUPING) for point, other in (".,", ",.")}


def marks(cell: str) -> str:
    """The decimal marks under which the cell is a number: none, one or both."""
    return "".join([mark for mark, pattern in _PATTERNS.items() if pattern.fullmatch(cell)])


def parse(cell: str, decimal: str) -> float:
    return float(cell.translate(_PLAIN[decimal]))
