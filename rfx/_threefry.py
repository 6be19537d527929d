"""Threefry-2x32 (Salmon et al. 2011), for NumPy's arrays and JAX's alike."""

from typing import TypeVar

import numpy as np

Words = TypeVar("Words", bound=np.ndarray)  # or JAX's arrays, which have the same operators


def threefry(key: tuple[Words, Words], counter: tuple[Words, Words]) -> tuple[np.ndarray, np.ndarray]:
    """The cipher on pairs of arrays of 32-bit words."""
    schedule = (key[0], key[1], key[0] ^ key[1] ^ np.uint32(0x1BD11BDA))
    high, low = counter[0] + schedule[0], counter[1] + schedule[1]
    for group in range(1, 6):
        for shift in (13, 15, 26, 6) if group % 2 else (17, 29, 16, 24):
            high = high + low
            low = ((low << shift) | (low >> (32 - shift))) ^ high
        high = high + schedule[group % 3]
        low = low + (schedule[(group + 1) % 3] + np.uint32(group))
    return high, low
