"""Synthetic regression data with a known function behind it."""

import math
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import jax.random as jr
from jax import Array

from rfx import random
from rfx._errors import check_choice, whole_number
from rfx._numerics import pytree, static
from rfx.data._dataset import Split

_FUNCTIONS: dict[str, tuple[Callable[[Array], Array], str]] = {
    "linear": (lambda t: t, "t"),
    "sine": (lambda t: jnp.sin(2 * t), "sin(2t)"),
    "kink": (jnp.abs, "|t|"),
    "step": (jnp.sign, "sign(t)"),
}
_EDGE = math.sqrt(3)  # of the uniform distribution with variance 1


@pytree
class Teacher:
    """An endless population that splits as a `Dataset` does."""

    dim: int = static()
    function: str = static()
    classes: tuple[str, ...] = static(default=())

    def __call__(self, x: Array) -> Array:
        """The noiseless targets, with shape (rows, 1)."""
        return _FUNCTIONS[self.function][0](jnp.sum(x, axis=1, keepdims=True) / math.sqrt(self.dim))

    def room(self, n_train: int = 0, n_validation: int = 0) -> tuple[int, int]:
        return 2**31, 2**31

    def split(self, key: Array, n_train: int, n_test: int) -> Split:
        shapes = [
            (whole_number(name, rows), self.dim) for name, rows in (("n_train", n_train), ("n_test", n_test))
        ]
        x, test_x = (
            _EDGE * (2 * random.uniform(part, shape) - 1)
            for part, shape in zip(jr.split(key), shapes, strict=True)
        )
        return Split(x, self(x), test_x, self(test_x))

    def validation(self, key: Array, n_train: int, n_test: int, n_validation: int) -> tuple[Array, Array]:
        """Inputs and targets of further rows, independent of `split(key, n_train, n_test)`."""
        return self.split(jr.fold_in(key, 2), 1, whole_number("n_validation", n_validation))[2:]

    def claims(self) -> dict[str, Any]:
        return {
            "population": f"Inputs are uniform on [−√3, √3] in {self.dim} dimensions, and the target is "
            f"{_FUNCTIONS[self.function][1]} with t = sum(x)/√dim. Test targets have no noise.",
            "streams": {"data": "fresh training and test inputs"},
            "datasheet": {"origin": "Synthetic.", "limits": "The target depends on one direction only."},
        }


def teacher(*, dim: int = 10, function: str = "sine") -> Teacher:
    """Uniform inputs of variance 1, and a "linear", "sine", "kink" or "step" function of their scaled sum.

    Examples:
        >>> rfx.data.teacher(dim=2).split(jr.key(0), 100, 50).test_x.shape
        (50, 2)
    """
    check_choice("teacher function", function, _FUNCTIONS)
    return Teacher(whole_number("dim", dim), function)
