import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import spatial, stats

import rfx
from rfx import divergence

weights = (
    st.lists(st.sampled_from([0.0, 0.0, 1.0, 2.0, 0.3, 1e-3]), min_size=6, max_size=6)
    .filter(any)
    .map(np.array)
)


@given(weights, weights, st.integers(0, 99))
def test_all_match_scipy_with_zeros_and_ties(p, q, seed):
    x, y = np.random.default_rng(seed).integers(0, 4, (2, 6, 2)).astype(float)
    assert divergence.kl(p, q) == pytest.approx(stats.entropy(p, q), abs=1e-14)
    mixture = p / p.sum() + q / q.sum()
    assert divergence.jensen_shannon(p, q) == pytest.approx(
        (stats.entropy(p, mixture) + stats.entropy(q, mixture)) / 2, abs=1e-14
    )
    assert divergence.wasserstein(x[:, 0], y[:, 0], p, q) == pytest.approx(
        stats.wasserstein_distance(x[:, 0], y[:, 0], p, q), abs=1e-14
    )
    assert divergence.transport_cost(p, q, spatial.distance.cdist(x, y)) == pytest.approx(
        stats.wasserstein_distance_nd(x, y, p, q), abs=1e-7
    )


def test_disjoint_supports():
    assert divergence.kl([1, 0], [0, 1]) == np.inf
    assert divergence.jensen_shannon([1, 0], [0, 1]) == pytest.approx(np.log(2))


def test_transport_on_many_points_under_vmap_and_grad(x64):
    random = np.random.default_rng(0)
    x, y, p, q = (
        random.normal(size=60),
        random.normal(size=45),
        random.uniform(size=(3, 60)),
        random.uniform(size=45),
    )
    by_flow = jax.jit(
        jax.vmap(jax.value_and_grad(lambda p: divergence.transport_cost(p, q, abs(x[:, None] - y))))
    )(p)
    on_line = jax.jit(jax.vmap(jax.value_and_grad(lambda p: divergence.wasserstein(x, y, p, q))))(p)
    np.testing.assert_allclose(
        by_flow[0], [stats.wasserstein_distance(x, y, one, q) for one in p], rtol=1e-12
    )
    np.testing.assert_allclose(by_flow[1], on_line[1], atol=1e-12)


def test_bad_weights():
    with pytest.raises(rfx.UsageError, match="at least 0"):
        divergence.kl([1, -1, 1], [1, 1, 1])
    bad, good = np.array([2.0, -1]), np.ones(2)
    assert np.isnan(jax.jit(divergence.kl)(bad, good)) and np.isnan(
        jax.jit(divergence.transport_cost)(bad, good, 1 - np.eye(2))
    )
