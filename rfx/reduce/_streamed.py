"""Draws that are too many to hold, made to look like an array of (cells, replicates).

Arithmetic on them is put off. A mean, a sum or an extreme then takes one pass over the pieces.
"""

import dataclasses
import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, cast

import numpy as np

_ORDER = 3  # the highest moment that is kept


class Piece(NamedTuple):
    """Some replicates of every cell."""

    columns: Sequence[np.ndarray]
    mask: np.ndarray | None  # which of the draws exist, unless all do


@dataclasses.dataclass(frozen=True)
class Moments:
    """Each cell's sums of powers, about a centre and in a unit that keep them accurate and in range."""

    count: np.ndarray
    lowest: np.ndarray
    highest: np.ndarray
    centre: np.ndarray
    unit: np.ndarray
    sums: np.ndarray  # of ((draw − centre)/unit) to the powers 0, 1, 2 and 3

    def about(self, centre: np.ndarray, unit: np.ndarray) -> np.ndarray:
        is_empty = self.count == 0
        return _shifted(
            self.sums * np.where(is_empty, 0, self.unit / unit) ** np.arange(_ORDER + 1)[:, None],
            np.where(is_empty, 0, (self.centre - centre) / unit),
        )

    @property
    def mean(self) -> np.ndarray:
        return self.centre + self.unit * self.sums[1] / self.count

    @property
    def central(self) -> np.ndarray:
        """The sums about the mean itself, of which the centre is only the rounding."""
        return _shifted(self.sums, -self.sums[1] / self.count)

    @property
    def sd(self) -> np.ndarray:
        """With denominator n − 1, and exactly 0 for constant draws."""
        return self.unit * np.sqrt(np.maximum(self.central[2], 0) / (self.count - 1))

    @property
    def skew_of_mean(self) -> np.ndarray:
        """The skewness of the draws over √n, which is that of their mean."""
        _, _, squares, cubes = self.central
        return cubes / np.where(squares > 0, squares, 1) ** 1.5


def _shifted(sums: np.ndarray, shift: np.ndarray) -> np.ndarray:
    """From the sums of the powers of d, those of d + shift."""
    return np.array(
        [sum(math.comb(p, k) * sums[k] * shift ** (p - k) for k in range(p + 1)) for p in range(_ORDER + 1)]
    )


def _unit(lowest: np.ndarray, highest: np.ndarray, centre: np.ndarray) -> np.ndarray:
    return np.maximum(np.maximum(highest - centre, centre - lowest), np.finfo(float).tiny)


def _of_piece(x: np.ndarray, mask: np.ndarray | None) -> Moments:
    x, kept = x.astype(float, copy=False), True if mask is None else mask
    count = np.full(len(x), float(x.shape[1])) if mask is None else mask.sum(axis=1, dtype=float)
    lowest, highest = x.min(axis=1, where=kept, initial=np.inf), x.max(axis=1, where=kept, initial=-np.inf)
    centre = np.where(
        count > 0, np.clip(x.sum(axis=1, where=kept) / np.maximum(count, 1), lowest, highest), 0
    )
    unit = _unit(lowest, highest, centre)
    deviations = x - centre[:, None] if mask is None else np.where(mask, x - centre[:, None], 0)
    deviations /= unit[:, None]
    squares = deviations * deviations
    sums = [count, deviations.sum(axis=1), squares.sum(axis=1), np.einsum("cn,cn->c", squares, deviations)]
    return Moments(count, lowest, highest, centre, unit, np.array(sums))


def _merged(first: Moments, second: Moments) -> Moments:
    count = first.count + second.count
    lowest, highest = np.minimum(first.lowest, second.lowest), np.maximum(first.highest, second.highest)
    centre = sum(part.centre * (part.count / np.maximum(count, 1)) for part in (first, second))
    centre = np.where(count > 0, np.clip(centre, lowest, highest), 0)
    unit = _unit(lowest, highest, centre)
    return Moments(
        count, lowest, highest, centre, unit, first.about(centre, unit) + second.about(centre, unit)
    )


@dataclasses.dataclass(frozen=True, eq=False)
class Streamed(np.lib.mixins.NDArrayOperatorsMixin):
    pieces: Callable[[], Iterator[Piece]]
    values: Callable[[Sequence[np.ndarray]], np.ndarray]  # from a piece's columns
    count: np.ndarray  # of each cell's draws
    room: int  # how many values may be kept from one piece to the next

    def __len__(self) -> int:
        return len(self.count)

    def __iter__(self) -> Iterator[tuple[np.ndarray, np.ndarray | None]]:
        return ((self.values(piece.columns), piece.mask) for piece in self.pieces())

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: np.ndarray) -> np.ndarray:
        return elementwise(ufunc, *inputs) if method == "__call__" else NotImplemented

    @functools.cached_property
    def moments(self) -> Moments:
        return functools.reduce(_merged, (_of_piece(*part) for part in self))

    def sum(self, axis: int) -> np.ndarray:
        parts = (x.sum(axis, dtype=float, where=True if mask is None else mask) for x, mask in self)
        return functools.reduce(np.add, parts)

    def mean(self, axis: int) -> np.ndarray:
        return self.moments.mean

    def max(self, axis: int) -> np.ndarray:
        return self.moments.highest


def elementwise(function: Callable[..., np.ndarray], *inputs: np.ndarray) -> np.ndarray:
    """The function of arrays; or of streamed draws and arrays that are constant along the replicates."""
    streams = [cast(Streamed, one) for one in inputs if isinstance(one, Streamed)]
    if not streams:
        return function(*inputs)

    def values(columns: Sequence[np.ndarray]) -> np.ndarray:
        return function(*(one.values(columns) if isinstance(one, Streamed) else one for one in inputs))

    return cast(np.ndarray, dataclasses.replace(streams[0], values=values))


def row_counts(flags: np.ndarray) -> np.ndarray:
    """NumPy counts one long row several times quicker than along an axis."""
    if len(flags) < flags.shape[1]:
        return np.array([np.count_nonzero(row) for row in flags])
    return flags.sum(axis=1)


def count_of(x: np.ndarray) -> np.ndarray:
    """Each cell's replicates as floats, or one number for all."""
    return x.count if isinstance(x, Streamed) else np.asarray(x.shape[1], float)


def moments_of(x: np.ndarray) -> Moments:
    return x.moments if isinstance(x, Streamed) else _of_piece(x, None)


def triangle_of(columns: Sequence[np.ndarray]) -> np.ndarray:
    """For each cell, the square R of a QR of its (replicates, columns) matrix."""
    stacked = elementwise(lambda *parts: np.stack(parts, axis=2), *columns)
    triangle = np.zeros((len(columns[0]), len(columns), len(columns)))
    for rows, mask in stacked if isinstance(stacked, Streamed) else [(stacked, None)]:
        usable = np.isfinite(rows) if mask is None else np.isfinite(rows) & mask[:, :, None]
        triangle = np.asarray(
            np.linalg.qr(np.concatenate([np.where(usable, rows, 0), triangle], axis=1), "r")
        )
    return triangle
