"""A sweep's result, and reading one back."""

import collections
import dataclasses
import html
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from rfx._errors import UsageError
from rfx._files import plain
from rfx.contract.columns import REPLICATE
from rfx.contract.contract import Randomness
from rfx.engine import grid, settings
from rfx.engine.assembly import Gathered, gather, placed
from rfx.engine.axes import coordinates
from rfx.engine.draws import Draws, Environment
from rfx.engine.grid import Box, Grid, Value
from rfx.engine.manifest import Manifest
from rfx.engine.status import gaps, planned
from rfx.engine.store import FolderStore, MemoryStore, Store
from rfx.reduce import Reduction
from rfx.reduce._estimate import Estimate
from rfx.reduce._sample import Sample
from rfx.reduce._select import select
from rfx.reduce._where import where

if TYPE_CHECKING:
    from rfx.engine.plan import Plan

_REMEDY = (
    "Run its sweep again to finish it, or ask for a partial result (partial=True, --partial). To give up "
    "what is missing, run a smaller sweep with forget_unfinished=true."
)


class View(NamedTuple):
    """The part of a stored run to read."""

    grid: Grid  # on all of the run's axes
    hidden: tuple[str, ...] = ()  # axes that have one value here, and are shown as parameters
    replicates: int | None = None  # by default, as many as each cell was asked for

    @property
    def axes(self) -> Box:
        return {axis: values for axis, values in self.grid.axes.items() if axis not in self.hidden}


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class Run:
    """Raw draws, and what is known about them. `rfx.sweep` and `rfx.load` return one.

    Attributes:
        manifest: the seeds, key scheme, dtype, versions, devices and data digest.
        folder: where the run is stored, if it is.
        complete: False only after `load(partial=True)`. Missing draws are then NaN, and estimates say so.
        errors: a row for each replicate of a Python trial that raised, with its cell and its message.
    """

    manifest: Mapping[str, Any]
    folder: Path | None
    complete: bool
    errors: pd.DataFrame
    _sample: Sample
    _stored: Manifest
    _view: View
    _plan: "Plan | None"  # kept for `rfx.replay`, if this process made the run
    _origin: "Run | None" = None  # the run as it was computed, if `where` or `select` made this one

    @property
    def draws(self) -> xr.Dataset:
        """Each quantity, over `replicate`, the grid's axes and its own dimensions."""
        return self._sample.draws

    @property
    def theory(self) -> xr.Dataset:
        """The trial's known values over the grid: NaN where they do not apply."""
        return self._sample.theory

    @property
    def choices(self) -> pd.DataFrame:
        """What won in the last `select`: a row for each cell and winner, with its `replicates` and `share`.

        A value is "any" along an axis that made no difference, and "none" where a score was NaN.
        """
        if not self._sample.choices:
            raise UsageError("Only a run that select has made has choices.")
        return self._sample.choices[-1]

    def estimate(self, reduction: Reduction, *, simultaneous: str | Sequence[str] = ()) -> Estimate:
        """With `simultaneous`, the intervals form a band that holds at all values of those axes at once."""
        if not isinstance(reduction, Reduction):
            raise UsageError(
                f"estimate takes a reduction, such as rfx.reduce.mean('risk'), not {reduction!r}."
            )
        return reduction.apply(self, simultaneous=simultaneous)

    def where(self, condition: str | Sequence[str] = (), *, finite: str | Sequence[str] = ()) -> "Run":
        """A run of only those replicates, cell by cell, in which a method succeeded.

        Its estimates are conditional on that, and give each cell's `failure_rate`. A comparison uses the
        replicates that both sides kept. Replicates in which a Python trial raised are always dropped.

        Args:
            condition: quantities that must be true, such as "converged".
            finite: quantities that must be neither NaN nor infinite.
        """
        return self._derived(where(self._sample, condition, finite))

    def select(self, *, over: str | Sequence[str], by: str, how: str = "within", best: str = "min") -> "Run":
        """A run without the axes `over`, whose draws are those of the cell where `by` is best.

        `choices` tells what won. An estimate of what the choice saw is marked optimistic.

        Args:
            how: "within" chooses in each replicate, as on a validation set. "split" chooses on the mean of
                the even replicates, and keeps the odd ones. "pooled" chooses on the mean of all.
            best: "min" or "max". A tie goes to the first in the grid.
        """
        return self._derived(select(self._sample, over, by, how, best))

    def _derived(self, sample: Sample) -> "Run":
        changes = {
            "grid": {
                axis: values for axis, values in self.manifest["grid"].items() if axis in sample.draws.dims
            },
            "steps": [step.record for step in sample.steps],
        }
        return dataclasses.replace(
            self, manifest={**self.manifest, **changes}, _sample=sample, _origin=self._origin or self
        )

    def _facts(self) -> dict[str, str]:
        manifest = self.manifest
        axes = ", ".join(f"{axis} ({len(values)} values)" for axis, values in manifest["grid"].items())
        streams = ", ".join(name + " (held)" * (name in manifest["fixed"]) for name in manifest["streams"])
        return {
            "trial": manifest["trial"],
            "replicates": f"{manifest['replicates']:,}" + ("" if self.complete else " planned; INCOMPLETE"),
            "grid": axes or "one cell",
            "quantities": ", ".join(manifest["quantities"]),
            "streams": streams or "none",
            "computed": f"seed {manifest['seed']}, {manifest['dtype']}, on {'; '.join(manifest['devices'])}",
            "folder": str(self.folder or "none (in memory)"),
        } | {f"step {place}": step.record for place, step in enumerate(self._sample.steps, 1)}

    def __repr__(self) -> str:
        return "\n".join(["Run", *(f"  {name + ':':<12}{text}" for name, text in self._facts().items())])

    def _repr_html_(self) -> str:
        rows = "".join(
            f"<tr><th>{name}</th><td>{html.escape(text)}</td></tr>" for name, text in self._facts().items()
        )
        return f"<table><caption>rfx.Run</caption>{rows}</table>"


def load(folder: str | os.PathLike[str], *, partial: bool = False) -> Run:
    """Read a stored run. One with missing or damaged blocks is refused, unless `partial` is set."""
    store = FolderStore(folder)
    manifest = store.existing()
    return assemble(store, manifest, View(manifest.grid), partial=partial)


def placeholder(manifest: Manifest, view: View) -> Run:
    """A run of this layout with two replicates of ones, on which to try reductions before the work."""
    store, environment = MemoryStore(), Environment(device="none", processor="none", versions={}, batch=1)
    for cell in manifest.cells:
        ones = {
            name: np.ones((2, grid.size(cell.box), *map(len, layout["dims"].values())), layout["dtype"])
            for name, layout in cell.quantities.items()
        }
        store.write(manifest, cell, Draws(np.arange(2), ones, environment), None)
    return assemble(store, manifest, view._replace(replicates=2))


def assemble(
    store: Store, manifest: Manifest, view: View, *, partial: bool = False, plan: "Plan | None" = None
) -> Run:
    asked = _asked_counts(manifest, view)
    found = gather(store, manifest, view.grid, int(asked.max()))
    present = found.where_present()
    done = int((present & (np.arange(len(present))[:, None] < asked)).sum())
    if done < asked.sum() and not partial:
        if found.damage:
            raise UsageError(f"{store.folder} has a damaged block: {found.damage[0]}. {_REMEDY}")
        blocks = planned(manifest, manifest.targets())
        missing = len(gaps(store, manifest, blocks, verify=False))
        raise UsageError(
            f"{store.folder} is incomplete: {missing} of {len(blocks)} blocks are missing. {_REMEDY}"
        )
    if not present.any():
        raise UsageError(f"{store.folder} holds no draws yet: run its sweep again.")

    public, errors = _public(manifest, view, found, int(asked.max())), _errors(found, view)
    warnings = []
    if done < asked.sum():
        warnings.append(f"incomplete run: {done:,} of {asked.sum():,} replicates of all cells are done.")
    if (stopping := public["stopping"]) and not stopping["reached"]:
        cause = f"the cap of {stopping['max_replicates']:,} replicates came first"
        if stopping["stages"][-1] < stopping["max_replicates"]:
            cause = "it was interrupted, or some draws were not finite"
        warnings.append(f"precision not reached: {cause}.")
    varied = tuple(name for name in public["streams"] if name not in manifest.fixed)
    randomness = Randomness(
        manifest.seed,
        manifest.key_scheme,
        manifest.dtype,
        varied,
        tuple(manifest.fixed),
        stopping,
        tuple(public["doubts"]),
    )
    draws, masks = {}, {}
    for name, values in found.values.items():
        draws[name] = _over_grid(values, view, public["quantities"][name]["dims"])
        if not (mask := found.where_present(name)).all():
            masks[name] = _over_grid(mask, view, {})
            draws[name] = draws[name].where(masks[name])
    theory = {
        name: _over_grid(np.array([entry["values"]], float), view, entry["dims"]).isel(
            {REPLICATE: 0}, drop=True
        )
        for name, entry in public["theory"].items()
    }
    sample = Sample(
        xr.Dataset(draws),
        xr.Dataset(theory),
        manifest.claims,
        randomness,
        None if present.all() else _over_grid(present, view, {}),
        tuple(warnings),
        _raised(errors),
        masks,
        manifest.defaults | public["params"],
        _where_raised(found, view, present.shape),
    )
    return Run(public, store.folder, done == asked.sum(), errors, sample, manifest, view, plan)


def _asked_counts(manifest: Manifest, view: View) -> np.ndarray:
    """The replicates that each point of the grid should have."""
    if view.replicates:
        return view.replicates * view.grid.wanted()
    counts = np.zeros(grid.size(view.grid.axes), int)
    for cell, _, in_view in placed(manifest.cells, view.grid):
        counts[in_view] = np.maximum(counts[in_view], cell.replicates)
    return counts


def _over_grid(values: np.ndarray, view: View, own: Mapping[str, list[Value]]) -> xr.DataArray:
    labels = {dim: coordinates(labels) for dim, labels in {**view.axes, **own}.items()}
    coords = {REPLICATE: pd.RangeIndex(len(values)), **labels}
    return xr.DataArray(values.reshape([len(labels) for labels in coords.values()]), coords, list(coords))


def _public(manifest: Manifest, view: View, found: Gathered, replicates: int) -> dict[str, Any]:
    """`run.manifest`: the stored one, as it applies to the part that was read."""
    content = {
        key: value
        for key, value in manifest.to_json().items()
        if key not in ("cells", "replaced", "defaults")
    }
    in_whole = grid.places(manifest.grid.axes, view.grid.axes)[0].tolist()
    pinned = {axis: view.grid.axes[axis][0] for axis in view.hidden}
    doubts = list(manifest.doubts)
    if found.disputed:
        doubts.append(
            f"Some stored values of {', '.join(sorted(found.disputed))} changed when a path axis grew, "
            "and the later ones are shown."
        )
    return content | {
        "grid": plain(view.axes),
        "together": plain(view.grid.ties),
        "params": settings.resolved(manifest.params, {"features": {}}, pinned),
        "replicates": replicates,
        "stopping": manifest.stopping if replicates == manifest.replicates else None,
        "streams": sorted(found.streams.union(manifest.streams)),
        "static_axes": [axis for axis in view.axes if axis not in manifest.inner_axes],
        "inner_axes": [axis for axis in manifest.inner_axes if axis in view.axes],
        "quantities": {
            name: {"dims": manifest.quantities[name]["dims"], "dtype": values.dtype.name}
            for name, values in found.values.items()
        },
        "theory": {
            name: {"dims": entry["dims"], "values": [entry["values"][place] for place in in_whole]}
            for name, entry in manifest.theory.items()
        },
        "devices": sorted({environment["device"] for environment in found.environments}),
        "environments": found.environments,
        "doubts": doubts,
    }


def _errors(found: Gathered, view: View) -> pd.DataFrame:
    points = grid.points(view.axes) if found.errors else []
    rows = [(row, *points[point].values(), error) for (row, point), error in sorted(found.errors.items())]
    return pd.DataFrame(rows, columns=[REPLICATE, *view.axes, "error"])


def _where_raised(found: Gathered, view: View, shape: tuple[int, ...]) -> xr.DataArray | None:
    if not found.errors:
        return None
    raised = np.zeros(shape, bool)
    raised[tuple(np.transpose(list(found.errors)))] = True
    return _over_grid(raised, view, {})


def _raised(errors: pd.DataFrame) -> tuple[str, ...]:
    if errors.empty:
        return ()
    ((commonest, count),) = collections.Counter(errors.iloc[:, -1]).most_common(1)
    return (
        f"The trial raised in {len(errors):,} replicates, whose draws are NaN; run.errors lists them, and "
        "where() drops them. "
        f"The commonest error ({count:,}) was {commonest}",
    )
