"""Carrying out one configured sweep: here, as one shard, as a dry run, or on Slurm."""

import re
import sys
from pathlib import Path
from typing import Any

from rfx._errors import RunError, UsageError, check_choice, check_options, flag
from rfx._files import plain, write_text
from rfx.cli import experiment, results
from rfx.cli.compile_cache import compile_cache
from rfx.cli.dry_run import print_plan
from rfx.cli.yaml_files import dump_yaml, read_yaml
from rfx.engine import devices, slurm
from rfx.engine.job import Job
from rfx.engine.plan import make_plan
from rfx.engine.run import Run, load, placeholder
from rfx.engine.status import status
from rfx.engine.store import FolderStore, absent_blocks, planned_blocks
from rfx.plot._figure import resolve


def run_sweep(given: dict[str, Any]) -> None:
    config = experiment.checked(given)
    shard, cluster = _shard(config), _cluster(config["cluster"])
    folder = (
        Path(str(config["out"])).expanduser() if config["out"] else results.new_folder(str(config["name"]))
    )
    if cluster and not flag("dry_run", config["dry_run"]):
        slurm.check_available(folder)
    if (shard or cluster) and config["until"]:
        raise UsageError(
            "until decides the count as it goes, so it cannot be sharded: set replicates instead."
        )
    inputs = experiment.trial_inputs(config)
    plan = make_plan(**inputs, **{key: config[key] for key in ("seed", "grid", "fixed", "dtype")})
    resources = (
        None
        if cluster and not config["dry_run"]
        else devices.choose(config["device"], config["memory"], plan.dtype)
    )
    job = Job(
        plan,
        out=folder,
        until=experiment.precision(config["until"]),
        **{key: config[key] for key in ("replicates", "claims", "block_size")},
    )
    # A mistake in a reduction or a panel should show now, and not after the work.
    resolve(results.estimates_of(placeholder(job.manifest), config), config["figure"].get("panels"))
    for note in getattr(inputs["data"], "notes", ()):
        print(f"Note: {note}", file=sys.stderr)

    if resources:
        with compile_cache(flag("compile_cache", config["compile_cache"])):
            job.prepare(resources, shard)
    if flag("dry_run", config["dry_run"]):
        return print_plan(job)
    job.open()
    write_text(folder / "config.yaml", dump_yaml(_stored(config, job)))
    if cluster:
        if not status(FolderStore(folder)).complete:
            _submit(cluster, folder)
            if not cluster.wait:
                return
        return _present(load(folder), config, folder)
    done = f"; {len(job.spans)} of {len(planned_blocks(job.manifest))} blocks to compute"
    print(
        f"{config['name']}: {job.manifest['replicates']:,} replicates in {plan.dtype} on {resources}{done}; "
        f"out={folder}",
        file=sys.stderr,
    )
    job.compute(progress=True)
    if shard and (left := len(absent_blocks(job.store))):
        return print(
            f"Shard {config['shard']} is done. {left} blocks of other shards are still missing in {folder}."
        )
    _present(job.finish(progress=True), config, folder)


def _present(run: Run, config: dict[str, Any], folder: Path) -> None:
    estimates = results.estimates_of(run, config)
    results.write_results(run, estimates, config, folder)
    results.print_results(estimates, folder)


def _shard(config: dict[str, Any]) -> tuple[int, int] | None:
    if config["shard"] is None:
        return None
    match = re.fullmatch(r"(\d+)/(\d+)", str(config["shard"]))
    if not match or int(match[1]) >= int(match[2]):
        raise UsageError(f"shard must be i/N with i from 0 to N − 1, such as 0/4, not {config['shard']!r}.")
    if not config["out"]:
        raise UsageError("Shards must share a folder: set out=.")
    if config["cluster"].get("kind") == "slurm":
        raise UsageError("cluster=slurm makes the shards itself: leave out shard=.")
    return int(match[1]), int(match[2])


def _cluster(options: dict[str, Any]) -> slurm.Slurm | None:
    options = dict(options)
    kind = options.pop("kind", "local")
    check_choice("kind of cluster", kind, ("local", "slurm"))
    check_options("key in cluster:", slurm.Slurm, options)
    if kind == "local":
        if options:
            raise UsageError(
                f"cluster.{next(iter(options))} is set, but the run is local: add cluster=slurm."
            )
        return None
    cluster = slurm.Slurm(**options)
    cluster.parameters()
    return cluster


def _stored(config: dict[str, Any], job: Job) -> dict[str, Any]:
    """The config that reproduces the run: automatic values filled in, and nothing on where it was run."""
    grid = {
        axis: values if config["grid"].get(axis, "auto") == "auto" else config["grid"][axis]
        for axis, values in job.plan.grid.items()
    }
    params = {
        name: value for name, value in job.plan.params.items() if name != "features" or not config["features"]
    }
    where = {"out": None, "shard": None, "cluster": {"kind": "local"}}
    return plain(config | where | {"block_size": job.manifest["block_size"]}) | {
        "grid": grid,
        "params": params,
    }


def work(folder: str, shard: str) -> None:
    """What a Slurm task runs."""
    run_sweep(read_yaml(Path(folder) / "config.yaml") | {"out": folder, "shard": shard})


def _submit(cluster: slurm.Slurm, folder: Path) -> None:
    job_id = slurm.submit(cluster, folder, work)
    print(f"Submitted Slurm job {job_id} with {cluster.tasks} tasks. See: rfx status {folder}", flush=True)
    if not cluster.wait:
        return
    slurm.follow(job_id, FolderStore(folder))
    if not (state := status(FolderStore(folder))).complete:
        problem = (
            f"Slurm job {job_id} has ended with {len(state.missing) + len(state.damaged)} blocks missing."
        )
        remedy = f"The logs are in {folder / 'slurm'}. Run the same command again to finish."
        raise RunError("\n".join([f"{problem} {remedy}", *map(str, state.failures)]))
