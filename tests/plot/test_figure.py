import numpy as np
import pytest
import xarray as xr

import rfx
from rfx import reduce

WIDTHS = [1, 3, 10, 30, 100]


def draws():
    values = np.random.default_rng(0).gamma(9, size=(40, 5, 2)) * np.array([1, 0.5, 1e4, 0.5, 0.2])[:, None]
    values[0, 3, 1] = np.nan
    return xr.DataArray(
        values, {"width": WIDTHS, "kind": ["_a", "$\\b$"]}, ("replicate", "width", "kind"), "loss"
    )


def test_a_figure_draws_the_estimate_and_explains_its_bands_and_warnings(tmp_path):
    estimate = reduce.median(level=0.9).apply(draws())
    figure = rfx.plot.figure(estimate)
    rfx.plot.save(figure, tmp_path / "figure")
    (axes,) = figure.axes
    np.testing.assert_array_equal(axes.lines[0].get_xydata(), np.c_[WIDTHS, estimate.value[:, 0]])
    assert axes.get_xscale() == "log" and [text.get_text() for text in axes.get_legend().get_texts()] == [
        "_a",
        "$\\b$",
    ]
    caption = " ".join(figure.get_supxlabel().split())
    assert all(
        words in caption for words in ("median over 40 replicates", "90% confidence", "non-finite draws")
    )
    assert (tmp_path / "figure.pdf").read_bytes().startswith(b"%PDF")


def test_a_capped_peak_is_labelled_and_does_not_flatten_the_rest():
    (axes,) = rfx.plot.figure(
        reduce.median().apply(draws()), panels=[{"show": "loss", "cap": 10, "select": {"kind": "_a"}}]
    ).axes
    assert axes.get_ylim()[1] < 100 and "peak" in axes.texts[0].get_text()


def test_a_misspelt_quantity_is_refused():
    with pytest.raises(rfx.UsageError, match="Did you mean 'loss'"):
        rfx.plot.figure(reduce.mean().apply(draws()), panels=[{"show": "los"}])
