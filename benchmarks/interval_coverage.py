"""How often each reduction's 95% interval holds its target, by seeded simulation. Prints the docs' table."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import integrate, signal, stats

from rfx import reduce

STUDIES = 2000
SHAPES = {"normal": stats.norm(2), "skewed": stats.expon(1), "heavy": stats.t(3, 2, 3**-0.5)}  # mean 2, SD 1
COUNTS = (10, 200)


def cases(shape: Any) -> dict[str, tuple[reduce.Reduction, Any]]:
    """Each reduction with its true value, for the draws of `draws`."""
    middle = 2 * integrate.quad(shape.ppf, 0.25, 0.75)[0]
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
        "clustered_mean (5 rows each)": (reduce.clustered_mean("clustered", cluster="cluster"), 4),
        "sequence_mean (AR 0.5)": (reduce.sequence_mean("sequence"), 4),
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

    x, cluster = fresh(), np.arange(count) // 5
    columns = {
        "x": x,
        "y": x + fresh(),
        "apart": 2 * fresh(),
        "size": np.abs(x),
        "one": np.ones(count),
        "hit": x < shape.ppf(0.3),
        "share": x / count,
        "cluster": cluster,
        "clustered": x + fresh(count // 5)[cluster],
        "sequence": signal.lfilter([1], [1, -0.5], fresh(count + 40), axis=0)[40:],
    }
    choices = {"choices": fresh(count, 10), "guide": fresh(count, 10)}
    return lambda quantity: choices if quantity == "choices" else columns


def coverage(shape: Any, count: int) -> dict[str, float]:
    data, shares = draws(shape, count), {}
    for name, (reduction, truth) in cases(shape).items():
        estimate = reduction.apply(data(reduction.quantity))
        shares[name] = float(((estimate.low <= truth) & (truth <= estimate.high)).mean())
    return shares


def table() -> str:
    columns = {
        f"{name}, {count}": coverage(shape, count) for name, shape in SHAPES.items() for count in COUNTS
    }
    rows = [["Reduction", *columns], ["---", *["---:"] * len(columns)]]
    for name in cases(SHAPES["normal"]):
        shares = [column[name] for column in columns.values()]
        rows.append(
            [name, *(f"{100 * share:.1f}" if share >= 0.9 else f"**{100 * share:.1f}**" for share in shares)]
        )
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


if __name__ == "__main__":
    print(table())
