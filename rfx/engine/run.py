"""A sweep's result, and reading one back."""

import dataclasses
import html
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from rfx._errors import UsageError
from rfx.contract.contract import Randomness
from rfx.engine.grid import coordinates
from rfx.engine.store import (
    DamagedBlock,
    FolderStore,
    MemoryStore,
    Store,
    absent_blocks,
    cell_count,
    planned_blocks,
)
from rfx.reduce import Reduction
from rfx.reduce._estimate import Estimate
from rfx.reduce._sample import REPLICATE, Sample


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class Run:
    """Raw draws, and what is known about them. `rfx.sweep` and `rfx.load` return one.

    Attributes:
        manifest: the seeds, key scheme, dtype, versions, devices and data digest.
        folder: where the run is stored, if it is.
    """

    manifest: Mapping[str, Any]
    folder: Path | None
    _sample: Sample
    _plan: Any = None  # kept for `rfx.replay`, if this process made the run

    @property
    def draws(self) -> xr.Dataset:
        """Each quantity, over `replicate`, the grid's axes and its own dimensions."""
        return self._sample.draws

    @property
    def theory(self) -> xr.Dataset:
        """The trial's known values over the grid: NaN where they do not apply."""
        return self._sample.theory

    @property
    def complete(self) -> bool:
        """False only after `load(partial=True)`. Missing draws are then NaN, and estimates say so."""
        return self._sample.present is None

    def estimate(self, reduction: Reduction) -> Estimate:
        if not isinstance(reduction, Reduction):
            raise UsageError(
                f"estimate takes a reduction, such as rfx.reduce.mean('risk'), not {reduction!r}."
            )
        return reduction.apply(self)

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
        }

    def __repr__(self) -> str:
        return "\n".join(["Run", *(f"  {name + ':':<12}{text}" for name, text in self._facts().items())])

    def _repr_html_(self) -> str:
        rows = "".join(
            f"<tr><th>{name}</th><td>{html.escape(text)}</td></tr>" for name, text in self._facts().items()
        )
        return f"<table><caption>rfx.Run</caption>{rows}</table>"


def load(folder: str | os.PathLike[str], *, partial: bool = False) -> Run:
    """Read a stored run. One with missing or damaged blocks is refused, unless `partial` is set."""
    return assemble(FolderStore.existing(folder), partial=partial)


def placeholder(manifest: Mapping[str, Any]) -> Run:
    """A run of this layout with two replicates of ones, on which to try reductions before the work."""
    store = MemoryStore()
    store.create({**manifest, "replicates": 2, "block_size": 2})
    draws = {name: np.ones((2, *_cell_shape(manifest, name))) for name in manifest["quantities"]}
    for block in planned_blocks(store.manifest):
        store.write(block, draws, {"device": "none"}, None)
    return assemble(store)


def _cell_shape(manifest: Mapping[str, Any], name: str) -> list[int]:
    own = manifest["quantities"][name]["dims"].values()
    return [len(manifest["grid"][axis]) for axis in manifest["inner_axes"]] + [len(values) for values in own]


def assemble(store: Store, *, partial: bool = False, plan: Any = None) -> Run:
    manifest, stored = store.manifest, store.stored()
    grid, static, inner = manifest["grid"], manifest["static_axes"], manifest["inner_axes"]
    planned = planned_blocks(manifest)
    blocks = [stored[block[:2]] for block in planned if block[:2] in stored]
    missing = len(absent_blocks(store))
    remedy = "Run its sweep again to finish it, or ask for a partial result (partial=True, --partial)."
    if missing and not partial:
        raise UsageError(
            f"{store.folder} is incomplete: {missing} of {len(planned)} blocks are missing. {remedy}"
        )
    count = min(manifest["replicates"], max((block.stop for block in blocks), default=0))
    present = np.zeros((count, cell_count(manifest)), bool)
    arrays = {}
    for name, layout in manifest["quantities"].items():
        arrays[name] = np.zeros((*present.shape, *_cell_shape(manifest, name)), layout["dtype"])
    environments = []
    for block in blocks:
        try:
            draws, environment = store.read(block)
        except DamagedBlock as error:
            if partial:
                continue
            raise UsageError(f"{store.folder} has a damaged block: {error}. {remedy}") from None
        present[block.start : block.stop, block.cell] = True
        environments += [environment] * (environment not in environments)
        for name, values in draws.items():
            arrays[name][block.start : block.stop, block.cell] = values[: count - block.start]
    if not present.any():
        raise UsageError(f"{store.folder} holds no draws yet: run its sweep again.")

    def over_grid(values: np.ndarray, dims: list[str], own: Mapping[str, Any]) -> xr.DataArray:
        coords = {REPLICATE: pd.RangeIndex(count)} | {
            dim: coordinates(labels) for dim, labels in {**grid, **own}.items()
        }
        coords = {dim: coords[dim] for dim in [*dims, *own]}
        array = xr.DataArray(
            values.reshape([len(labels) for labels in coords.values()]), coords, list(coords)
        )
        return array.transpose(*(dim for dim in (REPLICATE, *grid, *own) if dim in coords))

    layouts = manifest["quantities"]
    dataset = xr.Dataset(
        {
            name: over_grid(values, [REPLICATE, *static, *inner], layouts[name]["dims"])
            for name, values in arrays.items()
        }
    )
    theory = xr.Dataset(
        {
            name: over_grid(np.array(entry["values"], float), list(grid), entry["dims"])
            for name, entry in manifest["theory"].items()
        }
    )
    mask, warnings = None, []
    if not present.all() or count < manifest["replicates"]:
        mask = over_grid(present, [REPLICATE, *static], {})
        dataset = dataset.where(mask)
        warnings.append(
            f"incomplete run: {present.sum():,} of {manifest['replicates'] * present.shape[1]:,} replicates "
            "are done."
        )
    if (stopping := manifest.get("stopping")) and not stopping["reached"]:
        warnings.append(
            f"precision not reached: the cap of {stopping['max_replicates']:,} replicates came first."
        )
    varied = tuple(name for name in manifest["streams"] if name not in manifest["fixed"])
    randomness = Randomness(
        manifest["seed"],
        manifest["key_scheme"],
        manifest["dtype"],
        varied,
        tuple(manifest["fixed"]),
        stopping,
    )
    devices = sorted({environment["device"] for environment in environments})
    sample = Sample(dataset, theory, manifest["claims"], randomness, mask, tuple(warnings))
    return Run({**manifest, "devices": devices, "environments": environments}, store.folder, sample, plan)
