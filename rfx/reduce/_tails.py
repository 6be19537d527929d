"""Whether draws look as if they lack the moments that an interval needs."""

import numpy as np
from scipy import special

from rfx.reduce._ranks import largest, median_of
from rfx.reduce._streamed import count_of

_FEWEST = 8


def heavy_tails(x: np.ndarray, moments: int) -> tuple[np.ndarray, np.ndarray]:
    """Hill's tail index for each cell, and whether it is clearly below `moments`.

    Moments exist only below the index. It is read from the √n largest distances from the median. To count
    as heavy it must also be lower than in 99.8% of normal samples, since Hill's estimate is low for
    any small sample.
    """
    counts = np.broadcast_to(count_of(x), len(x)).astype(int)
    inverse_index, is_heavy = np.full(len(x), np.nan), np.zeros(len(x), bool)
    if counts.max() < _FEWEST:
        return inverse_index, is_heavy
    distances = largest(np.abs(x - median_of(x)[:, None]), int(np.sqrt(counts.max())) + 2)
    for count in np.unique(counts[counts >= _FEWEST]):
        top = int(np.sqrt(count)) + 1
        cells = (counts == count) & (distances[:, top] > 0)  # with mostly ties there is no tail to read
        inverse_index[cells] = np.mean(np.log(distances[cells, :top] / distances[cells, top, None]), axis=1)
        normal = -special.ndtri(np.arange(0.5, top + 1) / (2 * count))
        by_chance = np.mean(np.log(normal[:-1] / normal[-1])) * special.gammaincinv(top, 0.998) / top
        is_heavy[cells] = inverse_index[cells] > max((1 + top**-0.5) / moments, by_chance * (1 + 2 / count))
    return 1 / inverse_index, is_heavy


def pareto_shape(x: np.ndarray) -> np.ndarray:
    """The shape k of a generalised Pareto fit to each cell's largest draws. Moments exist below 1/k.

    It is Zhang and Stephens's (2009) estimate, with the tail length and the weak prior of Vehtari et al.
    (2024). It is NaN where the tail is under five draws long, or mostly ties.
    """
    counts = np.broadcast_to(count_of(x), len(x))
    lengths, shapes = np.minimum(counts / 5, 3 * np.sqrt(counts)).astype(int), np.full(len(x), np.nan)
    tails = largest(x, lengths.max() + 1)
    for length in np.unique(lengths[lengths >= 5]):
        ascending = tails[lengths == length, length::-1]
        shapes[lengths == length] = _shape_of(ascending[:, 1:] - ascending[:, :1])
    return shapes


def _shape_of(excess: np.ndarray) -> np.ndarray:
    length = excess.shape[1]
    quartile = excess[:, int(length / 4 + 0.5) - 1]
    points = 30 + int(np.sqrt(length))
    steps = 1 - np.sqrt(points / np.arange(0.5, points))

    def shape_at(rate: np.ndarray) -> np.ndarray:
        return np.log1p(-rate[:, None] * excess).mean(axis=1)

    rates = 1 / excess[:, -1] + steps[:, None] / (3 * quartile)
    shapes = np.array([shape_at(rate) for rate in rates])
    likelihood = special.softmax(length * (np.log(-rates / shapes) - shapes - 1), axis=0)
    shape = shape_at(np.sum(likelihood * rates, axis=0))
    return np.where(quartile > 0, (length * shape + 5) / (length + 10), np.nan)
