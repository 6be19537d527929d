"""Noise averages out as rows are added; a biased sample and a proxy label do not."""

from typing import Any

import jax.numpy as jnp
import jax.random as jr
import numpy as np

import rfx
from rfx.trials import shared

FITS = ["fair sample", "biased sample", "biased, reweighted", "proxy labels", "proxy, reweighted"]


def theory(minority_share: float, sampled_share: float, proxy_error: float) -> dict[str, Any]:
    shares = np.array([minority_share, sampled_share, minority_share, sampled_share, minority_share])
    limits = 1 + shares * (1 - proxy_error * np.array([0, 0, 0, 1, 1]))
    return {
        "target": 1 + minority_share,
        "limit": rfx.labelled(limits, fit=FITS),
        "minority_limit": rfx.labelled((limits - 2) ** 2, fit=FITS),
    }


@rfx.trial(path="n", theory=theory)
def trial(
    rng: rfx.Streams,
    *,
    n: np.ndarray,
    minority_share: float = 0.2,
    sampled_share: float = 0.05,
    proxy_error: float = 0.6,
    noise_sd: float = 1.0,
) -> dict[str, Any]:
    """One slope is fitted to a majority whose slope is 1 and a minority whose slope is 2."""
    n = shared.count("n", n)
    for name, share in (("minority_share", minority_share), ("sampled_share", sampled_share)):
        shared.amount(name, share, 0.001, 0.999)
    x, noise = (rfx.random.normal(rng[name], (n[-1],)) for name in ("data", "noise"))
    fair, biased = (jr.uniform(rng["groups"], x.shape) < share for share in (minority_share, sampled_share))
    proxy = biased * (1 - shared.amount("proxy_error", proxy_error, -np.inf))
    reweighted = jnp.where(biased, minority_share / sampled_share, (1 - minority_share) / (1 - sampled_share))
    y = (1 + jnp.stack([fair, biased, biased, proxy, proxy])) * x + shared.amount(
        "noise_sd", noise_sd
    ) * noise
    weights = jnp.where(np.array([0, 0, 1, 0, 1])[:, None], reweighted, 1)
    first_rows = (jnp.arange(n[-1]) < n[:, None]).astype(float)
    slopes = (first_rows @ (weights * x * y).T) / (first_rows @ (weights * x * x).T)  # weighted least squares
    return {
        "slope": rfx.labelled(slopes, fit=FITS),
        "minority_risk": rfx.labelled((slopes - 2) ** 2, fit=FITS),
    }
