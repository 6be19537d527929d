"""Reading a run's blocks into arrays over a grid."""

import dataclasses
import math
from collections.abc import Sequence

import numpy as np

from rfx.engine import grid
from rfx.engine.draws import Draws, Environment, agree
from rfx.engine.grid import Grid
from rfx.engine.manifest import Manifest, StoredCell
from rfx.engine.store import DamagedBlock, Store


@dataclasses.dataclass
class Gathered:
    """Arrays are over (replicate, point of the grid, a quantity's own dimensions)."""

    values: dict[str, np.ndarray]
    present: dict[frozenset[str], np.ndarray]  # for the cells that return each set of quantities
    errors: dict[tuple[int, int], str] = dataclasses.field(default_factory=dict)  # by (replicate, point)
    environments: list[Environment] = dataclasses.field(default_factory=list)
    streams: set[str] = dataclasses.field(default_factory=set)
    damage: list[DamagedBlock] = dataclasses.field(default_factory=list)
    disputed: set[str] = dataclasses.field(default_factory=set)  # quantities on which two cells disagree

    def where_present(self, name: str | None = None) -> np.ndarray:
        masks = [mask for names, mask in self.present.items() if name is None or name in names]
        return masks[0] if len(masks) == 1 else np.logical_or.reduce(masks)


def placed(cells: Sequence[StoredCell], view: Grid) -> list[tuple[StoredCell, np.ndarray, np.ndarray]]:
    """The cells that the grid shows, each with those points' flat indices in its box and in the grid."""
    wanted, found = view.wanted(), []
    for cell in cells:
        in_cell, in_view = grid.places(cell.box, view.axes)
        if (shown := wanted[in_view]).any():
            found.append((cell, in_cell[shown], in_view[shown]))
    return found


def gather(store: Store, manifest: Manifest, view: Grid, replicates: int) -> Gathered:
    """The first `replicates` of each cell, as far as any cell has got."""
    listing, cells = store.listing(), placed(manifest.cells, view)
    reached = max(
        (block.stop for cell, *_ in cells for block in listing.get(cell.key, {}).values()), default=0
    )
    shape = (min(replicates, reached), math.prod(view.shape))
    result = Gathered({}, {})
    for cell, in_cell, in_view in cells:
        for name, layout in cell.quantities.items():
            if name not in result.values:
                result.values[name] = np.zeros((*shape, *map(len, layout["dims"].values())), layout["dtype"])
        if (names := frozenset(cell.quantities)) not in result.present:
            result.present[names] = np.zeros(shape, bool)
        for block in [block for block in listing.get(cell.key, {}).values() if block.start < shape[0]]:
            try:
                draws = store.read(manifest, cell, block)[: shape[0] - block.start]
            except DamagedBlock as error:
                result.damage.append(error)
            else:
                _add(result, draws, in_cell, in_view, manifest.dtype)
    return result


def _add(result: Gathered, draws: Draws, in_cell: np.ndarray, in_view: np.ndarray, dtype: str) -> None:
    rows = slice(int(draws.replicates[0]), int(draws.replicates[-1]) + 1)
    for name in draws.values:
        values = draws.with_nan(name)[:, in_cell]
        array = result.values[name] = result.values[name].astype(
            np.promote_types(result.values[name].dtype, values.dtype), copy=False
        )
        # A cell with a longer path repeats an older one. The older values stay, unless contradicted.
        masks = [mask[rows, in_view] for names, mask in result.present.items() if name in names]
        if (repeated := np.logical_or.reduce(masks)).any():
            earlier, values = array[rows, in_view][repeated], values.astype(array.dtype)
            if agree(earlier, values[repeated], dtype).all():
                values[repeated] = earlier
            else:
                result.disputed.add(name)
        array[rows, in_view] = values
    result.present[frozenset(draws.values)][rows, in_view] = True
    result.errors |= {
        (row, point): error for row, error in draws.errors.items() for point in in_view.tolist()
    }
    result.streams |= draws.streams
    if draws.environment not in result.environments:
        result.environments.append(draws.environment)
