"""The IDX files of MNIST and its relatives."""

import math
import struct
from pathlib import Path

import numpy as np

from rfx._errors import UsageError
from rfx._reading import read_bytes


def find(folder: Path, name: str) -> Path | None:
    """The file under any of the names that downloads and unpackers give it."""
    names = [stem + ending for stem in (name, name.replace("-idx", ".idx")) for ending in ("", ".gz")]
    places = (folder / place / candidate for place in ("", "raw") for candidate in names)
    return next((path for path in places if path.is_file()), None)


def read(path: Path, dimensions: int) -> np.ndarray:
    """An array of unsigned bytes, compressed or not whatever its name says."""
    content, start = read_bytes(path), 4 + 4 * dimensions
    if len(content) < start or content[:4] != bytes([0, 0, 8, dimensions]):
        kind = "images" if dimensions == 3 else "labels"
        raise UsageError(f"{path} is not an IDX file of {kind}: check its name, or download it again.")
    shape = struct.unpack(f">{dimensions}I", content[4:start])
    if not 0 < (size := math.prod(shape)) == len(content) - start:
        problem = "truncated or damaged" if len(content) - start < size else "longer than its header says"
        raise UsageError(f"{path} claims the shape {shape}, and is {problem}: download it again.")
    return np.frombuffer(content, np.uint8, offset=start).reshape(shape)
