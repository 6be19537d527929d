"""Whether draws look as if they lack the moments that an interval needs."""

import numpy as np
from scipy import special

_FEWEST = 8


def heavy_tails(x: np.ndarray, moments: int) -> tuple[np.ndarray, np.ndarray]:
    """Hill's tail index for each cell, and whether it is clearly below `moments`.

    Moments exist only below the index. It is read from the √n largest distances from the median. To count
    as heavy it must also be lower than in 99.8% of normal samples, since Hill's estimate is low for
    any small sample.
    """
    count = x.shape[1]
    if count < _FEWEST:
        return np.full(len(x), np.nan), np.zeros(len(x), bool)
    top = int(np.sqrt(count)) + 1
    distances = np.abs(x - np.median(x, axis=1, keepdims=True))
    largest = np.partition(distances, count - top - 1, axis=1)[:, -top - 1 :]
    inverse_index = np.mean(np.log(largest[:, 1:] / largest[:, :1]), axis=1)
    inverse_index[~(largest[:, 0] > 0)] = np.nan  # mostly ties: there is no tail to read

    normal = -special.ndtri(np.arange(0.5, top + 1) / (2 * count))
    by_chance = np.mean(np.log(normal[:-1] / normal[-1])) * special.gammaincinv(top, 0.998) / top
    return 1 / inverse_index, inverse_index > max((1 + top**-0.5) / moments, by_chance * (1 + 2 / count))
