"""Opening a table, whichever kind of file it is."""

import csv
import io
import os
import zipfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd

from rfx._errors import UsageError, check_choice, needs_extra, whole_number
from rfx._reading import ZIP, as_utf8, check_cells, read_bytes
from rfx._tables.delimited import read_delimited
from rfx._tables.layout import check_row, find_header
from rfx._tables.table import Options, Table


def read_table(
    source: object, options: Options, read_text: Callable[[bytes, str, Options], Table] = read_delimited
) -> Table:
    """A DataFrame, or text, Parquet or Excel, compressed or not."""
    if options.decimal is not None:
        options = options._replace(decimal={"comma": ",", "point": "."}.get(options.decimal, options.decimal))
        check_choice("decimal mark", options.decimal, (".", ","))
    if options.header is not None:
        options = options._replace(header=whole_number("header", options.header, 0, 10**6))
    if isinstance(source, pd.DataFrame):
        return from_frame(source, "the DataFrame", options)
    if not isinstance(source, str | os.PathLike):
        raise UsageError(f"A table is a file's path or a DataFrame, not {source!r}: set data.path.")
    path = Path(source).expanduser()
    content = read_bytes(path, member=options.sheet)
    if content.startswith(b"PAR1") and content.endswith(b"PAR1"):
        return from_frame(_parquet(content, path.name), path.name, options)
    if content.startswith((ZIP, b"\xd0\xcf\x11\xe0")):
        return _workbook(content, path.name, options)
    content, encoding = as_utf8(content, path.name, options.encoding)
    try:
        table = read_text(content, path.name, options)
    except (csv.Error, pd.errors.ParserError) as error:
        raise UsageError(f"{path} cannot be split into cells. Look for an unclosed quote: {error}") from None
    if encoding == "cp1252" and not options.encoding:
        table.notes.append(f"{path.name} is not UTF-8, and was read as Windows-1252.")
    return table


def from_frame(frame: pd.DataFrame, name: str, options: Options) -> Table:
    if any(level is not None for level in frame.index.names):
        frame = frame.reset_index(allow_duplicates=True)
    if frame.empty:
        raise UsageError(f"{name} has no rows of data.")
    cells = [
        column.to_numpy(float if column.hasnans or column.dtype.kind == "f" else None, na_value=np.nan)
        if column.dtype.kind in "iuf"
        else column.astype(object).where(column.notna(), "").map(str).to_numpy(object)
        for _, column in frame.items()
    ]
    names = [str(column).strip() for column in frame]
    rows, declared = range(1, len(frame) + 1), {str(one).strip() for one in frame.select_dtypes("category")}
    return Table(name, "row", rows, names, cells, [], options.decimal, kind="typed", categorical=declared)


def _parquet(content: bytes, name: str) -> pd.DataFrame:
    needs_extra("parquet", "pyarrow")
    from pyarrow import parquet

    try:
        sizes = parquet.read_metadata(io.BytesIO(content))
        check_cells(name, sizes.num_rows, sizes.num_columns)
        return pd.read_parquet(io.BytesIO(content))
    except (OSError, ValueError) as error:
        raise UsageError(f"{name} cannot be read as Parquet: {error}") from None


def _workbook(content: bytes, name: str, options: Options) -> Table:
    needs_extra("excel", "openpyxl")
    try:
        stream = io.BytesIO(content)
        sheets = pd.read_excel(stream, None, header=None, dtype=object, na_filter=False, engine="openpyxl")
    except (zipfile.BadZipFile, KeyError, ValueError, OSError) as error:
        raise UsageError(f"{name} is not a plain .xlsx workbook ({error}): save it as CSV.") from None
    filled = [title for title, frame in sheets.items() if not frame.empty] or [*sheets][:1]
    if options.sheet is None and len(filled) > 1:
        raise UsageError(f"{name} has the sheets {filled}: choose one with the option sheet.")
    check_choice(f"sheet in {name}:", title := str(options.sheet or filled[0]), sheets)
    grid = sheets[title].to_numpy()
    texts = ([str(cell).strip() for cell in cells] for cells in grid)
    rows = [(line, cells) for line, cells in enumerate(texts, 1) if any(cells)]
    names, start, notes = find_header(rows[: 300 + (options.header or 0)], f"{name}, row", options.header)
    for line, cells in rows[start:]:
        check_row(line, cells, len(names), f"{name}, row")
    lines = [line for line, _ in rows[start:]]
    columns = [  # a column of true numbers does not depend on the decimal mark
        np.array([np.nan if cell == "" else cell for cell in column])
        if all(type(cell) in (int, float) or cell == "" for cell in column)
        else column.astype(str).astype(object)
        for column in grid[np.subtract(lines, 1), : len(names)].T
    ]
    return Table(name, "row", lines, names, columns, notes, options.decimal)
