"""`rfx status`."""

import argparse
import collections

from rfx.engine.status import status
from rfx.engine.store import FolderStore

_MOST_CELLS = 30


def show_status(options: argparse.Namespace) -> None:
    store = FolderStore.existing(options.run)
    state, manifest = status(store), store.manifest
    print(f"{store.folder}: {'complete' if state.complete else 'INCOMPLETE'}")
    print(
        f"  {manifest['trial']}, {manifest['replicates']:,} replicates, seed {manifest['seed']}, "
        f"{manifest['dtype']}"
    )
    print(
        f"  blocks: {len(state.done):,} done, {len(state.missing):,} missing, {len(state.damaged):,} damaged"
    )
    print(f"  cells failed: {len(state.failures)}")
    lacking = collections.Counter(block.cell for block in state.missing)
    for cell, count in lacking.most_common(_MOST_CELLS) if len(state.cell_names) > 1 else []:
        print(f"  missing at {state.cell_names[cell]}: {count:,} blocks")
    if len(lacking) > _MOST_CELLS:
        print(f"  and in {len(lacking) - _MOST_CELLS:,} more cells")
    for block in state.damaged:
        print(f"  damaged: blocks/{block.name}")
    for failure in state.failures:
        print(f"  failed at {failure.where}: {failure.error}")
    if not state.complete:
        print("Run the same sweep again to finish it.")
