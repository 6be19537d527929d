import jax
import jax.random as jr
import numpy as np
from scipy import special

import rfx
from rfx.random import normal_quantile


def test_normals_are_jax_own(x64):
    np.testing.assert_allclose(
        rfx.random.normal(jr.key(3), (500, 40)), jr.normal(jr.key(3), (500, 40)), atol=1e-10
    )


def test_quantile_matches_scipy_far_into_both_tails(x64):
    p = np.concatenate([np.geomspace(2.0**-53, 0.5, 3000), 1 - np.geomspace(2.0**-53, 0.4, 3000)])
    np.testing.assert_allclose(jax.jit(normal_quantile)(p), special.ndtri(p), rtol=5e-15, atol=1e-16)


def test_draws_depend_on_neither_precision_nor_flags_nor_row_count():
    with jax.enable_x64(True):
        wide = np.asarray(rfx.random.normal(jr.key(0), (50, 7)))
    with jax.threefry_partitionable(False):
        np.testing.assert_allclose(rfx.random.normal(jr.key(0), (20, 7)), wide[:20], atol=1e-4)
