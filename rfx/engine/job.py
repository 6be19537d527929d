"""A plan bound to a store: what is missing, computing it, and keeping the stored run whole."""

import datetime
import math
import sys
from collections.abc import Mapping
from typing import Any

from rfx._errors import RunError, UsageError, whole_number
from rfx.contract.claims import checked, merged
from rfx.engine import analysis, devices, identity, machine
from rfx.engine.agreement import recheck
from rfx.engine.compile import power_of_two_below, replicate_bytes
from rfx.engine.execute import Executor, joined
from rfx.engine.plan import Plan
from rfx.engine.precision import Precision, next_stage
from rfx.engine.progress import Progress
from rfx.engine.run import Run, assemble, placeholder
from rfx.engine.store import (
    FORMAT_VERSION,
    Block,
    DamagedBlock,
    Draws,
    FolderStore,
    MemoryStore,
    Store,
    is_intact,
    planned_blocks,
)
from rfx.engine.tracing import theory_table, trace

MOST_REPLICATES = 10**9
MOST_BLOCKS = 10**6
_BLOCK_BYTES, _BLOCK_REPLICATES = 2**24, 2**20


class Job:
    """Making one checks everything that can be checked, and writes nothing."""

    def __init__(
        self,
        plan: Plan,
        *,
        replicates: Any,
        out: Any,
        claims: Any,
        block_size: Any,
        until: Precision | None = None,
    ) -> None:
        replicates = whole_number("replicates", replicates, 1, MOST_REPLICATES)
        block_size = (
            None if block_size is None else whole_number("block_size", block_size, 1, MOST_REPLICATES)
        )
        claims = merged(
            checked(claims), checked(plan.data.claims() if hasattr(plan.data, "claims") else None)
        )
        if until is not None and not isinstance(until, Precision):
            raise UsageError(f"until takes an rfx.Precision, not {until!r}.")
        if until and until.max_replicates < replicates:
            raise UsageError(
                f"until.max_replicates is {until.max_replicates}, below replicates={replicates}: raise it."
            )
        self.plan, self.until = plan, until
        self.store: Store = MemoryStore() if out is None else FolderStore(out)
        if isinstance(self.store, FolderStore) and not self.store.manifest:
            self.store.check_free()
        self.traces = trace(plan)
        self.costs = {
            index: analysis.workload(cell.jaxpr.jaxpr).cost for index, cell in self.traces.cells.items()
        }
        self._replicate_bytes = max(map(replicate_bytes, self.traces.cells.values()))
        self._block_size_given = block_size is not None
        self.manifest = {
            "format_version": FORMAT_VERSION,
            "created": datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds"),
            **plan.identity(),
            "described_params": [
                name for name, value in plan.params.items() if not identity.survives_json(value)
            ],
            "block_size": block_size or self._default_block_size(),
            "replicates": replicates,
            "stopping": None,
            "streams": self.traces.streams,
            "versions": devices.versions(),
            "devices": [],
            "git_commit": devices.git_commit(),
            "static_axes": plan.static_axes,
            "inner_axes": plan.inner_axes,
            "quantities": self.traces.quantities,
            "claims": claims,
            "theory": theory_table(plan),
        }
        self.manifest["run_digest"] = identity.run_digest(self.manifest)
        self._check_size(until.max_replicates if until else replicates)
        self._match_stored()
        if until:
            placeholder(self.manifest).estimate(until.reduction)

    def _default_block_size(self) -> int:
        affordable = analysis.SECOND_COST / max(*self.costs.values(), 1)
        return power_of_two_below(min(affordable, _BLOCK_BYTES / self._replicate_bytes, _BLOCK_REPLICATES))

    def draw_bytes(self, replicates: int) -> int:
        return replicates * self._replicate_bytes * len(self.plan.cells())

    def _check_size(self, replicates: int) -> None:
        if (blocks := -(-replicates // self.manifest["block_size"]) * len(self.plan.cells())) > MOST_BLOCKS:
            raise UsageError(
                f"{replicates:,} replicates make {blocks:,} blocks, and the limit is {MOST_BLOCKS:,}: lower "
                "replicates or raise block_size."
            )
        if (needed := self.draw_bytes(replicates)) > (free := machine.free_memory()):
            raise UsageError(
                f"The draws of {replicates:,} replicates take {machine.format_bytes(needed)}, and only "
                f"{machine.format_bytes(free)} of memory is free to reduce them: lower replicates or "
                "the grid."
            )

    def _match_stored(self) -> None:
        if not (stored := self.store.manifest):
            return
        if not self._block_size_given:
            self.manifest["block_size"] = stored["block_size"]
        changed = identity.differences(stored, self.manifest)
        if not changed and _shapes(stored) != _shapes(self.manifest):
            changed = ["the quantities that the trial returns"]
        if changed:
            raise UsageError(
                f"{self.store.folder} holds a different run. What differs: {'; '.join(changed)}. "
                "Nothing was changed: choose another out, or restore those settings."
            )
        reached = max((block.stop for block in self.store.stored().values()), default=0)
        if self.until:
            self.manifest["replicates"] = max(self.manifest["replicates"], stored["replicates"])
        elif self.manifest["replicates"] < reached:
            raise UsageError(
                f"{self.store.folder} already holds {reached:,} replicates, more than "
                f"replicates={self.manifest['replicates']}. Nothing was changed: ask for at least as many, "
                "or choose another out."
            )

    def open(self) -> None:
        """Create the run, or join it."""
        if not self.store.manifest:
            self.store.create(dict(self.manifest))
            self._match_stored()
        if self.store.manifest["replicates"] != self.manifest["replicates"]:
            self.store.update(replicates=self.manifest["replicates"], stopping=None)
        self.store.update(claims=self.manifest["claims"], theory=self.manifest["theory"])

    def missing(self, shard: tuple[int, int] | None = None) -> dict[Block, Block | None]:
        """Each span of replicates to compute, with the intact short block that it completes, if any."""
        stored, spans = self.store.stored(), {}
        blocks = planned_blocks(self.manifest)
        for block in blocks if shard is None else blocks[shard[0] :: shard[1]]:
            have = stored.get(block[:2])
            if have and not is_intact(self.store, have):
                print(f"Block {have.name} is damaged, and will be recomputed.", file=sys.stderr)
                have = None
            if have is None or have.stop < block.stop:
                spans[block._replace(start=have.stop) if have else block] = have
        return spans

    def prepare(self, resources: devices.Resources, shard: tuple[int, int] | None = None) -> None:
        """Compile, and check that the trial still gives the stored draws. Still writes nothing."""
        self.resources, self.executor = resources, Executor(self.plan, self.traces, resources)
        self.spans = self.missing(shard)
        witness = self._witness()
        self._compile([*self.spans, *filter(None, [witness])])
        if witness:
            recheck(self.store, witness, self.executor)

    def _witness(self) -> Block | None:
        """An intact block that is cheap to recompute: of the last cell, as the first is often trivial."""
        cheap = [
            block
            for block in self.store.stored().values()
            if self.costs.get(block.cell, math.inf) < analysis.LONG_COST
        ]
        ordered = sorted(cheap, key=lambda block: (-block.cell, block.start))
        return next((block for block in ordered if is_intact(self.store, block)), None)

    def _compile(self, spans: list[Block]) -> None:
        most = min(
            self.manifest["block_size"],
            self.until.max_replicates if self.until else self.manifest["replicates"],
        )
        self.executor.compile((span.cell for span in spans), most)

    def compute(self, *, progress: bool) -> None:
        """Compute what `prepare` found missing."""

        def deliver(span: Block, draws: Draws) -> None:
            if short := self.spans[span]:
                try:
                    span, draws = span._replace(start=short.start), joined([self.store.read(short)[0], draws])
                except DamagedBlock:  # an overlapping worker has just completed and replaced it
                    return
            self.store.write(span, draws, self.executor.environment(span.cell), short)

        spans = [span for span in self.spans if span.cell not in self.executor.failures]
        with Progress(sum(span.stop - span.start for span in spans), shown=progress) as bar:
            self.executor.run(spans, deliver, bar.advance)
        if failures := sorted(self.executor.failures.values()):
            where = ""
            if isinstance(self.store, FolderStore):
                for failure in failures:
                    self.store.record(failure)
                where = f" The rest is stored, and {self.store.folder / 'failures'} has the tracebacks."
            error = RunError(
                "\n".join(
                    [f"{len(failures)} of {len(self.plan.cells())} cells failed.{where}", *map(str, failures)]
                )
            )
            if not where:
                error.add_note(failures[0].traceback)
                error.run = (
                    assemble(self.store, partial=True, plan=self.plan) if self.store.stored() else None
                )
            raise error

    def finish(self, *, progress: bool) -> Run:
        """The run, once anything damaged has been recomputed and any stopping rule is met."""
        stages = (self.store.manifest.get("stopping") or {}).get("stages", [])
        while True:
            try:
                run = assemble(self.store, plan=self.plan)
            except UsageError:
                self._fill(progress)
                run = assemble(self.store, plan=self.plan)
            if self.until is None:
                break
            count, rule = next_stage(self.until, run, stages)
            stages = rule["stages"]
            self.manifest["replicates"] = count or self.manifest["replicates"]
            self.store.update(replicates=self.manifest["replicates"], stopping=rule)
            if count is None:
                run = assemble(self.store, plan=self.plan)
                break
            self._fill(progress)
        self.store.update(devices=run.manifest["devices"])
        if isinstance(self.store, FolderStore):
            self.store.tidy()
        return run

    def _fill(self, progress: bool) -> None:
        self.spans = self.missing()
        self._compile(list(self.spans))
        self.compute(progress=progress)


def _shapes(manifest: Mapping[str, Any]) -> Any:
    return {name: layout["dims"] for name, layout in manifest["quantities"].items()}
