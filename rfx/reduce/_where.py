"""Keeping only the replicates in which a method succeeded."""

import dataclasses
import functools
import operator
from collections.abc import Sequence

import numpy as np
import xarray as xr

from rfx._errors import UsageError, listed
from rfx.contract.contract import Step
from rfx.reduce._sample import Sample, masked


def where(sample: Sample, condition: str | Sequence[str] = (), finite: str | Sequence[str] = ()) -> Sample:
    tests, words = [], []
    for name in _names(condition):
        draws = sample.quantity(name)
        if (other := ~np.isnan(draws.values) & (draws.values != 0) & (draws.values != 1)).any():
            raise UsageError(
                f"where needs a quantity that is true or false, but {name} holds {draws.values[other][0]}. "
                "To "
                f"keep its finite draws, give finite={name!r}."
            )
        tests.append(draws == 1)
        words.append(f"{name} is true")
    for name in _names(finite):
        tests.append(xr.apply_ufunc(np.isfinite, sample.quantity(name)))
        words.append(f"{name} is finite")
    if sample.raised is not None or not tests:
        tests.append(xr.DataArray(True) if sample.raised is None else ~sample.raised)
        words.append("the trial did not raise")
    passes, what = functools.reduce(operator.and_, tests), " and ".join(words)

    before = sample.where_present(None)
    dropped, kept = before & ~passes, before & passes
    step = Step(
        f"conditional on replicates where {what}",
        f"Only replicates where {what} are kept: {int(dropped.sum()):,} of "
        f"{int(dropped.sum() + kept.sum()):,} "
        "draws over all cells were dropped, and failure_rate has each cell's share",
        "It says nothing of the dropped replicates, which are often the hard ones, so a method that fails "
        "more can look better",
    )
    return dataclasses.replace(
        sample,
        draws=xr.Dataset({name: masked(array, passes) for name, array in sample.draws.items()}),
        present=kept,
        partial_quantities={name: mask & passes for name, mask in sample.partial_quantities.items()},
        dropped=dropped if sample.dropped is None else dropped | sample.dropped,
        raised=None,
        notes=(),  # they are about replicates that raised, and those are gone
        steps=(*sample.steps, step),
    )


def _names(given: str | Sequence[str]) -> list[str]:
    if wrong := [one for one in listed(given) if not isinstance(one, str)]:
        raise UsageError(f"where takes the names of quantities, not a {type(wrong[0]).__name__}.")
    return listed(given)
