"""What a trial and its data say of the whole grid: known values, claims and a digest."""

import contextlib
from collections.abc import Mapping, Sequence

import numpy as np

from rfx._files import plain
from rfx.contract.claims import Claims, merged
from rfx.engine import grid, identity, settings
from rfx.engine.declaration import Labelled, call_with
from rfx.engine.grid import Grid
from rfx.engine.manifest import StoredCell, Theory
from rfx.engine.plan import Plan
from rfx.engine.sources import Data


def theory_table(plan: Plan, whole: Grid, cells: Sequence[StoredCell]) -> dict[str, Theory]:
    """The trial's known values, and NaN wherever there is no cell or none applies."""
    if plan.declaration.theory is None:
        return {}
    covered, points = np.zeros_like(wanted := whole.wanted()), grid.points(whole.axes)
    for cell in cells:
        covered[grid.places(cell.box, whole.axes)[1]] = True
    dims, values = {}, {}
    with plan.scope() if plan.declaration.backend == "jax" else contextlib.nullcontext():
        for place in np.flatnonzero(covered & wanted):
            arguments = plan.defaults | settings.resolved(plan.params, plan.defaults, points[place])
            if (data := plan.data.at(points[place]).value) is not None:
                arguments["data"] = data
            for name, value in call_with(plan.declaration.theory, arguments).items():
                if name not in values:
                    dims[name] = dict(value.dims) if isinstance(value, Labelled) else {}
                    values[name] = np.full((len(points), *map(len, dims[name].values())), np.nan)
                values[name][place] = value.values if dims[name] else value
    return {name: Theory(dims=plain(dims[name]), values=plain(values[name])) for name in values}


def data_variants(plan: Plan, cells: Sequence[StoredCell]) -> dict[str, Data]:
    """The data of all the cells, by the options that single it out."""
    boxes = [
        {axis: values for axis, values in cell.box.items() if axis.startswith("data.")} for cell in cells
    ]
    return {grid.box_name(box): plan.data.at(grid.points(box)[0]) for box in boxes}


def data_digest(variants: Mapping[str, Data]) -> str | None:
    digests = sorted({data.digest for data in variants.values() if data.digest})
    return identity.digest(*digests) if len(digests) > 1 else next(iter(digests), None)


def with_data_claims(claims: Claims, variants: Mapping[str, Data]) -> Claims:
    return merged(claims, _side_by_side({name: data.claims() for name, data in variants.items()}))


def _side_by_side(claims: Mapping[str, Claims]) -> Claims:
    """One set of claims, in which each text that is not true of all the data says where it holds."""
    result: Claims = {}
    for key in dict.fromkeys(key for one in claims.values() for key in one):
        given = {name: one[key] for name, one in claims.items() if key in one}
        first = next(iter(given.values()))
        if len(given) == len(claims) and all(value == first for value in given.values()):
            result[key] = first
        elif isinstance(first, dict):
            result[key] = _side_by_side({name: given.get(name, {}) for name in claims})
        else:
            result[key] = " ".join(f"At {name}: {text.rstrip('.')}." for name, text in given.items())
    return result
