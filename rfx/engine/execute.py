"""Computing blocks: compiled cells, run a chunk at a time on every core or device."""

import collections
import concurrent.futures
import contextlib
import dataclasses
import itertools
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import jax
import numpy as np

from rfx._errors import UsageError
from rfx.engine import machine
from rfx.engine.analysis import LONG_COST
from rfx.engine.compile import Compiled, compile_cell, on_devices
from rfx.engine.devices import Resources, versions
from rfx.engine.plan import Plan
from rfx.engine.store import Block, Draws, Failure, cell_name
from rfx.engine.tracing import Traces


class _ComputeError(Exception):
    """Marks an error as the trial's and not, say, the disk's."""


def _ran_out_of_memory(error: BaseException) -> bool:
    return (
        isinstance(error, MemoryError)
        or "RESOURCE_EXHAUSTED" in str(error)
        or "out of memory" in str(error).lower()
    )


@contextlib.contextmanager
def _thread_pool(threads: int) -> Iterator[concurrent.futures.ThreadPoolExecutor]:
    pool = concurrent.futures.ThreadPoolExecutor(threads, thread_name_prefix="rfx")
    try:
        yield pool
    finally:
        pool.shutdown(wait=False, cancel_futures=True)  # an interrupt does not wait for the chunks in flight


def _one_blas_thread_if(condition: bool) -> Any:
    """One replicate on each core beats threads inside a factorisation."""
    import scipy.linalg  # noqa: F401  (loads the BLAS that jaxlib calls, so that it can be limited)

    if not condition:
        return contextlib.nullcontext()
    try:
        import threadpoolctl
    except ModuleNotFoundError:
        warnings.warn(
            "threadpoolctl is missing, so BLAS threads will compete and the sweep will be slower.",
            stacklevel=2,
        )
        return contextlib.nullcontext()
    return threadpoolctl.threadpool_limits(1, "blas")


class Executor:
    def __init__(self, plan: Plan, traces: Traces, resources: Resources) -> None:
        self._plan, self._traces, self._resources = plan, traces, resources
        self._cells = plan.cells()
        self.compiled: dict[int, Compiled] = {}
        self.failures = {failure.cell: failure for failure in traces.failures}
        self._leaves: list[Any] | None = None
        self._most = 1
        self._setting = {"device": str(resources), "processor": machine.processor(), "versions": versions()}

    def compile(self, cells: Iterable[int], most: int) -> None:
        """Compile first and all together, so that a cell too large for memory is refused before any work."""
        if most > self._most:
            self._most, self.compiled = most, {}
        wanted = sorted(set(cells) - set(self.compiled) - set(self.failures))
        with _thread_pool(self._resources.threads) as pool:
            for cell, future in [(cell, pool.submit(self._compile, cell)) for cell in wanted]:
                try:
                    self.compiled[cell] = future.result()
                except UsageError as error:
                    raise UsageError(
                        f"At {cell_name(self._cells[cell])}: {error}" if self._cells[cell] else str(error)
                    ) from None
                except Exception as error:
                    self._fail(cell, error)

    def _compile(self, cell: int, most_batch: int | None = None) -> Compiled:
        with self._plan.scope():
            return compile_cell(self._traces.cells[cell], self._resources, self._most, most_batch)

    def _fail(self, cell: int, error: BaseException) -> None:
        self.failures[cell] = Failure.of(cell, self._cells[cell], error)

    def run(
        self,
        spans: Sequence[Block],
        deliver: Callable[[Block, Draws], None],
        advance: Callable[[float], None],
    ) -> None:
        """Compute and deliver each span. A cell that fails is recorded, and the rest go on."""
        if self._leaves is None:
            with self._plan.scope():
                self._leaves = jax.device_put(jax.tree.leaves(self._plan.data), on_devices(self._resources))
        for cell, group in itertools.groupby(sorted(spans), lambda span: span.cell):
            remaining = collections.deque(group)
            while remaining and cell not in self.failures:
                try:
                    for draws in self._compute(self.compiled[cell], list(remaining), advance):
                        deliver(remaining.popleft(), draws)
                except _ComputeError as wrapped:
                    error = wrapped.__cause__ or wrapped
                    if not (_ran_out_of_memory(error) and self._shrink(cell)):
                        self._fail(cell, error)

    def one(self, cell: int, replicate: int) -> Draws | None:
        """One replicate of a compiled cell, or None if the cell fails."""
        found: list[Draws] = []
        self.run(
            [Block(cell, replicate, replicate + 1)], lambda _, draws: found.append(draws), lambda _: None
        )
        return found[0] if found else None

    def with_batch(self, cell: int, batch: int) -> "Executor":
        """Another executor for one cell, with that many replicates under one vmap if they fit."""
        other = Executor(self._plan, self._traces, self._resources)
        other.compile([cell], batch * len(self._resources.devices))
        return other

    def environment(self, cell: int) -> dict[str, Any]:
        """What can change a cell's rounding."""
        return {**self._setting, "batch": self.compiled[cell].batch}

    def _shrink(self, cell: int) -> bool:
        before = self.compiled[cell]
        if before.batch > 1:
            self.compiled[cell] = self._compile(cell, before.batch // 2)
        elif before.threads > 1:
            self.compiled[cell] = dataclasses.replace(before, threads=before.threads // 2)
        else:
            return False
        print(
            f"Out of memory at {cell_name(self._cells[cell])}: going on with half as much at once.",
            file=sys.stderr,
        )
        return True

    def _compute(
        self, compiled: Compiled, spans: list[Block], advance: Callable[[float], None]
    ) -> Iterator[Draws]:
        """Each span's draws, in order."""
        total = sum(span.stop - span.start for span in spans)
        threads = min(compiled.threads, -(-total // compiled.batch))

        # A lone short replicate gets one thread too, so that it rounds as it would among others.
        shared_cores = threads > 1 or (compiled.threads > 1 and compiled.cost < LONG_COST)

        def chunks() -> Iterator[tuple[int, int, bool]]:
            left = total
            for span in spans:
                start = span.start
                while start < span.stop:
                    # Chunks shrink towards the end, so that the threads finish together.
                    fair = -(-left // (threads * compiled.batch)) * compiled.batch
                    count = min(compiled.capacity, fair, span.stop - start)
                    start, left = start + count, left - count
                    yield start - count, count, start == span.stop

        def compute(start: int, count: int) -> Draws:
            try:
                with self._plan.scope():
                    return compiled(self._plan.seed, start, count, self._leaves or [])
            except Exception as error:
                raise _ComputeError from error

        with _one_blas_thread_if(shared_cores), _thread_pool(threads) as pool:
            submitted = ((pool.submit(compute, start, count), count, last) for start, count, last in chunks())
            window, parts = collections.deque(itertools.islice(submitted, 2 * threads + 1)), []
            while window:
                future, count, last = window.popleft()
                parts.append(future.result())
                window.extend(itertools.islice(submitted, 1))
                advance(count)
                if last:
                    yield joined(parts)
                    parts = []


def joined(parts: Sequence[Draws]) -> Draws:
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
