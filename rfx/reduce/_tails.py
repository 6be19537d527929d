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


def pareto_shape(x: np.ndarray) -> np.ndarray:
    """The shape k of a generalised Pareto fit to each cell's largest draws. Moments exist below 1/k.

    It is Zhang and Stephens's (2009) estimate, with the tail length and the weak prior of Vehtari et al.
    (2024). It is NaN where the tail is under five draws long, or mostly ties.
    """
    count = x.shape[1]
    if (length := int(min(count / 5, 3 * np.sqrt(count)))) < 5:
        return np.full(len(x), np.nan)
    largest = np.sort(np.partition(x, count - length - 1, axis=1)[:, -length - 1 :])
    excess = largest[:, 1:] - largest[:, :1]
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
