"""What all figures share."""

import textwrap
from collections.abc import Sequence
from typing import Any

from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure

# Okabe and Ito's colours, which stay distinct under the common kinds of colour blindness.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#666666")
MARKERS = ("o", "s", "^", "D", "v", "P", "X")
DASHES = ("-", "--", "-.", ":")
SETTINGS: Any = {
    "font.size": 9,
    "axes.titlesize": 9.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.fontsize": 7.5,
    "legend.framealpha": 0.8,
    "legend.edgecolor": "none",
    "lines.linewidth": 1.4,
    "lines.markersize": 3,
    "figure.autolayout": False,
    "figure.constrained_layout.use": False,
    "pdf.fonttype": 42,
    "text.parse_math": False,  # a dollar sign in a user's label is a dollar sign
    "text.usetex": False,
    "axes.formatter.use_mathtext": False,
}
_SUPERSCRIPTS = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")


def new_figure(count: int, columns: int | None, title: str | None) -> tuple[Figure, list[Axes]]:
    columns = columns or (count if count <= 3 else 2 if count == 4 else 3)
    rows = -(-count // columns)
    figure = Figure(figsize=(max(3.7 * columns, 5.2), 2.9 * rows + 0.7), layout="constrained")
    if title:
        figure.suptitle(title, fontsize=10.5)
    return figure, [figure.add_subplot(rows, columns, place + 1) for place in range(count)]


def footnote(figure: Figure, sentences: Sequence[str]) -> None:
    width = int(figure.get_figwidth() * 17.5)
    text = "\n".join(textwrap.fill(sentence, width) for sentence in sentences)
    figure.supxlabel(text, fontsize=7.5, x=0.01, ha="left", color="#333333")
    figure.set_figheight(figure.get_figheight() + 0.12 * text.count("\n"))


def tick_text(value: float, _: Any = None) -> str:
    if value == 0 or 1e-3 <= abs(value) < 1e5:
        return f"{value:g}".replace("-", "−")
    mantissa, exponent = f"{value:.1e}".split("e")
    factor = mantissa.removesuffix(".0").replace("-", "−")
    return {"1": "", "−1": "−"}.get(factor, f"{factor}×") + "10" + str(int(exponent)).translate(_SUPERSCRIPTS)


def plain_ticks(axis: Any) -> None:
    """Log ticks without mathtext, and with more of them labelled where there are few decades."""
    low, high = sorted(axis.get_view_interval())
    if axis.get_scale() == "linear":
        if axis.axis_name == "x" and high >= 1e4:  # long labels would touch
            axis.set_major_locator(ticker.MaxNLocator(4))
        return
    if axis.get_scale() == "log" and high / low < 60:
        steps = (1, 2, 5) if high / low > 12 else (1, 1.5, 2, 3, 5, 7)
        axis.set_major_locator(ticker.LogLocator(subs=steps) if high / low > 4 else ticker.MaxNLocator(5))
    axis.set_major_formatter(ticker.FuncFormatter(tick_text))
    axis.set_minor_formatter(ticker.NullFormatter())
