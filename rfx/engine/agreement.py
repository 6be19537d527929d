"""Whether two computations of one replicate differ by more than rounding."""

import numpy as np


def agree(stored: np.ndarray, fresh: np.ndarray, dtype: str) -> np.ndarray:
    """Elementwise. An ill-conditioned fit amplifies rounding, so only two fifths of the digits count."""
    stored, fresh = np.asarray(stored, float), np.asarray(fresh, float)
    eps = float(np.finfo(dtype).eps)
    finite = np.abs(stored[np.isfinite(stored)])
    # A value that is only rounding noise, such as an interpolating fit's loss, is judged by its neighbours.
    floor = eps + 1e3 * eps * finite.max(initial=0)
    return np.isclose(fresh, stored, rtol=eps**0.4, atol=floor, equal_nan=True)


def resemble(stored: np.ndarray, fresh: np.ndarray) -> bool:
    """Whether most values are within what other hardware can make of a nearly singular fit."""
    return bool(
        np.isclose(np.asarray(fresh, float), np.asarray(stored, float), rtol=0.05, equal_nan=True).mean()
        >= 0.8
    )
