"""Draws with what is known about them, from a run or from a plain array."""

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from rfx._errors import UsageError, check_choice, is_number, listed, real_number, unknown
from rfx.contract.claims import Claims
from rfx.contract.columns import REPLICATE
from rfx.contract.contract import Randomness, Step
from rfx.reduce._slabs import Slabs

# A number; a DataArray or {axis: {label: number}}; or the name of a quantity, axis, parameter or known value.
Given = float | str | xr.DataArray | Mapping[str, Mapping[object, float]]
OPTIMISM = "optimistic selection: choose on other data, or use how='split'."
_HELD_OUT = ("test", "validation", "val", "train")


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
    params: Mapping[str, object] = dataclasses.field(default_factory=dict)
    raised: xr.DataArray | None = None  # where a Python trial raised
    # What `where` and `select` have done.
    steps: tuple[Step, ...] = ()
    dropped: xr.DataArray | None = None
    chosen_theory: xr.Dataset = dataclasses.field(default_factory=xr.Dataset)  # at each replicate's choice
    choices: tuple[pd.DataFrame, ...] = ()
    # Of a run that is left in its store. `draws` is then lazy, and only the slabs have the masks above.
    slabs: Slabs | None = None

    def at_once(self, names: Iterable[object], purpose: str) -> "Sample":
        """The sample in memory, with at least the quantities that these options name."""
        if self.slabs is None:
            return self
        return dataclasses.replace(self.slabs.whole(self.slabs.among(names), purpose), steps=self.steps)

    def replicate(self, number: int) -> "Sample":
        """A sample that has this replicate, under its own number."""
        return self.slabs.read(range(number, number + 1), self.slabs.sizes) if self.slabs else self

    def quantity(self, name: str) -> xr.DataArray:
        check_choice("quantity", name, self.draws.data_vars)
        if self.draws[name].dtype.kind not in "biuf":
            raise UsageError(
                f"{name!r} holds {self.draws[name].dtype} values, and a reduction needs real numbers."
            )
        return self.draws[name]

    def value(self, option: str, given: Given, like: xr.DataArray) -> xr.DataArray:
        """An option such as a truth, over the grid of `like`."""
        if isinstance(given, str):
            return self._named(option, given)
        if isinstance(given, Mapping):
            if len(given) != 1 or not isinstance(values := next(iter(given.values())), Mapping):
                raise UsageError(
                    f"{option} for each cell must be {{AXIS: {{LABEL: number}}}}, not {given!r}."
                )
            check_choice(f"axis in {option}:", axis := next(iter(given)), like.dims)
            # JSON, and so a stored config, has only text for keys.
            numbers = {str(label): real_number(option, number) for label, number in values.items()}
            for label in like[axis].values.tolist():
                check_choice(f"{axis} in {option}:", str(label), numbers)
            return like[axis].copy(data=[numbers[str(label)] for label in like[axis].values.tolist()])
        if isinstance(given, xr.DataArray):
            try:
                return given.sel({axis: like[axis] for axis in given.dims if axis in given.coords})
            except KeyError as error:
                raise UsageError(f"{option} does not cover the grid of {like.name!r}: {error}") from None
        if np.ndim(given) or np.asarray(given).dtype.kind not in "iuf" or not np.isfinite(given):
            raise UsageError(f"{option} must be a finite number, a name or a DataArray, not {given!r}.")
        return xr.DataArray(float(given))

    def _named(self, option: str, name: str) -> xr.DataArray:
        if name in self.draws.data_vars:
            return self.quantity(name)
        known = {key: xr.DataArray(value) for key, value in self.params.items() if is_number(value)}
        for axis, labels in self.draws.coords.items():
            if axis != REPLICATE and labels.dtype.kind in "iuf":
                known[str(axis)] = labels
        known |= {
            str(key): array for part in (self.theory, self.chosen_theory) for key, array in part.items()
        }
        if name not in known:
            raise unknown(
                f"{option}: quantity, axis, parameter or theory", name, [*self.draws.data_vars, *known]
            )
        return known[name]

    def where_tried(self, name: str) -> xr.DataArray:
        """The draws that exist, or did until `where` dropped them."""
        return self.where_present(name) if self.dropped is None else self.where_present(name) | self.dropped

    def optimism(self, reported: Iterable[str]) -> tuple[str, ...]:
        """A warning, if a selection saw these quantities, or by their names the rows behind them."""

        def source(name: str) -> str:
            return next((word for word in _HELD_OUT if word in name.split("_")), name)

        sources = set(map(source, reported))
        if any(
            step.is_pooled or (step.chosen_by and source(step.chosen_by) in sources) for step in self.steps
        ):
            return (OPTIMISM,)
        return ()

    def where_present(self, name: str | None) -> xr.DataArray:
        if (present := self.partial_quantities.get(name or "", self.present)) is not None:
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


def with_nan(dtype: np.dtype) -> np.dtype:
    return dtype if dtype.kind == "f" else np.dtype(float)


def masked(draws: xr.DataArray, kept: xr.DataArray) -> xr.DataArray:
    """NaN for each draw that is not kept. One that several cells share stays if any of them keeps it."""
    kept = kept.any([dim for dim in kept.dims if dim not in draws.dims])
    return draws if kept.all() else draws.astype(with_nan(draws.dtype), copy=False).where(kept)


def find_axes(names: str | Sequence[str] | None, axes: list[str], kind: str) -> list[str]:
    """The axes of these names. "lengthscale" will do for "features.lengthscale"."""
    found = []
    for name in listed(names):
        matches = [name] if name in axes else [axis for axis in axes if axis.partition(".")[2] == name]
        if len(matches) != 1:
            raise unknown(kind, name, axes)
        found += matches
    return list(dict.fromkeys(found))


def select(array: xr.DataArray, labels: Mapping[str, Any], *, among: xr.DataArray) -> xr.DataArray:
    """`array` at these axis values, which are checked against the axes of `among`."""
    for axis, label in labels.items():
        check_choice("axis", axis, [dim for dim in among.dims if dim != REPLICATE])
        check_choice(f"value of {axis}", label, among[axis].values.tolist())
    return array.sel({axis: label for axis, label in labels.items() if axis in array.dims}, drop=True)
