"""What a stored run has done, lacks and failed at."""

import dataclasses
import itertools

from rfx.engine.store import Block, Failure, FolderStore, absent_blocks, cell_name, is_intact, planned_blocks


@dataclasses.dataclass(frozen=True)
class Status:
    done: list[Block]
    missing: list[Block]
    damaged: list[Block]
    failures: list[Failure]
    cell_names: list[str]

    @property
    def complete(self) -> bool:
        return not self.missing and not self.damaged


def status(store: FolderStore) -> Status:
    manifest, missing, stored = store.manifest, absent_blocks(store), store.stored()
    groups: dict[str, list[Block]] = {"done": [], "missing": missing, "damaged": []}
    for block in sorted(set(planned_blocks(manifest)) - set(missing)):
        groups["done" if is_intact(store, stored[block[:2]]) else "damaged"].append(block)
    axes = manifest["static_axes"]
    names = [
        cell_name(dict(zip(axes, cell, strict=True)))
        for cell in itertools.product(*map(manifest["grid"].get, axes))
    ]
    unfinished = {block.cell for block in groups["missing"]}
    return Status(**groups, failures=[f for f in store.failures() if f.cell in unfinished], cell_names=names)
