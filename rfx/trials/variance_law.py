"""The variance of a batch mean is 1/B only for independent draws."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

import rfx
from rfx.trials import shared

DRAWS = ["independent", "correlated", "clustered"]


def _lag_sum(lags: int, ratio: float) -> float:
    """The sum of (lags + 1 − k) ratio^k for k from 1 to lags, by doubling, so with no long array."""
    done, powers, weighted = 0, 0.0, 0.0
    for bit in f"{int(lags):b}":
        weighted += done * powers + ratio**done * weighted
        powers += ratio**done * powers
        done *= 2
        if bit == "1":
            done += 1
            powers += ratio**done
            weighted += powers
    return weighted


def theory(batch: int, correlation: float, cluster_size: int) -> dict[str, Any]:
    serial = 2 * _lag_sum(batch - 1, correlation)
    whole, rest = divmod(batch, cluster_size)
    within = correlation * (whole * cluster_size * (cluster_size - 1) + rest * (rest - 1))
    return {"exact": rfx.labelled((batch + np.array([0, serial, within])) / batch**2, draws=DRAWS)}


@rfx.trial(path="batch", theory=theory)
def trial(
    rng: rfx.Streams, *, batch: np.ndarray, correlation: float = 0.7, cluster_size: int = 32
) -> dict[str, Any]:
    """Every draw has variance 1. Neighbours in a sequence, or in a cluster, have this correlation."""
    batch, correlation = shared.count("batch", batch), shared.amount("correlation", correlation, 0, 1)
    own, common = (rfx.random.normal(rng[name], (batch[-1],)) for name in ("data", "clusters"))

    def follow(previous: Array, fresh: Array) -> tuple[Array, Array]:
        return correlation * previous + (1 - correlation**2) ** 0.5 * fresh, previous

    sequence = jax.lax.scan(follow, common[0], own)[1]
    clusters = jnp.arange(batch[-1]) // shared.count("cluster_size", cluster_size)
    clustered = correlation**0.5 * common[clusters] + (1 - correlation) ** 0.5 * own
    sums = jnp.cumsum(jnp.stack([own, sequence, clustered], axis=1), axis=0)
    return {"batch_mean": rfx.labelled(sums[batch - 1] / batch[:, None], draws=DRAWS)}
