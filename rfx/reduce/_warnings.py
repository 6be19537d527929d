"""The words for what can be wrong with a cell's draws."""

from collections.abc import Mapping

import numpy as np
import xarray as xr

# A cell's short form, and the advice that is given once.
_FAULTS = {
    "nonfinite": ("non-finite draws", "None is skipped or redrawn, so look at them with replay"),
    "heavy_tail": (
        "heavy tail",
        "The tail index says that this estimate or its SE may not exist, so trust neither: use the median",
    ),
    "too_few": (
        "too few replicates",
        "The interval asked for needs more: raise replicates or lower the level",
    ),
    "constant": ("constant draws", "The SE of 0 shows only that these replicates agreed"),
    "undefined": ("undefined estimate", "The draws are finite, but this statistic of them is not"),
    "not_normal": ("not normal", "This SE assumes normal draws and is too small for these: use sd"),
    "few_units": ("too few independent units", "The interval needs more clusters, or a longer sequence"),
}


def describe(
    grid: xr.DataArray,
    results: Mapping[str, np.ndarray],
    faults: Mapping[str, np.ndarray],
    general: tuple[str, ...],
    subject: str,
) -> tuple[np.ndarray, tuple[str, ...]]:
    """Each cell's warning, and one sentence for each kind of warning."""
    cells = np.full(grid.size, "; ".join(text.partition(":")[0] for text in general), dtype=object)
    sentences = [f"{subject}: {text}" for text in general]
    nonfinite, replicates = results["nonfinite"], results["replicates"]
    for code, flagged in faults.items():
        if not flagged.any():
            continue
        short, advice = _FAULTS[code]
        for cell in np.flatnonzero(flagged):
            detail = ""
            if code == "nonfinite":
                detail = f" ({nonfinite[cell]} of {replicates[cell]})"
            elif code == "heavy_tail":
                detail = f" (index {results['tail_index'][cell]:.2g})"
            cells[cell] = "; ".join(filter(None, [cells[cell], short + detail]))
        total = f"{nonfinite.sum()} " if code == "nonfinite" else ""
        sentences.append(f"{subject}: {total}{short}{_where(grid, flagged)}. {advice}.")
    return cells, tuple(sentences)


def _where(grid: xr.DataArray, flagged: np.ndarray) -> str:
    if not grid.dims:
        return ""
    if flagged.all() and flagged.size > 1:
        return " in every cell"
    names = [
        " ".join(f"{axis}={grid[axis].values[place]}" for axis, place in zip(grid.dims, index, strict=True))
        for index in np.argwhere(flagged.reshape(grid.shape))[:4]
    ]
    more = flagged.sum() - len(names)
    return " at " + ", ".join(names) + (f" and {more} more" if more else "")
