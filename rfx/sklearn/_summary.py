"""What follows from a few rows that stand for all: leave-one-out errors, and the posterior's spread."""

from typing import NamedTuple

import numpy as np
import scipy.linalg


class Directions(NamedTuple):
    """The singular vectors of the centred features, with each row weighted by its share."""

    z_mean: np.ndarray
    y_mean: np.ndarray
    right: np.ndarray  # (directions, width)
    values: np.ndarray
    projected: np.ndarray  # the targets, as (directions, outputs)
    unreached: np.ndarray  # each output's mean square outside those directions

    @classmethod
    def of(cls, summary: np.ndarray, width: int, intercept: bool, eps: float) -> "Directions":
        """`summary` has the Gram matrix of [1 | z | y], with each row times √weight."""
        ones, rest = summary[:, 0], summary[:, 1:]
        means = intercept * (ones @ rest) / (ones @ ones)
        rest = (rest - np.outer(ones, means)) / np.linalg.norm(ones)
        left, values, right = scipy.linalg.svd(rest[:, :width], full_matrices=False)
        kept = values > values[0] * width * eps
        projected = left[:, kept].T @ rest[:, width:]
        unreached = np.sum((rest[:, width:] - left[:, kept] @ projected) ** 2, axis=0)
        return cls(means[:width], means[width:], right[kept], values[kept], projected, unreached)

    def left_out_errors(
        self, z: np.ndarray, y: np.ndarray, shares: np.ndarray, ridges: np.ndarray, intercept: bool
    ) -> np.ndarray:
        """These rows' part of the error at each ridge: a residual over 1 − leverage, squared."""
        turned, inverses = (z - self.z_mean) @ self.right.T, 1 / (self.values**2 + ridges[:, None])
        coef = (inverses * self.values)[:, :, None] * self.projected
        residuals = y - self.y_mean - np.tensordot(coef, turned, (1, 1)).transpose(0, 2, 1)
        leverage = shares * (intercept + inverses @ (turned**2).T)
        return np.sum(residuals**2, axis=2) / (1 - leverage) ** 2 @ shares

    def posterior_sd(self, z: np.ndarray, ridge: float, count: float, intercept: bool) -> np.ndarray:
        """Of the function, under the prior that makes the fit its mean, at the noise of best evidence."""
        penalised = self.unreached + ridge / (self.values**2 + ridge) @ self.projected**2
        turned = (z - self.z_mean) @ self.right.T
        unseen = np.sum((z - self.z_mean - turned @ self.right) ** 2, axis=1)
        spread = intercept + turned**2 @ (1 / (self.values**2 + ridge)) + unseen / ridge
        return np.sqrt(np.outer(spread, penalised) / (count - intercept))
