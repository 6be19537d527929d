"""Delimited text. Its first lines settle the delimiter, the header and the decimal mark; pandas parses it."""

import collections
import csv
import functools
import io
import itertools
import re
import warnings
from collections.abc import Iterable, Iterator

import numpy as np
import pandas as pd

from rfx._errors import UsageError
from rfx._labels import folded
from rfx._reading import in_pieces
from rfx._tables.layout import Row, check_row, find_header
from rfx._tables.numbers import MISSING, marks
from rfx._tables.table import Options, Table

_NAMED = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";"}
_FIRST_BYTES, _FIRST_ROWS, _FIRST_CELLS = 2**16, 300, 2000
_GAPS = ["NaN", *MISSING, *map(str.upper, MISSING)]
# Earlier releases of pandas round the last digit wrongly unless they are told not to.
_EXACT = {"float_precision": "round_trip"} if re.match(r"2\.|3\.0", pd.__version__) else {}


def read_delimited(content: bytes, name: str, options: Options) -> Table:
    """`content` is UTF-8 with plain line ends."""
    stream, delimiter, where = io.BytesIO(content), options.delimiter, f"{name}, line"
    lines = stream.readlines(_FIRST_BYTES) + list(itertools.islice(stream, 6 + (options.header or 0)))
    if hint := re.match(rb'"?sep=(.[\x80-\xbf]*)"?(?=\n)', content):  # Excel's way to declare it
        lines[0], delimiter = b" " * hint.end() + b"\n", delimiter or hint[1].decode()
    mark = _NAMED.get(delimiter or "", delimiter) or max("\t;|, ", key=lambda one: _regularity(lines, one))
    if len(mark) != 1:
        raise UsageError(f"The option delimiter must be one character, or tab or space, not {mark!r}.")
    rows = _first_rows(lines, mark, len(lines) if options.header else _FIRST_ROWS)
    names, start, notes = find_header(rows, where, options.header, mark in " \t" or content[:1] == b'"')
    offset = sum(map(len, lines[: rows[start][0] - 1]))
    row_lines, skipped = _find_rows(content, offset, rows[start][0], mark, len(names), where)
    if not mark.isascii():  # pandas takes a single byte
        content, offset, mark = content[offset:].replace(mark.encode(), b"\x1f"), 0, "\x1f"

    def parse(places: list[int], **how: object) -> dict[int, np.ndarray]:
        how |= {"sep": r"\s+" if mark == " " else mark, "skipinitialspace": True, "header": None, **_EXACT}
        read = functools.partial(pd.read_csv, usecols=places, skiprows=skipped, **how)
        with warnings.catch_warnings(action="ignore", category=pd.errors.DtypeWarning):
            frame = pd.concat(in_pieces(read, content, offset, type(row_lines) is range)) if places else {}
        return {place: cells.to_numpy() for place, cells in frame.items()}

    sample = [cells[: len(names)] for _, cells in rows[start:] if len(cells) >= len(names)]
    readings = [  # pandas would lose the sign of -0
        {marks(cell) if cell != "-0" else "" for cell in set(column) if cell.lower() not in MISSING}
        for column in zip(*sample[: 1 + _FIRST_CELLS // len(names)], strict=True)
    ]
    numeric = [place for place, column in enumerate(readings) if "" not in column]
    evidence = {".", ","}.intersection(reading for place in numeric for reading in readings[place])
    decimal = options.decimal or (min(evidence) if len(evidence) == 1 else None)
    as_text = set(map(folded, options.as_text))
    numeric = [place for place in numeric if not as_text & {folded(names[place]), f"column_{place + 1}"}]
    parsed = parse(numeric, decimal=decimal or ".", na_values=_GAPS, keep_default_na=False)
    # What pandas did not take for numbers, or may have taken wrongly, is kept as it was written.
    parsed = {at: cells for at, cells in parsed.items() if cells.dtype.kind in ("if" if decimal else "i")}
    parsed |= parse(sorted(set(range(len(names))) - set(parsed)), dtype=object, na_filter=False)
    columns, usual_decimal = [parsed[place] for place in range(len(names))], None if mark == ";" else "."
    return Table(name, "line", row_lines, names, columns, notes, options.decimal, usual_decimal, evidence)


def _records(lines: Iterable[bytes], mark: str) -> Iterator[Row]:
    if mark == " ":
        lines = (line.strip().replace(b"\t", b" ") + b"\n" for line in lines)
    reader, line = csv.reader(map(bytes.decode, lines), delimiter=mark, skipinitialspace=True), 1
    for cells in reader:
        yield line, cells
        line = reader.line_num + 1


def _first_rows(lines: list[bytes], mark: str, count: int) -> list[Row]:
    rows = ((line, [cell.strip() for cell in cells]) for line, cells in _records(lines, mark))
    return list(itertools.islice((row for row in rows if any(row[1])), count))


def _regularity(lines: list[bytes], mark: str) -> float:
    """How many of the first rows this delimiter cuts into one same number of cells."""
    try:
        first = [cells for _, cells in _first_rows(lines, mark, _FIRST_ROWS)]
    except csv.Error:  # it leaves a cell of great length
        return 0
    if mark == "\t" and sum(bool(re.match(r"\S*\d {2,}-?\d", row[0])) for row in first) > len(first) / 2:
        return 0  # runs of spaces part the numbers, and tabs are just more of them
    counts = collections.Counter(map(len, first))
    width, rows = max(counts.items(), key=lambda item: (item[1], item[0]), default=(1, 0))
    if width == 1:  # one column: only a mark that no row holds, and so not a decimal comma, leaves it whole
        return 0.5 * (len(counts) == 1)
    return 0.75 if mark == " " else rows  # spaces also pad cells and separate words, so they come last


def _find_rows(
    content: bytes, offset: int, first: int, mark: str, width: int, where: str
) -> tuple[range | list[int], set[int]]:
    """Each row's line, and the records to pass over. pandas would pad or cut a row without a word."""
    byte = mark.encode()
    others = bytes(set(range(256)) - set(byte + b'"\n'))
    skeleton = content.translate(None, others)[len(content[:offset].translate(None, others)) :]
    skeleton = skeleton.replace(b'""', b"") + (b"" if content.endswith(b"\n") else b"\n")
    count = skeleton.count(b"\n")
    no_data = re.compile(rb'\n(?:#|[\s"\xc2\xa0%b]+(?:\n|\Z)|\n)' % re.escape(byte))
    is_regular = mark != " " and skeleton == (byte * (width - 1) + b"\n") * count
    if is_regular and not no_data.search(content, offset):
        return range(first, first + count), set()
    stream, lines, skipped = io.BytesIO(content), [], set()
    stream.seek(offset)
    for place, (line, cells) in enumerate(_records(stream, mark)):
        if not any(map(str.strip, cells)) or (content[:2] == b"# " and cells[0].split(" ")[0] == "#"):
            skipped.add(place)
        else:
            check_row(first + line - 1, cells, width, where)
            lines.append(first + line - 1)
    return lines, skipped
