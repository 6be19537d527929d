"""The statistics themselves. Draws are float64 arrays of shape (cells, replicates), or `Streamed` ones."""

import bisect
from collections.abc import Mapping
from types import MappingProxyType
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from rfx.reduce._ranks import ranked
from rfx.reduce._streamed import count_of, moments_of

# Of an estimate's own distribution. Past it, simulated intervals fall short though they allow for skew.
MOST_SKEW = 0.28


class Summary(NamedTuple):
    value: np.ndarray
    se: np.ndarray
    low: np.ndarray
    high: np.ndarray
    details: Mapping[str, np.ndarray] = MappingProxyType({})
    faults: Mapping[str, np.ndarray] = MappingProxyType({})  # a warning's code, and the cells that earn it
    # Each replicate's share in the estimate's error, up to a factor. Two cells' errors correlate as these do.
    influence: np.ndarray | None = None


def z_quantile(level: float) -> float:
    return float(special.ndtri((1 + level) / 2))


def student(
    value: np.ndarray, se: np.ndarray, degrees: ArrayLike, level: float, **details: np.ndarray
) -> Summary:
    margin = special.stdtrit(degrees, (1 + level) / 2) * se
    return Summary(value, se, value - margin, value + margin, details)


def sd_of(x: np.ndarray) -> np.ndarray:
    return moments_of(x).sd


def skew_of_mean(x: np.ndarray) -> np.ndarray:
    return moments_of(x).skew_of_mean


def skewed_student(
    value: np.ndarray,
    se: np.ndarray,
    degrees: ArrayLike,
    level: float,
    skew: np.ndarray,
    **details: np.ndarray,
) -> Summary:
    """Student's interval, lengthened on the side of the estimate's skew by Hall's (1992) transformation.

    The other end stays, as for symmetric heavy tails the sample's skew is mere chance.
    """
    plain = student(value, se, degrees, level, **details)
    size = np.minimum(np.abs(skew), 1)
    shifted = special.stdtrit(degrees, (1 + level) / 2) + size / 6
    root = np.cbrt(1 - size * shifted)
    reach = se * 3 * shifted / (1 + root + root**2)
    return plain._replace(
        low=np.where(skew < 0, value - reach, plain.low),
        high=np.where(skew > 0, value + reach, plain.high),
        faults={"skewed": size > MOST_SKEW},
    )


def mean(level: float, x: np.ndarray) -> Summary:
    count, found = count_of(x), moments_of(x)
    summary = skewed_student(
        x.mean(axis=1), found.sd / np.sqrt(count), count - 1, level, found.skew_of_mean, sd=found.sd
    )
    return summary._replace(influence=x)


def positive_mean(level: float, x: np.ndarray) -> Summary:
    """The mean of squares. Its interval is on the log scale, or reaches as high as `mean`'s."""
    summary = mean(level, x)
    value, margin = summary.value, special.stdtrit(count_of(x) - 1, (1 + level) / 2) * summary.se
    factor = np.exp(margin / np.where(value > 0, value, 1))
    return summary._replace(low=value / factor, high=np.maximum(value * factor, summary.high), details={})


def square_root(summary: Summary) -> Summary:
    root = np.sqrt(summary.value)
    se = summary.se / (2 * np.where(root > 0, root, 1))
    return summary._replace(value=root, se=se, low=np.sqrt(summary.low), high=np.sqrt(summary.high))


def variance(level: float, x: np.ndarray) -> Summary:
    """The SE uses the fourth moment; the interval is Bonett's (2006), lengthened for skew."""
    count, spread = count_of(x), sd_of(x)
    squares = mean(level, np.square((x - x.mean(axis=1)[:, None]) / np.where(spread > 0, spread, 1)[:, None]))
    fourth = np.where(spread > 0, squares.value**2 + squares.details["sd"] ** 2 * (count - 1) / count, 1)
    value = spread**2
    se = value * np.sqrt((fourth - (count - 3) / (count - 1)) / count)
    inflation = count / (count - z_quantile(level))
    kurtosis = fourth * (count / (count - 1)) ** 2
    margin = special.stdtrit(count - 1, (1 + level) / 2) * inflation
    factor = np.exp(margin * np.sqrt((kurtosis - (count - 3) / count) / (count - 1)))
    low = np.where(inflation > 0, inflation * value / factor, 0)
    high = np.where(
        inflation > 0, np.maximum(inflation * factor, squares.high * count / (count - 1)) * value, np.inf
    )
    return squares._replace(value=value, se=se, low=low, high=high, details={})


def normal_variance(level: float, x: np.ndarray) -> Summary:
    """The normal-theory SE, with an interval that holds both the chi-squared one and `variance`'s."""
    degrees, robust = count_of(x) - 1, variance(level, x)
    value, se = robust.value, robust.value * np.sqrt(2 / degrees)
    low, high = (
        degrees * value / special.chdtri(degrees, 1 - tail) for tail in ((1 + level) / 2, (1 - level) / 2)
    )
    faults = {**robust.faults, "not_normal": robust.se > 1.3 * se}
    return robust._replace(
        se=se, low=np.minimum(low, robust.low), high=np.maximum(high, robust.high), faults=faults
    )


def _binomial_quantile(tail: float, count: int, q: float) -> int:
    return bisect.bisect_left(range(count + 1), tail, key=lambda k: special.bdtr(k, count, q))


def quantile(level: float, x: np.ndarray, q: float) -> Summary:
    """The interval is a pair of order statistics, and the SE is its width in normal units."""
    count, tail = count_of(x).astype(int), (1 - level) / 2
    binomial = np.vectorize(_binomial_quantile, otypes=[int])
    lower, upper = binomial(tail, count, q), count + 1 - binomial(tail, count, 1 - q)
    ends, place = np.array([np.maximum(lower, 1), np.minimum(upper, count)]) - 1, q * (count - 1)
    low, high, below, above = ranked(x, np.array([*ends, np.floor(place), np.ceil(place)]))
    value = np.where(below == above, below, (1 - place % 1) * below + place % 1 * above)
    achieved = special.ndtri(special.bdtr(ends, count, q))
    se = (high - low) / (achieved[1] - achieved[0])
    low, high = np.where(lower >= 1, low, -np.inf), np.where(upper <= count, high, np.inf)
    return Summary(value, se, low, high, influence=x > value[:, None])


def interquartile_mean(level: float, x: np.ndarray) -> Summary:
    """The SE comes from the winsorised SD (Tukey and McLaughlin 1963)."""
    count = count_of(x)
    trimmed, kept = count // 4, count - count // 4 * 2
    first, last = ranked(x, np.array([trimmed, count - trimmed - 1]))
    winsorised = np.minimum(np.maximum(x, first[:, None]), last[:, None])
    found = moments_of(winsorised)
    value = found.mean + trimmed / kept * ((found.mean - first) + (found.mean - last))
    value = np.where(np.isfinite(first + last), value, first + last)
    se = found.sd * np.sqrt((count - 1) / (kept * (kept - 1)))
    return skewed_student(value, se, kept - 1, level, found.skew_of_mean)._replace(influence=winsorised)


def proportion(level: float, hits: np.ndarray) -> Summary:
    """Wilson's interval, with Brown, Cai and DasGupta's (2001) Poisson bound for up to three events."""
    count, events, z = count_of(hits), hits.sum(axis=1), z_quantile(level)
    share, others = events / count, count - events
    se = np.sqrt(share * (1 - share) / count)
    centre, margin = share + z**2 / (2 * count), z * np.sqrt(se**2 + (z / (2 * count)) ** 2)
    low, high = ((centre + sign * margin) / (1 + z**2 / count) for sign in (-1, 1))
    low = np.where(events <= 3, np.fmin(low, special.gammaincinv(events, 1 - level) / count), low)
    high = np.where(others <= 3, np.fmax(high, 1 - special.gammaincinv(others, 1 - level) / count), high)
    return Summary(share, se, np.where(share == 0, 0, low), np.where(share == 1, 1, high), influence=hits)
