"""Laying out panels, and saying under them what they show."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import matplotlib as mpl
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from rfx._errors import UsageError
from rfx._files import atomic
from rfx.contract.columns import FAILURE_RATE
from rfx.plot._lines import draw_lines, draw_scatter
from rfx.plot._map import draw_map
from rfx.plot._panel import Panel, as_panel, matching, unmarked_warnings
from rfx.plot._style import SETTINGS, footnote, new_figure, plain_ticks
from rfx.reduce._estimate import Estimate

_MOST_PANELS, _MOST_INSIDE = 12, 4


def figure(
    estimates: Estimate | Sequence[Estimate],
    *,
    panels: Sequence[Mapping[str, Any]] | None = None,
    theory: xr.Dataset | None = None,
    title: str | None = None,
    columns: int | None = None,
) -> Figure:
    """A Matplotlib figure: by default, a panel for each estimate, along its longest axis.

    `panels` take the keys of an experiment's `figure.panels`, and may overlay values from `theory`.
    """
    estimates = [estimates] if isinstance(estimates, Estimate) else list(estimates)
    if not estimates:
        raise UsageError("There are no estimates to draw: give at least one reduction.")
    drawn, remarks = resolve(estimates, panels)
    theory = xr.Dataset() if theory is None else theory
    explained: set[str] = set()
    crowded_rows = set()
    with mpl.rc_context(SETTINGS):
        result, all_axes = new_figure(len(drawn), columns, title)
        for axes, (panel, shown) in zip(all_axes, drawn, strict=True):
            if panel.kind == "map" and not {panel.x, panel.y} <= set(shown[0].value.dims):
                remarks.append(f"Drawn as curves, as a map needs both {panel.x} and {panel.y} on the grid.")
                remarks += draw_lines(axes, Panel(panel.show), shown, [], theory)
            elif panel.kind == "map":
                remarks += draw_map(axes, panel, shown[0], theory)
            elif panel.kind == "scatter":
                draw_scatter(
                    axes, panel, shown, matching([str(panel.x)], [shown[0].reduction.label], estimates)[0]
                )
            else:
                remarks += draw_lines(axes, panel, shown, matching(list(panel.limits), (), estimates), theory)
            if _finish(axes, panel, explained):
                crowded_rows.add(axes.get_position().y0)
        result.set_figheight(result.get_figheight() + 0.5 * len(crowded_rows))
        footnote(result, [_caption([e for _, shown in drawn for e in shown]), *dict.fromkeys(remarks)])
        layout = result.get_layout_engine()
        assert layout
        layout.execute(result)  # ticks are made here, and must be made under these settings
        result.set_layout_engine(None)  # or each file would be laid out, and drawn twice
    return result


def resolve(
    estimates: Sequence[Estimate], panels: Sequence[Any] | None
) -> tuple[list[tuple[Panel, list[Estimate]]], list[str]]:
    """Each panel with its estimates, and remarks on what is left out."""
    asked = [as_panel(panel) for panel in panels or ()]
    drawn, remarks = [], []
    for panel in asked:
        if shown := matching(panel.show, panel.reduction, estimates):
            drawn.append((panel, shown))
        elif not all(name.endswith("?") for name in panel.show):
            remarks.append(
                f"Not drawn, as it was not computed: the {' or '.join(panel.reduction)} of "
                f"{', '.join(panel.show)}."
            )
    if not drawn:
        drawn = [(Panel([estimate.quantity]), [estimate]) for estimate in estimates[:_MOST_PANELS]]
        remarks = [f"The first {_MOST_PANELS} of {len(estimates)} estimates are drawn."] * (
            len(estimates) > _MOST_PANELS
        )
    return drawn, remarks


def _finish(axes: Axes, panel: Panel, explained: set[str]) -> bool:
    """Add the title, ticks and legend, and say whether the legend had to go below."""
    if panel.title:
        axes.set_title(panel.title)
    plain_ticks(axes.xaxis)
    plain_ticks(axes.yaxis)
    artists = [
        artist
        for artist in (*axes.lines, *axes.collections)
        if not str(artist.get_label()).startswith(("_child", "_nolegend"))
    ]
    # A reference line is explained once, in the first panel that has it.
    entries = {str(artist.get_label()): artist for artist in artists if artist.get_label() not in explained}
    explained.update(set(entries) & {*panel.marks.values(), *panel.limits.values()})
    if entries and panel.legend:
        place: dict[str, Any] = {}
        if len(entries) > _MOST_INSIDE:  # it would cover the curves
            columns = 2 if max(map(len, entries)) > 16 else 3
            place = {
                "loc": "upper center",
                "bbox_to_anchor": (0.5, -0.2),
                "ncols": columns,
                "columnspacing": 1,
            }
        axes.legend(list(entries.values()), list(entries), **place)
        return bool(place)
    return False


def _caption(shown: Sequence[Estimate]) -> str:
    def joined(words: Any, between: str) -> str:
        return between.join(dict.fromkeys(words))

    counts = sorted({int(count) for e in shown for count in e.replicates.values.ravel() if count}) or [0]
    reductions = joined((e.reduction.label.replace("_", " ") for e in shown), " / ")
    replicates = joined((f"{count:,}" for count in (counts[0], counts[-1])), " to ")
    levels = joined((f"{e.reduction.level * 100:g}%" for e in shown), " / ")
    kinds_of_band = joined(
        (f"simultaneous (over {e._band})" if e._band else "pointwise" for e in shown), " / "
    )
    text = (
        f"Shown: the {reductions} over {replicates} replicates. Bands and bars: {kinds_of_band} {levels} "
        "confidence intervals, not the spread of replicates."
    )
    if counts == [1]:
        text = "Shown: a single replicate, which is too few for an interval."
    kinds = {
        part.partition(" (")[0]
        for e in shown
        for cell in set(e.warning.values.ravel())
        for part in cell.split("; ")
        if part
    }
    if circled := sorted(kinds - set.intersection(*(set(unmarked_warnings(e)) for e in shown))):
        text += f" Circled, or × where there is no value: {'; '.join(circled)}."
    if "constant draws" in kinds:
        text += " Some cells have constant draws, and so no band."
    if conditions := joined((step.condition for e in shown for step in e._steps), "; "):
        text += f" Estimates are {conditions}."
    rates = [float(e.details[FAILURE_RATE].max()) for e in shown if FAILURE_RATE in e.details.data_vars]
    if rates:
        text += f" Up to {100 * max(rates):.3g}% of a cell's replicates were dropped."
    if any("conditional on the one held draw" in e.contract.target for e in shown):
        text += " Conditional on one draw of the held streams."
    return text


def save(figure: Figure, stem: str | os.PathLike[str]) -> None:
    """Write `stem`.png and `stem`.pdf."""
    with mpl.rc_context(SETTINGS):
        for ending in ("png", "pdf"):
            with atomic(Path(f"{stem}.{ending}")) as temporary:
                figure.savefig(
                    temporary,
                    format=ending,
                    dpi=170,
                    metadata={"CreationDate": None} if ending == "pdf" else {},
                )
