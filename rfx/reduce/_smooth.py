"""Smooth functions of means, and control variates."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from rfx._errors import UsageError, check_choice
from rfx._files import plain
from rfx.contract.contract import Wording
from rfx.reduce import _intervals
from rfx.reduce._basic import FINITE_VARIANCE
from rfx.reduce._intervals import Summary
from rfx.reduce._reduction import Recipe, Reduction, reduction
from rfx.reduce._sample import Sample

_CORRECTIONS = {
    "none": "The function of the sample means",
    "second_order": "The function of the sample means, less half its curvature times their covariance",
    "jackknife": "The jackknife of the function of the sample means",
}
_STEP = 0.03  # of a standard error, for central differences


def function_of_mean(
    function: Callable[..., np.ndarray],
    name: str | None = None,
    *,
    others: Sequence[str] = (),
    correction: str = "none",
    level: float = 0.95,
) -> Reduction:
    """function(E[name], *E[others]), with a delta-method SE. `function` works elementwise on NumPy arrays.

    `correction` removes the plug-in bias of order 1/n: "none", "second_order" or "jackknife".
    """
    if not callable(function):
        raise UsageError(f"function_of_mean takes the function first and then the name, not {function!r}.")
    check_choice("correction", correction, _CORRECTIONS)
    others = [others] if isinstance(others, str) else list(others)
    target = f"{plain(function)} of the expected value of {', '.join(['{q}', *others])}"
    suffix = "_".join([getattr(function, "__name__", "").strip("<>"), *[correction] * (correction != "none")])
    recipe = _smooth(function, others, correction, target)
    return reduction(
        "function_of_mean",
        name,
        level,
        recipe,
        suffix,
        function=function,
        others=others,
        correction=correction,
    )


def ratio(name: str | None = None, *, to: str, level: float = 0.95) -> Reduction:
    """E[name]/E[to]: for instance one stream's share of a variance from `rfx.variance_components`."""
    recipe = _smooth(np.divide, [to], "none", f"The expected value of {{q}} over that of {to}")
    return reduction("ratio", name, level, recipe, to=to)


def _smooth(
    function: Callable[..., np.ndarray], others: list[str], correction: str, target: str
) -> Callable[[Sample, str], Recipe]:
    def at(point: np.ndarray) -> np.ndarray:
        value = np.asarray(function(*point))
        if value.dtype != np.float64 or value.shape != point.shape[1:]:
            raise UsageError(
                "The function must work elementwise in float64: write it with NumPy, not jax.numpy."
            )
        return value

    def summarise(level: float, *columns: np.ndarray) -> Summary:
        count = columns[0].shape[1]
        means = np.stack([column.mean(axis=1) for column in columns])
        deviations = np.stack(columns) - means[..., None]
        plug_in = at(means)
        if count < 2:
            return _intervals.student(plug_in, plug_in * np.nan, 0, level)
        # Differences along the axes of the means' own error ellipse give gradient and curvature at once.
        axes = np.asarray(np.linalg.qr(deviations.transpose(1, 2, 0), mode="r")).transpose(1, 2, 0) / np.sqrt(
            count * (count - 1)
        )
        up, down = (np.stack([at(means + sign * _STEP * axis) for axis in axes]) for sign in (1, -1))
        se = np.linalg.norm(up - down, axis=0) / (2 * _STEP)
        bias = np.zeros_like(plug_in)
        if correction == "second_order":
            bias = np.sum(up + down - 2 * plug_in, axis=0) / (2 * _STEP**2)
        elif correction == "jackknife":
            bias = (count - 1) * np.mean(
                at(means[..., None] - deviations / (count - 1)) - plug_in[:, None], axis=1
            )
        details = {} if correction == "none" else {"plug_in": plug_in}
        return _intervals.student(plug_in - bias, se, count - 1, level, **details)

    wording = Wording(
        target,
        f"{_CORRECTIONS[correction]}; delta-method SE, with Student's t interval",
        validity="Their variance is finite, and the function is nearly linear within a few SEs of the means",
        boundary="It is not the mean of the function. "
        + ("It has a bias of order 1/{n}" if correction == "none" else "Removing bias can raise the MSE"),
    )
    return lambda sample, name: Recipe(
        [*map(sample.quantity, [name, *others])], summarise, wording, enough=20
    )


def controlled_mean(
    name: str | None = None, *, control: str, control_mean: Any, level: float = 0.95
) -> Reduction:
    """The mean, less what a regression on a quantity of known mean explains of its error."""

    def summarise(level: float, x: np.ndarray, offsets: np.ndarray) -> Summary:
        count, miss = x.shape[1], offsets.mean(axis=1)
        centred = offsets - miss[:, None]
        squares = np.sum(centred**2, axis=1)
        slope = np.sum(centred * (x - x.mean(axis=1, keepdims=True)), axis=1) / squares
        noise = _intervals.sd_of(x - slope[:, None] * centred) ** 2 * (count - 1) / np.float64(count - 2)
        se = np.sqrt(noise * (1 / count + miss**2 / squares))
        gain = _intervals.sd_of(x) ** 2 / noise
        return _intervals.student(
            x.mean(axis=1) - slope * miss, se, count - 2, level, slope=slope, variance_ratio=gain
        )

    def recipe(sample: Sample, name: str) -> Recipe:
        draws = sample.quantity(name)
        wording = Wording(
            "The expected value of {q}",
            f"The regression estimate with {control} as control variate, with its t interval",
            "{n}, and {n} − 2 for the residual variance",
            f"{FINITE_VARIANCE}. The stated mean of {control} is exact",
            "An error in the control's mean becomes a bias that the SE does not show",
        )
        offsets = sample.quantity(control) - sample.value("control_mean", control_mean, draws)
        return Recipe([draws, offsets], summarise, wording, enough=20)

    return reduction("controlled_mean", name, level, recipe, control=control, control_mean=control_mean)
