"""Estimates, axes and numbers in English, for figures, tables and the terminal."""

from collections.abc import Mapping, Sequence

import numpy as np

from rfx.reduce._estimate import Estimate

# What each kind of reduction is called, and how that joins the quantity.
_KINDS = {
    "mean": ("mean", " "),
    "median": ("median", " "),
    "interquartile_mean": ("interquartile mean", " of "),
    "clustered_mean": ("mean", " "),
    "sequence_mean": ("mean", " "),
    "controlled_mean": ("controlled mean", " of "),
    "importance_mean": ("weighted mean", " of "),
    "selected": ("tuned mean", " "),
    "sd": ("SD", " of "),
    "mse": ("MSE", " of "),
    "rmse": ("RMSE", " of "),
    "empirical_se": ("empirical SE", " of "),
    "model_se": ("model SE", " of "),
    "proportion": ("probability", " of "),
    "difference": ("difference", " in "),
    "precision_gain": ("precision gain (%)", " of "),
}
_AXES = {
    "features.kind": "feature map",
    "data.kind": "data set",
    "n_train": "training rows",
    "n_test": "test rows",
}
_KINDS_OF_MAP = {"fourier": "Fourier", "relu": "ReLU"}


def _is_renamed(estimate: Estimate) -> bool:
    return not estimate.reduction.label.startswith(estimate.reduction.kind)


def reduction_words(estimate: Estimate) -> str:
    reduction = estimate.reduction
    if reduction.kind == "quantile" and not _is_renamed(estimate):
        return f"{100 * reduction.options['q']:g}% quantile"
    if reduction.kind == "exponent" and not _is_renamed(estimate):
        return "exponent"
    is_usual = reduction.label in (reduction.kind, f"selected_{reduction.options.get('how')}")
    if is_usual and reduction.kind in _KINDS:
        return _KINDS[reduction.kind][0]
    return reduction.label if _is_renamed(estimate) else reduction.label.replace("_", " ")


def quantity_words(estimate: Estimate) -> str:
    return estimate.label.replace("_", " ") if estimate.label == estimate.quantity else estimate.label


def estimate_words(estimate: Estimate) -> str:
    """Such as "median test loss" or "bias of the slope"."""
    how, what, options = reduction_words(estimate), quantity_words(estimate), estimate.reduction.options
    if _is_renamed(estimate):
        return f"{what} ({how})"
    words = how + _KINDS.get(estimate.reduction.kind, ("", " of "))[1] + what
    if isinstance(against := options.get("against"), Mapping):
        return f"{words} from {settings_words(against)}"
    if along := options.get("along"):
        return f"{words} along {axis_words(along)}"
    if other := options.get("other") or options.get("to"):
        return f"{words} {'to' if 'to' in options else 'from'} {str(other).replace('_', ' ')}"
    return words


def common_words(estimates: Sequence[Estimate]) -> str:
    """What several estimates have in common, for the axis that they share."""
    if len({estimate_words(one) for one in estimates}) == 1:
        return estimate_words(estimates[0])
    shared = ({words(one) for one in estimates} for words in (reduction_words, quantity_words))
    return " ".join(names.pop() for names in shared if len(names) == 1)


def distinct_words(estimates: Sequence[Estimate]) -> list[str]:
    """What tells each of them apart."""
    varied = [words for words in (quantity_words, reduction_words) if len(set(map(words, estimates))) > 1]
    return [", ".join(words(one) for words in varied) for one in estimates]


def axis_words(axis: str) -> str:
    return _AXES.get(axis) or axis.removeprefix("features.").removeprefix("data.").replace("_", " ")


def value_words(axis: str, value: object) -> str:
    if isinstance(value, float):
        return f"{value:.0f}" if value % 1 == 0 and abs(value) < 1e7 else f"{value:.4g}".replace("e-0", "e-")
    return _KINDS_OF_MAP.get(str(value), str(value)) if axis == "features.kind" else str(value)


def settings_words(settings: Mapping[str, object]) -> str:
    """A label that is text speaks for itself. A number needs its axis."""
    return ", ".join(
        value_words(axis, value)
        if isinstance(value, str)
        else f"{axis_words(axis)} = {value_words(axis, value)}"
        for axis, value in settings.items()
    )


def rounded(value: float, se: float) -> tuple[str, str, int]:
    """The SE to two digits and the value to the same place; and a power of ten that multiplies both."""
    has_se = np.isfinite(se) and se > abs(value) * 1e-9
    size = max(abs(value), se if has_se else 0)
    if not np.isfinite(value) or not size:
        return f"{value + 0.0:g}", f"{se:.2g}", 0
    power = 0 if 1e-4 <= size < 1e6 and not (has_se and se >= 1e4) else int(np.floor(np.log10(size)))
    value, se = (float(np.longdouble(number) / np.longdouble(10) ** power) for number in (value, se))
    if not has_se:
        return f"{value:.6g}", f"{se:.2g}", power
    places = 1 - int(np.floor(np.log10(float(f"{se:.2g}"))))
    value, se = (round(number, places) + 0.0 for number in (value, se))
    return f"{value:.{max(0, places)}f}", f"{se:.{max(0, places)}f}", power


def with_se(value: float, se: float) -> str:
    if np.isnan(value):
        return "NaN"
    first, second, power = rounded(value, se)
    return f"({first} ± {second})e{power}" if power else f"{first} ± {second}"
