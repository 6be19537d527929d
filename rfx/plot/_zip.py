"""The zip plot of Morris, White and Crowther (2019): intervals ranked by distance from the truth."""

from collections.abc import Sequence
from typing import NamedTuple

import matplotlib as mpl
import numpy as np
from matplotlib.figure import Figure

from rfx.plot._page import finish, new_page
from rfx.plot._style import COLOURS, settings

_MOST_PANELS, _MOST_INTERVALS = 24, 2000


class Zip(NamedTuple):
    title: str
    errors: np.ndarray  # estimate − truth
    margins: np.ndarray
    coverage: tuple[float, float, float]  # value, low, high


def zip_plot(groups: Sequence[Zip], nominal: float, level: float) -> Figure:
    count = min(len(groups), _MOST_PANELS)
    columns = count if count <= 3 else 2 if count == 4 else 3 if count <= 12 else 4
    with mpl.rc_context(rc := settings()):
        figure = new_page(rc, rows := -(-count // columns), columns, None, None)
        grid = figure.add_gridspec(rows, columns)
        all_axes = [figure.add_subplot(grid[place]) for place in range(count)]
        for axes, (title, errors, margins, (value, low, high)) in zip(all_axes, groups, strict=False):
            usable = np.isfinite(errors) & np.isfinite(margins)
            errors, margins = errors[usable], margins[usable]
            order = np.argsort(np.abs(errors) / np.maximum(margins, 1e-150))
            ranks = np.linspace(0, len(order) - 1, min(len(order), _MOST_INTERVALS)).round().astype(int)
            errors, margins = errors[order[ranks]], margins[order[ranks]]
            colours = np.where(np.abs(errors) <= margins, COLOURS[5], COLOURS[1])
            axes.hlines(
                100 * (ranks + 0.5) / max(len(order), 1),
                errors - margins,
                errors + margins,
                colors=list(colours),
                linewidth=0.6,
                rasterized=True,
            )
            axes.axvline(0, color="black", linewidth=0.8)
            axes.axhline(100 * nominal, color="black", linewidth=0.8, linestyle="--")
            if np.isfinite(value):
                axes.axhspan(100 * low, 100 * high, color="grey", alpha=0.35, linewidth=0, zorder=3)
            covered = (
                f"covers {value:.1%} of {len(usable):,}"
                if usable.all()
                else f"{(~usable).sum()} of {len(usable):,} are not finite"
            )
            axes.set(
                title=f"{title}\n{covered}".strip(),
                xlabel="interval − truth",
                ylabel="centile of |error| / SE",
                ylim=(0, 100),
            )
            axes.sharex(all_axes[0])
            axes.locator_params(axis="x", nbins=6)
        all_axes[0].autoscale(axis="x")
        notes = [
            f"Each line is one replicate's {nominal * 100:g}% interval: blue holds the truth and orange "
            f"misses it. Dashed: the nominal coverage. Grey band: the {level * 100:g}% Monte Carlo interval "
            "for the true coverage."
        ]
        notes += [f"The first {_MOST_PANELS} of {len(groups)} groups are drawn."] * (
            len(groups) > _MOST_PANELS
        )
        notes += [f"At most {_MOST_INTERVALS:,} evenly ranked intervals are drawn."] * any(
            len(g.errors) > _MOST_INTERVALS for g in groups
        )
        finish(figure, {}, notes)
    return figure
