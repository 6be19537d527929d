"""The loss of one-pass SGD against compute, at each width, on power-law random features.

Paquette, Paquette, Xiao and Pennington (2024), "4+3 phases of compute-optimal neural scaling laws",
arXiv 2405.15074. With α = 0.75 and β = 0.25, the target is hard enough that the noise of SGD does not matter,
and the lower envelope of the curves falls as compute^−(2α + 2β − 1)/(2α + 1).

Departures: the widths are far smaller, the batch is 4, and the data has one dimension for all widths. The
theory is the exact recursion given each replicate's features, not the paper's deterministic equivalent. The
envelope's slope is the predicted one, and its height is set to touch the curves.
"""

import _common
import numpy as np
from matplotlib.figure import Figure

import rfx
from rfx.trials import scaling_laws

ALPHA, BETA = 0.75, 0.25

if __name__ == "__main__":
    options = _common.parser(__doc__, "paquette_2024").parse_args()
    out = _common.folder(options)
    widths, rows = (2 ** np.arange(3, 6), 2 ** np.arange(2, 11))
    if not options.quick:
        widths, rows = (2 ** np.arange(4, 10), 2 ** np.arange(2, 16))
    run = rfx.sweep(
        scaling_laws.trial,
        data=rfx.data.power_law(dim=4 * widths[-1], decay=2 * ALPHA, target_decay=2 * (ALPHA + BETA)),
        grid={"width": widths, "rows": rows},
        params={"budgets": [1000]},
        replicates=10 if options.quick else 24,
        seed=options.seed,
        out=out,
    )
    loss, exact = (run.estimate(rfx.reduce.mean(name)) for name in ("loss", "exact_loss"))

    figure = Figure(figsize=(8, 4.5), layout="constrained")
    axes = figure.subplots()
    for width in widths:
        value, low, high = (part.sel(width=width) for part in (loss.value, loss.low, loss.high))
        bars = [value - low, high - value]
        axes.errorbar(width * rows, value, bars, fmt="o", markersize=3, label=f"width {width}")
        (line,) = axes.plot(width * rows, exact.value.sel(width=width), color="black", linewidth=0.7)
    line.set_label("exact recursion")
    compute, slope = exact.value.width * exact.value.rows, float(run.theory.compute_exponent.mean())
    late = exact.value.where(compute >= widths[0] ** (1 + 2 * ALPHA))
    ends = np.array([compute.min(), compute.max()], float)
    envelope = float((late / compute**slope).min()) * ends**slope
    axes.plot(ends, envelope, "--", color="grey", label=f"predicted slope, {slope:.2f}")
    axes.set(
        xscale="log", yscale="log", xlabel="compute (width × rows)", ylabel="mean loss, with 95% intervals"
    )
    axes.legend(loc="center left", bbox_to_anchor=(1, 0.5))
    rfx.plot.save(figure, out / "figure")
    print(loss, f"\nWrote {out / 'figure.png'} and {out / 'figure.pdf'}", sep="\n")
