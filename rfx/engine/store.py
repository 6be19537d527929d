"""A run's manifest and blocks, in a folder or in memory. docs/run-format.md describes the files."""

import contextlib
import json
import os
import re
import time
import traceback
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from rfx._errors import UsageError
from rfx._files import TEMPORARY_SUFFIX, atomic, write_json
from rfx.engine.identity import FIELDS

FORMAT_VERSION = 1
MANIFEST = "manifest.json"
RESULT_FILES = ("estimates.csv", "contracts.json", "figure.png", "figure.pdf")
_OURS = ("blocks", "failures", "config.yaml", *RESULT_FILES)
_REQUIRED = (
    *FIELDS,
    "run_digest",
    "replicates",
    "static_axes",
    "inner_axes",
    "quantities",
    "streams",
    "claims",
    "theory",
)
_BLOCK_NAME = re.compile(r"(\d+)-(\d+)-(\d+)\.npz")
_ABANDONED_SECONDS = 3600  # a newer temporary file may have a live writer

Draws = dict[str, np.ndarray]


class Block(NamedTuple):
    cell: int
    start: int
    stop: int

    @property
    def name(self) -> str:
        return f"{self.cell:04d}-{self.start:010d}-{self.stop:010d}.npz"


class Failure(NamedTuple):
    cell: int
    where: str
    error: str
    traceback: str

    @classmethod
    def of(cls, index: int, cell: Mapping[str, Any], error: BaseException) -> "Failure":
        headline = f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0]}"
        return cls(index, cell_name(cell), headline, "".join(traceback.format_exception(error)))

    def __str__(self) -> str:
        return f"  {self.where}: {self.error}"


class DamagedBlock(Exception):
    pass


def cell_name(cell: Mapping[str, Any]) -> str:
    return " ".join(f"{axis}={value}" for axis, value in cell.items()) or "the only cell"


def cell_count(manifest: Mapping[str, Any]) -> int:
    return int(np.prod([len(manifest["grid"][axis]) for axis in manifest["static_axes"]]))


def planned_blocks(manifest: Mapping[str, Any]) -> list[Block]:
    """Every block of the run. Dealt out in this order, they give each shard its part of every cell."""
    size, replicates = manifest["block_size"], manifest["replicates"]
    cells = range(cell_count(manifest))
    return [
        Block(cell, start, min(start + size, replicates))
        for cell in cells
        for start in range(0, replicates, size)
    ]


class MemoryStore:
    folder: Path | None = None

    def __init__(self) -> None:
        self.manifest: dict[str, Any] = {}
        self._blocks: dict[Block, tuple[Draws, Any]] = {}

    def create(self, manifest: dict[str, Any]) -> None:
        self.manifest = manifest

    def update(self, **fields: Any) -> None:
        self.manifest |= fields

    def stored(self) -> dict[tuple[int, int], Block]:
        """The longest block for each (cell, first replicate)."""
        return {block[:2]: block for block in sorted(self._blocks)}

    def read(self, block: Block) -> tuple[Draws, Any]:
        return self._blocks[block]

    def write(self, block: Block, draws: Draws, environment: Any, replaces: Block | None) -> None:
        self._blocks[block] = (draws, environment)
        if replaces:
            del self._blocks[replaces]


class FolderStore:
    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self.folder = Path(folder).expanduser()
        self.manifest = self._read_manifest()

    @classmethod
    def existing(cls, folder: str | os.PathLike[str]) -> "FolderStore":
        store = cls(folder)
        if not store.manifest:
            raise UsageError(
                f"{store.folder} is not a run: it has no {MANIFEST}. Give the folder that a sweep wrote."
            )
        return store

    def _read_manifest(self) -> dict[str, Any]:
        path = self.folder / MANIFEST
        try:
            manifest = json.loads(path.read_text(encoding="utf-8"))
            version = int(manifest["format_version"])
        except (FileNotFoundError, NotADirectoryError):
            return {}
        except (ValueError, KeyError, TypeError):
            raise UsageError(
                f"{path} is damaged, or is not an rfx manifest: restore it, or choose another folder."
            ) from None
        if version > FORMAT_VERSION:
            raise UsageError(
                f"{self.folder} has run format {version}, and this rfx reads up to {FORMAT_VERSION}: "
                "upgrade rfx."
            )
        if missing := [field for field in _REQUIRED if field not in manifest]:
            raise UsageError(
                f"{path} is damaged: it lacks {', '.join(missing)}. Restore it, or choose another folder."
            )
        return manifest

    def check_free(self) -> None:
        """Refuse a folder that is not a run, but holds files that a run would overwrite."""
        nearest = next(path for path in (self.folder, *self.folder.absolute().parents) if path.exists())
        if not nearest.is_dir() or not os.access(nearest, os.W_OK):
            raise UsageError(
                f"Cannot write to {self.folder}: {nearest} is not a writable folder. Choose another out."
            )
        taken = [name for name in _OURS if (self.folder / name).exists()]
        self.manifest = self._read_manifest()  # after looking, as another worker may just have begun this run
        if taken and not self.manifest:
            raise UsageError(
                f"{self.folder} is not a run, and a run would overwrite its {', '.join(taken)}: choose "
                "another out."
            )

    def create(self, manifest: dict[str, Any]) -> None:
        """Of workers that start together one wins, and all take its manifest."""
        self.folder.mkdir(parents=True, exist_ok=True)
        with contextlib.suppress(FileExistsError):
            write_json(self.folder / MANIFEST, manifest, overwrite=False)
        self.manifest = self._read_manifest()

    def update(self, **fields: Any) -> None:
        if any(self.manifest.get(name) != value for name, value in fields.items()):
            self.manifest |= fields
            write_json(self.folder / MANIFEST, self._read_manifest() | fields)

    def _listing(self, name: str) -> list[str]:
        try:
            return os.listdir(self.folder / name)
        except FileNotFoundError:
            return []

    def stored(self) -> dict[tuple[int, int], Block]:
        matches = filter(None, map(_BLOCK_NAME.fullmatch, self._listing("blocks")))
        return {block[:2]: block for block in sorted(Block(*map(int, match.groups())) for match in matches)}

    def read(self, block: Block) -> tuple[Draws, Any]:
        try:
            with (
                open(self.folder / "blocks" / block.name, "rb") as file,
                np.load(file, allow_pickle=False) as archive,
            ):
                about = json.loads(archive["about"].tobytes())
                draws = {name: archive[f"q{place}"] for place, name in enumerate(self.manifest["quantities"])}
        except PermissionError:
            raise
        except Exception as error:  # damage can surface as almost any exception of zipfile or NumPy
            raise DamagedBlock(f"{block.name} ({error})") from None
        belongs = about["run"] == self.manifest["run_digest"] and about["block"] == list(block)
        if not belongs or any(len(values) != block.stop - block.start for values in draws.values()):
            raise DamagedBlock(f"{block.name} (it belongs elsewhere)")
        return draws, about["environment"]

    def write(self, block: Block, draws: Draws, environment: Any, replaces: Block | None) -> None:
        about = json.dumps({"run": self.manifest["run_digest"], "block": block, "environment": environment})
        arrays: dict[str, Any] = {
            f"q{place}": draws[name] for place, name in enumerate(self.manifest["quantities"])
        }
        folder = self.folder / "blocks"
        folder.mkdir(exist_ok=True)
        with atomic(folder / block.name) as temporary, open(temporary, "wb") as file:
            np.savez(file, about=np.frombuffer(about.encode(), np.uint8), **arrays)
        if replaces:
            (folder / replaces.name).unlink(missing_ok=True)

    def failures(self) -> list[Failure]:
        paths = [
            self.folder / "failures" / name
            for name in sorted(self._listing("failures"))
            if name.endswith(".json")
        ]
        return [Failure(**json.loads(path.read_text(encoding="utf-8"))) for path in paths]

    def record(self, failure: Failure) -> None:
        (self.folder / "failures").mkdir(exist_ok=True)
        write_json(self.folder / "failures" / f"{failure.cell:04d}.json", failure._asdict())

    def tidy(self) -> None:
        """Once a run is complete: remove its old failures, and what killed workers left half written."""
        for name in self._listing("failures"):
            if re.fullmatch(r"\d+\.json", name):
                (self.folder / "failures" / name).unlink(missing_ok=True)
        for path in (self.folder / "blocks").glob(f".*.npz.*{TEMPORARY_SUFFIX}"):
            with contextlib.suppress(FileNotFoundError):
                if time.time() - path.stat().st_mtime > _ABANDONED_SECONDS:
                    path.unlink()


Store = MemoryStore | FolderStore


def is_intact(store: Store, block: Block) -> bool:
    try:
        store.read(block)
    except DamagedBlock:
        return False
    return True


def absent_blocks(store: Store) -> list[Block]:
    """The planned blocks that have no file, or only a short one."""
    stored = store.stored()
    return [
        block
        for block in planned_blocks(store.manifest)
        if block[:2] not in stored or stored[block[:2]].stop < block.stop
    ]
