"""`theory.spectral_risk` on a pool, for rows and features that do not all matter equally.

That formula takes rows and features to be Gaussian. Here each is a Gaussian times a scale of its own, which
is read from its leverage in the pool. With equal scales the two agree.
"""

from typing import NamedTuple

import numpy as np
from scipy.optimize import brentq

_LEVELS = 32  # values of κ at which leverage is measured
_LEAST_SLACK = 1e-9  # so that a row or feature of scale 0 has no part even in an interpolating fit


class Profile(NamedTuple):
    """What sets one row or feature apart from another, in a ridge fit to the whole pool."""

    row_scales: np.ndarray  # these three have mean 1
    feature_scales: np.ndarray
    row_losses: np.ndarray  # left out in turn
    influences: np.ndarray  # the relative rise in the other rows' loss, for a doubling of this row's ridge


class Spectrum(NamedTuple):
    eigenvalues: np.ndarray
    powers: np.ndarray
    log_levels: np.ndarray
    profiles: list[Profile]  # at each level

    def profile(self, effective: float) -> Profile:
        place = np.interp(np.log(effective), self.log_levels, np.arange(len(self.profiles)))
        below, above = self.profiles[int(place)], self.profiles[int(np.ceil(place))]
        return Profile(*(low + place % 1 * (high - low) for low, high in zip(below, above, strict=True)))


def measure(eigenvalues: np.ndarray, modes: np.ndarray, y: np.ndarray, features: np.ndarray) -> Spectrum:
    """From the eigenpairs of a pool's kernel over its size, its targets, and a sample of its features."""
    targets, squared_modes, feature_powers = modes.T @ y, modes**2, (modes.T @ features) ** 2

    def profile(effective: float) -> Profile:
        learned, missed = _shares(eigenvalues, effective)
        leverage, rest = squared_modes @ learned, (squared_modes @ missed)[:, None]
        residuals = modes @ (missed[:, None] * targets)
        left_out = residuals / rest
        pulls = left_out / rest
        from_others = modes @ (learned[:, None] * (modes.T @ pulls)) - leverage[:, None] * pulls
        losses = np.sum(left_out**2, axis=1)
        return Profile(
            _relative(leverage / rest[:, 0]),
            _relative(missed @ feature_powers),
            _relative(losses),
            2 * np.sum(residuals * from_others, axis=1) / (losses.sum() or 1),
        )

    levels = np.geomspace(eigenvalues[eigenvalues > 0].min(), eigenvalues.max(), _LEVELS)
    powers = np.sum(targets**2, axis=1) / len(y)
    return Spectrum(eigenvalues, powers, np.log(levels), [profile(level) for level in levels])


def risk(spectrum: Spectrum, *, n: int, width: int, ridge: float, noise_sd: float) -> float:
    """The expected loss on new rows. With no ridge, the pool's rank must be above `n` or `width`."""
    if ridge == 0 and n == width:
        return np.inf
    effective = _effective_ridge(spectrum, n, width, ridge)
    profile, pool = spectrum.profile(effective), len(spectrum.eigenvalues)
    learned, missed = _shares(spectrum.eigenvalues, effective)
    spent = learned.sum()

    # From the pool's sums to the population's, as in `spectral_risk`.
    spare_pool = 1 - spent / pool
    partial = learned @ missed / (1 - learned @ missed / pool / spare_pool)
    unfitted = spectrum.powers @ missed / spare_pool
    bias = spectrum.powers @ missed**2 * (spare_pool + partial / pool) / spare_pool**2

    used = profile.feature_scales * _weights(profile.feature_scales, spent / width)
    unused = np.mean(used * (1 - used))
    settled = unused / (unused + partial / spent * np.mean(used**2))  # ρ
    from_features = (1 - settled) * (unfitted - bias)

    # The average fit gives less weight to rows of large scale, as if each had a ridge of its own.
    weights = _weights(profile.row_scales, spent / n)
    weights = weights / np.mean(profile.row_scales * weights)
    bias *= max(0, 1 + (1 / weights - 1) @ profile.influences)
    # A training row passes its own error on to the fit. Only the variances in that error grow with its scale.
    passed_on = (spent - settled * partial) / n * profile.row_scales * weights**2
    errors = bias * profile.row_losses + noise_sd**2 + from_features * profile.row_scales
    from_rows = np.mean(passed_on * errors) / (1 - np.mean(passed_on * profile.row_scales))
    return float(bias + from_features + from_rows)


def _effective_ridge(spectrum: Spectrum, n: int, width: int, ridge: float) -> float:
    """κ, where κ times the spare shares of the rows and of the features is the ridge."""
    eigenvalues = spectrum.eigenvalues

    def surplus(log_effective: float) -> float:
        effective = np.exp(log_effective)
        profile, spent = spectrum.profile(effective), _shares(eigenvalues, effective)[0].sum()
        least, most = sorted(
            [_spare(profile.row_scales, spent / n), _spare(profile.feature_scales, spent / width)]
        )
        return least * abs(most) - ridge / effective * (1 - spent / len(eigenvalues))

    middle = np.log(ridge + eigenvalues.max())
    return float(np.exp(brentq(surplus, middle - 60, middle + 30)))


def _spare(scales: np.ndarray, share: float) -> float:
    """What a fit that spends this share of the rows or features leaves: 1 − share, if their scales are equal.

    It is share·p, for the slack p at which scale/(scale + p) averages to the share.
    """
    alive = scales[scales > 0]
    if (room := len(alive) / len(scales) - share) <= 0:
        return room
    return brentq(lambda spare: np.sum(alive / (share * alive + spare)) / len(scales) - 1, 0, 2, xtol=1e-15)


def _weights(scales: np.ndarray, share: float) -> np.ndarray:
    return 1 / (scales + max(_spare(scales, share) / share, _LEAST_SLACK))


def _shares(eigenvalues: np.ndarray, effective: float) -> tuple[np.ndarray, np.ndarray]:
    return eigenvalues / (eigenvalues + effective), effective / (eigenvalues + effective)


def _relative(values: np.ndarray) -> np.ndarray:
    return values / (values.mean() or 1)
