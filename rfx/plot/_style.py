"""What all figures share: their settings, their colours and their ticks."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence

import matplotlib as mpl
import matplotlib.style
from matplotlib import font_manager, rcsetup, ticker
from matplotlib.axis import Axis
from matplotlib.typing import ColorType

from rfx._errors import UsageError, listed

# Okabe and Ito's colours, which stay distinct under the common kinds of colour blindness.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#666666")
MARKERS = ("o", "s", "^", "D", "v", "P", "X")
DASHES = ("-", "--", "-.", ":")
# Each of these gives way to a style, or to an `rc_context`, that has changed it.
_PREFERRED: dict = {
    "font.size": 9,
    "figure.titlesize": "large",
    "axes.titlesize": "medium",
    "axes.prop_cycle": rcsetup.cycler(color=COLOURS),
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.fontsize": "small",
    "legend.edgecolor": "none",
    "legend.columnspacing": 1.2,
    "lines.linewidth": 1.3,
    "lines.markersize": 3,
    "pdf.fonttype": 42,
    "ps.fonttype": 42,
    "savefig.dpi": 170,
}
_SUPERSCRIPTS = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")

Style = str | Mapping[str, object] | Sequence[str | Mapping[str, object]] | None


def settings(
    style: Style = None, font: str | None = None, font_size: float | None = None, *, math: bool = False
) -> dict:
    """Matplotlib's settings for one figure."""
    try:
        with matplotlib.style.context([dict(style)] if isinstance(style, Mapping) else listed(style)):
            found = {
                key: value for key, value in mpl.rcParams.copy().items() if not key.startswith("backend")
            }
    except (OSError, KeyError, ValueError) as error:
        raise UsageError(f"The figure's style cannot be used: {error}") from None
    found |= {key: value for key, value in _PREFERRED.items() if found[key] == mpl.rcParamsDefault[key]}
    if font is not None:
        try:
            font_manager.findfont(font_manager.FontProperties(family=[font]), fallback_to_default=False)
        except ValueError:
            raise UsageError(f"There is no font {font!r}: try serif, sans-serif or STIXGeneral.") from None
        found["font.family"] = [font, "DejaVu Sans"]  # which has any symbol that the first lacks
    if font_size is not None:
        found["font.size"] = font_size
    if not math:  # a dollar sign in a user's label is then a dollar sign
        found |= {"text.parse_math": False, "text.usetex": False, "axes.formatter.use_mathtext": False}
    return found | {"figure.autolayout": False, "figure.constrained_layout.use": False}


def ink() -> ColorType:
    """The colour of reference lines, which a dark style makes light."""
    return mpl.rcParams["text.color"]


@dataclasses.dataclass
class Palette:
    """Gives a curve the same colour and marker in every panel of a figure."""

    slots: dict[str, int] = dataclasses.field(default_factory=dict)

    @property
    def colours(self) -> list[ColorType]:
        return mpl.rcParams["axes.prop_cycle"].by_key().get("color", list(COLOURS))

    def assign(self, names: Sequence[str]) -> Iterator[tuple[ColorType, str]]:
        """New names go on through the colours, and pass over those that the others here have."""
        count = len(self.colours)
        for name in names:
            if name not in self.slots:
                taken = {self.slots[other] % count for other in names if other in self.slots}
                start = len(self.slots.keys() - {""}) if name else 0
                self.slots[name] = next(
                    (s for s in range(start, start + count) if s % count not in taken), start
                )
            slot = self.slots[name]
            yield self.colours[slot % count], MARKERS[(slot + slot // count) % len(MARKERS)]


def tick_text(value: float, _: object = None) -> str:
    if value == 0 or 1e-3 <= abs(value) < 1e5:
        return f"{value:.4g}".replace("-", "−") if abs(value) < 1e3 else f"{value:.0f}".replace("-", "−")
    mantissa, exponent = f"{value:.1e}".split("e")
    factor = mantissa.removesuffix(".0").replace("-", "−")
    return {"1": "", "−1": "−"}.get(factor, f"{factor}×") + "10" + str(int(exponent)).translate(_SUPERSCRIPTS)


def plain_ticks(axis: Axis, *, is_narrow: bool = False) -> None:
    """Log ticks without mathtext, and with more of them labelled where there are few decades."""
    low, high = sorted(axis.get_view_interval())
    if isinstance(axis.get_major_locator(), ticker.FixedLocator):
        axis.set_minor_locator(ticker.NullLocator())
        return
    if axis.get_scale() == "linear":
        if is_narrow or (getattr(axis, "axis_name", "") == "x" and high >= 1e4):  # long labels would touch
            axis.set_major_locator(ticker.MaxNLocator(3 if is_narrow else 4))
        return
    if axis.get_scale() == "log" and high / low < 60:
        steps = (1, 3) if is_narrow else (1, 2, 5) if high / low > 12 else (1, 1.5, 2, 3, 5, 7)
        axis.set_major_locator(ticker.LogLocator(subs=steps) if high / low > 4 else ticker.MaxNLocator(4))
    elif isinstance(locator := axis.get_major_locator(), ticker.SymmetricalLogLocator):
        locator.set_params(numticks=4 if is_narrow else 8)
    axis.set_major_formatter(ticker.FuncFormatter(tick_text))
    axis.set_minor_formatter(ticker.NullFormatter())
