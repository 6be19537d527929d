"""From seed, stream name, replicate and inner index to a key. This is a file format: see KEY_SCHEME."""

import dataclasses
import hashlib

import numpy as np

from rfx._errors import UsageError, whole_number
from rfx._threefry import threefry

# Any change to the keys needs a new number, and the old scheme kept for the runs that name it.
KEY_SCHEME = 1


@dataclasses.dataclass(eq=False)
class Ledger:
    """Which streams are held, and which a trial has asked for."""

    fixed: tuple[str, ...]
    used: set[str] = dataclasses.field(default_factory=set)


def name_and_index(item: object) -> tuple[str, object]:
    name, inner = item if isinstance(item, tuple) and len(item) == 2 else (item, 0)
    if not isinstance(name, str) or not name:
        raise UsageError(f'Ask for a stream by name, as rng["data"] or rng["data", 3], not rng[{item!r}].')
    return name, inner


def inner_index(inner: object) -> int:
    return whole_number("A stream's inner index", inner, 0, 2**32 - 1)


def name_words(name: str) -> np.ndarray:
    return np.frombuffer(hashlib.sha256(name.encode()).digest()[:8], ">u4").astype(np.uint32)


def host_keys(seed: int, name: str, replicates: np.ndarray, inner: int) -> np.ndarray:
    """The keys that `Streams` gives these replicates, as rows of two words, without JAX."""
    zero, first, high, low, index = np.array([0, seed, *name_words(name), inner], np.uint32)[:, None]
    return np.stack(threefry(threefry((zero, first), (high, low)), (replicates, index)), axis=1)
