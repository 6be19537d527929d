"""A small study that compares two methods on matched seeds, and the same with the pairing broken."""

from typing import Any

import jax
import jax.numpy as jnp
import jax.random as jr
from jax import Array

import rfx
from rfx.trials import shared

PAIRINGS = ["matched", "broken"]


def trial(
    rng: rfx.Streams, *, seeds: int = 5, n: int = 40, d: int = 10, ridge: float = 0.05
) -> dict[str, Any]:
    """One replicate is a whole study: least squares (A) against ridge regression (B) on `seeds` data sets."""
    from scipy.special import stdtrit

    seeds, d = shared.count("seeds", seeds, least=2, most=1_000_000), shared.count("d", d)

    def risks(key: Array) -> Array:
        rows = jr.normal(key, (shared.count("n", n), d + 1))
        beta = jnp.full(d, d**-0.5)
        path = rfx.solve.ridge_path(rows[:, 1:], rows[:, 1:] @ beta + rows[:, 0], [0.0, ridge])
        return jnp.sum((path.coef - beta) ** 2, axis=1)

    keys = jnp.stack(
        [
            jax.vmap(lambda index, name=name: rng[name, index])(jnp.arange(2 * seeds))
            for name in ("data", "example")
        ]
    )
    scores = jax.vmap(jax.vmap(risks))(keys)
    a, b, other_b = scores[:, :seeds, 0], scores[:, :seeds, 1], scores[:, seeds:, 1]
    differences, example = jnp.stack([a - b, a - other_b], axis=1)
    spread = differences.std(axis=1, ddof=1)
    covariance = jnp.cov(a[0], b[0])
    return {
        "example": rfx.labelled(example, pairing=PAIRINGS, seed=[f"seed {index}" for index in range(seeds)]),
        "difference": rfx.labelled(differences.mean(axis=1), pairing=PAIRINGS),
        "sd": rfx.labelled(
            jnp.concatenate([jnp.diagonal(covariance) ** 0.5, spread]),
            of=["A", "B", "A − B, matched", "A − B, broken"],
        ),
        "detected": rfx.labelled(
            differences.mean(axis=1) > stdtrit(seeds - 1, 0.975) * spread / seeds**0.5, pairing=PAIRINGS
        ),
        "variance_removed": spread[1] ** 2 - spread[0] ** 2,
        "twice_covariance": 2 * covariance[0, 1],
    }
