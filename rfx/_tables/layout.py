"""Finding the header among a table's first rows, and holding the other rows to it."""

import collections

from rfx._errors import UsageError
from rfx._tables.numbers import MISSING, marks

Row = tuple[int, list[str]]  # its line in the file, and its cells


def find_header(
    rows: list[Row], where: str, header: int | None, like_r: bool = False
) -> tuple[list[str], int, list[str]]:
    """The columns' names, the place of the first row of data, and any note. `where` is like "t.csv, line"."""
    if not rows:
        raise UsageError(f"{where.rpartition(',')[0]} is empty.")
    extents = collections.Counter(_extent(cells) for _, cells in rows if cells[0] != "#") or {1: 1}
    extent, lines = max(extents, key=lambda size: (extents[size], size)), [line for line, _ in rows]
    if header == 0:
        start = next((place for place, row in enumerate(rows) if not _is_remark(row[1], extent)), 0)
        names = [f"column_{place + 1}" for place in range(max(extent, _extent(rows[start][1])))]
        return names, start, [f"What is above {where} {lines[start]} was taken as a title."] if start else []
    if header and header not in lines:
        raise UsageError(f"The option header is {header}, but {where} {header} is empty.")
    margin = min(next(place for place, cell in enumerate(cells) if cell) for _, cells in rows[-50:])
    for place in [lines.index(header)] if header else range(len(rows)):
        cells, below = rows[place][1], [cells for _, cells in rows[place + 1 :]]
        is_above_data = bool(below) and not below[0][0].startswith("#") and _is_data(below[0], below)
        is_prose = any(cell.endswith(":") for cell in cells)
        if cells[0].startswith("#") and not header and (is_prose or not is_above_data):
            continue
        if cells[0] == "#" and len(cells) == extent + 1:  # NumPy writes its header as a comment
            cells = cells[1:]
        first_cells = {row[0] for row in below}
        if like_r and len(cells) == extent - 1 and is_above_data and len(first_cells) == len(below):
            cells = ["", *cells]  # R gives the rows' names no heading
        # A header names every column, except perhaps the first.
        if header or (len(cells) >= extent and all(cells[margin + 1 : extent]) and any(cells[margin:])):
            if not header and below and _is_data(cells, below):
                raise UsageError(
                    f"{where} {lines[place]} looks like data, and no full header is above it. Set header=0 "
                    "to call the columns column_1, column_2 and so on, or set the option header to its place."
                )
            if not below:
                raise UsageError(f"{where} {lines[place]} is a header, with no rows of data below it.")
            note = f"{where} {lines[place]} is the header, and what is above it was taken as a title."
            return cells[: _extent(cells)], place + 1, [note] if place else []
    raise UsageError(f"No {where} names every column: set the option header to the header's place.")


def _extent(cells: list[str]) -> int:
    return next(place for place in range(len(cells), 0, -1) if cells[place - 1].strip())


def _is_remark(cells: list[str], extent: int) -> bool:
    return cells[0].split(" ")[0] in ("#", "%") or (_extent(cells) == 1 < extent and not marks(cells[0]))


def _is_data(cells: list[str], below: list[list[str]]) -> bool:
    """Whether the row has numbers where the last one does, or else mostly cells that other rows repeat."""
    below = [row for row in below if row[0].split(" ")[0] != "#"] or below
    columns = zip(*(row for row in below if len(row) == len(cells) and row != cells), strict=True)
    new = [cell for cell, column in zip(cells, columns, strict=False) if cell not in column]
    over_numbers = [cell for cell, last in zip(cells, below[-1], strict=False) if marks(last)]
    numeric = [cell for cell in over_numbers if marks(cell)]
    if not all(marks(cell) or cell.lower() in MISSING for cell in over_numbers):
        return False
    if numeric and numeric == [str(index) for index in range(len(numeric))]:  # as pandas names columns
        return all(marks(cell) or cell.lower() in MISSING - {""} for cell in new)
    return bool(numeric) or len(new) < len(cells) / 2


def check_row(line: int, cells: list[str], width: int, where: str) -> None:
    if len(cells) < width or _extent(cells) > width:
        remedy = "Mend it, look for an unclosed quote, or set the option delimiter or header"
        raise UsageError(f"{where} {line}: {len(cells)} cells where the header has {width}. {remedy}.")
