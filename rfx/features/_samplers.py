"""Rows of standard normals, drawn independently or spread more evenly than chance would."""

import math

import jax
import jax.numpy as jnp
import jax.random as jr
from jax import Array

from rfx import random

SAMPLERS = ("iid", "orthogonal", "hadamard", "sobol")
# In fewer dimensions, three Hadamard rounds give directions that are visibly not uniform.
_SMALLEST_HADAMARD = 64


def normal_rows(key: Array, sampler: str, rows: int, dim: int, extra: int) -> tuple[Array, Array]:
    """`(rows, dim)` normals by the sampler, and `(rows, extra)` more for phases and radii.

    Fewer rows are always a prefix of more rows.
    """
    if sampler == "sobol":
        points = random.normal_quantile(random.sobol(key, rows, dim + extra, jnp.result_type(float)))
        return points[:, :dim], points[:, dim:]
    draw = {"iid": _independent, "orthogonal": _orthogonal, "hadamard": _hadamard}[sampler]
    return draw(jr.fold_in(key, 0), rows, dim), random.normal(jr.fold_in(key, 1), (rows, extra))


def _independent(key: Array, rows: int, dim: int) -> Array:
    return random.normal(key, (rows, dim))


def _orthogonal(key: Array, rows: int, dim: int) -> Array:
    """Blocks of `dim` orthogonal rows with chi-distributed lengths (Yu et al. 2016)."""

    def orthogonalise(block: Array) -> Array:
        q, r = jnp.linalg.qr(block.T)
        # Gram-Schmidt directions are independent of the rows' lengths, which can therefore be reused.
        return q.T * (jnp.sign(jnp.diagonal(r)) * jnp.linalg.norm(block, axis=1))[:, None]

    blocks = random.normal(key, (-(-rows // dim), min(rows, dim), dim))
    return jax.lax.map(orthogonalise, blocks).reshape(-1, dim)[:rows]


def _hadamard(key: Array, rows: int, dim: int) -> Array:
    """Rows of H D₁ H D₂ H D₃ (Yu et al. 2016), with chi-distributed lengths."""
    size = max(_SMALLEST_HADAMARD, 1 << (dim - 1).bit_length())
    count = -(-rows // size)
    signs = jnp.sign(random.normal(jr.fold_in(key, 0), (count, 3, size, 1)))
    blocks = jnp.broadcast_to(jnp.eye(size, dim), (count, size, dim))
    for round_ in range(3):
        blocks = _walsh_hadamard(blocks * signs[:, round_])
    keys = jax.vmap(jr.fold_in, (None, 0))(jr.fold_in(key, 1), jnp.arange(rows))
    lengths = jnp.sqrt(jax.vmap(lambda row_key: jr.chisquare(row_key, size))(keys))
    return blocks.reshape(-1, dim)[:rows] * lengths[:, None]


def _walsh_hadamard(blocks: Array) -> Array:
    """The orthonormal transform of axis 1, as a Kronecker product of two small ones."""
    from scipy.linalg import hadamard

    count, size, dim = blocks.shape
    left = 1 << (size.bit_length() // 2)
    factors = [jnp.asarray(hadamard(n), blocks.dtype) for n in (left, size // left)]
    mixed = jnp.einsum("ai,bj,cijd->cabd", *factors, blocks.reshape(count, left, -1, dim))
    return mixed.reshape(blocks.shape) / math.sqrt(size)
