"""The library's entry point."""

import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from rfx.engine import devices
from rfx.engine.job import Job
from rfx.engine.plan import make_plan
from rfx.engine.precision import Precision
from rfx.engine.run import Run


def sweep(
    trial: Callable[..., Mapping[str, Any]],
    *,
    replicates: int,
    seed: int,
    grid: Mapping[str, Any] | None = None,
    params: Mapping[str, Any] | None = None,
    data: Any = None,
    fixed: Sequence[str] = (),
    dtype: Any = "float64",
    out: str | os.PathLike[str] | None = None,
    claims: Mapping[str, Any] | None = None,
    until: Precision | None = None,
    device: str | None = None,
    memory: str | int | None = None,
    block_size: int | None = None,
    progress: bool = True,
) -> Run:
    """Run `trial(rng, **cell, **params)` for every replicate in every cell of the grid.

    Args:
        trial: a pure JAX function that returns a dict of quantities. See `rfx.trial` for its options.
        seed: from 0 to 2³² − 1.
        grid: each axis as a list, or as a range such as "1..100".
        data: a pytree of arrays, passed to the trial as the traced argument `data`.
        fixed: streams that every replicate draws alike. Estimates are then conditional on that draw.
        dtype: "float64" or "float32".
        out: a folder to store the run in. If it holds this run already, only what is missing is computed.
        claims: the declared part of the contracts: population, boundary, what quantities mean, and more.
        until: go on adding replicates until a standard error is reached.
        device: "cpu", "gpu" or "tpu". By default, JAX's own choice.
        memory: a bound on the work in flight, such as "2GB". By default, most of what is free.
        block_size: replicates in each stored block. By default, about a second's work.

    Raises:
        UsageError: for bad input, before any long work.
        RunError: if a cell fails, after the others are done.
    """
    plan = make_plan(trial, seed=seed, grid=grid, params=params, data=data, fixed=fixed, dtype=dtype)
    resources = devices.choose(device, memory, plan.dtype)
    job = Job(plan, replicates=replicates, out=out, claims=claims, block_size=block_size, until=until)
    job.prepare(resources)
    job.open()
    job.compute(progress=progress)
    return job.finish(progress=progress)
