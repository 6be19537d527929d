"""The IDX files of MNIST and its relatives."""

import gzip
import math
import struct
import zlib
from pathlib import Path

import numpy as np

from rfx._errors import UsageError

_MOST_BYTES = 2**32
_BEST_DEFLATE_RATIO = 1032


def find(folder: Path, name: str) -> Path | None:
    """The file under any of the names that downloads and unpackers give it."""
    names = [stem + ending for stem in (name, name.replace("-idx", ".idx")) for ending in ("", ".gz")]
    places = (folder / place / candidate for place in ("", "raw") for candidate in names)
    return next((path for path in places if path.is_file()), None)


def read(path: Path, dimensions: int) -> np.ndarray:
    """An array of unsigned bytes, gzipped or not whatever its name says."""
    with open(path, "rb") as raw:
        zipped = raw.read(2) == b"\x1f\x8b"
    try:
        with gzip.open(path) if zipped else open(path, "rb") as file:
            header = file.read(4 + 4 * dimensions)
            if len(header) < 4 + 4 * dimensions or header[:4] != bytes([0, 0, 8, dimensions]):
                kind = "images" if dimensions == 3 else "labels"
                raise UsageError(
                    f"{path} is not an IDX file of {kind}: check its name, or download it again."
                )
            shape = struct.unpack(f">{dimensions}I", header[4:])
            size, possible = math.prod(shape), path.stat().st_size * (_BEST_DEFLATE_RATIO if zipped else 1)
            if not 0 < size <= min(possible, _MOST_BYTES):
                raise UsageError(
                    f"{path} claims the shape {shape}, which it cannot hold: it is truncated or damaged. "
                    "Download it again."
                )
            content = file.read(size + 1)
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise UsageError(f"{path} is truncated or damaged ({error}): download it again.") from None
    if len(content) != size:
        problem = "truncated" if len(content) < size else "longer than its header says"
        raise UsageError(f"{path} is {problem} (shape {shape}): download it again.")
    return np.frombuffer(content, np.uint8).reshape(shape)
