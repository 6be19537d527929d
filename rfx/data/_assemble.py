"""From numeric inputs and a target to a data set with its datasheet."""

import numpy as np
import pandas as pd

from rfx._errors import UsageError, flag
from rfx.data._dataset import About, Dataset

MOST_CATEGORIES = 500


def target_doubts(y: np.ndarray, name: str, task: str | None) -> list[str]:
    if (
        task is None
        and y.dtype.kind == "f"
        and not (y[:100] % 1).any()  # a quick way out for a long column
        and not (y % 1).any()
        and len(np.unique(y)) <= min(10, len(y) / 4)
    ):
        return [
            f"The target {name!r} is fitted as a number: set task=classification if its values are classes."
        ]
    return []


def _unseen_classes(y: np.ndarray, is_test: np.ndarray, classes: tuple[str, ...]) -> list[str]:
    trained, tested = set(np.unique(y[~is_test])), set(np.unique(y[is_test]))
    if not (unseen := [classes[number] for number in sorted(tested - trained)]):
        return []
    if not tested & trained:
        raise UsageError(
            f"No test label occurs in training: the test rows have {unseen[:5]}, and the training rows "
            f"{[classes[number] for number in sorted(trained)][:5]}. Spell them alike."
        )
    return [f"No training row has the test labels {unseen[:5]}, so those rows are always misclassified."]


def make_dataset(
    x: np.ndarray,
    y: np.ndarray,
    is_test: np.ndarray,
    groups: np.ndarray | None,
    measured: int,
    standardise: bool,
    origin: str,
    steps: list[str],
    notes: list[str],
) -> Dataset:
    classes: tuple[str, ...] = ()
    if y.dtype.kind == "f":
        y = y.reshape(len(y), -1)
    else:
        y, names = pd.factorize(y, sort=True)
        classes = tuple(names)
        if not 2 <= len(classes) <= min(MOST_CATEGORIES, max(2, len(y) / 2)):
            raise UsageError(
                f"The target has {len(classes):,} classes in {len(y):,} rows: choose another target, or "
                "task=regression."
            )
        notes = notes + _unseen_classes(y, is_test, classes)
    if flag("standardise", standardise):
        steps.append(
            f"Numeric inputs are standardised{'' if classes else ' and the target is centred'}, on each "
            "replicate's training rows."
        )
    largest = 1
    if groups is not None and is_test.any():
        if shared := set(groups[is_test]) & set(groups[~is_test]):
            raise UsageError(
                f"{len(shared)} groups, such as {min(shared)!r}, are in both tables: remove them from one."
            )
        groups = None
    elif groups is not None:
        groups = pd.factorize(groups)[0]
        largest = int(np.bincount(groups).max())
    outputs = f"{len(classes)} classes" if classes else "a numeric target"
    datasheet = {
        "origin": origin,
        "composition": f"{len(x):,} rows, {x.shape[1]} input columns and {outputs}.",
    }
    datasheet |= {
        name: " ".join(parts) for name, parts in (("preprocessing", steps), ("limits", notes)) if parts
    }
    test_x, test_y = (x[is_test], y[is_test]) if is_test.any() else (None, None)
    return Dataset(
        x if test_x is None else x[~is_test],
        y[~is_test],
        test_x,
        test_y,
        groups,
        classes,
        _measured=measured,
        _standardise=standardise,
        _largest_group=largest,
        _about=About(tuple(datasheet.items()), tuple(notes)),
    )
