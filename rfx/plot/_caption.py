"""The note that says what a figure shows."""

from collections.abc import Iterable, Sequence

from rfx.contract.columns import FAILURE_RATE
from rfx.plot._panel import unmarked_warnings
from rfx.reduce._estimate import Estimate
from rfx.reduce._phrases import reduction_words


def caption(shown: Sequence[Estimate], has_bands: bool) -> str:
    def joined(words: Iterable[str], between: str) -> str:
        return between.join(dict.fromkeys(words))

    counts = sorted({int(count) for e in shown for count in e.replicates.values.ravel() if count}) or [0]
    reductions = joined((reduction_words(e) for e in shown), " / ")
    replicates = joined((f"{count:,}" for count in (counts[0], counts[-1])), " to ")
    levels = joined((f"{e.reduction.level * 100:g}%" for e in shown), " / ")
    kinds_of_band = joined(
        (f"simultaneous (over {e._band})" if e._band else "pointwise" for e in shown), " / "
    )
    text = f"Shown: the {reductions} over {replicates} replicates."
    if has_bands:
        text += (
            f" Bands and bars: {kinds_of_band} {levels} confidence intervals, not the spread of replicates."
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
        text += f" Marked cells have a warning: {'; '.join(circled)}."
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
