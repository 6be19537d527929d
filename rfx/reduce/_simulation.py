"""How well an estimator performs: the measures of Morris, White and Crowther (2019).

`truth` is a number, a DataArray over the grid, or the name of a quantity or of a value in `run.theory`.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import xarray as xr
from scipy import special

from rfx._errors import UsageError, real_number
from rfx.contract.contract import Wording
from rfx.reduce import _intervals
from rfx.reduce._basic import FINITE_KURTOSIS, FINITE_VARIANCE, STUDENT, WILSON, on_draws
from rfx.reduce._intervals import Summary
from rfx.reduce._reduction import Recipe, Reduction, reduction
from rfx.reduce._sample import Sample

_ONLY_HERE = "It holds for the simulated settings, not for other ways of generating the data"


def _named(value: Any) -> str:
    return "given for each cell" if isinstance(value, xr.DataArray) else str(value)


def _of_errors(
    kind: str,
    name: str | None,
    truth: Any,
    level: float,
    summarise: Callable[..., Summary],
    wording: Wording,
    **needs: Any,
) -> Reduction:
    def recipe(sample: Sample, name: str) -> Recipe:
        draws = sample.quantity(name)
        true = sample.value("truth", truth, draws)
        if kind == "relative_bias" and (true == 0).any():
            raise UsageError("A relative bias is undefined where the truth is 0: use bias.")
        text = wording._replace(target=f"{wording.target}, where the truth is {_named(truth)}")
        return Recipe(
            [draws, true], lambda level, x, t: summarise(level, x - t, t), text, watched=np.subtract, **needs
        )

    return reduction(kind, name, level, recipe, truth=truth)


def bias(name: str | None = None, *, truth: Any, level: float = 0.95) -> Reduction:
    """The mean of draw − truth."""
    wording = Wording(
        "The bias of {q}: its expected value less the truth",
        f"The mean error; {STUDENT}",
        validity=FINITE_VARIANCE,
        boundary="A small bias does not mean a small error: see the variance or the MSE",
    )
    return _of_errors(
        "bias", name, truth, level, lambda level, error, _: _intervals.mean(level, error), wording
    )


def relative_bias(name: str | None = None, *, truth: Any, level: float = 0.95) -> Reduction:
    """The mean of (draw − truth)/truth, as a fraction."""
    wording = Wording(
        "The bias of {q} as a fraction of the truth",
        f"The mean relative error; {STUDENT}",
        "{n}",
        FINITE_VARIANCE,
        _ONLY_HERE,
    )
    return _of_errors(
        "relative_bias", name, truth, level, lambda level, e, t: _intervals.mean(level, e / t), wording
    )


def _squared(word: str, how: str) -> Wording:
    return Wording(
        f"The {word} of {{q}}",
        f"{how}; the SE is from the SD of the squared errors, with a t interval on the log scale",
        validity=FINITE_KURTOSIS,
        boundary="It mixes bias with variance, so a ranking by it can change with the sample size",
    )


def mse(name: str | None = None, *, truth: Any, level: float = 0.95) -> Reduction:
    """The mean squared error."""

    def summarise(level: float, error: np.ndarray, _: np.ndarray) -> Summary:
        return _intervals.positive_mean(level, error**2)

    wording = _squared("mean squared error", "The mean of the squared errors")
    return _of_errors("mse", name, truth, level, summarise, wording, moments=4, enough=20)


def rmse(name: str | None = None, *, truth: Any, level: float = 0.95) -> Reduction:
    """The root of the mean squared error."""

    def summarise(level: float, error: np.ndarray, _: np.ndarray) -> Summary:
        return _intervals.square_root(_intervals.positive_mean(level, error**2))

    wording = _squared("root mean squared error", "The root of the mean of the squared errors")
    return _of_errors("rmse", name, truth, level, summarise, wording, moments=4, enough=20)


def empirical_se(name: str | None = None, *, level: float = 0.95) -> Reduction:
    """The SD of an estimator, with rsimsum's normal-theory SE. `sd` drops that assumption."""

    def summarise(level: float, x: np.ndarray) -> Summary:
        return _intervals.square_root(_intervals.normal_variance(level, x))

    wording = Wording(
        "The true standard error of {q}: its SD between replicates",
        "The sample SD s; SE = s/√(2({n} − 1)), with the chi-squared interval",
        "{n} − 1",
        "The draws are normal; otherwise use sd",
        "It measures precision, and says nothing of bias",
    )
    return reduction("empirical_se", name, level, on_draws(summarise, wording, moments=4))


def _standard_errors(sample: Sample, se: str) -> xr.DataArray:
    errors = sample.quantity(se)
    if (errors < 0).any():
        raise UsageError(f"{se!r} holds negative values, so it is not a standard error.")
    return errors


def model_se(name: str | None = None, *, se: str, level: float = 0.95) -> Reduction:
    """The root mean square of the standard errors `se` that the estimator reported."""

    def summarise(level: float, errors: np.ndarray) -> Summary:
        return _intervals.square_root(_intervals.positive_mean(level, errors**2))

    def recipe(sample: Sample, name: str) -> Recipe:
        sample.quantity(name)
        wording = Wording(
            f"The root of the expected square of {se}, the standard error reported for {{q}}",
            "The root mean square, with a delta-method SE and a t interval on the log scale",
            validity=FINITE_KURTOSIS,
            boundary="It is what the method claims: only the empirical SE shows whether that is right",
        )
        return Recipe([_standard_errors(sample, se)], summarise, wording, moments=4, enough=20)

    return reduction("model_se", name, level, recipe, se=se)


def _wald(
    sample: Sample, name: str, centre: xr.DataArray, se: str, nominal: float, df: Any
) -> tuple[list[xr.DataArray], str]:
    """The draws, the value to compare them with and the margin; and the interval in words."""
    draws = sample.quantity(name)
    degrees = xr.DataArray(np.inf) if df is None else sample.value("df", df, draws)
    margin = xr.apply_ufunc(special.stdtrit, degrees, (1 + nominal) / 2) * _standard_errors(sample, se)
    family = "normal" if df is None else f"t({_named(df)})"
    return [draws, centre, margin], f"the {family} {nominal * 100:g}% interval from {{q}} and {se}"


def _share(columns: list[xr.DataArray], hit: Callable[..., np.ndarray], wording: Wording) -> Recipe:
    def summarise(level: float, *arrays: np.ndarray) -> Summary:
        return _intervals.proportion(level, hit(*arrays))

    return Recipe(columns, summarise, wording, moments=0, watched=hit)


def coverage(
    name: str | None = None,
    *,
    truth: Any,
    se: str | None = None,
    bounds: tuple[str, str] | None = None,
    nominal: float = 0.95,
    df: Any = None,
    level: float = 0.95,
) -> Reduction:
    """How often the estimator's own interval holds the truth.

    The interval is the quantities `bounds`, or the draw ± `se` times the normal quantile for `nominal`
    (Student's, given `df`).
    """
    nominal = real_number("nominal", nominal, above=0, below=1)
    if (se is None) == (bounds is None) or (bounds is not None and len(bounds) != 2):
        raise UsageError("coverage needs either se=NAME or bounds=[LOW, HIGH].")

    def recipe(sample: Sample, name: str) -> Recipe:
        true = sample.value("truth", truth, sample.quantity(name))
        hit: Callable[..., np.ndarray]
        if bounds is not None:
            columns, interval = (
                [*map(sample.quantity, bounds), true],
                f"the interval from {bounds[0]} to {bounds[1]}",
            )
            hit = lambda low, high, t: (low <= t) & (t <= high)  # noqa: E731
        else:
            columns, interval = _wald(sample, name, true, str(se), nominal, df)
            hit = lambda x, t, margin: np.abs(x - t) <= margin  # noqa: E731
        wording = Wording(
            f"The probability that {interval} holds the truth, which is {_named(truth)}",
            f"The share of replicates; {WILSON}",
            boundary="Right coverage can hide a bias behind an SE that is too large",
        )
        return _share(columns, hit, wording)

    return reduction(
        "coverage", name, level, recipe, truth=truth, se=se, bounds=bounds, nominal=nominal, df=df
    )


def power(
    name: str | None = None,
    *,
    se: str,
    null: Any = 0.0,
    alpha: float = 0.05,
    df: Any = None,
    level: float = 0.95,
) -> Reduction:
    """How often a two-sided Wald test at size `alpha` rejects `null`."""
    alpha = real_number("alpha", alpha, above=0, below=1)

    def recipe(sample: Sample, name: str) -> Recipe:
        columns, interval = _wald(
            sample, name, sample.value("null", null, sample.quantity(name)), se, 1 - alpha, df
        )
        wording = Wording(
            f"The probability that {interval} excludes {_named(null)}",
            f"The share of replicates; {WILSON}",
            boundary="Power counts only if the test keeps its size where the null is true",
        )
        return _share(columns, lambda x, centre, margin: np.abs(x - centre) > margin, wording)

    return reduction("power", name, level, recipe, se=se, null=null, alpha=alpha, df=df)
