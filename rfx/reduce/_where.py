"""Keeping only the replicates in which a method succeeded."""

import dataclasses
import functools
import operator
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np
import xarray as xr

from rfx._errors import UsageError, listed
from rfx.contract.contract import Step
from rfx.reduce._sample import Sample, masked, with_nan
from rfx.reduce._slabs import Slabs


def where(sample: Sample, condition: str | Sequence[str] = (), finite: str | Sequence[str] = ()) -> Sample:
    if sample.slabs:
        return _by_slabs(sample, sample.slabs, condition, finite)
    kept, tally = _filtered(sample, condition, finite)
    return dataclasses.replace(kept, steps=(*sample.steps, tally.step()))


class _Tally(NamedTuple):
    words: list[str]
    dropped: int
    tried: int

    def step(self) -> Step:
        what = " and ".join(self.words)
        return Step(
            f"conditional on replicates where {what}",
            f"Only replicates where {what} are kept: {self.dropped:,} of {self.tried:,} draws over all cells "
            "were dropped, and failure_rate has each cell's share",
            "It says nothing of the dropped replicates, which are often the hard ones, so a method that "
            "fails more can look better",
        )


def _by_slabs(
    sample: Sample, slabs: Slabs, condition: str | Sequence[str], finite: str | Sequence[str]
) -> Sample:
    tested = [str(sample.quantity(name).name) for name in (*_names(condition), *_names(finite))]
    words, dropped, tried = zip(
        *(_filtered(slab, condition, finite)[1] for slab in slabs.each(slabs.among(tested))), strict=True
    )

    def read(rows: range, names: Collection[str]) -> Sample:
        return _filtered(slabs.read(rows, {*names, *tested}), condition, finite)[0]

    kept, step = dataclasses.replace(slabs, read=read), _Tally(words[0], sum(dropped), sum(tried)).step()
    dtypes = {
        str(name): with_nan(one.dtype) if any(dropped) else one.dtype for name, one in sample.draws.items()
    }
    return dataclasses.replace(
        sample, draws=kept.lazy(dtypes), slabs=kept, notes=(), steps=(*sample.steps, step)
    )


def _filtered(
    sample: Sample, condition: str | Sequence[str], finite: str | Sequence[str]
) -> tuple[Sample, _Tally]:
    tests, words = [], []
    for name in _names(condition):
        draws = sample.quantity(name)
        if (other := ~np.isnan(draws.values) & (draws.values != 0) & (draws.values != 1)).any():
            raise UsageError(
                f"where needs a quantity that is true or false, but {name} holds {draws.values[other][0]}. "
                f"To keep its finite draws, give finite={name!r}."
            )
        tests.append(draws == 1)
        words.append(f"{name} is true")
    for name in _names(finite):
        tests.append(xr.apply_ufunc(np.isfinite, sample.quantity(name)))
        words.append(f"{name} is finite")
    if sample.raised is not None or not tests:
        tests.append(xr.DataArray(True) if sample.raised is None else ~sample.raised)
        words.append("the trial did not raise")
    passes, before = functools.reduce(operator.and_, tests), sample.where_present(None)
    dropped, kept = before & ~passes, before & passes
    filtered = dataclasses.replace(
        sample,
        draws=xr.Dataset({name: masked(array, passes) for name, array in sample.draws.items()}),
        present=kept,
        partial_quantities={name: mask & passes for name, mask in sample.partial_quantities.items()},
        dropped=dropped if sample.dropped is None else dropped | sample.dropped,
        raised=None,
        notes=(),  # they are about replicates that raised, and those are gone
    )
    return filtered, _Tally(words, int(dropped.sum()), int(dropped.sum() + kept.sum()))


def _names(given: str | Sequence[str]) -> list[str]:
    if wrong := [one for one in listed(given) if not isinstance(one, str)]:
        raise UsageError(f"where takes the names of quantities, not a {type(wrong[0]).__name__}.")
    return listed(given)
