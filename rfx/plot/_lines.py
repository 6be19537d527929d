"""Panels of curves with bands, of points with error bars, and of one estimate against another."""

import itertools
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import matplotlib as mpl
import numpy as np
import xarray as xr
from matplotlib.axes import Axes

from rfx._errors import UsageError, check_choice
from rfx.plot._panel import Panel, fields, is_numeric, moving_with, natural_scale, selected, set_scale
from rfx.plot._style import COLOURS, DASHES, MARKERS, tick_text
from rfx.reduce._estimate import Estimate

_MOST_MARKED = 35


def _curves(data: Any, x: str | None) -> Iterator[tuple[str, Any]]:
    """One slice along `x` for each combination of the other axes, with its name."""
    others = [dim for dim in data.dims if dim != x]
    for index in itertools.product(*(range(data.sizes[dim]) for dim in others)):
        one = data.isel(dict(zip(others, index, strict=True)))
        labels = [(dim, one[dim].item()) for dim in others if data.sizes[dim] > 1]
        name = ", ".join(_setting(dim, label) for dim, label in labels)
        yield name, one.sortby(x) if x in one.dims and is_numeric(one[x].values) else one


def _setting(axis: str, value: object) -> str:
    return value if isinstance(value, str) else f"{axis.removeprefix('features.')} = {value:g}"


def _names(estimates: Sequence[Estimate]) -> list[str]:
    """What tells the estimates of a panel apart."""
    quantities, reductions = (
        {key(e) for e in estimates} for key in (lambda e: e.quantity, lambda e: e.reduction.label)
    )
    return [
        ", ".join(
            [e.label] * (len(quantities) > 1) + [e.reduction.label.replace("_", " ")] * (len(reductions) > 1)
        )
        for e in estimates
    ]


def default_label(estimates: Sequence[Estimate]) -> str:
    labels, reductions = (
        {e.label for e in estimates},
        {e.reduction.label.replace("_", " ") for e in estimates},
    )
    return " of ".join(names.pop() for names in (reductions, labels) if len(names) == 1)


def draw_lines(
    axes: Axes, panel: Panel, estimates: Sequence[Estimate], limits: Sequence[Estimate], theory: xr.Dataset
) -> list[str]:
    """Draw the panel, and return any remarks for the footnote."""
    tables = [fields(estimate, panel.select) for estimate in estimates]
    dims = [str(dim) for dim in tables[0].value.dims]
    x = (
        panel.x
        if panel.x in dims
        else max(
            dims,
            key=lambda dim: (
                tables[0].sizes[dim] > 1,
                is_numeric(tables[0][dim].values),
                tables[0].sizes[dim],
            ),
            default=None,
        )
    )
    if odd := [
        e.quantity
        for e, table in zip(estimates, tables, strict=True)
        if x is not None and x not in table.dims
    ]:
        raise UsageError(f"{odd[0]!r} has no axis {x!r}, so it needs a panel of its own.")
    labels = tables[0][x].values if x else np.array([""])
    numeric = x is not None and is_numeric(labels)
    remarks, series, colours = [], [], {}
    tied = moving_with(tables[0].drawn, x) if x else {}
    for axis, places in tied.items():
        steps = ", ".join(map(str, tables[0][axis].values[places]))
        remarks.append(f"{axis} moves with {x}: {textwrap.shorten(steps, 150, placeholder=' ...')}.")
    for place, (name, table) in enumerate(zip(_names(estimates), tables, strict=True)):
        curves = [(words, one) for words, one in _curves(table.isel(tied), x) if one.drawn.any()]
        if numeric and len(labels) > 1:  # a line passes over the cells that the grid does not have
            curves = [(words, one.isel({x: one.drawn.values})) for words, one in curves]
        if len(curves) > panel.curves:
            remarks.append(
                f"{panel.curves} of the {len(curves)} curves of {estimates[place].label} are drawn."
            )
            curves = [curves[round(index)] for index in np.linspace(0, len(curves) - 1, panel.curves)]
        series += [
            (", ".join(filter(None, [name, words])), one, place, index, len(curves))
            for index, (words, one) in enumerate(curves)
        ]

    for order, (name, one, place, index, siblings) in enumerate(series):
        slot = index if siblings > 1 and numeric else order
        colour = (
            mpl.colormaps["viridis"](0.9 * index / siblings)
            if siblings > len(COLOURS)
            else COLOURS[slot % len(COLOURS)]
        )
        colours[name] = colour
        value, low, high, flagged = (
            np.atleast_1d(one[field].values) for field in ("value", "low", "high", "flagged")
        )
        style: dict[str, Any] = {
            "color": colour,
            "marker": MARKERS[slot % len(MARKERS)],
            "label": name or ("simulation" if panel.theory else None),
        }
        if numeric and len(labels) > 1:
            at = one[x].values
            style["marker"] = style["marker"] if len(at) <= _MOST_MARKED else None
            axes.plot(at, value, linestyle=DASHES[place % 4 if siblings > 1 else 0], **style)
            axes.fill_between(
                at,
                low,
                high,
                where=np.isfinite(low) & np.isfinite(high),
                color=colour,
                alpha=0.2,
                linewidth=0,
            )
        else:
            at = np.arange(len(labels)) + 0.5 * ((order + 0.5) / len(series) - 0.5)
            axes.vlines(
                at, *np.where(np.isfinite(low) & np.isfinite(high), [low, high], np.nan), color=colour
            )
            axes.plot(at, value, linestyle="none", markersize=4.5, **style)
        axes.plot(
            at[flagged],
            value[flagged],
            "o",
            markersize=6,
            markerfacecolor="none",
            markeredgecolor=colour,
            markeredgewidth=0.7,
        )
        lost = at[flagged & ~np.isfinite(value)]
        axes.plot(
            lost,
            np.full(len(lost), 0.97),
            "x",
            color=colour,
            markersize=6,
            transform=axes.get_xaxis_transform(),
        )

    numeric = numeric and len(labels) > 1
    values = np.concatenate([np.ravel(one.value) for _, one, *_ in series])
    if numeric:
        set_scale(axes, "x", panel.xscale or natural_scale(labels), labels)
    else:
        room = max(10, 50 // len(labels))
        axes.set_xticks(
            range(len(labels)),
            [textwrap.fill(str(label), room, break_long_words=False) for label in labels],
            fontsize=8 if len(labels) < 5 else 7,
            rotation=45 * (len(labels) > 6),
        )
        axes.set_xlim(-0.5, len(labels) - 0.5)
    finite = values[np.isfinite(values)]
    spread = finite.size and finite.min() > 0 and 200 < finite.max() / finite.min() < 1e15
    set_scale(axes, "y", panel.yscale or ("log" if spread else "linear"), values)
    references = [
        (panel.limits[name], e)
        for e in limits
        for name in panel.limits
        if name.removesuffix("?") == e.quantity
    ]
    _draw_references(axes, panel, references, theory, x, labels if not numeric else None, tied, colours)
    if panel.cap and numeric and finite.size:
        _cap(axes, panel.cap, [one for _, one, *_ in series], str(x))
    if panel.ylim:
        axes.set_ylim(*panel.ylim)
    axes.set(
        xlabel=(panel.xlabel if panel.x in (None, x) else None) or " and ".join([x or "", *tied]),
        ylabel=panel.ylabel or default_label(estimates),
    )
    return remarks


def _draw_references(
    axes: Axes,
    panel: Panel,
    limits: Sequence[tuple[str, Estimate]],
    theory: xr.Dataset,
    x: str | None,
    categories: Any,
    tied: Mapping[str, xr.DataArray],
    colours: Mapping[str, object],
) -> None:
    axes.autoscale_view()
    known = [(label, selected(estimate.value, panel.select)) for label, estimate in limits]
    known += [
        (label, selected(theory[name], panel.select))
        for name, label in panel.theory.items()
        if name in theory
    ]
    styles = {
        label: DASHES[(place + bool(limits)) % 4]
        for place, label in enumerate(dict.fromkeys(label for label, _ in known))
    }
    coloured = {label for label, _ in limits}
    for label, array in known:
        # A limit takes the colour of its own curve, where limits differ from curve to curve.
        curves = list(_curves(array.isel(tied, missing_dims="ignore"), x))
        differ = any(not np.array_equal(one, curves[0][1], equal_nan=True) for _, one in curves)
        for name, one in curves:
            if not np.isfinite(one).any():
                continue
            style: dict[str, Any] = {
                "color": colours.get(name, "black") if differ and label in coloured else "black",
                "linewidth": 0.8,
                "linestyle": styles[label],
                "label": label,
            }
            if x not in one.dims:
                axes.axhline(float(one), **style)
            elif categories is not None:
                axes.hlines(
                    one.values, np.arange(len(categories)) - 0.35, np.arange(len(categories)) + 0.35, **style
                )
            else:
                axes.plot(one[x].values, np.where(np.isfinite(one), one, np.nan), **style)
    for name, label in panel.marks.items():
        if name in theory and categories is None:
            places = np.unique(selected(theory[name], panel.select).values)
            for place in places[np.isfinite(places)]:
                axes.axvline(place, color="#777777", linewidth=0.9, linestyle=":", label=label, zorder=0)


def _cap(axes: Axes, cap: float, curves: Sequence[xr.Dataset], x: str) -> None:
    """Let a peak leave the panel, with its height written, so that it does not flatten the rest."""
    top = cap * np.nanmax([curve.value.values[[0, -1]] for curve in curves], initial=0)
    tallest = max(curves, key=lambda curve: np.nanmax(curve.value.values, initial=0))
    if not 0 < top < axes.get_ylim()[1]:
        return
    least = min(
        np.nanmin(np.asarray(line.get_ydata(), float), initial=top)
        for line in axes.lines
        if line.get_transform() == axes.transData
    )
    axes.set_ylim(least / 1.25 if axes.get_yscale() == "log" else min(0, least), top)
    peak = tallest.isel({x: int(np.nanargmax(tallest.value.values))})
    if peak.value > top:
        axes.annotate(
            f"↑ peak {tick_text(float(f'{float(peak.value):.3g}'))}",
            (float(peak[x]), top),
            (7, -9),
            textcoords="offset points",
            ha="left",
            fontsize=7.5,
        )


def draw_scatter(axes: Axes, panel: Panel, estimates: Sequence[Estimate], across: Estimate) -> None:
    """Each estimate against `across`, cell by cell, with both intervals."""
    base = fields(across, panel.select)
    for place, (name, estimate) in enumerate(zip(_names(estimates), estimates, strict=True)):
        table = fields(estimate, panel.select)
        for dim in base.dims:
            check_choice(f"axis of {estimate.quantity}:", dim, table.dims)
        x, y = (
            {field: part[field].transpose(*table.value.dims).values.ravel() for field in part}
            for part in xr.broadcast(base, table)
        )
        colour = COLOURS[place % len(COLOURS)]
        axes.hlines(y["value"], x["low"], x["high"], color=colour, linewidth=0.7)
        axes.vlines(x["value"], y["low"], y["high"], color=colour, linewidth=0.7)
        axes.plot(
            x["value"],
            y["value"],
            linestyle="none",
            marker=MARKERS[place % len(MARKERS)],
            markersize=4,
            color=colour,
            label=name or None,
        )
    centre = float(base.value.mean())
    axes.axline((centre, centre), slope=1, color="black", linewidth=0.8, linestyle="--", label="equal")
    axes.set(xlabel=panel.xlabel or default_label([across]), ylabel=panel.ylabel or default_label(estimates))
