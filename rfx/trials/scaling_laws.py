"""One-pass SGD on random projections of power-law data (Paquette et al. 2024)."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

import rfx
from rfx.trials import shared


def theory(data: "rfx.data.PowerLaw") -> dict[str, float]:
    """The exponents as all sizes grow, where the target is hard enough for the noise of SGD not to matter."""
    if not (data.decay > 1 and 1 < data.target_decay < data.decay + 1):
        return {}
    tail = 1 - data.target_decay  # of the power that is left beyond the first j modes
    return {
        "width_exponent": tail,
        "rows_exponent": tail / data.decay,
        "compute_exponent": tail / (data.decay + 1),
    }


@rfx.trial(path=["width", "rows"], theory=theory)
def trial(
    rng: rfx.Streams,
    *,
    data: "rfx.data.PowerLaw",
    width: np.ndarray,
    rows: np.ndarray,
    budgets: Sequence[float] = (1e3, 1e4, 1e5),
    learning_rate: float = 0.1,
    batch: int = 4,
    noise_sd: float = 0.0,
) -> dict[str, object]:
    if not isinstance(data, rfx.data.PowerLaw):
        raise rfx.UsageError("This experiment needs a known spectrum: use data=power_law.")
    width, batch = shared.count("width", width), shared.count("batch", batch)
    steps = shared.count("rows / batch", rows / batch)
    # A budget of width × rows is split so that the width keeps up with the modes that SGD has time to learn.
    compute = np.atleast_1d(shared.amount("budgets", budgets, least=1))
    budget_width = np.round(compute ** (1 / (1 + data.decay))).astype(int)
    budget_steps = shared.count("The steps that a budget buys", np.round(compute / budget_width / batch))

    all_widths, all_steps = np.union1d(width, budget_width), np.union1d(steps, budget_steps)
    x, y, _, _ = data.split(rng["data"], int(all_steps[-1]) * batch, 1)
    y = shared.noisy(rng, y, shared.amount("noise_sd", noise_sd), classes=0)[:, 0]
    projection = rfx.random.normal(rng["features"], (int(all_widths[-1]), data.dim))
    z, loadings = x @ projection.T, projection * np.sqrt(data.eigenvalues)[None]
    target = jnp.sqrt(data.powers)
    covariance, alignment = loadings @ loadings.T, loadings @ target

    def at_width(count: Array) -> tuple[Array, Array]:
        """Unused features are zeroed, so that one compiled program serves every width."""
        scale = (jnp.arange(len(projection)) < count) / jnp.sqrt(count)
        path = rfx.solve.sgd(z * scale[None], y, steps=all_steps, learning_rate=learning_rate, batch=batch)
        loss = jnp.sum(((path.coef * scale[None]) @ loadings - target[None]) ** 2, axis=1)
        spectrum = _spectrum(covariance * jnp.outer(scale, scale), alignment * scale, target @ target)
        return loss, rfx.theory.sgd_risk(
            *spectrum, steps=all_steps, learning_rate=learning_rate, batch=batch, noise_sd=noise_sd
        )

    on_grid = np.ix_(np.searchsorted(all_widths, width), np.searchsorted(all_steps, steps))
    on_budget = np.searchsorted(all_widths, budget_width), np.searchsorted(all_steps, budget_steps)
    loss, exact = jax.lax.map(at_width, jnp.asarray(all_widths, float))
    return {
        "loss": loss[on_grid],
        "exact_loss": exact[on_grid],
        "budget_loss": rfx.labelled(loss[on_budget], compute=compute),
        "exact_budget_loss": rfx.labelled(exact[on_budget], compute=compute),
    }


def _spectrum(covariance: Array, alignment: Array, total_power: Array) -> tuple[Array, Array]:
    """The features' eigenvalues and the target's powers. A last mode holds what they cannot fit."""
    eigenvalues, modes = jnp.linalg.eigh(covariance)
    is_real = eigenvalues > 10 * jnp.finfo(eigenvalues.dtype).eps * eigenvalues[-1]
    powers = jnp.where(is_real, (alignment @ modes) ** 2 / eigenvalues, 0)
    unfitted = jnp.maximum(total_power - powers.sum(), 0)
    return jnp.append(jnp.where(is_real, eigenvalues, 0), 0), jnp.append(powers, unfitted)
