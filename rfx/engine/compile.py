"""A traced cell compiled into a loop over a chunk of replicates, sized to fit memory."""

import dataclasses
import math
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.core import jaxpr_as_fun
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from rfx._errors import UsageError
from rfx.engine import analysis, rewrite
from rfx.engine.devices import Resources
from rfx.engine.machine import format_bytes
from rfx.engine.tracing import TracedCell

_CACHE_BYTES = 2**17  # on a CPU, a batch's largest array should stay in a core's own cache
# Cores run whole replicates side by side, so the steps within one are ordered to save memory.
_CPU_OPTIONS: dict[str, Any] = {"xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED"}
if jax.__version_info__ < (0, 11):  # these emitters take a third longer to compile, and run no faster
    _CPU_OPTIONS["xla_cpu_use_fusion_emitters"] = False
_CHUNK_BYTES = 2**23
_CHUNK_COST = {"cpu": 2e11, "accelerator": 4e12}  # a few seconds at most, so that progress shows


@dataclasses.dataclass(frozen=True)
class Compiled:
    executable: Any
    names: tuple[str, ...]
    batch: int  # replicates under one vmap
    share: int  # the most replicates that one device computes in one call
    devices: int
    threads: int
    bytes_needed: int
    cost: float

    @property
    def capacity(self) -> int:
        return self.share * self.devices

    def __call__(self, seed: int, start: int, count: int, leaves: Sequence[Array]) -> dict[str, np.ndarray]:
        each = -(-count // self.devices)
        outputs = jax.block_until_ready(self.executable(np.array([seed, start, each], np.uint32), *leaves))
        return {
            name: np.asarray(output)
            .reshape(self.devices, self.share, *output.shape[1:])[:, :each]
            .reshape(-1, *output.shape[1:])[:count]
            for name, output in zip(self.names, outputs, strict=True)
        }


def on_devices(resources: Resources) -> NamedSharding:
    """The placement that gives every device a copy."""
    return NamedSharding(Mesh(np.array(resources.devices), ("r",)), PartitionSpec())


def chunk_function(
    cell: TracedCell, batch: int, share: int, mesh: Any, on_cpu: bool
) -> Callable[..., list[Array]]:
    """A function of ([seed, first replicate, count for each device], *data)."""
    one = jaxpr_as_fun(cell.jaxpr)
    data = [jax.ShapeDtypeStruct(aval.shape, aval.dtype) for aval in cell.jaxpr.in_avals[2:]]

    def group(seed: Array, first: Array, *leaves: Array) -> list[Array]:
        if batch == 1:  # without vmap, a trial's conditionals stay lazy
            return [output[None] for output in one(seed, first, *leaves)]
        return jax.vmap(lambda index: one(seed, index, *leaves))(first + jnp.arange(batch, dtype=jnp.uint32))

    word = jax.ShapeDtypeStruct((), jnp.uint32)
    program = jax.make_jaxpr(group)(word, word, *data)
    if on_cpu and rewrite.BATCHED_LAPACK_CAN_HANG:
        program = rewrite.with_serial_lapack(program)
    safe_group = jaxpr_as_fun(program)

    def chunk(request: Array, *leaves: Array) -> list[Array]:
        seed, first, count = request
        if mesh is not None:
            first = first + lax.axis_index("r").astype(jnp.uint32) * count

        def step(state: tuple[Array, list[Array]]) -> tuple[Array, list[Array]]:
            done, buffers = state
            outputs = safe_group(seed, first + done, *leaves)
            filled = [
                lax.dynamic_update_slice_in_dim(*pair, done, 0) for pair in zip(buffers, outputs, strict=True)
            ]
            return done + np.uint32(batch), filled

        empty = [jnp.zeros((share, *aval.shape), aval.dtype) for aval in cell.jaxpr.out_avals]
        return lax.while_loop(lambda state: state[0] < count, step, (jnp.uint32(0), empty))[1]

    if mesh is None:
        return chunk
    return jax.shard_map(
        chunk, mesh=mesh, in_specs=PartitionSpec(), out_specs=PartitionSpec("r"), check_vma=False
    )


def replicate_bytes(cell: TracedCell) -> int:
    return max(1, sum(math.prod(aval.shape) * aval.dtype.itemsize for aval in cell.jaxpr.out_avals))


def power_of_two_below(value: float) -> int:
    return 1 << max(0, int(value).bit_length() - 1)


def _executable(lowered: Any, options: dict[str, Any]) -> Any:
    try:
        return lowered.compile(options)
    except jax.errors.JaxRuntimeError as error:
        if not any(name in str(error) for name in options):
            raise
        # XLA's options are not a stable interface, and these change no result.
        warnings.warn(
            f"This JAX refuses a tuning option, so sweeps may need more memory: {error}", stacklevel=2
        )
        return lowered.compile()


def compile_cell(
    cell: TracedCell, resources: Resources, most: int, most_batch: int | None = None
) -> Compiled:
    """Compile for chunks of up to `most` replicates, shrinking until the compiler's count of bytes fits."""
    devices, work = len(resources.devices), analysis.workload(cell.jaxpr.jaxpr)
    placement = on_devices(resources)
    arguments = [jax.ShapeDtypeStruct((3,), jnp.uint32, sharding=placement)]
    arguments += [jax.ShapeDtypeStruct(a.shape, a.dtype, sharding=placement) for a in cell.jaxpr.in_avals[2:]]
    room = min(_CHUNK_BYTES, resources.memory / (8 * resources.threads)) / replicate_bytes(cell)
    affordable = _CHUNK_COST["cpu" if resources.is_cpu else "accelerator"] / max(work.cost, 1)
    share = power_of_two_below(min(2 * -(-most // devices) - 1, room, affordable))
    working = _CACHE_BYTES if resources.is_cpu else resources.memory / 8
    batch = power_of_two_below(min(share, working / max(work.largest_bytes, 1), most_batch or share))
    copies = devices if resources.is_cpu else 1  # CPU devices draw on one memory
    while True:
        function = chunk_function(
            cell, batch, share, placement.mesh if devices > 1 else None, resources.is_cpu
        )
        executable = _executable(
            jax.jit(function).lower(*arguments), _CPU_OPTIONS if resources.is_cpu else {}
        )
        sizes: Any = executable.memory_analysis()
        shared, each = (
            sizes.argument_size_in_bytes,
            copies * (sizes.temp_size_in_bytes + sizes.output_size_in_bytes),
        )
        fitting = min(resources.threads, (resources.memory - shared) // max(each, 1))
        if fitting == resources.threads or (batch == 1 and fitting >= 1):
            return Compiled(
                executable,
                tuple(cell.quantities),
                batch,
                share,
                devices,
                fitting,
                shared + fitting * each,
                work.cost,
            )
        if batch == 1:
            raise UsageError(
                f"One replicate needs {format_bytes(shared + each)}, and the budget is "
                f"{format_bytes(resources.memory)}: raise memory=, or make the replicate smaller."
            )
        batch = power_of_two_below(
            min(batch / 2, batch * max(resources.memory - shared, 0) / (resources.threads * each))
        )
