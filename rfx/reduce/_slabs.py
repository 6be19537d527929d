"""A run's draws as slabs: ranges of replicates across all cells, read when they are needed."""

import dataclasses
import itertools
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import xarray as xr
from xarray.backends import BackendArray
from xarray.core import indexing

from rfx import _machine
from rfx._errors import UsageError
from rfx.contract.columns import REPLICATE

if TYPE_CHECKING:
    from rfx.reduce._sample import Sample

_MOST_HELD_BYTES, _MOST_SLAB_BYTES = 2**27, 2**23
_WORKING_COPIES = 6  # of the draws, at the peak of a reduction
_SMALL_BYTES = 2**26  # too little to refuse, beside what Python and JAX take


def is_too_large(size: int, memory: int) -> bool:
    """Whether draws of this many bytes are better left in their store."""
    return size > min(_MOST_HELD_BYTES, memory / _WORKING_COPIES)


@dataclasses.dataclass(frozen=True)
class Slabs:
    read: Callable[[range, Collection[str]], "Sample"]  # these replicates of these quantities
    replicates: int
    sizes: Mapping[str, int]  # each quantity's values in one replicate
    memory: int  # bytes
    to_come: int = 0  # the replicates that a placeholder stands for

    def among(self, names: Iterable[object]) -> list[str]:
        """The quantities that are named anywhere in these options."""
        found = set(_words(names))
        return [name for name in self.sizes if name in found] or list(self.sizes)

    @property
    def room(self) -> int:
        """The values in one slab."""
        return int(min(_MOST_SLAB_BYTES, self.memory / (4 * _WORKING_COPIES))) // 8

    def ranges(self, names: Collection[str]) -> list[range]:
        rows = max(1, self.room // sum(self.sizes[name] for name in names))
        ends = np.linspace(0, self.replicates, 1 - (-self.replicates // rows)).round().astype(int)
        return [range(*pair) for pair in itertools.pairwise(ends.tolist())]

    def each(self, names: Collection[str]) -> Iterator["Sample"]:
        return (self.read(rows, names) for rows in self.ranges(names))

    def whole(self, names: Collection[str], purpose: str) -> "Sample":
        count = self.to_come or self.replicates
        needed = _WORKING_COPIES * 8 * count * sum(self.sizes[name] for name in names)
        if needed > max(self.memory, _SMALL_BYTES):
            raise UsageError(
                f"{purpose} needs all {count:,} replicates at once, which takes about "
                f"{_machine.format_bytes(needed)}, and memory allows {_machine.format_bytes(self.memory)}. "
                "Allow more memory, lower replicates, or use a mean, a variance or a quantile, which work a "
                "block at a time."
            )
        return self.read(range(self.replicates), names)

    def lazy(self, dtypes: Mapping[str, np.dtype]) -> xr.Dataset:
        """All the draws, of which xarray reads what is used, when it is."""
        first = self.read(range(1), self.sizes).draws
        variables = {
            name: (
                one.dims,
                indexing.LazilyIndexedArray(_Unread(self, str(name), one.shape[1:], dtypes[str(name)])),
            )
            for name, one in first.items()
        }
        labels = {dim: first[dim].variable for dim in first.dims if dim != REPLICATE}
        return xr.Dataset(variables, {REPLICATE: pd.RangeIndex(self.replicates), **labels})


def _words(options: Iterable[object]) -> Iterator[str]:
    for option in options:
        if isinstance(option, str):
            yield option
        elif isinstance(option, Mapping | list | tuple):
            yield from _words(option.values() if isinstance(option, Mapping) else option)


class _Unread(BackendArray):
    def __init__(self, slabs: Slabs, name: str, shape: tuple[int, ...], dtype: np.dtype) -> None:
        self._slabs, self._name = slabs, name
        self.shape, self.dtype = (slabs.replicates, *shape), dtype

    def __getitem__(self, key: indexing.ExplicitIndexer) -> np.ndarray:
        return indexing.explicit_indexing_adapter(key, self.shape, indexing.IndexingSupport.BASIC, self._read)

    def _read(self, key: tuple[int | slice, ...]) -> np.ndarray:
        first, *rest = key
        wanted = range(self.shape[0])[first if isinstance(first, slice) else slice(first, first + 1)]
        shape = np.broadcast_to(0, (len(wanted), *self.shape[1:]))[:, *rest].shape
        found, step = (
            np.empty(shape, self.dtype),
            max(1, len(self._slabs.ranges([self._name])[0]) // wanted.step),
        )
        for start in range(0, len(wanted), step):
            rows = wanted[start : start + step]
            slab = self._slabs.read(range(rows[0], rows[-1] + 1), [self._name]).draws[self._name]
            found[start : start + step] = slab.values[:: rows.step, *rest]
        return found if isinstance(first, slice) else found[0, ...]
