"""Running until a standard error is small enough."""

import dataclasses
import math

import numpy as np

from rfx._errors import UsageError, real_number, whole_number
from rfx.engine.manifest import Stopping
from rfx.engine.run import Run
from rfx.reduce import Reduction


@dataclasses.dataclass(frozen=True)
class Precision:
    """For `sweep(until=)`: add replicates until every cell's SE is at most `se`, up to a cap."""

    reduction: Reduction
    _: dataclasses.KW_ONLY
    se: float
    max_replicates: int

    def __post_init__(self) -> None:
        if not isinstance(self.reduction, Reduction):
            raise UsageError(
                f"Precision takes a reduction, such as rfx.reduce.mean('risk'), not {self.reduction!r}."
            )
        real_number("until.se", self.se, above=0)
        object.__setattr__(self, "max_replicates", whole_number("until.max_replicates", self.max_replicates))


def next_stage(precision: Precision, run: Run, stages: list[int]) -> tuple[int | None, Stopping]:
    """The replicate count to try next, or None to stop; and the rule so far, for the manifest."""
    estimate, count = run.estimate(precision.reduction), run.manifest["replicates"]
    # An SE from a handful of draws, or from draws that never differed, is small only by luck.
    lucky = (
        any("too few" in text or "constant" in text for text in estimate.warning.values.ravel())
        and count < 100
    )
    worst = float(np.max(estimate.se.values[estimate.replicates.values > 0]))
    reached = worst <= precision.se and not lucky
    rule: Stopping = {
        "reduction": precision.reduction.label,
        "quantity": estimate.quantity,
        "se": precision.se,
        "max_replicates": precision.max_replicates,
        "stages": list(dict.fromkeys([*stages, count])),
        "reached": reached,
    }
    if reached or count >= precision.max_replicates or bool(estimate.nonfinite.any()):
        return None, rule
    growth = min(4, max(1.25, 1.1 * (worst / precision.se) ** 2)) if math.isfinite(worst) else 4
    return min(precision.max_replicates, math.ceil(count * growth)), rule
