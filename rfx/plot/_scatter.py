"""A panel of some estimates against another."""

from collections.abc import Sequence

import xarray as xr
from matplotlib.axes import Axes

from rfx._errors import check_choice
from rfx.plot._panel import Panel, fields
from rfx.plot._style import Palette, ink
from rfx.reduce._estimate import Estimate
from rfx.reduce._phrases import common_words, distinct_words, estimate_words


def draw_scatter(
    axes: Axes, panel: Panel, estimates: Sequence[Estimate], across: Estimate, palette: Palette
) -> None:
    """Each estimate against `across`, cell by cell, with both intervals."""
    base, names = fields(across, panel.select), distinct_words(estimates)
    for name, estimate, (colour, marker) in zip(names, estimates, palette.assign(names), strict=True):
        table = fields(estimate, panel.select)
        for dim in base.dims:
            check_choice(f"axis of {estimate.quantity}:", dim, table.dims)
        x, y = (
            {field: part[field].transpose(*table.value.dims).values.ravel() for field in part}
            for part in xr.broadcast(base, table)
        )
        axes.hlines(y["value"], x["low"], x["high"], color=colour, linewidth=0.7)
        axes.vlines(x["value"], y["low"], y["high"], color=colour, linewidth=0.7)
        axes.plot(
            x["value"],
            y["value"],
            linestyle="none",
            marker=marker,
            markersize=4,
            color=colour,
            label=name or None,
        )
    centre = float(base.value.mean())
    axes.axline((centre, centre), slope=1, color=ink(), linewidth=0.8, linestyle="--", label="equal")
    axes.set(xlabel=panel.xlabel or estimate_words(across), ylabel=panel.ylabel or common_words(estimates))
