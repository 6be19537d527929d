"""The page that panels stand on: its size, and the legend and the note under them."""

import io
import textwrap
from collections.abc import Mapping, Sequence

import matplotlib as mpl
from matplotlib.artist import Artist
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine

_WIDEST = 11.1  # inches, unless a width is given
_TALLEST_SHARE = 1.3  # of the width, as on a page
_GAP = 0.06  # inches


class Page(Figure):
    """A figure that is saved and shown under the settings that it was made with."""

    settings: Mapping[str, object] = {}
    note = ""  # what the figure shows, whether or not that is written under it

    def savefig(self, *args: object, **options: object) -> None:
        with mpl.rc_context(self.settings):  # type: ignore[arg-type]
            super().savefig(*args, **options)  # type: ignore[arg-type]

    def _repr_png_(self) -> bytes:
        self.savefig(buffer := io.BytesIO(), format="png", dpi=110)
        return buffer.getvalue()


def new_page(
    settings: Mapping[str, object], rows: int, columns: int, width: float | None, title: str | None
) -> Page:
    if width is None:
        width = min(max(3.7 * columns, 5.2), _WIDEST)
    each = min(2.9, max(0.78 * width / columns, 1.35), _TALLEST_SHARE * max(width, 6.5) / rows)
    page = Page(figsize=(width, each * rows + 0.3 + 0.3 * bool(title)))
    page.settings = settings
    if title:
        page.suptitle(title, wrap=True)
    return page


def finish(
    page: Page,
    legend: Mapping[str, Artist],
    sentences: Sequence[str],
    *,
    note: bool = True,
    height: float | None = None,
) -> None:
    """Add the legend and the note, in room of their own, and fix the layout."""
    width, size = page.get_figwidth(), 0.83 * mpl.rcParams["font.size"]
    page.note, below = " ".join(sentences), list[Artist]()
    if note:
        text = "\n".join(textwrap.fill(sentence, int(width * 128 / size)) for sentence in sentences)
        below.append(
            page.supxlabel(text, fontsize=size, x=_GAP / width, y=0, ha="left", va="bottom", alpha=0.8)
        )
    inches = page.dpi_scale_trans.inverted()
    used = sum(artist.get_window_extent().transformed(inches).height + 2 * _GAP for artist in below)
    for columns in range(min(len(legend), 8), 0, -1):
        place: dict = {
            "loc": "lower center",
            "bbox_to_anchor": (width / 2, used),
            "bbox_transform": page.dpi_scale_trans,
        }
        box = page.legend(
            list(legend.values()), list(legend), ncols=columns, frameon=False, borderaxespad=0, **place
        )
        if (extent := box.get_window_extent().transformed(inches)).width < width - _GAP or columns == 1:
            used += extent.height
            break
        box.remove()
    page.set_figheight(height := height or page.get_figheight() + used)
    for artist in below:
        artist.set(y=_GAP / height)
    # Run once, or each file would be laid out and drawn twice. Ticks are made here, under these settings.
    share = min(used / height, 0.7)
    ConstrainedLayoutEngine(rect=(0, share, 1, 1 - share)).execute(page)
