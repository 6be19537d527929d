"""Computing JAX trials: each program is compiled shortly before it is needed, and let go afterwards."""

import collections
import concurrent.futures
import contextlib
import dataclasses
import itertools
import sys
import time
import warnings
from collections.abc import Iterator, Sequence
from typing import NamedTuple, TypeVar

import jax
import numpy as np

from rfx._errors import UsageError
from rfx.engine import identity, machine
from rfx.engine.draws import Draws, Environment, Failure
from rfx.engine.plan import Cell, Plan
from rfx.engine.progress import Progress
from rfx.engine.runners import analysis
from rfx.engine.runners.compile import Compiled, compile_cell, on_devices
from rfx.engine.runners.devices import Resources
from rfx.engine.runners.fingerprint import Fingerprint
from rfx.engine.runners.runner import Chunks, Footprint, Program, Task, after
from rfx.engine.runners.tracing import TracedCell, operands, trace

_KEPT = 8  # programs, traced or compiled
_TRACES_BETWEEN_CLEARINGS = 200
_CHUNK_SECONDS = 0.5  # a kill loses about this much work on each core
_NEEDS_VALUES = (jax.errors.JAXTypeError, jax.errors.JAXIndexError)
_PYTHON_ADVICE = (
    "\n    A JAX trial sees no concrete values. To call SciPy or NumPy on its draws, or to branch on them, "
    'declare it with @rfx.trial(backend="python").'
)

# JAX's caches depend on this, so that a second trace also runs the Python of jitted helpers again.
_AFRESH = jax.make_user_context(False)

Key = TypeVar("Key")
Item = TypeVar("Item")


class _Known(NamedTuple):
    program: Program
    most_bytes: int


def _keep(recent: dict[Key, Item], key: Key, item: Item, most: int) -> Item:
    recent.pop(key, None)
    recent[key] = item
    if len(recent) > most:
        del recent[next(iter(recent))]
    return item


def _signature(cell: Cell) -> str:
    """Equal for cells that differ only in their operands, and so are traced once."""
    static = {axis: values for axis, values in cell.box.items() if axis not in {*cell.inputs, *cell.traced}}
    return repr([static, list(cell.inputs), [(array.dtype, len(array)) for array in cell.traced.values()]])


class JaxRunner:
    def __init__(self, plan: Plan, resources: Resources, replicates: int, *, progress: bool) -> None:
        """Batches are sized for that many replicates, however few are left, so that they round alike."""
        self._plan, self._resources, self._replicates = plan, resources, replicates
        self._progress, self._trace_count = progress, itertools.count(1)
        self._known: dict[str, _Known | Failure] = {}
        self._needs_values: set[str] = set()  # signatures whose trial cannot take its options as inputs
        self._traced: dict[str, TracedCell] = {}
        self._compiled: dict[tuple[str, int | None], concurrent.futures.Future[Compiled]] = {}
        self._placed_data: dict[str | None, object] = {}
        self.toolchain: str | None = f"{machine.versions()} {machine.processor()} {jax.default_backend()}"

    def __str__(self) -> str:
        return str(self._resources)

    def describe(self, cells: Sequence[Cell]) -> list[Program | Failure]:
        found = []
        with Progress(len(cells), shown=self._progress and len(cells) > _KEPT, unit="cells traced") as bar:
            for cell in cells:
                found.append(self._describe(cell))
                bar.advance(1)
        return found

    def _describe(self, cell: Cell) -> Program | Failure:
        cell = self._as_traced(cell)
        if (signature := _signature(cell)) not in self._known:
            try:
                self._known[signature] = self._examine(cell)
            except Exception as error:
                if cell.inputs:  # say, the trial branches on its lengthscale
                    self._needs_values.add(signature)
                    return self._describe(cell)
                advice = _PYTHON_ADVICE if isinstance(error, _NEEDS_VALUES) else ""
                self._known[signature] = Failure.of(cell.name, error, advice)
        known = self._known[signature]
        return known._replace(where=cell.name) if isinstance(known, Failure) else known.program

    def _as_traced(self, cell: Cell) -> Cell:
        return dataclasses.replace(cell, inputs={}) if _signature(cell) in self._needs_values else cell

    def _examine(self, cell: Cell) -> _Known:
        traced = self._trace(cell)
        fingerprint = Fingerprint(traced)
        if not identity.trial_name(self._plan.trial).startswith("rfx.trials."):  # those are tested for it
            self._trace_again(cell, fingerprint.digest)
        _keep(self._traced, _signature(cell), traced, _KEPT)
        work = analysis.workload(traced.jaxpr.jaxpr)
        program = Program(
            fingerprint.digest,
            traced.quantities,
            traced.streams,
            work.cost / analysis.SECOND_COST,
            "the trial calls code that JAX cannot see" if fingerprint.calls_out else None,
        )
        return _Known(program, work.total_bytes)

    def _trace(self, cell: Cell) -> TracedCell:
        # JAX keeps what it has traced and lowered for thousands of shapes: megabytes for each cell.
        if next(self._trace_count) % _TRACES_BETWEEN_CLEARINGS == 0:
            jax.clear_caches()
        return trace(self._plan, cell)

    def _trace_again(self, cell: Cell, digest: str) -> TracedCell:
        with _AFRESH(True):
            traced = self._trace(cell)
        if Fingerprint(traced).digest != digest:
            raise UsageError(
                "Two traces of the trial differ, so it draws random numbers from outside its streams, or "
                "reads something else that changes. Tracing would freeze one such draw for every replicate. "
                'Take all randomness from rng, or declare @rfx.trial(backend="python"), where '
                'rng["data"] is a NumPy generator that SciPy takes as random_state.'
            )
        return traced

    def _known_of(self, cell: Cell) -> _Known:
        known = self._known[_signature(self._as_traced(cell))]
        assert isinstance(known, _Known)
        return known

    def admit(self, cells: Sequence[Cell]) -> Footprint:
        """Compiles the largest program, and the next few if all their arrays together would not fit."""
        programs = {self._known_of(cell).program.digest: cell for cell in cells}
        ranked = sorted(programs.values(), key=lambda cell: -self._known_of(cell).most_bytes)
        doubtful = [
            cell for cell in ranked[1:_KEPT] if self._known_of(cell).most_bytes > self._resources.memory
        ]
        needed = 0
        with _thread_pool(self._resources.threads) as pool:
            for cell, future in [(cell, self._compiling(pool, cell, None)) for cell in ranked[:1] + doubtful]:
                if isinstance(error := future.exception(), UsageError):
                    raise UsageError(f"At {cell.name}: {error}" if len(cells) > 1 else str(error))
                if not error:  # any other is reported as the cell's failure
                    needed = max(needed, future.result().bytes_needed)
        budget = machine.format_bytes(self._resources.memory)
        return Footprint(len(programs), f"{machine.format_bytes(needed)} of {budget}")

    def _compiling(
        self, pool: concurrent.futures.Executor, cell: Cell, batch: int | None
    ) -> concurrent.futures.Future[Compiled]:
        program, cell = self._known_of(cell).program, self._as_traced(cell)
        name = _signature(cell) if program.opaque else program.digest  # the code that it calls may differ
        future = self._compiled.get((name, batch))
        if future is None or future.cancelled():
            traced = self._traced.get(_signature(cell)) or self._trace_again(cell, program.digest)
            # What a callback costs is unknown, so a batch of them could take any time.
            future = pool.submit(self._compile, traced, 1 if program.opaque else batch)
        return _keep(self._compiled, (name, batch), future, _KEPT + self._resources.threads)

    def _compile(self, traced: TracedCell, batch: int | None) -> Compiled:
        with self._plan.scope():
            return compile_cell(traced, self._resources, self._replicates, batch)

    def run(self, tasks: Sequence[Task]) -> Iterator[tuple[int, Draws | Failure]]:
        with _thread_pool(self._resources.threads) as compiler:
            for place, task in enumerate(tasks):
                for coming in tasks[place : place + 1 + min(self._resources.threads, _KEPT)]:
                    self._compiling(compiler, coming.cell, coming.batch)
                for outcome in self._outcomes(compiler, task):
                    yield place, outcome

    def _outcomes(self, compiler: concurrent.futures.Executor, task: Task) -> Iterator[Draws | Failure]:
        """A task's draws, with half as much at once whenever memory runs out."""
        batch, threads, replicates = task.batch, self._resources.threads, task.replicates
        while True:
            compiled = None
            try:
                compiled = self._compiling(compiler, task.cell, batch).result()
                threads = min(threads, compiled.threads)
                for draws in self._compute(compiled, task.cell, replicates, threads):
                    replicates = after(replicates, draws)
                    yield draws
                return
            except Exception as error:
                if not (compiled and _ran_out_of_memory(error) and compiled.batch * threads > 1):
                    yield Failure.of(task.cell.name, error)
                    return
                batch, threads = (
                    (compiled.batch // 2, threads) if compiled.batch > 1 else (batch, threads // 2)
                )
                print(
                    f"Out of memory at {task.cell.name}: going on with half as much at once.", file=sys.stderr
                )

    def _compute(
        self, compiled: Compiled, cell: Cell, replicates: Sequence[range], threads: int
    ) -> Iterator[Draws]:
        program, unit = self._known_of(cell).program, compiled.batch * compiled.devices
        # A lone short replicate gets one BLAS thread too, so that it rounds as it would among others.
        alone = sum(map(len, replicates)) <= unit and program.seconds > analysis.LONG_SECONDS
        chunks = Chunks(
            replicates, workers=threads, unit=unit, most=compiled.capacity, seconds=_CHUNK_SECONDS
        )
        environment = Environment(
            device=str(self), processor=machine.processor(), versions=machine.versions(), batch=compiled.batch
        )
        leaves = self._placed(self._as_traced(cell))

        def compute(numbers: np.ndarray) -> Draws:
            started = time.perf_counter()
            with self._plan.scope():
                values = compiled(self._plan.seed, numbers, leaves)
            chunks.timed(len(numbers), time.perf_counter() - started)
            return Draws(numbers, values, environment)

        with (
            _one_blas_thread() if threads > 1 and not alone else contextlib.nullcontext(),
            _x64_in_all_threads(self._plan.dtype) if program.opaque else contextlib.nullcontext(),
            _thread_pool(threads) as pool,
        ):
            submitted = (pool.submit(compute, numbers) for numbers in chunks)
            window = collections.deque(itertools.islice(submitted, 2 * threads))
            while window:
                draws = window.popleft().result()
                window.extend(itertools.islice(submitted, 1))
                yield draws

    def _placed(self, cell: Cell) -> list[jax.Array]:
        """The cell's operands on the devices. The data, which may be large, stays there for the next cell."""
        *small, data = operands(cell)
        placement = on_devices(self._resources)
        with self._plan.scope():
            if cell.data.digest not in self._placed_data:
                self._placed_data = {cell.data.digest: jax.device_put(data, placement)}
            return jax.tree.leaves([jax.device_put(small, placement), self._placed_data[cell.data.digest]])


def _ran_out_of_memory(error: BaseException) -> bool:
    text = str(error).lower()
    return isinstance(error, MemoryError) or "resource_exhausted" in text or "out of memory" in text


@contextlib.contextmanager
def _thread_pool(threads: int) -> Iterator[concurrent.futures.ThreadPoolExecutor]:
    pool = concurrent.futures.ThreadPoolExecutor(threads, thread_name_prefix="rfx")
    try:
        yield pool
    finally:
        pool.shutdown(wait=False, cancel_futures=True)  # an interrupt does not wait for the chunks in flight


def _one_blas_thread() -> contextlib.AbstractContextManager[object]:
    """One replicate on each core beats threads inside a factorisation."""
    import scipy.linalg  # noqa: F401  (loads the BLAS that jaxlib calls, so that it can be limited)

    try:
        import threadpoolctl
    except ModuleNotFoundError:
        warnings.warn(
            "threadpoolctl is missing, so BLAS threads will compete and the sweep will be slower.",
            stacklevel=2,
        )
        return contextlib.nullcontext()
    return threadpoolctl.threadpool_limits(1, "blas")


@contextlib.contextmanager
def _x64_in_all_threads(dtype: str) -> Iterator[None]:
    """XLA runs callbacks on its own threads, where only the global setting keeps float64 from rounding."""
    before = jax.enable_x64.get_global()
    jax.config.update("jax_enable_x64", dtype == "float64")
    try:
        yield
    finally:
        jax.config.update("jax_enable_x64", before)
