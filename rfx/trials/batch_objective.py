"""A contrastive objective's target moves with the batch size; a per-example loss's does not."""

from typing import Any

import jax.numpy as jnp
import numpy as np

import rfx
from rfx.trials import shared


def theory(batch: int, dim: int, correlation: float) -> dict[str, Any]:
    return {
        "log_batch": np.log(batch),
        "information": -dim / 2 * np.log(1 - correlation**2),
        "expected_loss": 1 - correlation**2,
    }


@rfx.trial(path="batch", theory=theory)
def trial(rng: rfx.Streams, *, batch: np.ndarray, dim: int = 6, correlation: float = 0.8) -> dict[str, Any]:
    batch, correlation = (
        shared.count("batch", batch),
        shared.amount("correlation", correlation, -0.999, 0.999),
    )
    x, noise = (
        rfx.random.normal(rng[name], (batch[-1], shared.count("dim", dim))) for name in ("data", "noise")
    )
    y = correlation * x + (1 - correlation**2) ** 0.5 * noise
    # The best critic, log p(y | x), for every pairing. Terms in y alone cancel within a row.
    scores = (correlation * y @ x.T - correlation**2 * jnp.sum(x**2, axis=1)[None] / 2) / (1 - correlation**2)
    inside = jnp.arange(batch[-1])[:, None] < batch
    odds = jnp.exp(scores - jnp.diagonal(scores)[:, None]) @ inside.astype(float)
    return {
        "contrastive_bound": np.log(batch) - jnp.sum(jnp.log(jnp.where(inside, odds, 1)), axis=0) / batch,
        "per_example_loss": jnp.mean((y - correlation * x) ** 2, axis=1) @ (inside / batch),
    }
