"""One replicate of one compiled cell as a function of (seed, replicate, data), and its outputs' layout."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from rfx._errors import RunError, UsageError, check_choice
from rfx._files import plain
from rfx.engine.declaration import Labelled, call_with
from rfx.engine.plan import Plan, combinations
from rfx.engine.store import Failure, cell_name
from rfx.streams.keys import Ledger, Streams


class TracedCell(NamedTuple):
    jaxpr: Any  # of (seed, replicate, *data leaves), to one array for each quantity
    quantities: dict[str, Any]


@dataclasses.dataclass
class Traces:
    cells: dict[int, TracedCell]
    failures: list[Failure]
    quantities: dict[str, Any]  # for each name: its own dimensions with their coordinates, and its dtype
    streams: list[str]


def replicate_function(
    plan: Plan, cell: Mapping[str, Any], ledger: Ledger, layout: dict[str, Any], *, batched: bool = True
) -> Callable[..., list[Array]]:
    """The function that computes a replicate. Calling it fills `layout`, in the order of its outputs."""
    given = {**plan.defaults, **plan.params, **cell}
    traced = [axis for axis in plan.declaration.traced if axis in plan.grid]
    paths = {axis: np.array(plan.grid.get(axis) or [given[axis]]) for axis in plan.declaration.path}
    structure = jax.tree.structure(plan.data)

    def at_point(rng: Streams, data: Any, point: dict[str, Array]) -> list[Array]:
        arguments = {
            **plan.params,
            **cell,
            **point,
            **{axis: np.sort(values) for axis, values in paths.items()},
        }
        result = plan.trial(rng, **arguments, **({} if plan.data is None else {"data": data}))
        if not isinstance(result, Mapping) or not result or not all(isinstance(name, str) for name in result):
            raise UsageError(
                f"A trial returns a dict of named quantities, such as {{'risk': value}}, not "
                f"{_brief(result)}."
            )
        layout.clear()
        return [_quantity(name, value, paths, plan, layout) for name, value in result.items()]

    def replicate(seed: Array, index: Array, *leaves: Array) -> list[Array]:
        rng, data = Streams(seed, index, ledger), jax.tree.unflatten(structure, leaves)
        constant = {axis: jnp.asarray(given[axis]) for axis in plan.declaration.traced if axis not in traced}

        def over(axes: list[str], point: dict[str, Array]) -> list[Array]:
            if not axes:
                return at_point(rng, data, point)
            values = jnp.asarray(np.array(plan.grid[axes[0]]))

            def one(value: Array) -> list[Array]:
                return over(axes[1:], {**point, axes[0]: value})

            if batched:
                return jax.vmap(one)(values)
            return [jnp.stack(parts) for parts in zip(*map(one, values), strict=True)]

        return over(traced, constant)

    return replicate


def _brief(result: Any) -> str:
    return (
        f"one with the keys {list(result)}" if isinstance(result, Mapping) else f"a {type(result).__name__}"
    )


def _quantity(
    name: str, value: Any, paths: Mapping[str, np.ndarray], plan: Plan, layout: dict[str, Any]
) -> Array:
    """A quantity with one dimension for each path axis on the grid, in the grid's order, then its own."""
    dims = dict(value.dims) if isinstance(value, Labelled) else {}
    try:
        array = jnp.asarray(value.values if isinstance(value, Labelled) else value)
    except (TypeError, ValueError):
        raise UsageError(
            f"The quantity {name!r} is a {type(value).__name__}: return numbers or arrays."
        ) from None
    if array.dtype not in (bool, jnp.float32, jnp.float64) and not jnp.issubdtype(array.dtype, jnp.integer):
        raise UsageError(
            f"The quantity {name!r} is {array.dtype}: return float32, float64, integers or booleans."
        )
    if clash := ({name, *dims} & {*plan.grid, "replicate"}) | ({name} & set(dims)):
        raise UsageError(
            f"The name {clash.pop()!r} is already an axis: rename the quantity or its dimension."
        )
    sizes, leading = tuple(map(len, paths.values())), array.shape[: array.ndim - len(dims)]
    if leading and (
        len(leading) != len(sizes)
        or any(have not in (1, want) for have, want in zip(leading, sizes, strict=True))
    ):
        expected = (
            f"one leading dimension for each of the path axes {dict(zip(paths, sizes, strict=True))}"
            if paths
            else "a scalar"
        )
        raise UsageError(
            f"The quantity {name!r} has shape {array.shape}, and {expected} was expected. Reduce it, or name "
            "its dimensions with rfx.labelled; they must be the same in every cell."
        )
    array = jnp.broadcast_to(array, sizes + array.shape[len(leading) :])
    for place, (axis, values) in reversed(list(enumerate(paths.items()))):
        if axis not in plan.grid:
            array = jnp.squeeze(array, place)
        elif (np.diff(values) < 0).any():
            array = jnp.take(array, np.argsort(np.argsort(values)), axis=place)
    layout[name] = {"dims": plain(dims), "dtype": str(array.dtype)}
    return array


def trace(plan: Plan) -> Traces:
    """Trace every cell, so that a mistake in any of them shows before the first is computed."""
    ledger, cells, failures, cause = Ledger(plan.fixed), {}, [], None
    word = jax.ShapeDtypeStruct((), jnp.uint32)
    leaves = [jax.ShapeDtypeStruct(leaf.shape, leaf.dtype) for leaf in jax.tree.leaves(plan.data)]
    settings = plan.cells()
    for index, cell in enumerate(settings):
        layout: dict[str, Any] = {}
        try:
            with plan.scope():
                jaxpr = jax.make_jaxpr(replicate_function(plan, cell, ledger, layout))(word, word, *leaves)
            cells[index] = TracedCell(jaxpr, layout)
        except UsageError as error:
            raise UsageError(f"At {cell_name(cell)}: {error}" if cell else str(error)) from None
        except Exception as error:
            failures.append(Failure.of(index, cell, error))
            cause = cause or error
    if not cells:
        raise RunError("\n".join(["The trial failed in every cell:", *map(str, failures)])) from cause
    for name in plan.fixed if not failures else ():
        check_choice("stream in fixed (the trial never asks for it):", name, sorted(ledger.used))
    return Traces(cells, failures, _common_layout(cells, settings), sorted(ledger.used))


def _common_layout(cells: Mapping[int, TracedCell], settings: list[dict[str, Any]]) -> dict[str, Any]:
    first = next(iter(cells))
    common = {name: dict(layout) for name, layout in cells[first].quantities.items()}
    for index, cell in cells.items():
        between = f"between {cell_name(settings[first])} and {cell_name(settings[index])}"
        if odd := set(cell.quantities) ^ set(common):
            raise UsageError(f"The trial's outputs change {between}: return {sorted(odd)} in every cell.")
        for name, layout in cell.quantities.items():
            if list(layout["dims"].items()) != list(common[name]["dims"].items()):
                raise UsageError(
                    f"The shape or coordinates of {name!r} change {between}: make them the same in "
                    "every cell."
                )
            common[name]["dtype"] = str(np.promote_types(common[name]["dtype"], layout["dtype"]))
    dims: dict[str, Any] = {}
    for layout in common.values():
        for dim, values in layout["dims"].items():
            if dim in common or dims.setdefault(dim, values) != values:
                raise UsageError(
                    f"The name {dim!r} stands for two different things among the quantities: rename one."
                )
    return common


def theory_table(plan: Plan) -> dict[str, Any]:
    """The trial's known values over the grid: for each name, its own dimensions and its values."""
    if plan.declaration.theory is None:
        return {}
    table: dict[str, Any] = {}
    cells = combinations(plan.grid)
    with plan.scope():
        for index, cell in enumerate(cells):
            for name, value in call_with(plan.declaration.theory, plan.arguments(cell)).items():
                dims = dict(value.dims) if isinstance(value, Labelled) else {}
                if name not in table:
                    sizes = [len(values) for values in dims.values()]
                    table[name] = {"dims": dims, "values": np.full((len(cells), *sizes), np.nan)}
                table[name]["values"][index] = value.values if dims else value
    return plain(table)
