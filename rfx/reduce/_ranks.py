"""Exact order statistics of draws, whether they are held or streamed."""

from collections.abc import Iterator

import numpy as np

from rfx.reduce._streamed import Streamed, count_of, row_counts

_FEWEST_KEPT = 1024  # for each cell and rank, whatever the room: each pass then narrows the search eightfold
_MARGIN = 4  # standard errors. A bracket that misses costs one more pass, and no accuracy


def ranked(x: np.ndarray, ranks: np.ndarray) -> np.ndarray:
    """The draws at these places in each cell's ascending order. Both are (places, cells)."""
    ranks = np.broadcast_to(ranks.reshape(len(ranks), -1), (len(ranks), len(x))).astype(int)
    if not isinstance(x, Streamed):
        return np.take_along_axis(np.sort(x, axis=1), ranks.T, axis=1).T
    searches = [_Search(rank, x.count, max(_FEWEST_KEPT, x.room // ranks.size)) for rank in ranks]
    for values in _with_nan(x):  # the first draws are a sample of all, from which to guess
        for search in searches:
            search.take(values)
        if all(search.has_sample for search in searches):
            break
    for search in searches:
        search.guess(np.zeros(len(x)), x.count, np.ones(len(x), bool))
    while unfinished := [search for search in searches if np.isnan(search.found).any()]:
        for values in _with_nan(x):
            for search in unfinished:
                search.take(values)
        for search in unfinished:
            search.narrow()
    return np.array([search.found for search in searches])


def median_of(x: np.ndarray) -> np.ndarray:
    if not isinstance(x, Streamed):
        return np.median(x, axis=1)
    return ranked(x, np.array([(count_of(x) - 1) // 2, count_of(x) // 2])).mean(axis=0)


def largest(x: np.ndarray, count: int) -> np.ndarray:
    """Each cell's largest draws, in descending order. Minus infinity makes up for any that it lacks."""
    found = np.full((len(x), count), -np.inf)
    for values, mask in x if isinstance(x, Streamed) else [(x, None)]:
        values = values if mask is None else np.where(mask, values, -np.inf)
        contenders = values[:, (values > found.min(axis=1, keepdims=True)).any(axis=0)]
        found = np.partition(np.concatenate([found, contenders], axis=1), -count, axis=1)[:, -count:]
    return np.sort(found, axis=1)[:, ::-1]


def _with_nan(x: Streamed) -> Iterator[np.ndarray]:
    """No comparison counts NaN, so it stands for a missing draw. A draw that is NaN itself sorts last."""
    for values, mask in x:
        values = np.fmin(values, np.inf)
        yield values if mask is None else np.where(mask, values, np.nan)


class _Search:
    """For one rank in each cell. A pass counts the draws around a bracket, and keeps the first within it.

    If it could keep them all, they hold the answer. If not, they are a random sample, which gives a narrower
    bracket (Floyd and Rivest 1975).
    """

    def __init__(self, rank: np.ndarray, count: np.ndarray, room: int) -> None:
        cells = len(rank)
        self._rank, self._count, self.found = rank, count, np.full(cells, np.nan)
        self._bounds = np.tile([[-np.inf], [np.inf]], cells)  # which surely hold the answer
        self._bracket = self._bounds.copy()
        self._kept = np.empty((cells, min(room, max(1, int(count.max())))))
        self._begin()

    def _begin(self) -> None:
        self._kept[:], self._filled = np.nan, np.zeros(len(self._rank), int)
        # How many draws are below the bracket's low end, at most that, below its high end, and at most that.
        self._counts = np.zeros((4, len(self._rank)), int)

    @property
    def has_sample(self) -> bool:
        return bool((self._filled >= np.minimum(self._kept.shape[1], self._count)).all())

    def take(self, values: np.ndarray) -> None:
        low, high = self._bracket[:, :, None]
        tests = values < low, values <= low, values < high, values <= high
        self._counts += [row_counts(test) for test in tests]
        room = self._kept.shape[1]
        cells, places = np.divmod(
            np.flatnonzero(tests[2] & ~tests[1] & (self._filled < room)[:, None]), values.shape[1]
        )
        taken = np.bincount(cells, minlength=len(values))
        slots = np.arange(len(cells)) + (self._filled - np.cumsum(taken) + taken)[cells]
        fits = slots < room
        self._kept[cells[fits], slots[fits]] = values[cells[fits], places[fits]]
        self._filled = np.minimum(self._filled + taken, room)

    def narrow(self) -> None:
        (low, high), (_, before, through, _) = self._bracket, self._counts
        below, at_low, inside, at_high = self._rank < self._counts
        is_inside = inside & ~at_low
        is_held = is_inside & (through - before == self._filled)
        answers = [np.nan, low, np.where(is_held, self._sorted_at(self._rank - before)[0], np.nan), high]
        self.found = np.where(
            np.isnan(self.found), np.select([below, at_low, inside, at_high], answers, np.nan), self.found
        )
        self._bounds = np.select(
            [below, at_high],
            [np.array([self._bounds[0], low]), self._bracket],
            np.array([high, self._bounds[1]]),
        )
        self.guess(before, through - before, is_inside)

    def guess(self, before: np.ndarray, within: np.ndarray, is_sampled: np.ndarray) -> None:
        """The next bracket, from what was kept of the `within` draws that follow the first `before`."""
        place = (self._rank - before) / np.maximum(within, 1) * self._filled
        reach = _MARGIN * np.sqrt(self._filled) / 2
        places = np.array([place - reach, place + reach]).astype(int)
        is_useful = is_sampled & (places >= 0) & (places < self._filled)
        self._bracket = np.where(is_useful, self._sorted_at(places), self._bounds)
        self._begin()

    def _sorted_at(self, places: np.ndarray) -> np.ndarray:
        self._kept.sort(axis=1)
        places = np.clip(np.atleast_2d(places), 0, self._kept.shape[1] - 1)
        return np.take_along_axis(self._kept, places.T, axis=1).T
