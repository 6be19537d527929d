"""More training rows can hurt: the peak follows the line where rows equal width."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

import rfx
from rfx.trials import shared


@rfx.trial(path=["n_train", "width"], theory=lambda width: {"threshold": width})
def trial(
    rng: rfx.Streams,
    *,
    data: Any,
    n_train: np.ndarray,
    width: np.ndarray,
    n_test: int = 500,
    features: Mapping[str, Any] = shared.DEFAULT_FEATURES,
) -> dict[str, Any]:
    n_train, width = shared.count("n_train", n_train), shared.count("width", width)
    x, y, test_x, test_y = data.split(rng["data"], n_train[-1], n_test)
    mapping = shared.feature_map(rng["features"], features, x, width[-1])
    z, test_z = mapping(x), mapping(test_x)

    def losses(rows: Array) -> Array:
        kept = (jnp.arange(len(z)) < rows)[:, None]  # a row of zeros leaves a least-squares fit as it was
        return rfx.solve.width_path(
            kept * z, kept * y, test_z, widths=width, score=lambda fit: shared.squared_error(fit, test_y)
        ).test

    return {"test_loss": jax.lax.map(losses, n_train)}
