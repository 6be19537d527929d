"""Recomputing one replicate alone."""

from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd

from rfx._errors import RunError, UsageError, imported, whole_number
from rfx.engine import devices, identity
from rfx.engine.agreement import agree
from rfx.engine.execute import Executor
from rfx.engine.plan import Plan, make_plan
from rfx.engine.run import Run
from rfx.engine.store import Draws
from rfx.engine.tracing import replicate_function, trace
from rfx.reduce._sample import REPLICATE
from rfx.streams.keys import Ledger


def replay(
    run: Run,
    replicate: int,
    *,
    trial: Callable[..., Any] | None = None,
    params: Mapping[str, Any] | None = None,
    data: Any = None,
    jit: bool = True,
) -> pd.DataFrame:
    """Recompute a replicate in every cell: a row for each value, with `stored`, `replayed` and `agrees`.

    With `jit=False` the trial sees concrete values, so `print` and `breakpoint` work inside it. A loaded run
    needs its `data` again, its `trial` if that cannot be imported, and any `params` that JSON cannot hold.
    """
    replicate = whole_number("replicate", replicate, 0, run.draws.sizes[REPLICATE] - 1)
    plan = _plan(run, trial, params, data)
    stored, present = run.draws.sel({REPLICATE: replicate}, drop=True), run._sample.where_present()
    present = present.sel({REPLICATE: replicate})
    cells = {
        index: cell
        for index, cell in enumerate(plan.cells())
        if present.sel({axis: cell[str(axis)] for axis in present.dims})
    }
    results = (
        _compiled(plan, run.manifest, list(cells), replicate)
        if jit
        else [_eager(plan, cell, replicate) for cell in cells.values()]
    )
    frames = []
    for cell, fresh in zip(cells.values(), results, strict=True):
        for name, layout in run.manifest["quantities"].items():
            old = stored[name].sel({axis: [value] for axis, value in cell.items()})
            old = old.transpose(*cell, *plan.inner_axes, *layout["dims"])
            if name not in fresh or fresh[name].size != old.size:
                raise UsageError(
                    f"The trial no longer returns {name!r} in its stored shape, so it cannot be compared."
                )
            new = fresh[name].reshape(old.shape)
            labels = np.meshgrid(*(old[dim].values for dim in old.dims), indexing="ij")
            columns = {dim: values.ravel() for dim, values in zip(old.dims, labels, strict=True)}
            columns |= {
                "stored": old.values.ravel(),
                "replayed": new.ravel(),
                "agrees": agree(old.values, new, plan.dtype).ravel(),
            }
            frames.append(pd.DataFrame(columns).assign(quantity=name))
    if not frames:
        raise UsageError(f"Replicate {replicate} has not been computed in any cell.")
    table, last = pd.concat(frames, ignore_index=True), ["quantity", "stored", "replayed", "agrees"]
    return table[[*(column for column in table if column not in last), *last]]


def _plan(run: Run, trial: Any, params: Any, data: Any) -> Plan:
    manifest, known = run.manifest, run._plan
    if known is None and trial is None and "<" in manifest["trial"]:
        raise UsageError(
            f"The trial {manifest['trial']} cannot be imported: pass it to rfx.replay as trial=."
        )
    if known is None and (
        absent := [name for name in manifest["described_params"] if name not in (params or {})]
    ):
        raise UsageError(
            f"The run holds only a description of {absent}: pass those to rfx.replay as params=."
        )
    plan = make_plan(
        trial or (known.trial if known else imported("the trial", manifest["trial"])),
        seed=manifest["seed"],
        grid=manifest["grid"],
        params={**(known.params if known else manifest["params"]), **(params or {})},
        data=_stored_data(manifest, known, data),
        fixed=manifest["fixed"],
        dtype=manifest["dtype"],
    )
    now = plan.identity() | {name: manifest[name] for name in ("trial_digest", "block_size")}
    if changed := identity.differences(manifest, now):
        raise UsageError(
            f"These are not the run's inputs. What differs: {'; '.join(changed)}. Pass its own data= and "
            "params=."
        )
    return plan


def _stored_data(manifest: Mapping[str, Any], known: Plan | None, data: Any) -> Any:
    if data is None and known is None and manifest["data_digest"]:
        raise UsageError("A run stores only a digest of its data: pass the data to rfx.replay as data=.")
    return known.data if data is None and known else data


def _compiled(plan: Plan, manifest: Mapping[str, Any], cells: list[int], replicate: int) -> list[Draws]:
    """By the sweep's own route, as an ill-conditioned trial would magnify any other rounding."""
    executor = Executor(plan, trace(plan), devices.choose(None, None, plan.dtype))
    executor.compile(cells, min(manifest["block_size"], manifest["replicates"]))
    found = [executor.one(cell, replicate) or {} for cell in cells]
    if failures := [executor.failures[cell] for cell in cells if cell in executor.failures]:
        raise RunError("\n".join(["The trial now fails:", *map(str, failures)]))
    return found


def _eager(plan: Plan, cell: Mapping[str, Any], replicate: int) -> Draws:
    layout: dict[str, Any] = {}
    function = replicate_function(plan, cell, Ledger(plan.fixed), layout, batched=False)
    with plan.scope(), jax.disable_jit():
        outputs = function(
            *map(jnp.asarray, (np.uint32(plan.seed), np.uint32(replicate), *jax.tree.leaves(plan.data)))
        )
        return {name: np.asarray(output) for name, output in zip(layout, outputs, strict=True)}
