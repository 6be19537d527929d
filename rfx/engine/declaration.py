"""What a trial can say about itself."""

import dataclasses
import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

from rfx._errors import UsageError
from rfx._numerics import pytree, static
from rfx.engine.grid import axis_values

Function = TypeVar("Function", bound=Callable[..., Any])


@dataclasses.dataclass(frozen=True)
class Declaration:
    path: tuple[str, ...] = ()
    traced: tuple[str, ...] = ()
    theory: Callable[..., Mapping[str, Any]] | None = None
    auto: Callable[..., Mapping[str, Any]] | None = None


def trial(
    *,
    path: str | Sequence[str] = (),
    traced: str | Sequence[str] = (),
    theory: Callable[..., Mapping[str, Any]] | None = None,
    auto: Callable[..., Mapping[str, Any]] | None = None,
) -> Callable[[Function], Function]:
    """Declare how a trial takes its axes. A plain function needs no decorator: all its axes are static.

    Args:
        path: arguments that receive all their values at once, as an ascending NumPy array. Each quantity
            then has one leading dimension for each, in this order, or none if it depends on none of them.
        traced: arguments that arrive as JAX scalars, so that one compilation serves all their values.
        theory: gives one cell's known values, such as an exact risk, as a dict; leave out those that do not
            apply. They become `run.theory`. It is passed those of the trial's arguments that it names.
        auto: gives values for the parameters and axes that are set to "auto". It is called likewise, with
            each axis as a list.
    """
    path, traced = ((names,) if isinstance(names, str) else tuple(names) for names in (path, traced))
    if both := set(path) & set(traced):
        raise UsageError(f"{sorted(both)} cannot be both path and traced axes: choose one.")

    def declare(function: Function) -> Function:
        @functools.wraps(function)
        def declared(*args: Any, **kwargs: Any) -> Any:
            return function(*args, **kwargs)

        declared._rfx_declaration = Declaration(tuple(path), tuple(traced), theory, auto)  # type: ignore[attr-defined]
        return declared  # type: ignore[return-value]

    return declare


def declaration_of(function: Callable[..., Any]) -> Declaration:
    while isinstance(function, functools.partial):
        function = function.func
    return getattr(function, "_rfx_declaration", Declaration())


def call_with(function: Callable[..., Any], available: Mapping[str, Any]) -> Any:
    """Call `function` with those of the values that it names."""
    return function(**{name: available[name] for name in _names(function) if name in available})


@functools.lru_cache(maxsize=16)
def _names(function: Callable[..., Any]) -> tuple[str, ...]:
    return tuple(inspect.signature(function).parameters)


@pytree
class Labelled:
    values: Any
    dims: tuple[tuple[str, tuple[Any, ...]], ...] = static()


def labelled(values: Any, /, **dims: Any) -> Labelled:
    """Name the last dimensions of an array-valued quantity: `labelled(curve, x=np.linspace(0, 1, 50))`.

    The coordinates are known in advance: lists or NumPy arrays, not values that the trial computed with JAX.
    """
    named = tuple((name, tuple(axis_values(name, coordinates))) for name, coordinates in dims.items())
    expected = tuple(len(coordinates) for _, coordinates in named)
    if np.shape(values)[np.ndim(values) - len(expected) :] != expected or not expected:
        raise UsageError(
            f"An array of shape {np.shape(values)} does not end in {dict(zip(dims, expected, strict=True))}."
        )
    return Labelled(values, named)
