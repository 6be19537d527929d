"""Many ridges on one Gram matrix, from its tridiagonal form.

That form is the first third of an eigendecomposition, and after it each ridge costs only a recurrence along
the diagonal. The steps are many and small, which suits a CPU.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from rfx._numerics import transposed


class Shifted(NamedTuple):
    """For A = gram + penalty·I, with one leading entry for each penalty."""

    dual: Array  # A⁻¹y, as (penalties, outputs, rows)
    inverse_diagonal: Array  # of A⁻¹, as (penalties, rows)
    squared_norm: Array  # of the coefficients


@jax.custom_jvp
def solve_shifted(gram: Array, y: Array, penalties: Array) -> tuple[Shifted, Array]:
    """The solutions, and whether the matrix is surely positive and leaves them half their digits."""
    rows, outputs = y.shape
    reflectors, diagonal, beside, scales = lax.linalg.tridiagonal(gram, lower=True)
    basis = jnp.eye(rows, dtype=gram.dtype)
    basis = basis.at[1:, 1:].set(lax.linalg.householder_product(reflectors[1:, :-1], scales))
    below = jnp.append(0, beside)
    largest, eps = (
        jnp.max(diagonal + jnp.abs(below) + jnp.abs(jnp.roll(below, -1))),
        jnp.finfo(gram.dtype).eps,
    )
    # One more shift, downwards: its pivots are all positive just if no eigenvalue is below it.
    floor = jnp.maximum(eps**0.8 * largest, eps**0.5 * largest - penalties.min())
    shifts = jnp.append(penalties, -floor)[:, None]

    def forward(
        state: tuple[Array, ...], row: tuple[Array, ...]
    ) -> tuple[tuple[Array, ...], tuple[Array, ...]]:
        """A row of the LDLᵀ factors of each shifted matrix, and of L⁻¹ times Qᵀy and times Qᵀ."""
        (pivot, targets, vectors, squares), (own, link, target, vector) = state, row
        ratio = link / pivot
        pivot = own + shifts - ratio * link
        targets, vectors = target[None] - ratio * targets, vector[None] - ratio * vectors
        return (pivot, targets, vectors, squares + vectors**2 * (1 / pivot)), (pivot, ratio, targets / pivot)

    def backward(later: Array, row: tuple[Array, Array]) -> tuple[Array, Array]:
        solved = row[1] - later
        return row[0] * solved, solved

    no_targets, no_vectors = (jnp.zeros((len(shifts), size), gram.dtype) for size in (outputs, rows))
    start: tuple[Array, ...] = (jnp.ones_like(shifts), no_targets, no_vectors, no_vectors)
    each_row: tuple[Array, ...] = (diagonal, below, (y.T @ basis).T, basis.T)
    (*_, squares), (pivots, ratios, scaled) = lax.scan(forward, start, each_row, unroll=4)
    solved = lax.scan(backward, no_targets, (ratios, scaled), reverse=True)[1][:, :-1]
    norms = jnp.einsum("j,jrk->r", diagonal, solved**2) + 2 * jnp.einsum(
        "j,jrk->r", beside, solved[1:] * solved[:-1]
    )
    dual = (transposed(solved.reshape(rows, -1)) @ basis.T).reshape(len(penalties), outputs, rows)
    return Shifted(dual, squares[:-1], norms), jnp.all(pivots[:, -1] > 0)


@solve_shifted.defjvp
def _solve_shifted_jvp(
    primals: tuple[Array, ...], tangents: tuple[Array, ...]
) -> tuple[tuple[Shifted, Array], tuple[Shifted, Array]]:
    """JAX has no derivative for the tridiagonal form, so this one goes through plain inverses."""

    def by_inverse(gram: Array, y: Array, penalties: Array) -> tuple[Shifted, Array]:
        def one(penalty: Array) -> Shifted:
            inverse = jnp.linalg.inv(gram + penalty * jnp.eye(len(gram), dtype=gram.dtype))
            dual = y.T @ inverse
            return Shifted(dual, jnp.diagonal(inverse), jnp.sum(dual @ gram * dual))

        return lax.map(one, penalties), solve_shifted(*lax.stop_gradient((gram, y, penalties)))[1]

    return jax.jvp(by_inverse, primals, tangents)
