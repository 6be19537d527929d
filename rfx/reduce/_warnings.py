"""The words for what can be wrong with a cell's draws."""

from collections.abc import Mapping

import numpy as np
import xarray as xr

# A cell's short form, and the advice that is given once.
_FAULTS = {
    "nonfinite": (
        "non-finite draws",
        "None is skipped or redrawn. Look at them with replay; where(finite=...) drops them, but changes "
        "the target to the replicates that succeed",
    ),
    "all_dropped": ("every replicate dropped", "There is nothing left to estimate from"),
    "heavy_tail": (
        "heavy tail",
        "The tail index says that this estimate or its SE may not exist, so trust neither. If the draws "
        "are weighted, widen the proposal; if not, mend what makes the largest. A median would be stable, "
        "but has another target",
    ),
    "uneven_weights": (
        "uneven weights",
        "The Pareto shape is over 0.7, so more replicates will hardly help: draw from a proposal with "
        "heavier tails, or nearer to the target",
    ),
    "skewed": (
        "skewed",
        "A few draws decide the estimate, so its interval may be too short: raise replicates",
    ),
    "underflow": (
        "underflow",
        "The value is too small for a float: estimate its logarithm with log_mean_exp",
    ),
    "capped": (
        "effective size capped",
        "Neighbours are so negatively correlated that the true SE may be much smaller. To see it, average "
        "blocks of neighbouring rows first",
    ),
    "too_few": (
        "too few replicates",
        "The interval needs more: raise replicates",
    ),
    "constant": (
        "constant draws",
        "The SE of 0 shows only that these replicates agreed: if other values are possible but rare, raise "
        "replicates",
    ),
    "undefined": ("undefined estimate", "The draws are finite, but this statistic of them is not"),
    "not_normal": (
        "not normal",
        "This SE assumes normal draws and is too small for these: go by the interval",
    ),
    "not_power_law": (
        "not a power law",
        "The means leave the fitted line by more than chance and the tolerance allow, so the exponent is "
        "only an average slope: fit a shorter range with between=, or subtract the curve's floor",
    ),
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
