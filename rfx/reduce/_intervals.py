"""The statistics themselves. Draws are float64 arrays of shape (cells, replicates)."""

import bisect
from collections.abc import Mapping
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np
from scipy import special


class Summary(NamedTuple):
    value: np.ndarray
    se: np.ndarray
    low: np.ndarray
    high: np.ndarray
    details: Mapping[str, np.ndarray] = MappingProxyType({})
    faults: Mapping[str, np.ndarray] = MappingProxyType({})  # a warning's code, and the cells that earn it


def z_quantile(level: float) -> float:
    return float(special.ndtri((1 + level) / 2))


def student(value: np.ndarray, se: np.ndarray, degrees: Any, level: float, **details: np.ndarray) -> Summary:
    margin = special.stdtrit(degrees, (1 + level) / 2) * se
    return Summary(value, se, value - margin, value + margin, details)


def sd_of(x: np.ndarray) -> np.ndarray:
    """The SD with denominator n − 1: exactly 0 for constant draws, and safe from overflow."""
    deviations = x - x[:, :1]
    deviations -= deviations.mean(axis=1, keepdims=True)
    size = np.maximum(np.abs(deviations).max(axis=1), np.finfo(float).tiny)
    deviations /= size[:, None]
    return size * np.sqrt(np.einsum("cn,cn->c", deviations, deviations) / np.float64(x.shape[1] - 1))


def mean(level: float, x: np.ndarray) -> Summary:
    count, spread = x.shape[1], sd_of(x)
    return student(x.mean(axis=1), spread / np.sqrt(count), count - 1, level, sd=spread)


def positive_mean(level: float, x: np.ndarray) -> Summary:
    """The mean of squares, with its interval on the log scale, which follows their skew."""
    value, se, _, high = mean(level, x)[:4]
    factor = np.exp((high - value) / np.where(value > 0, value, 1))
    return Summary(value, se, value / factor, value * factor)


def square_root(summary: Summary) -> Summary:
    root = np.sqrt(summary.value)
    se = summary.se / (2 * np.where(root > 0, root, 1))
    return summary._replace(value=root, se=se, low=np.sqrt(summary.low), high=np.sqrt(summary.high))


def variance(level: float, x: np.ndarray) -> Summary:
    """The SE uses the fourth moment; the interval is Bonett's (2006), with Student's quantile."""
    count, spread = np.float64(x.shape[1]), sd_of(x)
    standard = (x - x.mean(axis=1, keepdims=True)) / np.where(spread > 0, spread, 1)[:, None]
    fourth = np.where(spread > 0, np.mean(np.square(np.square(standard)), axis=1), 1)
    value = spread**2
    se = value * np.sqrt((fourth - (count - 3) / (count - 1)) / count)
    inflation = count / (count - z_quantile(level))
    if inflation <= 0:
        return Summary(value, se, np.zeros_like(value), np.full_like(value, np.inf))
    kurtosis = fourth * (count / (count - 1)) ** 2
    margin = special.stdtrit(count - 1, (1 + level) / 2) * inflation
    factor = np.exp(margin * np.sqrt((kurtosis - (count - 3) / count) / (count - 1)))
    return Summary(value, se, inflation * value / factor, inflation * value * factor)


def normal_variance(level: float, x: np.ndarray) -> Summary:
    degrees, robust = np.float64(x.shape[1] - 1), variance(level, x)
    value, se = robust.value, robust.value * np.sqrt(2 / degrees)
    low, high = (
        degrees * value / special.chdtri(degrees, 1 - tail) for tail in ((1 + level) / 2, (1 - level) / 2)
    )
    return Summary(value, se, low, high, faults={"not_normal": robust.se > 1.3 * se})


def _binomial_quantile(tail: float, count: int, q: float) -> int:
    return bisect.bisect_left(range(count + 1), tail, key=lambda k: special.bdtr(k, count, q))


def quantile(level: float, x: np.ndarray, q: float) -> Summary:
    """The interval is a pair of order statistics, and the SE is its width in normal units."""
    count, tail = x.shape[1], (1 - level) / 2
    ordered = np.sort(x, axis=1)
    place = q * (count - 1)
    below, above, share = ordered[:, int(np.floor(place))], ordered[:, int(np.ceil(place))], place % 1
    value = np.where(below == above, below, (1 - share) * below + share * above)
    lower, upper = _binomial_quantile(tail, count, q), count + 1 - _binomial_quantile(tail, count, 1 - q)
    low = ordered[:, lower - 1] if lower >= 1 else np.full(len(x), -np.inf)
    high = ordered[:, upper - 1] if upper <= count else np.full(len(x), np.inf)
    lower, upper = max(lower, 1), min(upper, count)
    achieved = special.bdtr([lower - 1, upper - 1], count, q)
    se = (ordered[:, upper - 1] - ordered[:, lower - 1]) / np.diff(special.ndtri(achieved))
    return Summary(value, se, low, high)


def interquartile_mean(level: float, x: np.ndarray) -> Summary:
    """The SE comes from the winsorised SD (Tukey and McLaughlin 1963)."""
    count = x.shape[1]
    middle = np.sort(x, axis=1)[:, count // 4 : count - count // 4]
    kept = np.float64(middle.shape[1])
    spread = sd_of(np.clip(x, middle[:, :1], middle[:, -1:]))
    return student(middle.mean(axis=1), spread * np.sqrt((count - 1) / (kept * (kept - 1))), kept - 1, level)


def proportion(level: float, hits: np.ndarray) -> Summary:
    """Wilson's interval."""
    count, share, z = hits.shape[1], hits.mean(axis=1), z_quantile(level)
    se = np.sqrt(share * (1 - share) / count)
    centre, margin = share + z**2 / (2 * count), z * np.sqrt(se**2 + (z / (2 * count)) ** 2)
    low, high = ((centre + sign * margin) / (1 + z**2 / count) for sign in (-1, 1))
    return Summary(share, se, np.where(share == 0, 0, low), np.where(share == 1, 1, high))
