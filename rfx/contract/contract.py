"""The eight questions that every estimate answers."""

import dataclasses
import textwrap
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from rfx._labels import joined
from rfx.contract.claims import Claims

UNDECLARED = "undeclared"
FIELDS = ("target", "estimator", "reduction", "validity", "boundary", "population", "variation", "seeds")
_CONTEXT = ("objective", "distributions", "construct", "measurement", "threats", "datasheet")
_OPTIMISTIC = (
    "OPTIMISTIC: the choice saw the reported draws, so the value is biased and the interval too short"
)
_POINTWISE = (
    "Intervals are pointwise: they do not cover all cells at once, and the best-looking cell's estimate is "
    "optimistic"
)
_SIMULTANEOUS = (
    "A band covers the cells that were computed, not the curve between them, nor other bands at once"
)


@dataclasses.dataclass(frozen=True)
class Contract:
    """What an estimate claims, in words.

    Attributes:
        target: which population quantity is estimated.
        estimator: what was computed.
        reduction: which axes entered, and the denominator.
        validity: the sampling assumptions under which the interval holds.
        boundary: which tempting conclusions the estimate does not support.
        population: what the replicates are drawn from.
        variation: what was redrawn, and what was held.
        seeds: what reproduces the draws.
        sources: for each field, whether it was "declared", "derived", both, or is "undeclared".
        context: the experiment's further declarations, such as its threats to validity and its datasheet.
    """

    target: str
    estimator: str
    reduction: str
    validity: str
    boundary: str
    population: str
    variation: str
    seeds: str
    sources: Mapping[str, str]
    context: Mapping[str, Any]

    def to_dict(self) -> dict[str, Any]:
        return dataclasses.asdict(self)

    def rows(self) -> list[tuple[str, str, str]]:
        """(field, text, source) for the eight fields, then for the context."""
        rows = [(name, getattr(self, name), self.sources[name]) for name in FIELDS]
        for name, value in self.context.items():
            parts = value.items() if isinstance(value, Mapping) else [("", value)]
            rows += [(f"{name} {part}".strip(), text, "declared") for part, text in parts]
        return rows

    def __str__(self) -> str:
        return "\n".join(
            textwrap.fill(
                text if source == UNDECLARED else f"{text} [{source}]",
                100,
                initial_indent=f"{name + ':':<11} ",
                subsequent_indent=" " * 12,
            )
            for name, text, source in self.rows()
        )

    __repr__ = __str__


@dataclasses.dataclass(frozen=True)
class Randomness:
    """What the engine recorded of a run's draws."""

    seed: int
    key_scheme: int
    dtype: str
    varied: tuple[str, ...]
    fixed: tuple[str, ...]
    stopping: Mapping[str, Any] | None = None
    doubts: tuple[str, ...] = ()  # what could not be proved about the draws, in sentences


class Step(NamedTuple):
    """How a run was derived from another, in words for the contract."""

    condition: str  # which continues the target
    record: str
    boundary: str
    chosen_by: str | None = None  # the quantity that chose among cells, within the reported replicates
    is_pooled: bool = False


class Wording(NamedTuple):
    """A reduction's part of the contract. `{q}` stands for the quantity, and `{n}` for the count."""

    target: str
    estimator: str
    denominator: str = "{n}"
    validity: str = ""
    boundary: str = ""
    sampling: str = "Replicates are independent and identically distributed"


def derive(
    wording: Wording,
    quantity: str,
    count: str,
    axes: Sequence[str],
    claims: Claims,
    randomness: Randomness | None,
    steps: Sequence[Step] = (),
    *,
    optimistic: bool = False,
    band: str | None = None,
) -> Contract:
    declared = claims.get("quantities", {}).get(quantity, {})
    objective = declared.get("objective", claims.get("objective"))
    own = Wording(*(text.replace("{n}", count).replace("{q}", quantity) for text in wording))
    fixed = joined(randomness.fixed if randomness else ())
    stopping = randomness.stopping if randomness else None
    conditions = [step.condition for step in steps]
    if fixed:
        conditions.append(f"conditional on the one held draw of {fixed}")
    within = declared.get("within")
    streams = claims.get("streams", {})
    # Each field is (derived sentences, declared sentences, whether a declaration is expected).
    parts: dict[str, tuple[list[Any], list[Any], bool]] = {
        "target": (
            [", ".join([own.target, *conditions])],
            [declared.get("meaning") and f"Here {quantity} is: {declared['meaning']}"],
            False,
        ),
        "estimator": ([own.estimator, band], [], False),
        "reduction": (
            [
                *(step.record for step in steps),
                f"Over the replicate axis, with denominator {own.denominator}",
                axes and f"Each cell of {joined(axes)} is reduced by itself",
                stopping and _stopping_rule(stopping),
            ],
            [within and f"Within a replicate: {within}"],
            False,
        ),
        "validity": (
            [
                own.sampling + (f", given {fixed}" if fixed else ""),
                own.validity,
                stopping
                and "The count depends on the draws, which lowers coverage a little when it is small",
                *(randomness.doubts if randomness else ()),
            ],
            [claims.get("validity")],
            False,
        ),
        "boundary": (
            [
                own.boundary,
                fixed and f"It does not hold for another draw of {fixed}, whose variation is not in the SE",
                optimistic and _OPTIMISTIC,
                *(step.boundary for step in steps),
                axes and (_SIMULTANEOUS if band else _POINTWISE),
                objective and _objective_boundary(objective),
            ],
            [claims.get("boundary")],
            True,
        ),
        "population": ([], [claims.get("population")], True),
        "variation": (
            _variation(randomness, streams, bool(axes)) if randomness else [],
            [claims.get("held") and f"The same in every replicate: {claims['held']}"],
            randomness is None,
        ),
        "seeds": ([randomness and _seeds(randomness, count)], [], randomness is None),
    }
    texts, sources = {}, {}
    for name, (derived, stated, expected) in parts.items():
        derived, stated = _sentences(derived), _sentences(stated)
        sources[name] = " and ".join(["declared"] * bool(stated) + ["derived"] * bool(derived)) or UNDECLARED
        if expected:
            texts[name] = " ".join((stated or [UNDECLARED + "." * bool(derived)]) + derived)
        else:
            texts[name] = " ".join(derived + stated)
    context = {name: claims[name] for name in _CONTEXT if name in claims}
    return Contract(
        **texts, sources=sources, context=context | ({"objective": objective} if objective else {})
    )


def _sentences(parts: list[Any]) -> list[str]:
    return [part if part.endswith((".", "?", "!")) else f"{part}." for part in parts if part]


def _variation(randomness: Randomness, meanings: Mapping[str, str], has_cells: bool) -> list[Any]:
    def described(names: Sequence[str]) -> str:
        return joined(
            [f"{name} ({meanings[name].rstrip('.')})" if name in meanings else name for name in names]
        )

    return [
        f"Redrawn in each replicate: {described(randomness.varied) or 'nothing'}",
        f"Held at one draw: {described(randomness.fixed)}" if randomness.fixed else "No stream is held",
        has_cells and "Cells share their keys, so their errors are correlated",
    ]


def _seeds(randomness: Randomness, count: str) -> str:
    streams = joined(sorted(randomness.varied + randomness.fixed)) or "none"
    return (
        f"Seed {randomness.seed}, key scheme {randomness.key_scheme}, {randomness.dtype}; "
        f"{count} replicates, numbered from 0; streams: {streams}"
    )


def _stopping_rule(rule: Mapping[str, Any]) -> str:
    outcome = "was reached" if rule["reached"] else "was NOT reached"
    limits = [] if rule["se"] is None else [f"{rule['se']:g}"]
    if rule.get("relative"):
        limits.append(f"{100 * rule['relative']:g}% of its value")
    return (
        f"Stopping rule: replicates were added until every SE of the {rule['reduction']} of "
        f"{rule['quantity']} was at most {' or '.join(limits)}, up to {rule['max_replicates']}; it was "
        "checked at "
        f"{', '.join(map(str, rule['stages']))} and {outcome}"
    )


def _objective_boundary(objective: Mapping[str, str]) -> str:
    if objective["kind"] == "per_example_mean":
        return "The objective is a per-example mean: batch size changes its variance, not its target"
    if objective["kind"] == "batch_defined":
        return "The objective is defined by the batch: values at different batch sizes have different targets"
    sign = {"convex": " upward (it is convex)", "concave": " downward (it is concave)"}
    return (
        "The objective is a non-linear function of a mean, so its plug-in value is biased"
        f"{sign.get(objective.get('convexity', ''), '')} at any finite batch, however many replicates are run"
    )
