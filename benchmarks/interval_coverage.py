"""How often each reduction's 95% interval misses its target unannounced. Prints the docs' tables."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import xarray as xr
from scipy import integrate, signal, stats

import rfx
from rfx import reduce
from rfx.engine.precision import next_count, shortfall

STUDIES = 2000
COUNTS = (30, 200)


def standardised(family: Any, *shape: float) -> Any:
    """The distribution with mean 2 and SD 1."""
    mean, sd = family(*shape).mean(), family(*shape).std()
    return family(*shape, loc=2 - mean / sd, scale=1 / sd)


SHAPES = {
    "normal": standardised(stats.norm),
    "gamma 2": standardised(stats.gamma, 2),
    "gamma 0.5": standardised(stats.gamma, 0.5),
    "lognormal 0.5": standardised(stats.lognorm, 0.5),
    "lognormal 1": standardised(stats.lognorm, 1),
    "t 6": standardised(stats.t, 6),
    "t 3": standardised(stats.t, 3),
}


class Shares(NamedTuple):
    missed: float
    silent: float  # missed, with no warning
    warned: float


def cases(shape: Any) -> dict[str, tuple[reduce.Reduction, Any]]:
    """Each reduction with its true value, for the draws of `draws`."""
    middle = 2 * integrate.quad(shape.ppf, 0.25, 0.75)[0]
    below_zero = integrate.quad(shape.cdf, -np.inf, 0)[0]
    within = shape.cdf(2 + 1.959964) - shape.cdf(2 - 1.959964)
    return {
        "mean": (reduce.mean("x"), 2),
        "bias": (reduce.bias("x", truth=1.5), 0.5),
        "relative_bias": (reduce.relative_bias("x", truth=1.6), 0.25),
        "median": (reduce.median("x"), shape.median()),
        "quantile (0.9)": (reduce.quantile("x", q=0.9), shape.ppf(0.9)),
        "interquartile_mean": (reduce.interquartile_mean("x"), middle),
        "variance": (reduce.variance("x"), 1),
        "sd": (reduce.sd("x"), 1),
        "empirical_se": (reduce.empirical_se("x"), 1),
        "mse": (reduce.mse("x", truth=2), 1),
        "rmse": (reduce.rmse("x", truth=2), 1),
        "model_se": (reduce.model_se("x", se="size"), 5**0.5),
        "proportion (0.3)": (reduce.proportion("hit"), 0.3),
        "coverage": (reduce.coverage("x", se="one", truth=2), within),
        "power": (reduce.power("x", se="one"), shape.sf(1.959964) + shape.cdf(-1.959964)),
        "precision_gain": (reduce.precision_gain("x", other="y"), 100),
        "difference, paired": (reduce.difference("x", other="y", paired=True), -2),
        "difference, Welch": (reduce.difference("x", other="apart"), -2),
        "function_of_mean (exp)": (reduce.function_of_mean(np.exp, "x"), np.exp(2)),
        "function_of_mean, second order": (
            reduce.function_of_mean(np.exp, "x", correction="second_order"),
            np.exp(2),
        ),
        "function_of_mean, jackknife": (
            reduce.function_of_mean(np.exp, "x", correction="jackknife"),
            np.exp(2),
        ),
        "ratio": (reduce.ratio("x", to="y"), 0.5),
        "controlled_mean": (reduce.controlled_mean("y", control="x", control_mean=2), 4),
        "controlled_mean, two controls": (
            reduce.controlled_mean("sum", control=["x", "apart"], control_mean=[2, 4]),
            8,
        ),
        "importance_mean": (reduce.importance_mean("x", log_weights="tilt"), 2),
        "importance_mean, normalised": (reduce.importance_mean("x", log_weights="tilt", normalise=True), 2),
        "log_mean_exp": (reduce.log_mean_exp("log_size"), math.log(2 + 2 * below_zero)),
        "clustered_mean (3 rows a cluster)": (reduce.clustered_mean("clustered", cluster="cluster"), 4),
        "sequence_mean (AR 0.5)": (reduce.sequence_mean("sequence"), 4),
        "sequence_mean (independent)": (reduce.sequence_mean("x"), 2),
        "exponent (3 sizes)": (reduce.exponent("curve", along="size"), -0.5),
        "statistic (mean)": (reduce.statistic(np.add.reduce, "share", resamples=199), 2),
        **{
            f"selected, {how}": (
                reduce.selected(
                    "choices", over="axis_2", by="choices" if how != "within" else "guide", how=how
                ),
                2,
            )
            for how in ("within", "split", "pooled")
        },
    }


def draws(shape: Any, count: int, studies: int = STUDIES) -> Callable[[str], dict[str, np.ndarray]]:
    """Replicates along the first axis, and independent studies along the second."""
    random = np.random.default_rng(count)

    def fresh(rows: int = count, *more: int) -> np.ndarray:
        return shape.rvs((rows, studies, *more), random_state=random)

    x, cluster = fresh(), np.arange(3 * count) // 3
    columns = {
        "x": x,
        "y": x + fresh(),
        "apart": 2 * fresh(),
        "size": np.abs(x),
        "one": np.ones(count),
        "hit": x < shape.ppf(0.3),
        "share": x / count,
        "sequence": signal.lfilter([1], [1, -0.5], fresh(count + 40), axis=0)[40:],
    }
    columns["sum"] = columns["y"] + columns["apart"]
    columns["tilt"] = random.normal(-1 / 8, 1 / 2, x.shape)  # weights of mean 1
    columns["log_size"] = np.log(np.abs(x))
    choices = {"choices": fresh(count, 10), "guide": fresh(count, 10)}
    apart = {
        "choices": choices,
        "clustered": {"cluster": cluster, "clustered": fresh(3 * count) + x[cluster]},
    }
    sizes = np.array([1, 4, 16])
    curve = (x[..., None] + fresh(count, len(sizes))) / np.sqrt(sizes)
    apart["curve"] = xr.Dataset({"curve": (("replicate", "study", "size"), curve)}, {"size": sizes})
    return lambda quantity: apart.get(quantity, columns)


def shares(shape: Any, count: int, studies: int = STUDIES) -> dict[str, Shares]:
    data, found = draws(shape, count, studies), {}
    for name, (reduction, truth) in cases(shape).items():
        estimate = reduction.apply(data(reduction.quantity))
        missed = ~((estimate.low <= truth) & (truth <= estimate.high)).values
        warned = estimate.warning.values != ""
        found[name] = Shares(missed.mean(), (missed & ~warned).mean(), warned.mean())
    return found


def study() -> dict[int, dict[str, dict[str, Shares]]]:
    return {count: {name: shares(shape, count) for name, shape in SHAPES.items()} for count in COUNTS}


def table(columns: dict[str, dict[str, Shares]]) -> str:
    rows = [["Reduction", "False alarms", *columns], ["---", *["---:"] * (len(columns) + 1)]]
    for name, normal in columns["normal"].items():
        entries = [
            f"{100 * column[name].silent:.1f} ({100 * column[name].missed:.0f})"
            for column in columns.values()
        ]
        rows.append([name, f"{100 * normal.warned:.1f}", *entries])
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def band_coverage(shape: Any, count: int, name: str, studies: int = 1000) -> tuple[float, float]:
    """How often pointwise intervals, and then a band, hold at all 20 cells of a curve."""
    noise = shape.rvs((count, studies, 20), random_state=np.random.default_rng(count))
    curves = noise.copy()
    for cell in range(1, 20):  # a cell repeats its neighbour's draw four times in five
        repeats = np.random.default_rng(cell).random((count, studies)) < 0.8
        curves[..., cell] = np.where(repeats, curves[..., cell - 1], noise[..., cell])
    reduction, truth = cases(shape)[name]
    estimates = (reduction.apply(curves, simultaneous=axes) for axes in ((), "axis_2"))
    pointwise, band = (float(((e.low <= truth) & (truth <= e.high)).all("axis_2").mean()) for e in estimates)
    return pointwise, band


def stopped_coverage(
    draw: Callable[[tuple[int, int]], np.ndarray], until: rfx.Precision, truth: float, studies: int = STUDIES
) -> tuple[float, float]:
    """The coverage where a sweep that began with 10 replicates would stop, and the median count there."""
    values, counts = draw((until.max_replicates, studies)), np.full(studies, 10)
    is_running, covers = np.ones(studies, bool), np.zeros(studies, bool)
    while is_running.any():
        count = counts[is_running].min()
        group = np.flatnonzero(is_running & (counts == count))
        estimate = until.reduction.apply(values[:count, group])
        needed = shortfall(until, estimate)
        covers[group] = (estimate.low <= truth) & (truth <= estimate.high)
        is_running[group] = (needed > 1) & (count < until.max_replicates)
        later = [next_count(count, one, until.max_replicates) for one in needed]
        counts[group] = np.where(is_running[group], later, count)
    return float(covers.mean()), float(np.median(counts))


def rules() -> dict[str, tuple[Callable[[tuple[int, int]], np.ndarray], rfx.Precision, float]]:
    def draws_of(shape: Any) -> Callable[[tuple[int, int]], np.ndarray]:
        return lambda size: shape.rvs(size, random_state=np.random.default_rng(0))

    mean, cap = reduce.mean(), {"max_replicates": 4000}
    return {
        "normal mean, to an SE of 0.2": (draws_of(SHAPES["normal"]), rfx.Precision(mean, se=0.2, **cap), 2),
        "gamma 0.5 mean, to an SE of 0.1": (
            draws_of(SHAPES["gamma 0.5"]),
            rfx.Precision(mean, se=0.1, **cap),
            2,
        ),
        "lognormal 1 mean, to 5%": (
            draws_of(SHAPES["lognormal 1"]),
            rfx.Precision(mean, relative=0.05, **cap),
            2,
        ),
        "proportion of 0.02, to 25%": (
            draws_of(stats.bernoulli(0.02)),
            rfx.Precision(reduce.proportion(), relative=0.25, **cap),
            0.02,
        ),
    }


def other_tables() -> str:
    lines = ["| A curve of 20 cells | Pointwise | Band |", "| --- | ---: | ---: |"]
    for name, shape, count in [
        ("mean", "normal", 30),
        ("mean", "gamma 0.5", 200),
        ("median", "lognormal 1", 200),
    ]:
        pointwise, band = band_coverage(SHAPES[shape], count, name)
        lines.append(f"| {name}, {shape}, {count} replicates | {100 * pointwise:.1f} | {100 * band:.1f} |")
    lines += ["", "| Stopping rule | Coverage | Median count |", "| --- | ---: | ---: |"]
    for name, rule in rules().items():
        share, count = stopped_coverage(*rule)
        lines.append(f"| {name} | {100 * share:.1f} | {count:,.0f} |")
    return "\n".join(lines)


if __name__ == "__main__":
    for count, columns in study().items():
        print(f"## With {count} replicates\n\n{table(columns)}\n")
    print(other_tables())
