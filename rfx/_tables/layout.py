"""Finding the header and the body among rows of cells."""

import collections

import pandas as pd

from rfx._errors import UsageError, whole_number
from rfx._tables import numbers
from rfx._tables.table import Table
from rfx._tables.text import Row


def from_rows(rows: list[Row], name: str, unit: str, header: int | None, delimiter: str | None) -> Table:
    if not rows:
        raise UsageError(f"{name} is empty.")
    # The extent of most rows, not counting empty cells at the end.
    extents = collections.Counter(
        max(place for place, cell in enumerate(cells) if cell) + 1 for _, cells in rows[:300]
    )
    extent = max(extents, key=lambda size: (extents[size], size))
    start = _header_place(rows, extent, name, unit, header)
    names = [f"column_{place + 1}" for place in range(len(rows[0][1]))] if start < 0 else rows[start][1]
    body = rows[start + 1 :]
    if not body:
        raise UsageError(f"{name} has a header but no rows of data.")
    named = max(place for place, cell in enumerate(names) if cell) + 1
    for line, cells in body:
        if len(cells) < named or any(cells[named:]):
            raise UsageError(
                f"{name}, {unit} {line}: {len(cells)} cells where the header has {named}"
                + (f", with the delimiter {delimiter!r}" if delimiter else "")
                + f". Mend or remove that {unit}, or set the option delimiter or header."
            )
    frame = pd.DataFrame([cells[:named] for _, cells in body], [line for line, _ in body], dtype=str)
    places = {
        names[place] or f"column_{place + 1}": place
        for place in frame
        if names[place] or (frame[place] != "").any()
    }
    check_names([cell for cell in names if cell], name)
    frame = frame[list(places.values())].set_axis(list(places), axis=1)
    frame.attrs["places"] = places
    notes = (
        [f"{name}: the header is {unit} {rows[start][0]}, and what is above it was taken as a title."]
        if start > 0
        else []
    )
    return Table(frame, name, unit, notes=notes)


def _header_place(rows: list[Row], extent: int, name: str, unit: str, header: int | None) -> int:
    """The header's place among the rows, or -1 if there is none."""
    if header is not None:
        lines = [line for line, _ in rows]
        if whole_number("header", header, 0) and header not in lines:
            raise UsageError(f"The option header is {header}, but that {unit} of {name} is empty.")
        return lines.index(header) if header else -1
    margin = min(next(place for place, cell in enumerate(cells) if cell) for _, cells in rows[-50:])
    for place, (line, cells) in enumerate(rows[:300]):
        # A header names every column, except perhaps an index in the first.
        filled = [cell for cell in cells[margin:] if cell]
        if cells[0].startswith("#") and len(cells) != len(rows[-1][1]):
            continue
        if len(cells) >= extent and all(cells[margin + 1 : extent]) and filled:
            numeric = numbers.is_numeric(pd.Series(cells, dtype=str))
            below = numbers.is_numeric(pd.Series((rows[-1][1] + [""] * len(cells))[: len(cells)], dtype=str))
            counted = (
                filled[: numeric.sum()] == [str(index) for index in range(numeric.sum())]
                and not numeric.all()
            )
            if below.any() and numeric[below].all() and not counted:
                raise UsageError(
                    f"{name}, {unit} {line} looks like data, and no full header was found above it. Set the "
                    f"option header to the header's {unit}, or to 0 to call the columns column_1, column_2 "
                    "and so on."
                )
            return place
    raise UsageError(f"No {unit} of {name} names every column: set the option header to the header's {unit}.")


def check_names(names: list[str], table: str) -> None:
    if repeated := [name for name, count in collections.Counter(names).items() if count > 1]:
        raise UsageError(f"{table} has more than one column called {repeated[0]!r}: rename one.")
