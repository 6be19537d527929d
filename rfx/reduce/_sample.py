"""Draws with what is known about them, from a run or from a plain array."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from rfx._errors import UsageError, check_choice, unknown
from rfx.contract.claims import Claims
from rfx.contract.columns import REPLICATE
from rfx.contract.contract import Randomness


@dataclasses.dataclass(frozen=True)
class Sample:
    draws: xr.Dataset
    theory: xr.Dataset = dataclasses.field(default_factory=xr.Dataset)
    claims: Claims = dataclasses.field(default_factory=dict)
    randomness: Randomness | None = None
    present: xr.DataArray | None = None  # which draws exist, where cells differ in that
    warnings: tuple[str, ...] = ()  # that concern every cell
    notes: tuple[str, ...] = ()  # warnings that the cells concerned show by themselves
    # For a quantity that only some cells return, which of its draws exist.
    partial_quantities: Mapping[str, xr.DataArray] = dataclasses.field(default_factory=dict)

    def quantity(self, name: str) -> xr.DataArray:
        check_choice("quantity", name, self.draws.data_vars)
        if self.draws[name].dtype.kind not in "biuf":
            raise UsageError(
                f"{name!r} holds {self.draws[name].dtype} values, and a reduction needs real numbers."
            )
        return self.draws[name]

    def value(self, option: str, given: Any, like: xr.DataArray) -> xr.DataArray:
        """An option that is a number, a DataArray over the grid, or the name of a quantity or of theory."""
        if isinstance(given, str):
            if given in self.draws.data_vars:
                return self.quantity(given)
            if given not in self.theory.data_vars:
                raise unknown(
                    f"{option}: quantity or theory", given, [*self.draws.data_vars, *self.theory.data_vars]
                )
            return self.theory[given]
        if isinstance(given, xr.DataArray):
            try:
                return given.sel({axis: like[axis] for axis in given.dims if axis in given.coords})
            except KeyError as error:
                raise UsageError(f"{option} does not cover the grid of {like.name!r}: {error}") from None
        if np.ndim(given) or np.asarray(given).dtype.kind not in "iuf" or not np.isfinite(given):
            raise UsageError(f"{option} must be a finite number, a name or a DataArray, not {given!r}.")
        return xr.DataArray(float(given))

    def where_present(self, name: str) -> xr.DataArray:
        if (present := self.partial_quantities.get(name, self.present)) is not None:
            return present
        return xr.DataArray(np.ones(self.draws.sizes[REPLICATE], bool), {REPLICATE: self.draws[REPLICATE]})


def as_sample(source: Any, name: str | None) -> Sample:
    """A run's sample; or an array, DataFrame, dict or xarray object whose first axis is the replicate."""
    if isinstance(source, Sample):
        return source
    if isinstance(getattr(source, "_sample", None), Sample):
        return source._sample
    if isinstance(source, pd.DataFrame):
        source = {str(column): source[column].to_numpy() for column in source}
    if not isinstance(source, Mapping):
        source = {name or getattr(source, "name", None) or "value": source}
    try:
        draws = xr.Dataset({key: _with_replicates(values) for key, values in source.items()})
    except ValueError as error:
        raise UsageError(
            f"These draws do not line up ({error}). To compare samples of unequal size, write "
            "difference(baseline=second).apply(first)."
        ) from None
    if not draws.sizes.get(REPLICATE):
        raise UsageError("There are no draws to reduce.")
    return Sample(draws.assign_coords({dim: draws[dim].values for dim in draws.dims}))


def _with_replicates(values: Any) -> xr.DataArray:
    if isinstance(values, xr.DataArray):
        if REPLICATE not in values.dims:
            raise UsageError(f"The draws need a dimension named {REPLICATE!r}, and have {values.dims}.")
        return values
    values = np.ma.filled(values.astype(float), np.nan) if np.ma.isMaskedArray(values) else np.asarray(values)
    if not values.ndim:
        raise UsageError("Draws must be an array with one replicate in each row, not a single value.")
    return xr.DataArray(values, dims=[REPLICATE, *(f"axis_{place}" for place in range(1, values.ndim))])


def select(array: xr.DataArray, labels: Mapping[str, Any], *, among: xr.DataArray) -> xr.DataArray:
    """`array` at these axis values, which are checked against the axes of `among`."""
    for axis, label in labels.items():
        check_choice("axis", axis, [dim for dim in among.dims if dim != REPLICATE])
        check_choice(f"value of {axis}", label, among[axis].values.tolist())
    return array.sel({axis: label for axis, label in labels.items() if axis in array.dims}, drop=True)
