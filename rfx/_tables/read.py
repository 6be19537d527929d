"""Opening a table, whichever kind of file it is."""

import gzip
import io
import os
import zipfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from rfx._errors import UsageError, check_choice, needs_extra
from rfx._tables import text
from rfx._tables.layout import check_names, from_rows
from rfx._tables.table import Table


def read_table(
    source: Any,
    *,
    delimiter: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    header: int | None = None,
    sheet: str | int | None = None,
) -> Table:
    """A DataFrame, or delimited text, Parquet or Excel, gzipped or not."""
    if decimal is not None:
        decimal = {"comma": ",", "point": "."}.get(decimal, decimal)
        check_choice("decimal mark", decimal, (".", ","))
    if isinstance(source, pd.DataFrame):
        return _from_frame(source, "the DataFrame", decimal)
    if not isinstance(source, str | os.PathLike):
        raise UsageError(f"A table is a file's path or a DataFrame, not {source!r}: set data.path.")
    path = Path(source).expanduser()
    content = _content(path)
    if content.startswith(b"PAR1") and content.endswith(b"PAR1"):
        needs_extra("parquet", "pyarrow")
        try:
            return _from_frame(pd.read_parquet(io.BytesIO(content)), path.name, decimal)
        except (OSError, ValueError) as error:
            raise UsageError(f"{path} cannot be read as Parquet ({error}): write it again.") from None
    if content.startswith(b"\xd0\xcf\x11\xe0"):
        raise UsageError(
            f"{path} is an old or password-protected Excel file: save it as plain .xlsx or .csv."
        )
    if content.startswith(b"PK\x03\x04"):
        return _from_sheet(_sheet_rows(content, path, sheet), path.name, header, decimal)
    decoded, codec = text.decode(content, path.name, encoding)
    rows, delimiter = text.split(decoded, path.name, delimiter)
    table = from_rows(rows, path.name, "line", header, delimiter)
    table.decimal, table.usual_decimal = decimal, None if delimiter == ";" else "."
    if codec == "cp1252" and not encoding:
        table.notes.append(f"{path.name} is not UTF-8, and was read as Windows-1252.")
    return table


def _content(path: Path) -> bytes:
    try:
        content = path.read_bytes()
        return gzip.decompress(content) if content.startswith(b"\x1f\x8b") else content
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise UsageError(f"{path} is a truncated or damaged gzip file ({error}): copy it again.") from None
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}. Check the path.") from None


def _from_frame(frame: pd.DataFrame, name: str, decimal: str | None) -> Table:
    if any(level is not None for level in frame.index.names):
        frame = frame.reset_index(allow_duplicates=True)
    check_names([str(column).strip() for column in frame], name)
    if frame.empty:
        raise UsageError(f"{name} has no rows of data.")
    columns = {}
    for column, cells in frame.items():
        if cells.dtype.kind in "iuf":
            columns[str(column).strip()] = (
                cells.to_numpy(float, na_value=np.nan) if cells.hasnans else np.asarray(cells.tolist())
            )
        else:
            columns[str(column).strip()] = (
                cells.astype(object).where(cells.notna(), "").map(str).str.strip().to_numpy()
            )
    categorical = frozenset(str(column).strip() for column in frame.select_dtypes("category"))
    rows = pd.RangeIndex(1, len(frame) + 1)
    return Table(pd.DataFrame(columns, index=rows), name, decimal=decimal, categorical=categorical)


def _sheet_rows(content: bytes, path: Path, sheet: str | int | None) -> pd.DataFrame:
    needs_extra("excel", "openpyxl")
    try:
        sheets = pd.read_excel(
            io.BytesIO(content), None, header=None, dtype=object, na_filter=False, engine="openpyxl"
        )
    except (zipfile.BadZipFile, KeyError, ValueError, OSError) as error:
        raise UsageError(
            f"{path} is a zip file, but not an Excel workbook that can be read ({error}): save it as .csv."
        ) from None
    filled = [name for name, frame in sheets.items() if not frame.empty]
    if sheet is None and len(filled) > 1:
        raise UsageError(f"{path.name} has the sheets {filled}: choose one with the option sheet.")
    sheet = next(iter(filled or sheets)) if sheet is None else str(sheet)
    check_choice(f"sheet in {path.name}:", sheet, sheets)
    return sheets[sheet]


def _from_sheet(sheet: pd.DataFrame, name: str, header: int | None, decimal: str | None) -> Table:
    rows = [
        (index + 1, [str(cell).strip() for cell in cells]) for index, cells in enumerate(sheet.to_numpy())
    ]
    table = from_rows([row for row in rows if any(row[1])], name, "row", header, None)
    table.decimal = decimal
    for column, cells in table.cells.items():  # a column of true numbers does not depend on the decimal mark
        typed = sheet[table.cells.attrs["places"][column]].to_numpy()[cells.index - 1]
        if all(type(cell) in (int, float) or cell == "" for cell in typed):
            table.cells[column] = [np.nan if cell == "" else cell for cell in typed]
    return table
