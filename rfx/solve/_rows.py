"""Passes over rows that may lie in a file, a block at a time on every local device."""

import concurrent.futures
import dataclasses
import functools
from collections.abc import Callable
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from rfx import _machine
from rfx._numerics import is_traced
from rfx._routes import on_cpu

_CACHED_VALUES = 2**16  # features that a CPU core makes and uses before they leave its cache
_BLOCK_VALUES = 2**26  # features in one call, which an accelerator holds at once
_INPUT_VALUES = 2**22
_MOST_PRODUCT_ROWS = 512  # enough for a product with many inputs to run at full speed

Values = np.ndarray | Array
Operands = TypeVar("Operands")
Sums = TypeVar("Sums")


class Block(NamedTuple):
    x: Array
    y: Array
    shares: Array  # of the total weight


@dataclasses.dataclass(frozen=True)
class Rows:
    """Rows that are traced, or else on the host, where they are only ever read a block at a time."""

    x: Values
    y: Values
    shares: Values
    width: int  # of the features that are made from them

    def __len__(self) -> int:
        return len(self.x)

    @property
    def dtype(self) -> np.dtype:
        return self.shares.dtype

    @property
    def is_traced(self) -> bool:
        return is_traced(self.x, self.y, self.shares, lax.iota(jnp.int32, 1))

    def visit(
        self, function: Callable[[Operands, Block], tuple[Sums, Array]], operands: Operands
    ) -> tuple[Sums, Values]:
        """The sum of the function's first results over all blocks, and its second, a number for each row."""
        if self.is_traced:
            tile = self._tile(len(self))
            whole = self._block(0, -(-len(self) // tile) * tile)
            sums, each = _over_tiles(function, tile, operands, whole)
            return sums, each[: len(self)]
        devices, x64 = jax.local_devices(), bool(jax.config.jax_enable_x64)  # type: ignore[attr-defined]
        workers = max(len(devices), _machine.cores() if on_cpu() else 1)
        most = min(_BLOCK_VALUES // self.width, _INPUT_VALUES // self.x.shape[1], -(-len(self) // workers))
        tile = self._tile(max(1, most))
        size = max(1, -(-most // tile)) * tile
        starts, each = range(0, len(self), size), np.empty(len(self), self.dtype)

        def work(worker: int) -> list[Sums]:
            """A fixed share of the blocks, so that the sums always round alike."""
            totals: list[Sums] = []
            with jax.enable_x64(x64), jax.default_matmul_precision("highest"):  # both belong to a thread
                device = devices[worker % len(devices)]
                placed = jax.device_put(operands, device)
                for start in starts[worker::workers]:
                    block = jax.device_put(self._block(start, size), device)
                    sums, values = jax.device_get(_over_tiles(function, tile, placed, block))
                    each[start : start + size] = values[: len(self) - start]
                    totals = [jax.tree.map(lambda *parts: sum(parts), sums, *totals)]
            return totals

        with concurrent.futures.ThreadPoolExecutor(workers) as pool:
            totals = [total for found in pool.map(work, range(workers)) for total in found]
        return jax.tree.map(lambda *parts: sum(parts), *totals), each

    def _tile(self, most: int) -> int:
        if not on_cpu():
            return min(most, max(1, _BLOCK_VALUES // self.width))
        return min(most, max(8, _CACHED_VALUES // self.width, min(self.x.shape[1], _MOST_PRODUCT_ROWS)))

    def _block(self, start: int, size: int) -> Block:
        """Past the end, the last row is repeated with no weight, so that all blocks have one shape."""
        pad: Callable = jnp.pad if self.is_traced else np.pad
        x, y, shares = (
            part[start : start + size].astype(self.dtype) for part in (self.x, self.y, self.shares)
        )
        lacking = (0, size - len(x))
        return Block(
            pad(x, (lacking, (0, 0)), "edge"), pad(y, (lacking, (0, 0)), "edge"), pad(shares, lacking)
        )


@functools.partial(jax.jit, static_argnums=(0, 1))
def _over_tiles(
    function: Callable[[Operands, Block], tuple[Sums, Array]], tile: int, operands: Operands, block: Block
) -> tuple[Sums, Array]:
    def add(totals: Sums, part: Block) -> tuple[Sums, Array]:
        sums, each = function(operands, part)
        return jax.tree.map(jnp.add, totals, sums), each

    tiles = jax.tree.map(lambda part: part.reshape(-1, tile, *part.shape[1:]), block)
    shapes = jax.eval_shape(function, operands, jax.tree.map(lambda part: part[0], tiles))[0]
    sums, each = lax.scan(add, jax.tree.map(jnp.zeros_like, shapes), tiles)
    return sums, each.ravel()
