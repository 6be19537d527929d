"""A reduction, and the loop that applies one to every cell."""

import dataclasses
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr

from rfx._errors import UsageError, real_number
from rfx._files import plain
from rfx.contract.claims import checked, merged
from rfx.contract.columns import check_axis_name
from rfx.contract.contract import Wording, derive
from rfx.reduce._estimate import Estimate
from rfx.reduce._intervals import Summary
from rfx.reduce._sample import REPLICATE, Sample, as_sample
from rfx.reduce._tails import heavy_tails
from rfx.reduce._warnings import describe

_BATCH_VALUES = 2**21  # cells are reduced a few at a time, so that temporaries stay small


@dataclasses.dataclass(frozen=True)
class Recipe:
    """A reduction made specific to one sample."""

    columns: Sequence[xr.DataArray]
    summarise: Callable[..., Summary]  # (level, one (cells, replicates) array for each column)
    wording: Wording
    moments: int = 2  # that the interval needs; 0 for none
    enough: int = 5  # replicates, below which the interval is not to be trusted
    watched: Callable[..., np.ndarray] | None = None  # checked for tails and ties; else the first column
    orders_infinities: bool = False
    present: xr.DataArray | None = None  # in place of the sample's
    warnings: tuple[str, ...] = ()


@dataclasses.dataclass(frozen=True, repr=False)
class Reduction:
    """What to estimate. Build one with the functions of `rfx.reduce`.

    Attributes:
        kind: the name of the function that built it.
        label: its name in tables, which also tells apart two of one kind.
    """

    kind: str
    quantity: str | None
    level: float
    options: Mapping[str, Any]
    label: str
    _recipe: Callable[[Sample, str], Recipe] = dataclasses.field(compare=False)

    def apply(self, draws: Any, *, claims: Mapping[str, Any] | None = None) -> Estimate:
        """Estimate from a run; or an array, DataFrame, dict or xarray object whose rows are replicates."""
        sample = as_sample(draws, self.quantity)
        if claims:
            sample = dataclasses.replace(sample, claims=merged(sample.claims, checked(claims)))
        names = [str(name) for name in sample.draws.data_vars]
        if self.quantity is None and len(names) > 1:
            raise UsageError(
                f"Name the quantity to reduce, as in {self.kind}({names[0]!r}): there are {names}."
            )
        quantity = names[0] if self.quantity is None else self.quantity
        with np.errstate(all="ignore"):  # what is not finite is counted and reported
            return _estimate(self, quantity, self._recipe(sample, quantity), sample)

    def to_dict(self) -> dict[str, Any]:
        return plain({"kind": self.kind, "quantity": self.quantity, "level": self.level, **self.options})

    def __repr__(self) -> str:
        settings = "".join(
            f", {key}={value!r}" for key, value in {**self.options, "level": self.level}.items()
        )
        return f"{self.kind}({self.quantity!r}{settings})"


def reduction(
    kind: str,
    name: str | None,
    level: float,
    recipe: Callable[[Sample, str], Recipe],
    suffix: str = "",
    /,
    **options: Any,
) -> Reduction:
    if name is not None and not isinstance(name, str):
        raise UsageError(f"{kind} takes the name of a quantity. For an array, write {kind}().apply(array).")
    level = real_number("level", level, above=0, below=1)
    given = {key: value for key, value in options.items() if value is not None}
    return Reduction(kind, name, level, given, f"{kind}_{suffix}" if suffix else kind, recipe)


def _estimate(reduction: Reduction, quantity: str, recipe: Recipe, sample: Sample) -> Estimate:
    present = recipe.present
    if present is None:
        present = sample.partial_quantities.get(quantity, sample.present)
    arrays = xr.broadcast(*recipe.columns, *([] if present is None else [present]))
    axes = [str(dim) for dim in arrays[0].dims if dim != REPLICATE]
    for axis in axes:
        check_axis_name(axis)
    shape = tuple(arrays[0].sizes[axis] for axis in axes)
    views = [array.transpose(*axes, REPLICATE).values[None] for array in arrays]
    mask = None if present is None else views.pop()

    size = int(np.prod(shape))
    results = {name: np.full(size, np.nan) for name in ("value", "se", "low", "high")}
    results |= {"replicates": np.zeros(size, int), "nonfinite": np.zeros(size, int)}
    faults: dict[str, np.ndarray] = {}
    for cells, columns in _batches(views, mask):
        numbers, found = _summarise(recipe, reduction.level, columns)
        for name, values in numbers.items():
            results.setdefault(name, np.full(size, np.nan))[cells] = values
        for code, flagged in found.items():
            faults.setdefault(code, np.zeros(size, bool))[cells] = flagged

    coords = {axis: arrays[0][axis].values for axis in axes}
    # A detail such as `sd` makes way for an axis of the same name.
    table = xr.Dataset(
        {name + "_" * (name in axes): (axes, values.reshape(shape)) for name, values in results.items()},
        coords,
    )
    general = sample.warnings + recipe.warnings
    per_cell, summaries = describe(table.value, results, faults, general, f"{reduction.label} of {quantity}")
    counts = results["replicates"][results["replicates"] > 0]
    count = " to ".join(dict.fromkeys(str(end(counts, default=0)) for end in (min, max)))
    core = ("value", "se", "low", "high", "replicates", "nonfinite")
    return Estimate(
        quantity=quantity,
        reduction=reduction,
        **{name: table[name] for name in core},
        warning=xr.DataArray(per_cell.reshape(shape), coords, axes, "warning"),
        warnings=summaries + sample.notes,
        details=table.drop_vars(core),
        contract=derive(recipe.wording, quantity, count, axes, sample.claims, sample.randomness),
        label=sample.claims.get("quantities", {}).get(quantity, {}).get("label", quantity),
    )


def _batches(
    views: list[np.ndarray], mask: np.ndarray | None
) -> Iterator[tuple[np.ndarray, list[np.ndarray]]]:
    """Groups of cells that have the same replicates, with their draws as float64."""
    *shape, count = views[0].shape
    size, step = int(np.prod(shape)), max(1, _BATCH_VALUES // max(count, 1))
    for start in range(0, size, step):
        cells = np.arange(start, min(start + step, size))
        index = np.unravel_index(cells, shape)
        columns = [view[index].astype(float, copy=False) for view in views]
        if mask is None:
            yield cells, columns
            continue
        patterns = mask[index]
        groups: dict[bytes, list[int]] = {}
        for row, pattern in enumerate(patterns):
            groups.setdefault(pattern.tobytes(), []).append(row)
        for rows in groups.values():
            if patterns[rows[0]].any():
                yield cells[rows], [column[rows][:, patterns[rows[0]]] for column in columns]


def _summarise(
    recipe: Recipe, level: float, columns: list[np.ndarray]
) -> tuple[dict[str, Any], dict[str, Any]]:
    count = columns[0].shape[1]
    nonfinite = functools.reduce(np.logical_or, [~np.isfinite(column) for column in columns]).sum(axis=1)
    spoiled = np.isnan(columns[0]).any(axis=1) if recipe.orders_infinities else nonfinite > 0
    if spoiled.any():  # their results become NaN below, so any finite stand-in will do
        columns = [np.where(np.isfinite(column) | ~spoiled[:, None], column, 1) for column in columns]
    summary = recipe.summarise(level, *columns)
    numbers: dict[str, Any] = dict(zip(Summary._fields[:4], summary, strict=False)) | dict(summary.details)
    watched = columns[0] if recipe.watched is None else recipe.watched(*columns)
    unbounded = ~(np.isfinite(summary.low) & np.isfinite(summary.high)) & (nonfinite == 0)
    faults = {
        "too_few": (count < recipe.enough) | (unbounded & np.isfinite(summary.value)),
        "undefined": ~np.isfinite(summary.value) & (nonfinite == 0),
        "constant": (count > 1) & (watched == watched[:, :1]).all(axis=1),
    }
    if recipe.moments:
        numbers["tail_index"], faults["heavy_tail"] = heavy_tails(watched, recipe.moments)
    faults |= {code: flagged | faults.get(code, False) for code, flagged in summary.faults.items()}
    faults = {code: flagged & ~spoiled for code, flagged in faults.items()}
    numbers = {name: np.where(spoiled, np.nan, values) for name, values in numbers.items()}
    return numbers | {"replicates": count, "nonfinite": nonfinite}, {"nonfinite": nonfinite > 0} | faults
