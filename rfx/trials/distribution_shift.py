"""Held-out error before and after the test images are moved sideways."""

from collections.abc import Mapping
from typing import Any

from jax import Array

import rfx
from rfx.trials import shared


@rfx.trial(traced="shift")
def trial(
    rng: rfx.Streams,
    *,
    data: Any,
    shift: Array,
    n_train: int = 600,
    n_test: int = 500,
    width: int = 300,
    ridge: float = 1e-4,
    features: Mapping[str, Any] = shared.DEFAULT_FEATURES,
) -> dict[str, Any]:
    x, y, test_x, test_y = data.split(rng["data"], n_train, n_test)
    predict = shared.ridge_classifier(rng["features"], x, y, features=features, width=width, ridge=ridge)
    return {
        "held_out_error": shared.mistakes(predict(test_x), test_y).mean(),
        "shifted_error": shared.mistakes(predict(shared.moved(data, test_x, shift=shift)), test_y).mean(),
    }
