"""A rank-revealing factorisation: one QR where that proves full rank, and an SVD where it does not."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.linalg import solve_triangular

from rfx._routes import on_demand


class Decomposition(NamedTuple):
    """x ≈ left @ core @ right.T, with orthonormal `left` and `right` and a triangular `core`.

    Past the rank, the columns of `left` and `right` are zero and `core` is the identity.
    """

    left: Array
    core: Array  # upper triangular if x is tall, lower if it is wide
    right: Array
    rank: Array
    condition: Array
    used_svd: Array

    @property
    def is_wide(self) -> bool:
        return len(self.left) < len(self.right)


def triangular_inverse(matrix: Array, *, lower: bool = False) -> Array:
    return solve_triangular(matrix, jnp.eye(len(matrix), dtype=matrix.dtype), lower=lower)


def decompose(x: Array, scale: Array | None, cutoff: Array) -> Decomposition:
    """Factorise `x`, deciding its rank on `x / scale`."""
    rows, columns = x.shape
    size = min(rows, columns)
    identity = jnp.eye(size, dtype=x.dtype)
    floor = 0 if scale is None else 1  # scaled columns had length 1 before they were centred
    scale = jnp.ones(columns, x.dtype) if scale is None else lax.stop_gradient(scale)
    if rows >= columns:
        (left, core), right = jnp.linalg.qr(x), identity
        scaled_core = core / scale[None]
    else:
        left, (right, core) = identity, _graded_qr(x.T, scale)
        scaled_core = jnp.linalg.qr((x / scale[None]).T, mode="r") if floor else core
        core = core.T
    scaled_core = lax.stop_gradient(scaled_core)
    inverse = triangular_inverse(scaled_core)
    # Frobenius norms bound the extreme singular values from outside, so passing this proves full rank.
    proven = jnp.maximum(jnp.linalg.norm(scaled_core), floor) * jnp.linalg.norm(inverse) * cutoff < 1
    condition = largest_singular_value(scaled_core) * largest_singular_value(inverse)
    by_qr = Decomposition(left, core, right, jnp.int32(size), condition, jnp.bool_(False))

    def by_svd() -> Decomposition:
        u, s, vt = jnp.linalg.svd(x / scale[None], full_matrices=False)
        kept = s > cutoff * jnp.maximum(s[0], floor)
        rank = jnp.sum(kept, dtype=jnp.int32)
        both = kept[:, None] & kept[None]
        basis, triangle = _graded_qr(scale[:, None] * vt.T * jnp.where(kept, s, 0)[None], scale)
        u, triangle = jnp.where(kept[None], u, 0), jnp.where(both, triangle.T, identity)
        if rows >= columns:
            rotation, triangle = jnp.linalg.qr(triangle)
            u = u @ rotation
        factors = zip((u, triangle, jnp.where(kept[None], basis, 0)), by_qr, strict=False)
        left, core, right = (jnp.where(rank < size, truncated, whole) for truncated, whole in factors)
        condition = jnp.where(rank > 0, s[0] / s[jnp.maximum(rank - 1, 0)], 1)
        return Decomposition(left, core, right, rank, condition, jnp.bool_(True))

    return on_demand(~proven, by_svd, by_qr)


def _graded_qr(matrix: Array, row_scale: Array) -> tuple[Array, Array]:
    """QR with the largest rows first, which keeps Householder reflections accurate in the small ones."""
    order = jnp.argsort(-row_scale)
    q, r = jnp.linalg.qr(matrix[order])
    return q[jnp.argsort(order)], r


def probe(size: int, dtype: jnp.dtype) -> Array:
    """A fixed vector that no structured matrix is likely to annihilate."""
    return jnp.cos(jnp.arange(1, size + 1, dtype=dtype) ** 1.5)


def largest_singular_value(matrix: Array) -> Array:
    """An estimate from below, by power iteration."""

    def step(_: int, vector: Array) -> Array:
        image = matrix @ vector
        vector = (image / jnp.linalg.norm(image)) @ matrix
        return vector / jnp.linalg.norm(vector)

    return jnp.linalg.norm(matrix @ lax.fori_loop(0, 5, step, probe(matrix.shape[1], matrix.dtype)))
