"""Fits at many widths, or many widths and ridges, for little more than the price of one."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from rfx._errors import UsageError, whole_number
from rfx._numerics import as_floats, decode, is_traced, keeps_precision, pytree, require, times_two_to, two_to
from rfx._routes import flag, is_quick, on_demand
from rfx.features._map import FeatureMap
from rfx.solve._problem import STATUSES, Problem, checked_problem, default_cutoff, if_ok, with_overflow
from rfx.solve._ridge_path import several_ridges
from rfx.solve._units import target_unit
from rfx.solve._widths import every, few, spectral
from rfx.solve._widths.common import Columns, Design, Fits, take
from rfx.solve._widths.scaling import near_one

_STATUSES = (*STATUSES, "unresolved", "overflow")
_FEW_WIDTHS = 150
_MOST_HELD = 2**26  # feature values; beyond this they are made a run at a time


@pytree
class WidthPath:
    """One fit for each width along the first axis, and from `ridge_surface` each ridge along the second.

    Attributes:
        test: the predictions at the test rows, or whatever `score` made of them.
        train_loss: the squared error, summed over outputs and averaged over rows.
        coef_norm: the coefficients' Euclidean norm over all outputs.
        cutoff: singular values below this share of the largest were treated as zero.
        used_svd: where the quick route could not vouch for its answer, and an SVD gave it.
        loo, gcv: from `ridge_surface` only; see `RidgePath`.
    """

    test: Any
    train_loss: Array
    coef_norm: Array
    rank: Array
    cutoff: Array
    used_svd: Array
    status_code: Array
    loo: Array | None = None
    gcv: Array | None = None

    @property
    def status(self) -> Any:
        """As `Fit.status`; or "unresolved" if some widths are NaN, as their SVD was too large to hold."""
        return decode(_STATUSES, self.status_code)


@keeps_precision
def width_path(
    x: Any,
    y: Any,
    test: Any,
    *,
    widths: Any,
    features: FeatureMap | None = None,
    score: Callable[[Array], Any] | None = None,
) -> WidthPath:
    """The minimum-norm least-squares fit on the first D columns, for each D in `widths`.

    Args:
        test: the rows to predict.
        features: a nested feature map to apply to `x` and `test`. Each fit is then that of the map of its
            own width. Without one, `x` and `test` are the columns themselves, and should share a scale.
        score: turns one width's predictions into what is kept of them, such as a dict of losses. It is
            compiled anew in each call, so put repeated calls under `jit`.
    """
    return _path(x, y, test, widths, None, features, score)


@keeps_precision
def ridge_surface(
    x: Any,
    y: Any,
    test: Any,
    *,
    widths: Any,
    ridges: Any,
    features: FeatureMap | None = None,
    score: Callable[[Array], Any] | None = None,
) -> WidthPath:
    """`width_path` at every ridge too, with leave-one-out error, from one decomposition for each width."""
    return _path(x, y, test, widths, ridges, features, score)


def _path(
    x: Any, y: Any, test: Any, widths: Any, ridges: Any, features: FeatureMap | None, score: Any
) -> WidthPath:
    problem, vector = checked_problem(x, y, 0.0 if ridges is None else ridges)
    if ridges is not None:
        several_ridges(problem)
    test = as_floats(test=test)[0].astype(problem.x.dtype)
    require(np.isfinite, test, "test holds NaN or infinity: remove those rows.")
    columns = problem.x.shape[1]
    if test.ndim != 2 or test.shape[1] != columns:
        raise UsageError(f"test must have shape (rows, {columns}) to match x, not {test.shape}.")
    if features is not None:
        if not getattr(features, "_unit_params", ()):
            raise UsageError("features must be nested in width: fourier, relu, neural or random_basis.")
        features._rows("x", problem.x)
    if is_traced(widths) or np.ndim(widths) != 1 or not len(widths):
        raise UsageError("widths must be a list of whole numbers, and cannot be traced.")
    available = columns if features is None else features.width
    asked = [whole_number("Each width", width, 1, available) for width in np.asarray(widths).tolist()]
    ascending, places = np.unique(asked, return_inverse=True)
    # A score closes over test targets, which may have changed since jit last saw the same function.
    score = score and functools.partial(score)
    path = _solve(problem, test, features, tuple(ascending.tolist()), vector, score)
    status = path.pop("status_code")
    return WidthPath(status_code=status, **(path if np.array_equal(ascending, asked) else take(path, places)))


@jax.jit(static_argnums=(3, 4, 5))
def _solve(
    problem: Problem,
    test: Array,
    features: FeatureMap | None,
    ascending: tuple[int, ...],
    vector: bool,
    score: Any,
) -> dict[str, Any]:
    widths = np.array(ascending)
    x, y = if_ok(problem.status, problem.x, 0), if_ok(problem.status, problem.y, 0)
    y_unit = target_unit(y)
    y, surface = times_two_to(y, -y_unit), problem.ridge.ndim == 1
    dense = not surface and len(widths) > min(_FEW_WIDTHS, widths[-1] // 4)
    streamed = features is not None and not dense and (len(x) + len(test)) * ascending[-1] > _MOST_HELD
    unheld = Design(Columns(x, features), y, Columns(test, features))
    # A map of width D divides its columns by √D: the fit is the same with a penalty D times as large.
    scale = jnp.asarray(np.ones_like(widths) if features is None else widths, x.dtype)

    y_factor = if_ok(problem.status, two_to(y_unit, y.dtype))

    def scored(prediction: Array) -> Any:
        prediction = (prediction[:, 0] if vector else prediction) * y_factor
        return prediction if score is None else jax.tree.map(jnp.asarray, score(prediction))

    penalties = len(x) * scale[:, None] * if_ok(problem.status, problem.ridge, 0).reshape(1, -1)
    design, x_unit, in_range = near_one(unheld, widths, streamed)
    if surface:
        scaled = times_two_to(penalties, -2 * x_unit)
        quick, trusted = spectral.by_gram(design, widths, scaled, scored)
        trusted &= scaled.max(axis=1) < 2.0 ** (jnp.finfo(x.dtype).maxexp // 4)  # it squares them
    else:
        quick, trusted = (every if dense else few).fits(design, widths, scored)
    trusted &= in_range
    quick = quick._replace(norm=times_two_to(quick.norm, y_unit - x_unit))

    def repaired() -> Fits:
        # With its own features, so that the usual route need not keep a copy for it.
        exact = spectral.by_svd(unheld, widths, penalties, ~trusted, scored)
        exact = exact._replace(norm=times_two_to(exact.norm, y_unit))
        exact = exact if surface else take(exact._replace(loo=None, gcv=None), (slice(None), 0))
        return jax.tree.map(lambda *pair: jax.vmap(jnp.where)(trusted, *pair), quick, exact)

    def withheld(leaf: Array) -> Array:
        return jax.vmap(jnp.where)(
            trusted, leaf, jnp.full_like(leaf, jnp.nan if jnp.issubdtype(leaf.dtype, jnp.floating) else 0)
        )

    # XLA sets aside an SVD's memory even where none runs, which at this size is more than all the rest.
    no_room = streamed and (len(x) + len(test)) * min(len(x), ascending[-1]) > _MOST_HELD
    if no_room:
        fits = jax.tree.map(withheld, quick)
        if is_quick():  # the careful program has room for more null vectors
            flag(~trusted.all())
    else:
        fits = on_demand(~trusted.all(), repaired, quick)
    unresolved = no_room & ~trusted.all() & (problem.status == 0)
    norm = jax.vmap(jnp.multiply)(jnp.sqrt(scale), fits.norm)
    status = jnp.where(unresolved, _STATUSES.index("unresolved"), problem.status)
    losses = {"train_loss": fits.train_loss, "loo": fits.loo, "gcv": fits.gcv}
    return {
        **jax.tree.map(lambda loss: if_ok(problem.status, times_two_to(loss, 2 * y_unit)), losses),
        "coef_norm": if_ok(problem.status, norm),
        "test": fits.test,
        "rank": fits.rank,
        "cutoff": default_cutoff(len(x), widths, x.dtype),
        "used_svd": ~trusted & (not no_room),
        "status_code": with_overflow(status, _STATUSES.index("overflow"), norm),
    }
