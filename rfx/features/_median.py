"""The median heuristic for a lengthscale."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from rfx._errors import UsageError, check_choice
from rfx._numerics import as_floats, bits, exponent, keeps_precision, lengths, require_finite, safe_sqrt
from rfx._routes import on_demand
from rfx.features._distances import l1_distances, squared_distances
from rfx.features._kernels import KERNELS

_MOST_ROWS = 10_000  # whose distances take 400 MB
_SORTED_ROWS = 512
_GOLDEN_RATIO = (1 + 5**0.5) / 2


@keeps_precision
def median_distance(x: ArrayLike, *, kernel: str = "gaussian") -> Array:
    """The median distance between distinct rows of `x`: the median heuristic for a lengthscale.

    The distance is the one that `kernel` uses: L1 for "laplace", else Euclidean. It is 1 if all rows are
    equal. It is exact up to 10,000 rows. Of more, it takes 10,000 that are spread through `x`, and always
    the same ones. The cost is quadratic in the rows, and a few hundred are enough.

    See [Garreau, Jitkrittum and Kanagawa (2017)](https://arxiv.org/abs/1707.07269).

    Examples:
        >>> float(rfx.features.median_distance([[0.0], [1.0], [3.0]]))
        2.0
    """
    check_choice("kernel", kernel, KERNELS)
    (x,) = as_floats(x=x)
    if x.ndim != 2:
        raise UsageError(f"x must have shape (rows, dim), not {x.shape}.")
    require_finite("x", x)
    if len(x) > _MOST_ROWS:
        # Unlike a fixed stride, this cannot fall into step with a period in the rows.
        x = x[np.argsort(np.arange(len(x)) * _GOLDEN_RATIO % 1, kind="stable")[:_MOST_ROWS]]
    if len(x) < 2:
        return jnp.ones((), x.dtype)
    return (_by_sorting if len(x) <= _SORTED_ROWS else _by_selection)(x, kernel == "laplace")


@jax.jit(static_argnums=1)
def _by_sorting(x: Array, is_l1: bool) -> Array:
    """Quicker for few rows, but it squares the entries, and leaves extreme ones to `_by_selection`."""
    unit = jnp.ones((1, 1), x.dtype)
    distances = l1_distances(x, x, unit) if is_l1 else safe_sqrt(squared_distances(x, x, unit))
    pairs = distances[np.triu_indices(len(x), 1)]
    median = jnp.where(jnp.all(pairs == 0), 1, jnp.nanmedian(jnp.where(pairs > 0, pairs, jnp.nan)))
    is_extreme = jnp.any(jnp.abs(exponent(jnp.abs(x))) > jnp.finfo(x.dtype).maxexp // 4)
    return on_demand(is_extreme, lambda: _by_selection(x, is_l1), median)


@jax.jit(static_argnums=1)
def _by_selection(x: Array, is_l1: bool) -> Array:
    rows = len(x)
    twice = jnp.concatenate([x, x])

    def at_lag(lag: Array) -> Array:
        """From each row to the one `lag` further round. A pair that an earlier row has counted gives 0."""
        differences = x - lax.dynamic_slice_in_dim(twice, lag, rows)
        distances = jnp.sum(jnp.abs(differences), axis=1) if is_l1 else lengths(differences, axis=1)
        return jnp.where((2 * lag == rows) & (jnp.arange(rows) >= lag), 0, distances)

    table = lax.map(lambda lag: bits(at_lag(lag)), jnp.arange(1, rows // 2 + 1))
    zeros = _count_up_to(table, jnp.zeros(1, table.dtype))[0]
    distinct = table.size - zeros
    middle = _select(table, zeros + jnp.stack([(distinct + 1) // 2, distinct // 2 + 1]))
    # The two middle distances are made again, so that derivatives need not pass through the table.
    places = lax.map(
        lambda line: jnp.max(jnp.where(line[None] == middle[:, None], jnp.arange(rows), -1), 1), table
    )
    halves = lax.map(lambda found: at_lag(jnp.argmax(found) + 1)[found.max()] / 2, places.T)
    return jnp.where(jnp.isfinite(x).all(), jnp.where(distinct > 0, halves.sum(), 1), jnp.nan)


def _count_up_to(table: Array, limits: Array) -> Array:
    """A line at a time, so that XLA makes no second table of comparisons."""
    counts = lax.map(lambda line: jnp.sum(line[None] <= limits[:, None], axis=1, dtype=jnp.int32), table)
    return counts.sum(axis=0)


def _select(table: Array, ranks: Array) -> Array:
    """The entries of these ranks, from 1, found a bit at a time: sorting would be slower and need a copy."""
    size = 8 * table.dtype.itemsize - 1

    def decide(step: Array, found: Array) -> Array:
        raised = found | jnp.left_shift(jnp.ones_like(found), (size - 1 - step).astype(found.dtype))
        return jnp.where(_count_up_to(table, raised - 1) < ranks, raised, found)

    return lax.fori_loop(0, size, decide, jnp.zeros(len(ranks), table.dtype))
