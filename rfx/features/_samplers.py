"""Rows of standard normals, drawn independently or spread more evenly than chance would."""

import math
import warnings
from typing import Any

import jax
import jax.numpy as jnp
import jax.random as jr
import numpy as np
from jax import Array

from rfx import random
from rfx._errors import UsageError

SAMPLERS = ("iid", "orthogonal", "hadamard", "sobol")
# In fewer dimensions, three Hadamard rounds give directions that are visibly not uniform.
_SMALLEST_HADAMARD = 64
_SOBOL_DIMENSIONS = 21201


def normal_rows(key: Array, sampler: str, rows: int, dim: int, extra: int) -> tuple[Array, Array]:
    """`(rows, dim)` normals by the sampler, and `(rows, extra)` more for phases and radii.

    Fewer rows are always a prefix of more rows.
    """
    if sampler == "sobol":
        points = random.normal_quantile(_sobol(key, rows, dim + extra))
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


def _sobol(key: Array, rows: int, dim: int) -> Array:
    """Sobol points under a random linear scramble and digital shift (Matoušek 1998)."""
    from scipy.stats import qmc

    if dim > _SOBOL_DIMENSIONS:
        raise UsageError(f"Sobol points have at most {_SOBOL_DIMENSIONS} dimensions: use sampler='iid'.")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # SciPy prefers powers of two, but any prefix is unbiased
        plain = (qmc.Sobol(dim, scramble=False, bits=32).random(rows) * 2.0**32).astype(np.uint32)
    noise, _ = random.words(key, (33, 1, dim))
    digits: Any = jnp.broadcast_to(noise[32], (rows, dim))
    for place in range(31, 31 - rows.bit_length(), -1):  # the plain points' lower bits are all zero
        bit = np.uint32(1 << place)
        column = bit | (noise[place] & (bit - np.uint32(1)))
        digits = digits ^ jnp.where(jnp.asarray(plain) & bit > 0, column, np.uint32(0))
    kept = 32 if jnp.result_type(float) == jnp.float64 else 23
    return ((digits >> (32 - kept)).astype(float) + 0.5) * 2.0**-kept
