"""One family of models on an original, a redrawn and a shifted test set."""

from collections.abc import Mapping
from typing import Any

import jax.numpy as jnp
import jax.random as jr
import numpy as np
from jax import Array

import rfx
from rfx.trials import shared


@rfx.trial(path="width")
def trial(
    rng: rfx.Streams,
    *,
    data: Any,
    width: np.ndarray,
    n_train: int = 400,
    n_test: int = 400,
    pool: int = 900,
    shift: float = 0.6,
    ridge: float = 1e-3,
    features: Mapping[str, Any] = shared.DEFAULT_FEATURES,
) -> dict[str, Any]:
    """Redrawn sets are sampled with replacement from `pool` further rows, so their hits are binomial."""
    width, n_test, pool = (
        shared.count("width", width),
        shared.count("n_test", n_test),
        shared.count("pool", pool),
    )
    x, y, test_x, test_y = data.split(rng["data"], n_train, n_test + pool)
    images = jnp.concatenate(
        [test_x, shared.moved(data, test_x[n_test:], shift=shared.amount("shift", shift, -np.inf))]
    )
    labels = jnp.concatenate([test_y, test_y[n_test:]])
    mapping = shared.feature_map(rng["features"], features, x, width[-1])
    hits = rfx.solve.ridge_surface(
        x,
        y,
        images,
        widths=width,
        ridges=[ridge],
        features=mapping,
        score=lambda fit: 1 - shared.mistakes(fit, labels),
    ).test[:, 0]
    rows = n_test + jr.randint(rng["test_rows"], (n_test,), 0, pool)
    original, redrawn, shifted = (
        part.mean(axis=1) for part in (hits[:, :n_test], hits[:, rows], hits[:, rows + pool])
    )
    chance = hits[:, n_test : n_test + pool].mean(axis=1)

    def rank(scores: Array) -> Array:
        return 0.5 + jnp.sum((scores[None] > scores[:, None]) + (scores[None] == scores[:, None]) / 2, axis=1)

    return {
        "original": original,
        "redrawn": redrawn,
        "shifted": shifted,
        "original_rank": rank(original),
        "redrawn_rank": rank(redrawn),
        "shifted_rank": rank(shifted),
        "binomial_se": jnp.sqrt(chance * (1 - chance) / n_test),
        "matches_leader": redrawn >= redrawn[jnp.argmax(original)],
    }
