"""Names and labels that look the same are the same."""

import unicodedata
from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd

_INVISIBLE = dict.fromkeys(map(ord, "\u200b\u2060\ufeff"))


def folded(name: object) -> str:
    """A column's name, whatever its letter case and spacing, and without the # of NumPy's headers."""
    return " ".join(unicodedata.normalize("NFKC", str(name)).casefold().split()).removeprefix("#").strip()


def one_spelling(labels: np.ndarray) -> np.ndarray:
    """Labels that differ only in white space, or in how an accent is stored, get the shortest spelling."""
    codes, spellings = pd.factorize(labels)
    keys = [" ".join(unicodedata.normalize("NFC", text).translate(_INVISIBLE).split()) for text in spellings]
    chosen: dict[str, str] = {}
    for key, text in sorted(zip(keys, spellings, strict=True), key=lambda pair: (len(pair[1]), pair[1])):
        chosen.setdefault(key, text)
    return np.array([*(chosen[key] for key in keys), None], object)[codes]  # a gap's code is -1


def lookalikes(labels: Iterable[str]) -> list[str]:
    """The first two labels that differ only in letter case, in width or by a last full stop, if any do."""
    seen: dict[str, str] = {}
    for label in labels:
        if (other := seen.setdefault(folded(label).removesuffix("."), label)) != label:
            return [other, label]
    return []


def joined(words: Sequence[str]) -> str:
    """As in "a, b and c"."""
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))
