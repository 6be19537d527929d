import runpy

import pytest
from helpers import ROOT

from rfx import reduce

STUDY = runpy.run_path(str(ROOT / "benchmarks" / "interval_coverage.py"))
FOUR_SES = 4 * (0.95 * 0.05 / STUDY["STUDIES"]) ** 0.5


def test_every_reduction_is_in_the_study():
    kinds = {reduction.kind for reduction, _ in STUDY["cases"](STUDY["SHAPES"]["normal"]).values()}
    assert kinds == set(reduce.__all__) - {"Reduction"}


def test_intervals_cover_for_normal_draws_unless_marked_optimistic():
    shares = STUDY["coverage"](STUDY["SHAPES"]["normal"], 200)
    assert shares.pop("selected, pooled") < 0.85
    assert {name: share for name, share in shares.items() if share < 0.95 - FOUR_SES} == {}
    discrete = ("median", "quantile", "proportion", "coverage")  # these cannot hit a level exactly
    assert {
        name: share
        for name, share in shares.items()
        if share > 0.95 + FOUR_SES and not name.startswith(discrete)
    } == {}


@pytest.mark.slow
def test_the_docs_hold_todays_table():
    assert STUDY["table"]() in (ROOT / "docs" / "coverage.md").read_text("utf-8")
