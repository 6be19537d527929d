"""Whether two computations of one replicate differ by more than rounding."""

import sys

import numpy as np

from rfx._errors import UsageError
from rfx.engine.execute import Executor
from rfx.engine.store import Block, DamagedBlock, Store


def agree(stored: np.ndarray, fresh: np.ndarray, dtype: str) -> np.ndarray:
    """Elementwise. An ill-conditioned fit amplifies rounding, so only two fifths of the digits count."""
    stored, fresh = np.asarray(stored, float), np.asarray(fresh, float)
    eps = float(np.finfo(dtype).eps)
    finite = np.abs(stored[np.isfinite(stored)])
    # A value that is only rounding noise, such as an interpolating fit's loss, is judged by its neighbours.
    floor = eps + 1e3 * eps * finite.max(initial=0)
    return np.isclose(fresh, stored, rtol=eps**0.4, atol=floor, equal_nan=True)


def _resemble(stored: np.ndarray, fresh: np.ndarray) -> bool:
    """Whether most values are within what other hardware can make of a nearly singular fit."""
    close = np.isclose(np.asarray(fresh, float), np.asarray(stored, float), rtol=0.05, equal_nan=True)
    return bool(close.mean() >= 0.8)


def recheck(store: Store, block: Block, executor: Executor) -> None:
    """Refuse a stored run if the trial no longer gives this block's first replicate."""
    try:
        stored, environment = store.read(block)
    except DamagedBlock:  # an overlapping worker has just completed and replaced it
        return

    def changes(executor: Executor) -> dict[str, tuple[np.ndarray, np.ndarray]]:
        fresh = executor.one(block.cell, block.start) or {}  # a cell that fails is reported with the others
        pairs = {name: (stored[name][:1], values) for name, values in fresh.items()}
        return {name: pair for name, pair in pairs.items() if not agree(*pair, store.manifest["dtype"]).all()}

    changed = changes(executor)
    if changed and environment["batch"] != executor.environment(block.cell)["batch"]:
        executor = executor.with_batch(block.cell, environment["batch"])
        changed = changes(executor)
    if not changed:
        return
    finding = f"replicate {block.start} now gives another {', '.join(changed)}"
    if environment == executor.environment(block.cell) or not all(
        _resemble(*pair) for pair in changed.values()
    ):
        raise UsageError(
            f"{store.folder} holds a different run: {finding}. A function that the trial calls, or a value "
            "that it closes over, has changed. Nothing was changed: choose another out."
        )
    print(
        f"Warning: {finding}. It was computed on other hardware or versions, and the change is small, so it "
        "is taken for rounding that the trial amplifies.",
        file=sys.stderr,
    )
