"""A panel that colours one estimate over two axes."""

import numpy as np
import xarray as xr
from matplotlib import colors
from matplotlib.axes import Axes

from rfx._errors import UsageError
from rfx.plot._lines import default_label
from rfx.plot._panel import Panel, fields, is_numeric, natural_scale, selected, set_scale
from rfx.plot._style import plain_ticks
from rfx.reduce._estimate import Estimate


def _edges(centres: np.ndarray, scale: str) -> np.ndarray:
    if scale == "log":
        return np.exp(_edges(np.log(centres), "linear"))
    if len(centres) == 1:
        return centres + np.array([-0.5, 0.5])
    middles = (centres[1:] + centres[:-1]) / 2
    return np.concatenate([[2 * centres[0] - middles[0]], middles, [2 * centres[-1] - middles[-1]]])


def draw_map(axes: Axes, panel: Panel, estimate: Estimate, theory: xr.Dataset) -> list[str]:
    table, (x, y) = fields(estimate, panel.select), (str(panel.x), str(panel.y))
    for axis in (x, y):
        if not is_numeric(table[axis].values):
            raise UsageError(f"A map needs numeric axes, and {axis} is not.")
    rest = {dim: 0 for dim in table.dims if dim not in (x, y)}
    remarks = [f"The map is at {dim} = {table[dim].values[0]}." for dim in rest if table.sizes[dim] > 1]
    table = table.isel(rest).sortby([x, y]).transpose(y, x)
    values = table.value.values
    finite = values[np.isfinite(values)]
    norm: colors.Normalize = colors.Normalize()
    if panel.contour is not None:
        norm = colors.CenteredNorm(panel.contour)
    elif finite.size and finite.min() > 0 and finite.max() > 30 * finite.min():
        norm = colors.LogNorm()
    edges = []
    for which, axis, scale in (("x", x, panel.xscale), ("y", y, panel.yscale)):
        scale = scale or natural_scale(table[axis].values)
        set_scale(axes, which, scale, table[axis].values)
        edges.append(_edges(table[axis].values, scale))
    mesh = axes.pcolormesh(
        *edges, values, norm=norm, cmap="viridis" if panel.contour is None else "RdBu_r", rasterized=True
    )
    bar = axes.figure.colorbar(mesh, ax=axes, label=default_label([estimate]))
    plain_ticks(bar.ax.yaxis)
    if (
        panel.contour is not None
        and min(values.shape) > 1
        and finite.size
        and finite.min() < panel.contour < finite.max()
    ):
        axes.contour(table[x], table[y], values, [panel.contour], colors="black", linewidths=1)
    rows, columns = np.nonzero(table.flagged.values)
    axes.plot(
        table[x].values[columns],
        table[y].values[rows],
        "o",
        markersize=3,
        markerfacecolor="none",
        markeredgecolor="grey",
    )
    for name, label in panel.marks.items():
        if name in theory:
            line = selected(theory[name], panel.select).sortby(y)
            line = line.isel({dim: 0 for dim in line.dims if dim != y})
            axes.plot(
                line.values,
                line[y].values,
                color="#D55E00",
                linewidth=1,
                linestyle="--",
                label=label,
                scalex=False,
                scaley=False,
            )
    axes.set(xlabel=panel.xlabel or x, ylabel=panel.ylabel or y)
    return [*remarks, "Maps show values only: their intervals are in the table of estimates."]
