import jax
import jax.numpy as jnp
import numpy as np
import pytest

from rfx.trials import shared


@pytest.mark.parametrize("classes", [3, 40])
def test_mistakes_match_argmax(classes):
    random = np.random.default_rng(0)
    prediction, labels = random.normal(size=(200, classes)), random.integers(classes, size=200)
    found = shared.mistakes(jnp.asarray(prediction), jax.nn.one_hot(labels, classes))
    np.testing.assert_array_equal(found, prediction.argmax(axis=1) != labels)
