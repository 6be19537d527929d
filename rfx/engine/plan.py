"""Everything that decides a run's draws, checked before any work."""

import contextlib
import dataclasses
import inspect
import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import jax
import numpy as np

from rfx._errors import UsageError, check_choice, is_number, whole_number
from rfx._files import plain
from rfx._numerics import as_numpy
from rfx.engine import identity
from rfx.engine.declaration import Declaration, call_with, declaration_of
from rfx.engine.grid import MOST_VALUES, axis_values
from rfx.streams.keys import KEY_SCHEME

MOST_COMPILATIONS = 10_000
AUTO = "auto"


@dataclasses.dataclass(frozen=True)
class Plan:
    trial: Callable[..., Any]
    declaration: Declaration
    grid: dict[str, list[Any]]
    params: dict[str, Any]
    defaults: dict[str, Any]
    data: Any  # a pytree of NumPy arrays, or None
    fixed: tuple[str, ...]
    seed: int
    dtype: str

    @property
    def static_axes(self) -> list[str]:
        return [axis for axis in self.grid if axis not in self.declaration.path + self.declaration.traced]

    @property
    def inner_axes(self) -> list[str]:
        """The axes inside a compiled cell, in the order that a block stores them."""
        return [axis for axis in self.declaration.traced + self.declaration.path if axis in self.grid]

    def cells(self) -> list[dict[str, Any]]:
        return combinations({axis: self.grid[axis] for axis in self.static_axes})

    def arguments(self, cell: Mapping[str, Any]) -> dict[str, Any]:
        return {**self.defaults, **self.params, **cell, **({} if self.data is None else {"data": self.data})}

    def identity(self) -> dict[str, Any]:
        structure = repr(identity.described(jax.tree.map(lambda _: None, self.data)))
        function = getattr(self.trial, "func", self.trial)
        return {
            "trial": plain(function if hasattr(function, "__qualname__") else type(function)),
            "trial_digest": identity.source_digest(self.trial),
            "params": identity.described(dict(sorted(self.params.items()))),
            "grid": plain(self.grid),
            "seed": self.seed,
            "key_scheme": KEY_SCHEME,
            "dtype": self.dtype,
            "fixed": list(self.fixed),
            "data_digest": None
            if self.data is None
            else identity.arrays_digest(structure, jax.tree.leaves(self.data)),
        }

    @contextlib.contextmanager
    def scope(self) -> Iterator[None]:
        """JAX's settings for this run, for this thread alone, whatever the user's environment says."""
        with (
            jax.enable_x64(self.dtype == "float64"),
            jax.default_matmul_precision("highest"),
            jax.threefry_partitionable(True),
            jax.default_prng_impl("threefry2x32"),
        ):
            yield


def combinations(axes: Mapping[str, Sequence[Any]]) -> list[dict[str, Any]]:
    return [dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values())]


def make_plan(trial: Any, *, seed: Any, grid: Any, params: Any, data: Any, fixed: Any, dtype: Any) -> Plan:
    if not callable(trial):
        raise UsageError(f"The trial must be a function, not {trial!r}.")
    for name, value in (("grid", grid), ("params", params)):
        if not isinstance(value, Mapping | None):
            raise UsageError(f"{name} must map names to values, not be {value!r}.")
    seed, dtype = whole_number("seed", seed, 0, 2**32 - 1), _dtype_name(dtype)
    declaration, grid, params = declaration_of(trial), dict(grid or {}), dict(params or {})
    defaults = _check_arguments(trial, declaration, grid, params, data is not None)
    data = (
        None
        if data is None
        else jax.tree_util.tree_map_with_path(lambda path, leaf: _array(path, leaf, dtype), data)
    )
    grid = {
        name: values if _is_auto(values) and declaration.auto else axis_values(name, values)
        for name, values in grid.items()
    }
    if declaration.auto:
        given = {**defaults, **params, **grid}
        wanted = [name for name, value in given.items() if _is_auto(value)]
        chosen = call_with(declaration.auto, {**given, "data": data}) if wanted else {}
        for name in wanted:
            if name not in chosen:
                raise UsageError(f"{name} cannot be {AUTO!r} in this experiment: give it a value.")
            (grid if name in grid or (name in declaration.path and name not in params) else params)[name] = (
                chosen[name]
            )
    axes = {name: axis_values(name, values) for name, values in grid.items()}
    for name in declaration.path + declaration.traced:
        values = axes.get(name, [{**defaults, **params}.get(name)])
        if (
            not all(is_number(value) or value == math.inf for value in values if np.ndim(value) == 0)
            or np.ndim(values) != 1
        ):
            where = (
                f"grid.{name} must hold numbers"
                if name in axes
                else f"params.{name} must be one number (sweep it as grid.{name})"
            )
            raise UsageError(f"{where}, not {values[:8] if name in axes else values[0]!r}.")
    fixed = (fixed,) if isinstance(fixed, str) else fixed or ()
    if not isinstance(fixed, list | tuple | set) or not all(isinstance(name, str) for name in fixed):
        raise UsageError(f"fixed must be a list of stream names, not {fixed!r}.")
    plan = Plan(trial, declaration, axes, params, defaults, data, tuple(sorted(set(fixed))), seed, dtype)
    if (cells := math.prod(map(len, axes.values()))) > MOST_VALUES:
        raise UsageError(f"The grid has {cells:,} cells, and the limit is {MOST_VALUES:,}: split the sweep.")
    if (compilations := math.prod(len(axes[axis]) for axis in plan.static_axes)) > MOST_COMPILATIONS:
        raise UsageError(
            f"The static axes {plan.static_axes} need {compilations:,} compilations, and the limit is "
            f"{MOST_COMPILATIONS:,}: declare one as traced or path with @rfx.trial."
        )
    return plan


def _is_auto(value: Any) -> bool:
    return isinstance(value, str) and value == AUTO


def _dtype_name(dtype: Any) -> str:
    name = dtype if isinstance(dtype, str) else getattr(dtype, "__name__", str(dtype))
    check_choice("dtype", name, ("float64", "float32"))
    return name


def _check_arguments(
    trial: Callable[..., Any],
    declaration: Declaration,
    grid: Mapping[str, Any],
    params: Mapping[str, Any],
    has_data: bool,
) -> dict[str, Any]:
    """Match what was given to the trial's signature, and return its defaults."""
    first, *rest = list(inspect.signature(trial).parameters.values()) or [None]  # type: ignore[list-item]
    if first is None or first.kind in (first.KEYWORD_ONLY, first.VAR_KEYWORD):
        raise UsageError("A trial's first argument receives the streams: def trial(rng, *, ...).")
    named = {p.name: p for p in rest if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)}
    if not any(p.kind is p.VAR_KEYWORD for p in rest):
        for group, given in (
            ("grid", grid),
            ("params", params),
            ("@rfx.trial", declaration.path + declaration.traced),
        ):
            for name in given:
                check_choice(f"key in {group}:", name, [known for known in named if known != "data"])
        if has_data and "data" not in named:
            raise UsageError(
                "Data was given, but this trial takes none: leave it out, or add an argument `data`."
            )
    if both := set(grid) & set(params):
        raise UsageError(f"{sorted(both)} stand in both grid and params: keep one.")
    supplied = {*grid, *params, *["data"] * has_data}
    for name, parameter in named.items():
        if parameter.default is parameter.empty and name not in supplied:
            raise UsageError(
                f"The trial needs {name!r}: give it "
                + ("as data=." if name == "data" else "in grid or params.")
            )
    return {name: p.default for name, p in named.items() if p.default is not p.empty}


def _array(path: Any, leaf: Any, dtype: str) -> np.ndarray:
    array, name = as_numpy(leaf), "data" + jax.tree_util.keystr(path)
    if array.dtype.kind not in "biufc":
        raise UsageError(
            f"{name} holds {array.dtype} values. Data must be numbers: see rfx.data.table for text columns."
        )
    if array.dtype.kind == "f":
        return array.astype(dtype, copy=False)
    if dtype == "float32" and array.dtype.kind in "iu" and array.dtype.itemsize == 8:
        if not np.array_equal(narrow := array.astype(np.int32), array):
            raise UsageError(
                f"{name} holds integers beyond 32 bits, which dtype=float32 would wrap: use float64."
            )
        return narrow
    return array
