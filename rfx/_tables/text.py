"""From bytes to rows of cells: the encoding and the delimiter."""

import codecs
import collections
import csv
import io
import itertools
import re
from collections.abc import Iterator

from rfx._errors import UsageError

Row = tuple[int, list[str]]  # its line in the file, and its cells
_DELIMITERS = ("\t", ";", "|", ",", " ")
_NAMED = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";"}
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF8, "utf-8-sig"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


def decode(content: bytes, name: str, encoding: str | None = None) -> tuple[str, str]:
    """The text, and the encoding that it was in."""
    candidates = [encoding] if encoding else [codec for mark, codec in _MARKS if content.startswith(mark)][:1]
    if not candidates and content[:200].count(0) > len(content[:200]) / 4:
        candidates = ["utf-16-le" if content[1:200:2].count(0) > content[:200:2].count(0) else "utf-16-be"]
    for codec in candidates or ["utf-8", "cp1252"]:
        try:
            text = content.decode(codec).lstrip("\ufeff").rstrip("\x1a")
        except LookupError:
            raise UsageError(f"{encoding!r} is not an encoding: try utf-8, utf-16 or cp1252.") from None
        except UnicodeError:
            continue
        if "\0" not in text:
            return text, codec
    raise UsageError(
        f"{name} is not text in {encoding or 'UTF-8, UTF-16 or Windows-1252'}: set the option encoding, or "
        "save it as UTF-8."
    )


def split(text: str, name: str, delimiter: str | None = None) -> tuple[list[Row], str]:
    """The rows that are not empty, with their cells trimmed; and the delimiter."""
    if hint := re.match(r'"?sep=(.)"?(?=\r|\n)', text):  # Excel's way to declare it
        text, delimiter = text[hint.end() :], delimiter or hint[1]
    delimiter = _NAMED.get(delimiter or "", delimiter) or max(
        _DELIMITERS, key=lambda mark: _regularity(text, mark)
    )
    if len(delimiter) != 1:
        raise UsageError(f"The option delimiter must be one character, or tab or space, not {delimiter!r}.")
    rows = []
    try:
        for row in _rows(text, delimiter):
            rows.append(row)
    except csv.Error as error:
        raise UsageError(
            f"{name}, after line {rows[-1][0] if rows else 0}: {error}. Check for an unclosed quote."
        ) from None
    return rows, delimiter


def _rows(text: str, delimiter: str) -> Iterator[Row]:
    lines: Iterator[str] = io.StringIO(text, newline="")
    if delimiter == " ":
        lines = (line.strip().replace("\t", " ") + "\n" for line in lines)
    reader = csv.reader(itertools.chain(lines, ["\n", "\0"]), delimiter=delimiter, skipinitialspace=True)
    line = 1
    for cells in reader:
        if cells == ["\0"]:
            return
        if cells and cells[-1].endswith("\0"):  # the end marker was swallowed by a quoted cell
            raise csv.Error("the file ends inside a quoted cell")
        if any(cells := [cell.strip() for cell in cells]):
            yield line, cells
        line = reader.line_num + 1


def _regularity(text: str, delimiter: str) -> float:
    """How many of the first rows this delimiter cuts into one same number of cells."""
    counts: collections.Counter[int] = collections.Counter()
    try:
        for _, cells in itertools.islice(_rows(text[:2_000_000], delimiter), 300):
            counts[len(cells)] += 1
    except csv.Error:
        pass  # the rows so far are evidence enough; `split` reports a real fault
    width, rows = max(counts.items(), key=lambda item: (item[1], item[0]), default=(1, 0))
    if width == 1:  # one column: only a mark that no row holds, and so not a decimal comma, leaves it whole
        return 0.5 * (len(counts) == 1)
    return 0.75 if delimiter == " " else rows  # spaces also pad cells and separate words, so they come last
