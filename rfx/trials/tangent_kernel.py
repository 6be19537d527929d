"""A trained network against its tangent kernel (Jacot, Gabriel and Hongler 2018)."""

import math

import jax
import jax.numpy as jnp
from jax import Array

import rfx
from rfx.trials import shared

Layers = list[tuple[Array, Array]]
_ACTIVATIONS = {"relu": lambda t: math.sqrt(2) * jax.nn.relu(t), "erf": jax.lax.erf}


@rfx.trial(theory=lambda: {"limit_of_gap": 0.0})
def trial(
    rng: rfx.Streams,
    *,
    data: "rfx.data.Teacher | rfx.data.Dataset",
    width: int,
    depth: int = 2,
    activation: str = "relu",
    bias: float = 0.5,
    n_train: int = 24,
    n_test: int = 200,
    steps: int = 100,
) -> dict[str, Array]:
    width, steps = shared.count("width", width), shared.count("steps", steps)
    function = shared.choice("activation", activation, _ACTIVATIONS)
    x, y, test_x, test_y = data.split(rng["data"], n_train, n_test)
    limit = rfx.features.deep(
        rng["features"], dim=data.dim, width=1, depth=depth, activation=activation, bias=bias
    )
    gram = limit.kernel(x)
    rate = 0.5 / jnp.linalg.eigvalsh(gram)[-1]  # a quarter of the largest that is stable at infinite width

    def network(weights: tuple[Layers, Array], rows: Array) -> Array:
        for matrix, offsets in weights[0]:
            rows = function(rows @ matrix / math.sqrt(len(matrix)) + bias * offsets[None])
        return rows @ weights[1] / math.sqrt(width)

    def draw(index: int, *shape: int) -> Array:
        return rfx.random.normal(rng["features", index], shape)

    inputs = [data.dim] + [width] * (int(depth) - 1)
    layers = [(draw(2 * k + 1, size, width), draw(2 * k + 2, width)) for k, size in enumerate(inputs)]
    start = layers, draw(0, width, y.shape[1])
    # Its first output is subtracted, so that the network starts from zero as the kernel machine does.
    wanted = y + network(start, x)

    def descend(_: int, weights: tuple[Layers, Array]) -> tuple[Layers, Array]:
        gradient = jax.grad(lambda at: jnp.sum((network(at, x) - wanted) ** 2) / 2)(weights)
        return jax.tree.map(lambda weight, slope: weight - rate * slope, weights, gradient)

    trained = network(jax.lax.fori_loop(0, steps, descend, start), test_x) - network(start, test_x)
    dual = jax.lax.fori_loop(0, steps, lambda _, coef: coef + rate * (y - gram @ coef), jnp.zeros_like(y))
    predicted = limit.kernel(test_x, x) @ dual
    return {
        "test_loss": shared.squared_error(trained, test_y),
        "kernel_test_loss": shared.squared_error(predicted, test_y),
        "gap": shared.squared_error(trained, predicted),
    }
