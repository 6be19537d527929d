"""A user's own arrays as a data set."""

import os
import zipfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from rfx._errors import UsageError, check_choice
from rfx._labels import one_spelling
from rfx._numerics import as_numpy
from rfx._reading import check_cells, check_expansion
from rfx.data._assemble import make_dataset, target_doubts
from rfx.data._dataset import Dataset


def arrays(
    path: Any,
    y: Any = None,
    *,
    task: str | None = None,
    test_x: Any = None,
    test_y: Any = None,
    standardise: bool = True,
) -> Dataset:
    """A data set from inputs and `y`, as arrays or `.npy` files; or from an `.npz` that holds `x` and `y`.

    The `.npz` may also hold `test_x` and `test_y`. Text or boolean targets mean classification, unless `task`
    says.

    Examples:
        >>> data = rfx.data.arrays(np.eye(4), ["a", "b", "a", "b"])
        >>> data.dim, data.classes
        (4, ('a', 'b'))
    """
    given = {"x": path, "y": y, "test_x": test_x, "test_y": test_y}
    origin = (
        f"The arrays in {Path(path).name}." if isinstance(path, str | os.PathLike) else "Arrays in memory."
    )
    found: dict[str, np.ndarray] = {}
    for name, value in given.items():
        if value is not None:
            found |= _loaded(name, value) if isinstance(value, str | os.PathLike) else {name: _dense(value)}
    if not {"x", "y"} <= set(found) or ("test_x" in found) != ("test_y" in found):
        raise UsageError(
            f"Arrays x and y are needed, and test_x and test_y together or not at all; found {list(found)}. "
            "Set data.path and data.y."
        )
    for name, array in found.items():
        partner = found[name.replace("y", "x")]
        if array.dtype.kind not in ("biuf" if "x" in name else "biufUSO") or not array.ndim or not array.size:
            raise UsageError(
                f"{name} must be a non-empty array of numbers, not {array.dtype} with shape {array.shape}: "
                "see data=table for text."
            )
        if len(array) != len(partner) or array.shape[1:] != found[name[-1]].shape[1:]:
            raise UsageError(
                f"The shapes do not match: { ({key: value.shape for key, value in found.items()}) }."
            )
        if (bad := ~np.isfinite(array) if array.dtype.kind == "f" else pd.isna(array)).any():
            raise UsageError(
                f"{name} has {bad.sum()} missing or infinite values, the first in row "
                f"{np.argwhere(bad)[0, 0]}: remove or impute them."
            )
    pool_x, pool_y = (
        np.concatenate([found[key] for key in (name, f"test_{name}") if key in found]) for name in "xy"
    )
    given_task, task = task, task or ("regression" if pool_y.dtype.kind in "iuf" else "classification")
    check_choice("task", task, ("regression", "classification"))
    if (task == "classification" and pool_y[0:1].size > 1) or (
        task == "regression" and pool_y.dtype.kind not in "biuf"
    ):
        raise UsageError(
            "Classification needs one label in each row of y, and regression needs numbers: check task."
        )
    if task == "regression":
        pool_y = pool_y.astype(float)
    else:
        pool_y = one_spelling(pool_y.ravel().astype(str).astype(object))
    pool_x, is_test = pool_x.reshape(len(pool_x), -1).astype(float), np.arange(len(pool_x)) >= len(found["x"])
    notes = target_doubts(pool_y, "y", given_task)
    return make_dataset(pool_x, pool_y, is_test, None, pool_x.shape[1], standardise, origin, [], notes)


def _dense(value: object) -> np.ndarray:
    from scipy import sparse

    if not isinstance(value, sparse.spmatrix | sparse.sparray):
        return as_numpy(value)
    check_cells("The sparse matrix", *value.shape)
    return value.toarray()


_NPZ_NAMES = {"x_train": "x", "y_train": "y", "x_test": "test_x", "y_test": "test_y"}


def _loaded(name: str, path: Any) -> dict[str, np.ndarray]:
    try:
        with open(Path(path).expanduser(), "rb") as file:
            loaded = np.load(file, allow_pickle=False)
            if isinstance(loaded, np.ndarray):
                return {name: loaded}
            check_expansion(Path(file.name), sum(entry.file_size for entry in loaded.zip.infolist()))
            names = {_NPZ_NAMES.get(key.lower(), key.lower()): key for key in loaded.files}
            if not {"x", "y"} <= set(names):
                raise KeyError(f"it holds {loaded.files}, and needs arrays named x and y")
            return {
                ours: loaded[key] for ours, key in names.items() if ours in ("x", "y", "test_x", "test_y")
            }
    except UsageError:
        raise
    except (OSError, ValueError, EOFError, KeyError, MemoryError, zipfile.BadZipFile, zlib.error) as error:
        reason = (
            "it is not a plain .npy or .npz file, and pickles are never loaded"
            if "pickle" in str(error)
            else error
        )
        raise UsageError(
            f"Cannot read {path}: {reason}. Save numeric arrays with numpy.savez(path, x=x, y=y)."
        ) from None
