"""What a sweep would cost."""

import math
import time

from rfx._errors import RunError
from rfx.engine import analysis
from rfx.engine.job import Job
from rfx.engine.machine import format_bytes
from rfx.engine.progress import clock
from rfx.engine.store import Block, planned_blocks


def print_plan(job: Job) -> None:
    manifest, compiled = job.manifest, job.executor.compiled.values()
    cells = math.prod(map(len, manifest["grid"].values()))
    blocks = len(planned_blocks(manifest))
    facts = {
        "cells": f"{cells:,}",
        "replicates": f"{manifest['replicates']:,}",
        "compilations": f"{len(job.plan.cells()):,}",
        "blocks": (
            f"{len(job.spans):,} to compute of {blocks:,}, each of up to {manifest['block_size']:,} "
            "replicates"
        ),
        "device": f"{job.resources}, {manifest['dtype']}",
        "memory": (
            f"{format_bytes(max((one.bytes_needed for one in compiled), default=0))} of "
            f"{format_bytes(job.resources.memory)}"
        ),
        "disk": f"about {format_bytes(job.draw_bytes(manifest['replicates']) + 4096 * blocks)}",
        "estimated time": f"about {clock(_estimated_seconds(job))} on this machine, after compiling",
    }
    print(
        "Dry run: nothing was written.",
        *(f"  {name + ':':<16}{text}" for name, text in facts.items()),
        sep="\n",
    )
    if job.executor.failures:
        raise RunError("\n".join(["These cells fail:", *map(str, job.executor.failures.values())]))


def _estimated_seconds(job: Job) -> float:
    """From timing a chunk on every thread of the costliest cell that is left."""
    cells = {span.cell for span in job.spans} & set(job.executor.compiled)
    if not cells:
        return 0.0
    cell = max(cells, key=job.costs.__getitem__)
    compiled, cost = job.executor.compiled[cell], max(job.costs[cell], 1)
    if cost > analysis.LONG_COST:  # too long to try, so go by the count of operations
        seconds_per_cost = 1 / (analysis.SECOND_COST / 2 * compiled.threads)
    else:
        count = compiled.threads * min(
            compiled.capacity, max(compiled.batch, int(analysis.SECOND_COST / 8 / cost))
        )
        for span in (Block(cell, 0, 1), Block(cell, 0, count)):  # the first call also warms up
            started = time.perf_counter()
            job.executor.run([span], lambda *_: None, lambda _: None)
        seconds_per_cost = (time.perf_counter() - started) / (count * cost)
    return seconds_per_cost * sum(
        (span.stop - span.start) * max(job.costs.get(span.cell, 0), 1) for span in job.spans
    )
