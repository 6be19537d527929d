"""How time and memory grow, and whether large runs stay within their bounds."""

import argparse
import resource
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import jax
import measure
import numpy as np
from measure import Engine, alone, duration

import rfx
from rfx.trials import double_descent, plugin_bias


def descent(n: int, widths: Any, replicates: int, n_test: int = 1000, **options: Any) -> Engine:
    params = {
        "n_train": n,
        "n_test": n_test,
        "features": {"kind": "fourier", "lengthscale": 5.0},
        "kernel_limit": False,
    }
    return Engine(
        double_descent.trial,
        replicates,
        grid={"width": widths},
        params=params,
        data=rfx.data.fashion_mnist(measure.FASHION),
        **options,
    )


def descent_row(name: str, n: int, widths: str, replicates: int) -> list[str]:
    engine = descent(n, widths, replicates)
    return [
        name,
        duration(engine() * replicates),
        f"{engine.compile_seconds:.1f} s",
        f"{measure.peak_megabytes():.0f} MB",
    ]


def batch_row(replicates: int) -> list[str]:
    engine = Engine(plugin_bias.trial, replicates, grid={"batch": [10_000]}, memory="1GB")
    return [
        f"{replicates:,} replicates of batch 10,000, memory=1GB",
        duration(engine() * replicates),
        f"{engine.compile_seconds:.1f} s",
        f"{measure.peak_megabytes():.0f} MB",
    ]


def many_cells_row() -> list[str]:
    def trial(rng: rfx.Streams, *, n: int) -> dict[str, jax.Array]:
        return {"mean": jax.random.uniform(rng["data"], (n,)).mean()}

    elapsed = measure.seconds(lambda: rfx.sweep(trial, grid={"n": "1..1000"}, replicates=1, seed=0))
    return ["1,000 values of a static axis", "", duration(elapsed), f"{measure.peak_megabytes():.0f} MB"]


def loading_row() -> list[str]:
    with tempfile.TemporaryDirectory() as folder:
        rfx.sweep(
            plugin_bias.trial,
            grid={"batch": [4]},
            replicates=100_000,
            block_size=10,
            seed=0,
            out=folder,
            progress=False,
        )
        return [
            "loading 10,000 blocks",
            duration(measure.seconds(lambda: rfx.load(folder))),
            "",
            f"{measure.peak_megabytes():.0f} MB",
        ]


def reducing_row(bootstrap: bool) -> list[str]:
    x, reduce = np.random.default_rng(0).normal(size=1_000_000), rfx.reduce
    reductions = (
        [reduce.statistic(np.mean)]
        if bootstrap
        else [
            reduce.mean(),
            reduce.median(),
            reduce.variance(),
            reduce.mse(truth=0),
            reduce.interquartile_mean(),
            reduce.sequence_mean(),
        ]
    )
    name = "a million draws: " + ("a bootstrap of 999 resamples" if bootstrap else "six reductions")
    return [
        name,
        duration(measure.seconds(lambda: [one.apply(x) for one in reductions])),
        "",
        f"{measure.peak_megabytes():.0f} MB",
    ]


ROWS = [
    (descent_row, "n = 200, 40 widths to 4,000, 8 replicates", 200, "logrange(10,4000,40)", 8),
    (descent_row, "ten times the widths", 200, "logrange(10,4000,400)", 8),
    (descent_row, "ten times the largest width", 200, "logrange(10,40000,40)", 8),
    (descent_row, "ten times the rows", 2000, "logrange(10,4000,40)", 8),
    (descent_row, "ten times the replicates", 200, "logrange(10,4000,40)", 80),
    (batch_row, 100_000),
    (batch_row, 1_000_000),
    (many_cells_row,),
    (loading_row,),
    (reducing_row, False),
    (reducing_row, True),
]


def paper_scale(out: str) -> None:
    """Time the whole of experiments/belkin_2019.py, counting only the operations that its fits need."""
    if Path(out).exists():
        sys.exit(f"{out} exists, and a resumed run would not be timed fairly: choose another folder.")
    script = Path(__file__).resolve().parents[1] / "experiments" / "belkin_2019.py"
    arguments = ["--data=fashion_mnist", f"--idx={measure.FASHION}", "--memory=8GB", f"--out={out}"]
    rate = measure.product_rate()
    elapsed = measure.seconds(lambda: subprocess.run([sys.executable, script, *arguments], check=True))
    rate = max(rate, measure.product_rate())
    n, widths = 10_000, rfx.load(out).draws.width.values
    features, grams = 2 * 2 * n * 784 * (widths[-1] + n), n * n * widths[-1]  # the kernel limit's too
    # One QR, and a Cholesky factorisation for each wide fit and for the limit.
    factorisations = (4 + np.sum(widths > n) + 1) * n**3 / 3
    achieved = (features + grams + factorisations + 2 * 2 * 10 * n * widths.sum()) / elapsed
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024 / 1e9
    print(
        f"{elapsed:.0f} s, {peak:.1f} GB, {achieved / 1e9:.0f} GFLOP/s: {achieved / rate:.0%} of "
        f"{rate / 1e9:.0f}"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--paper",
        metavar="OUT",
        help="run the paper-scale figure instead, into this folder",
    )
    options = parser.parse_args()
    print(measure.hardware(), end="\n\n")
    if options.paper:
        paper_scale(options.paper)
    else:
        measure.print_table(["Workload", "Time", "Compile", "Peak memory"], (alone(*row) for row in ROWS))
