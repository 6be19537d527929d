"""The routes by which an estimator is fitted, and the choice among them."""

import dataclasses
import warnings
from typing import NamedTuple

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from rfx import _machine, solve
from rfx._errors import UsageError
from rfx._progress import Progress
from rfx.features import FeatureMap
from rfx.sklearn._inputs import Rows, all_features, feature_blocks
from rfx.sklearn._summary import Directions
from rfx.solve._streaming import Stream

SOLVERS = ("auto", "direct", "streamed", "iterative")
_TALL_ROWS = 10_000  # from here on, the features are made and dropped a block at a time
_ITERATIVE_WIDTH, _ITERATIVE_ROWS_EACH = 2000, 10  # from here on, a few passes cost less than a Gram matrix
_HELD_COPIES = 5  # of the features, in a solver that holds them


@dataclasses.dataclass(frozen=True)
class Task:
    """A weight of 2 is the same as a repeated row, as scikit-learn expects."""

    x: Rows
    targets: np.ndarray
    weights: np.ndarray
    features: FeatureMap
    ridges: np.ndarray  # one, or several to choose from by leave-one-out
    intercept: bool
    progress: bool

    @property
    def relative_weights(self) -> np.ndarray:
        return self.weights / self.weights.mean()

    def held_features(self, purpose: str) -> np.ndarray:
        needed = _HELD_COPIES * self.x.shape[0] * self.features.width * self.x.dtype.itemsize
        if needed > (free := _machine.free_memory()):
            raise UsageError(
                f"{purpose} holds all the features, which takes about {_machine.format_bytes(needed)}, and "
                f"{_machine.format_bytes(free)} is free: use fewer rows, or a lower width."
            )
        return all_features(self.features, self.x)


class Solution(NamedTuple):
    coef: np.ndarray
    intercept: np.ndarray
    ridge: float
    solver: str
    method: str
    rank: int | None = None
    loo: np.ndarray | None = None
    seen: "Task | Totals | None" = None  # what stands for the training rows, for later batches and for SDs

    @classmethod
    def of(cls, fit: solve.Fit, ridge: float, solver: str, loo: np.ndarray | None = None) -> "Solution":
        if fit.status != "ok":
            raise UsageError(f"The fit's status is {fit.status}: rescale X and y, or pass them in float64.")
        return cls(
            np.array(fit.coef), np.array(fit.intercept), float(ridge), solver, fit.method, int(fit.rank), loo
        )


def least_squares(task: Task, solver: str) -> Solution:
    rows, width = np.count_nonzero(task.weights), task.features.width
    can_iterate = isinstance(task.x, np.ndarray) and len(task.ridges) == 1
    if solver == "iterative":
        if not can_iterate:
            raise UsageError("solver='iterative' needs a dense X and one ridge: use solver='streamed'.")
        return _iterative(task, insist=True) or _streamed(task)
    if solver == "direct" or (solver == "auto" and rows < max(_TALL_ROWS, 2 * width)):
        return _direct(task)
    is_large = width >= _ITERATIVE_WIDTH and rows >= _ITERATIVE_ROWS_EACH * width
    if solver == "auto" and can_iterate and is_large and task.ridges[0] > 0:
        return _iterative(task, insist=False) or _streamed(task)
    return _streamed(task)


def _direct(task: Task) -> Solution:
    design, ridge, loo = task.held_features("solver='direct'"), task.ridges[0], None
    weights = task.relative_weights
    if len(task.ridges) > 1:
        path = solve.ridge_path(
            design, task.targets, task.ridges, weights, intercept=task.intercept, equilibrate=False
        )
        ridge, loo = _best(task.ridges, path.loo), np.array(path.loo)
    fit = solve.lstsq(
        design, task.targets, float(ridge), weights, intercept=task.intercept, equilibrate=False
    )
    own = dataclasses.replace(task, x=task.x.copy(), targets=task.targets.copy(), weights=task.weights.copy())
    return Solution.of(fit, ridge, "direct", loo)._replace(seen=own)


def _best(ridges: np.ndarray, loo: np.typing.ArrayLike) -> float:
    if np.isnan(loo).all():
        raise UsageError("No ridge has a leave-one-out error: that takes at least two rows.")
    return float(ridges[np.nanargmin(np.asarray(loo))])


def _iterative(task: Task, *, insist: bool) -> Solution | None:
    """None if it did not converge, unless it was asked for by name."""
    ridge = float(task.ridges[0])
    fit = solve.conjugate_gradient(
        task.x,
        task.targets,
        ridge,
        task.relative_weights,
        features=task.features,
        intercept=task.intercept,
        progress=task.progress,
    )
    if not fit.converged:
        outcome = (
            "Raise the ridge, or use solver='streamed'." if insist else "Going on with solver='streamed'."
        )
        warnings.warn(
            f"The iterative solver's status is {fit.status}, with a residual of {fit.residual:.1e} after "
            f"{fit.iterations} iterations. {outcome}",
            ConvergenceWarning,
            stacklevel=5,
        )
        if not insist:
            return None
    return Solution(np.array(fit.coef), np.array(fit.intercept), ridge, "iterative", "conjugate_gradient")


class Totals:
    """What a streamed fit keeps of its rows: one matrix, as wide and tall as there are features."""

    def __init__(self, least_ridge: float) -> None:
        self.least_ridge, self.stream = least_ridge, Stream(least_ridge)
        self._weight, self._unit = 0.0, 0.0

    @property
    def weight(self) -> float:
        return self._weight * self._unit

    def add(self, task: Task) -> None:
        kept = np.flatnonzero(task.weights)
        self._unit = self._unit or task.weights[kept].mean()
        is_weighted = (task.weights[kept] != self._unit).any()
        with Progress.of_a_fit(len(kept), "rows", shown=task.progress) as bar:
            for rows, block in feature_blocks(task.features, task.x, kept):
                weights = task.weights[rows] / self._unit
                self._weight += weights.sum()
                mean_weight = self._weight / (self.stream.rows + len(block))
                self.stream.add(
                    block, task.targets[rows], weights if is_weighted else None, ridge_scale=mean_weight
                )
                bar.advance(len(block))

    def solution(self, ridge: float, intercept: bool, loo: np.ndarray | None = None) -> Solution:
        fit = self.stream.fit(
            float(ridge * self._weight / self.stream.rows), intercept=intercept, equilibrate=False
        )
        return Solution.of(fit, ridge, "streamed", loo)._replace(seen=self)


def _streamed(task: Task) -> Solution:
    totals = Totals(float(task.ridges.min()))
    totals.add(task)
    if len(task.ridges) == 1:
        return totals.solution(task.ridges[0], task.intercept)
    loo = _leave_one_out(task, totals)
    return totals.solution(_best(task.ridges, loo), task.intercept, loo)


def _leave_one_out(task: Task, totals: Totals) -> np.ndarray:
    """Exact, from a second pass."""
    directions = Directions.of(
        totals.stream.as_rows(), task.features.width, task.intercept, float(np.finfo(task.x.dtype).eps)
    )
    shares, targets = task.weights / task.weights.sum(), task.targets.reshape(len(task.weights), -1)
    loo, kept = np.zeros(len(task.ridges)), np.flatnonzero(shares)
    with Progress.of_a_fit(len(kept), "rows left out", shown=task.progress) as bar:
        for rows, block in feature_blocks(task.features, task.x, kept):
            loo += directions.left_out_errors(block, targets[rows], shares[rows], task.ridges, task.intercept)
            bar.advance(len(block))
    return loo


def posterior_sd(
    seen: "Task | Totals", features: FeatureMap, x: Rows, ridge: float, intercept: bool
) -> np.ndarray:
    if isinstance(seen, Totals):
        summary, count = seen.stream.as_rows(), seen.weight
    else:
        columns = [np.ones(len(seen.weights)), all_features(features, seen.x), seen.targets]
        summary, count = np.sqrt(seen.weights)[:, None] * np.column_stack(columns), seen.weights.sum()
    if not ridge > 0 or not count > 1:
        raise UsageError("return_std needs a ridge above 0, and weights that count for more than one row.")
    directions = Directions.of(summary, features.width, intercept, np.finfo(float).eps)
    return np.concatenate(
        [directions.posterior_sd(block, ridge, count, intercept) for _, block in feature_blocks(features, x)]
    )


def with_more_rows(seen: Task | Totals | None, task: Task) -> Solution:
    ridge = float(task.ridges[0])
    totals = seen if isinstance(seen, Totals) else Totals(ridge)
    if ridge < totals.least_ridge:
        raise UsageError(
            f"The rows so far were summed for a ridge of at least {totals.least_ridge}: fit anew."
        )
    if isinstance(seen, Task):
        totals.add(seen)
    totals.add(task)
    return totals.solution(ridge, task.intercept)


def logistic(task: Task, solver: str) -> Solution:
    """Multinomial logistic regression on one-hot targets."""
    if solver not in ("auto", "direct") or len(task.ridges) > 1:
        raise UsageError(
            "probability=True takes one ridge and solver='direct'. GridSearchCV can tune its ridge."
        )
    if task.targets.shape[1] < 2:
        raise UsageError("probability=True needs at least two classes, and y holds only one class.")
    design, ridge = task.held_features("probability=True"), float(task.ridges[0])
    fit = solve.likelihood_fit(
        design, task.targets, ridge, task.relative_weights, likelihood="categorical", intercept=task.intercept
    )
    if not fit.converged:
        message = f"The logistic fit's status is {fit.status}: raise the ridge."
        warnings.warn(message, ConvergenceWarning, stacklevel=4)
    return Solution(np.array(fit.coef), np.array(fit.intercept), ridge, "direct", "likelihood")
