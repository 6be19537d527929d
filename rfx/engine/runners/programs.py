"""The programs of a JAX trial: each is traced once, compiled shortly before it is needed, and then let go."""

import concurrent.futures
import dataclasses
import itertools
from typing import NamedTuple, TypeVar

import jax

from rfx._errors import UsageError
from rfx._routes import Route
from rfx.engine import identity
from rfx.engine.draws import Failure
from rfx.engine.plan import Cell, Plan
from rfx.engine.runners import analysis
from rfx.engine.runners.compile import Compiled, compile_cell
from rfx.engine.runners.devices import Resources
from rfx.engine.runners.fingerprint import Fingerprint
from rfx.engine.runners.runner import Program
from rfx.engine.runners.tracing import TracedCell, trace

KEPT = 8  # programs, traced or compiled
_TRACES_BETWEEN_CLEARINGS = 200
_NEEDS_VALUES = (jax.errors.JAXTypeError, jax.errors.JAXIndexError)
_PYTHON_ADVICE = (
    "\n    A JAX trial sees no concrete values. To call SciPy or NumPy on its draws, or to branch on them, "
    'declare it with @rfx.trial(backend="python").'
)
# JAX's caches depend on this, so that a second trace also runs the Python of jitted helpers again.
_AFRESH = jax.make_user_context(False)

Key = TypeVar("Key")
Item = TypeVar("Item")


class Known(NamedTuple):
    program: Program
    most_bytes: int
    least_bytes: int
    has_effects: bool


class Variant(NamedTuple):
    """How to compile a program."""

    replicates: int  # that the batch is sized for
    batch: int | None = None  # or just this one
    careful: bool = False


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


class Programs:
    def __init__(self, plan: Plan, resources: Resources) -> None:
        self._plan, self._resources, self._trace_count = plan, resources, itertools.count(1)
        self._known: dict[str, Known | Failure] = {}
        self._needs_values: set[str] = set()  # signatures whose trial cannot take its options as inputs
        self._never_quick: set[str] = set()  # those in which JAX cannot carry a flag
        self._traced: dict[str, TracedCell] = {}
        self._compiled: dict[tuple[str, Variant], concurrent.futures.Future[Compiled]] = {}
        self._compiler = concurrent.futures.ThreadPoolExecutor(resources.threads, "rfx-compiler")

    def as_traced(self, cell: Cell) -> Cell:
        return dataclasses.replace(cell, inputs={}) if _signature(cell) in self._needs_values else cell

    def describe(self, cell: Cell) -> Program | Failure:
        cell = self.as_traced(cell)
        if (signature := _signature(cell)) not in self._known:
            try:
                self._known[signature] = self._examine(cell)
            except MemoryError as error:
                refusal = UsageError(
                    f"The trial runs out of memory as it is traced ({error}): make it smaller."
                )
                self._known[signature] = Failure.of(cell.name, refusal)
            except Exception as error:
                if cell.inputs:  # say, the trial branches on its lengthscale
                    self._needs_values.add(signature)
                    return self.describe(cell)
                advice = _PYTHON_ADVICE if isinstance(error, _NEEDS_VALUES) else ""
                self._known[signature] = Failure.of(cell.name, error, advice)
        known = self._known[signature]
        return known._replace(where=cell.name) if isinstance(known, Failure) else known.program

    def known(self, cell: Cell) -> Known:
        """Of a cell that has been described without failing."""
        known = self._known[_signature(self.as_traced(cell))]
        assert isinstance(known, Known)
        return known

    def compiling(self, cell: Cell, variant: Variant) -> concurrent.futures.Future[Compiled]:
        """Start compiling in the background, unless that has been done."""
        known, cell = self.known(cell), self.as_traced(cell)
        # Behind one digest, the code that two programs call may differ.
        name = _signature(cell) if known.program.opaque else known.program.digest
        if known.program.opaque or known.has_effects:  # its cost is unknown, and a batch's padding would show
            variant = variant._replace(batch=1)
        if variant.batch:
            variant = variant._replace(replicates=0)
        if (future := self._compiled.get((name, variant))) is None:
            if variant.careful:
                traced = self._trace(cell, quick=False)
            else:
                traced = self._traced.get(_signature(cell)) or self._trace_again(cell, known.program.digest)
            future = self._compiler.submit(self._compile, traced, variant)
        return _keep(self._compiled, (name, variant), future, KEPT + self._resources.threads)

    def _compile(self, traced: TracedCell, variant: Variant) -> Compiled:
        with self._plan.scope():
            return compile_cell(traced, self._resources, variant.replicates, variant.batch)

    def _examine(self, cell: Cell) -> Known:
        try:
            traced = self._trace(cell, quick=True)
        except Exception:  # if the fault is the trial's, this raises it again
            self._never_quick.add(_signature(cell))
            traced = self._trace(cell, quick=False)
        fingerprint = Fingerprint(traced)
        if not identity.trial_name(self._plan.trial).startswith("rfx.trials."):  # those are tested for it
            self._trace_again(cell, fingerprint.digest)
        _keep(self._traced, _signature(cell), traced, KEPT)
        work = analysis.workload(traced.jaxpr.jaxpr)
        program = Program(
            fingerprint.digest,
            traced.quantities,
            traced.streams,
            work.cost / analysis.SECOND_COST,
            "the trial calls code that JAX cannot see" if fingerprint.calls_out else None,
            samplers=analysis.samplers(traced.jaxpr.jaxpr),
        )
        return Known(program, work.total_bytes, work.held_bytes, fingerprint.prints)

    def _trace(self, cell: Cell, *, quick: bool) -> TracedCell:
        # JAX keeps what it has traced and lowered for thousands of shapes: megabytes for each cell.
        if next(self._trace_count) % _TRACES_BETWEEN_CLEARINGS == 0:
            jax.clear_caches()
        quick = quick and _signature(cell) not in self._never_quick
        return trace(self._plan, cell, Route(self._resources.platform, quick))

    def _trace_again(self, cell: Cell, digest: str) -> TracedCell:
        with _AFRESH(True):
            traced = self._trace(cell, quick=True)
        if Fingerprint(traced).digest != digest:
            raise UsageError(
                "Two traces of the trial differ, so it draws random numbers from outside its streams, or "
                "reads something else that changes. Tracing would freeze one such draw for every replicate. "
                'Take all randomness from rng, or declare @rfx.trial(backend="python"), where '
                'rng["data"] is a NumPy generator that SciPy takes as random_state.'
            )
        return traced
