"""Reporting the best of several cells."""

import numpy as np
import xarray as xr

from rfx._errors import check_choice
from rfx.contract.contract import Wording
from rfx.reduce import _intervals
from rfx.reduce._basic import FINITE_VARIANCE, STUDENT
from rfx.reduce._intervals import Summary
from rfx.reduce._reduction import Recipe, Reduction, reduction
from rfx.reduce._sample import REPLICATE, Sample

_SELECTIONS = {
    "within": "chosen within each replicate",
    "split": "chosen on the mean of the even replicates and reported on the odd ones",
    "pooled": "chosen on the mean of the very replicates that are reported",
}


def selected(
    name: str | None = None,
    *,
    over: str,
    by: str,
    how: str = "within",
    best: str = "min",
    level: float = 0.95,
) -> Reduction:
    """The mean of `name` at the value of the axis `over` where `by` is best ("min" or "max").

    `how` is "within" (choose in each replicate, as on a validation set), "split" (choose on half the
    replicates and report the rest) or "pooled". What reports the draws that it chose on is marked optimistic.
    """
    check_choice("how", how, _SELECTIONS)
    check_choice("best", best, ("min", "max"))

    def recipe(sample: Sample, name: str) -> Recipe:
        draws, criterion = xr.broadcast(sample.quantity(name), sample.quantity(by))
        check_choice("axis", over, [dim for dim in draws.dims if dim != REPLICATE])
        present = sample.where_present(name)
        present = reported = present.all(over) if over in present.dims else present
        if how != "within":
            choosing = present & (present[REPLICATE] % 2 == 0) if how == "split" else present
            reported = present & ~choosing if how == "split" else present
            criterion = criterion.where(choosing, 0).sum(REPLICATE, skipna=False)
        choice = (criterion if best == "min" else -criterion).fillna(np.inf).argmin(over)
        chosen = draws.isel({over: choice}).where(criterion.notnull().all(over))
        columns = [chosen.drop_vars(over)]
        if how != "within" and draws[over].dtype.kind in "iuf":
            columns.append(draws[over].isel({over: choice}).drop_vars(over))
        optimistic = how == "pooled" or (how == "within" and by == name)
        wording = Wording(
            f"The expected value of {{q}} at the {over} with the {best}imum {by}, {_SELECTIONS[how]}",
            f"The mean of the chosen draws; {STUDENT}",
            validity=FINITE_VARIANCE
            + (f". {by} does not use the data behind {{q}}" if how == "within" else ""),
            boundary=(
                "OPTIMISTIC: the choice saw the reported draws, so the value is biased and the interval "
                "too short"
            )
            if optimistic
            else f"It describes this way of choosing, not the truly best {over}",
        )

        def summarise(level: float, x: np.ndarray, *labels: np.ndarray) -> Summary:
            summary = _intervals.mean(level, x)
            return summary._replace(
                details={**summary.details, **({"chosen": labels[0][:, 0]} if labels else {})}
            )

        warnings = ("optimistic selection: choose on another quantity, or use how='split'.",) * optimistic
        return Recipe(columns, summarise, wording, present=reported, warnings=warnings)

    return reduction("selected", name, level, recipe, how, over=over, by=by, how=how, best=best)
