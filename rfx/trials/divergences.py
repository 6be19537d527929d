"""Where KL, Jensen-Shannon and Wasserstein-1 differ, and how samples bias them."""

from typing import Any

import jax
import jax.numpy as jnp
import jax.random as jr
import numpy as np
from jax import Array

import rfx

NAMES = ["KL", "Jensen-Shannon", "Wasserstein-1"]
LINE = np.linspace(-20, 20, 801)
SCALES, GAPS, UNITS = np.geomspace(0.4, 2.5, 9).round(3), np.arange(9) / 4, np.array([0.1, 0.3, 1, 3, 10])
OUTCOMES, SAMPLES = 10, np.array([10, 30, 100, 300, 1000])


def all_three(p: Any, q: Any, points: Any) -> Array:
    return jnp.stack(
        [
            rfx.divergence.kl(p, q),
            rfx.divergence.jensen_shannon(p, q),
            rfx.divergence.wasserstein(points, points, p, q),
        ]
    )


def theory() -> dict[str, Any]:
    both_ways = np.stack([np.log(s) + 1 / (2 * s**2) - 0.5 for s in (SCALES, 1 / SCALES)], axis=1)
    apart = np.stack([np.where(GAPS > 0, np.inf, 0), np.minimum(GAPS, 1) * np.log(2), GAPS], axis=1)
    spread = np.sqrt([k * (OUTCOMES - k) for k in range(OUTCOMES)]).sum() / OUTCOMES**2
    sampled = np.stack(
        [
            (OUTCOMES - 1) / (2 * SAMPLES),
            (OUTCOMES - 1) / (8 * SAMPLES),
            spread * np.sqrt(2 / np.pi / SAMPLES),
        ],
        axis=1,
    )
    return {
        "exact_asymmetry": rfx.labelled(both_ways, sd=SCALES, direction=["KL(p, q)", "KL(q, p)"]),
        "exact_separation": rfx.labelled(apart, gap=GAPS, divergence=NAMES),
        "large_sample": rfx.labelled(sampled, samples=SAMPLES, divergence=NAMES),
    }


@rfx.trial(theory=theory)
def trial(rng: rfx.Streams) -> dict[str, Any]:
    def bell(mean: Any, sd: Any) -> Array:
        floor = 0.9 * np.log(jnp.finfo(jnp.result_type(float)).tiny)  # so that no tail rounds to 0
        return jnp.exp(jnp.maximum(-(((LINE - mean) / sd) ** 2) / 2, floor))

    def block(start: Any) -> Array:
        return (jnp.abs(LINE + 0.025 - start - 0.5) < 0.5).astype(float)

    asymmetry = jax.vmap(
        lambda sd: jnp.stack(
            [rfx.divergence.kl(bell(0, 1), bell(0, sd)), rfx.divergence.kl(bell(0, sd), bell(0, 1))]
        )
    )(SCALES)
    separation = jax.vmap(lambda gap: all_three(block(0), block(gap), LINE))(GAPS)
    rescaled = jax.vmap(lambda unit: all_three(bell(0, 1), bell(1, 1), unit * LINE))(UNITS)
    draws = jax.nn.one_hot(jr.randint(rng["data"], (SAMPLES[-1],), 0, OUTCOMES), OUTCOMES)
    counts = (np.arange(SAMPLES[-1]) < SAMPLES[:, None]) @ draws
    sampled = jax.vmap(lambda seen: all_three(seen, jnp.ones(OUTCOMES), jnp.arange(OUTCOMES) / OUTCOMES))(
        counts
    )
    return {
        "asymmetry": rfx.labelled(asymmetry, sd=SCALES, direction=["KL(p, q)", "KL(q, p)"]),
        "separation": rfx.labelled(separation, gap=GAPS, divergence=NAMES),
        "rescaled": rfx.labelled(rescaled, unit=UNITS, divergence=NAMES),
        "sampled": rfx.labelled(sampled, samples=SAMPLES, divergence=NAMES),
    }
