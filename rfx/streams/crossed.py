"""Unbiased variance components from a crossed design with two draws of each stream."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from rfx._errors import UsageError
from rfx.streams.keys import Streams


def variance_components(
    function: Callable[..., Array], rng: Streams, streams: Sequence[str], *, truth: Any = None
) -> dict[str, Array]:
    """Split the variance of `function` among the streams, inside one replicate.

    `function` takes one key for each stream, by name, and is run on all 2^len(streams) pairings of two
    draws. Each result has the shape of its output, is unbiased, and so can be negative in one replicate.

    This is the symmetric decomposition of [Adlam and Pennington (2020)](https://arxiv.org/abs/2011.03321).

    Returns:
        `variance`, and the parts that sum to it: `variance_data`, `variance_features` and their interaction
        `variance_data_features`, say. With `truth`, also `bias_squared` and `mse`, their sum.

    Examples:
        >>> def trial(rng):
        ...     return rfx.variance_components(lambda a, b: jr.normal(a) + 2 * jr.normal(b), rng, ["a", "b"])
        >>> run = rfx.sweep(trial, replicates=20_000, seed=0)
        >>> round(run.estimate(rfx.reduce.ratio("variance_b", to="variance")).value.item(), 1)
        0.8
    """
    if isinstance(streams, str) or not 1 <= len(streams) <= 4 or len(set(streams)) < len(streams):
        raise UsageError(f"streams must be a list of one to four different names, not {streams!r}.")
    if held := set(streams) & set(rng._ledger.fixed):
        raise UsageError(f"The streams {sorted(held)} are held, so their variance cannot be estimated.")
    corners = np.array(list(itertools.product((0, 1), repeat=len(streams))))
    values = jax.lax.map(
        lambda corner: function(**{name: rng[name, corner[place]] for place, name in enumerate(streams)}),
        corners,
    )
    errors = values - (values.mean(axis=0, keepdims=True) if truth is None else jnp.asarray(truth)[None])
    # Two results that share just the streams in a set have, as their expected product, the sum of the
    # components of its subsets. Inclusion and exclusion then isolates each component.
    shares = corners[:, None] == corners[None]
    parts = {}
    for chosen in corners.astype(bool):
        sign = (-1.0) ** (chosen.sum() - shares.sum(axis=-1))
        weights = np.where(shares[..., ~chosen].any(axis=-1), 0, sign) / len(corners)
        name = (
            "_".join(["variance", *itertools.compress(streams, chosen)]) if chosen.any() else "bias_squared"
        )
        parts[name] = jnp.sum(errors * jnp.tensordot(weights.astype(errors.dtype), errors, 1), axis=0)
    bias_squared = parts.pop("bias_squared")
    parts["variance"] = jnp.sum(jnp.stack(list(parts.values())), axis=0)
    if truth is None:
        return parts
    return {**parts, "bias_squared": bias_squared, "mse": jnp.mean(errors**2, axis=0)}
