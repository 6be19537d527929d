"""Training on rotated images, judged at angles inside and outside those seen."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import jax.random as jr
import numpy as np
from jax import Array

import rfx
from rfx.trials import shared

TRAINING = ["no augmentation", "one fresh angle each", "every angle"]


@rfx.trial(path="angle", theory=lambda largest_angle: {"lowest": -largest_angle, "highest": largest_angle})
def trial(
    rng: rfx.Streams,
    *,
    data: Any,
    angle: np.ndarray,
    largest_angle: float = 24.0,
    n_train: int = 400,
    n_test: int = 300,
    width: int = 200,
    ridge: float = 1e-4,
    features: Mapping[str, Any] = shared.DEFAULT_FEATURES,
) -> dict[str, Any]:
    x, y, test_x, test_y = data.split(rng["data"], n_train, n_test)
    mapping = shared.feature_map(rng["features"], features, x, width)
    support = jnp.linspace(-1, 1, 9) * shared.amount("largest_angle", largest_angle)
    every = jax.lax.map(lambda degrees: mapping(shared.moved(data, x, degrees=degrees)), support)
    fresh = every[jr.randint(rng["augmentation"], (len(x),), 0, len(support)), jnp.arange(len(x))]
    sets = [(mapping(x), y), (fresh, y), (every.reshape(-1, mapping.width), jnp.tile(y, (len(support), 1)))]
    coefs = jnp.stack([rfx.solve.lstsq(*rows, ridge, equilibrate=False).coef for rows in sets])

    def errors(degrees: Array) -> Array:
        predictions = mapping(shared.moved(data, test_x, degrees=degrees)) @ coefs
        return jax.vmap(shared.mistakes, (0, None))(predictions, test_y).mean(axis=1)

    # At coefficients that did not see the fresh angles, their loss is unbiased for the averaged objective.
    sampled, averaged = (shared.squared_error(z @ coefs[0], targets) for z, targets in sets[1:])
    return {
        "test_error": rfx.labelled(jax.lax.map(errors, angle), training=TRAINING),
        "objective_gap": sampled - averaged,
    }
