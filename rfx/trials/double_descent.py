"""Test error against width for the minimum-norm or ridge fit on random features."""

import functools
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

import rfx
from rfx.trials import shared
from rfx.trials.prediction import predicted_loss

_CURVE = np.linspace(-1.7, 1.7, 69).round(2)


def auto(data: Any, n_train: Any, n_validation: int | list[int] = 0) -> dict[str, Any]:
    """Sizes that the data can supply, and widths on both sides of the threshold."""
    held = int(np.max(shared.count("n_validation", n_validation, least=0)))
    room = functools.partial(data.room, n_validation=held) if held else data.room
    default = (
        20 if isinstance(data, rfx.data.Teacher) and data.dim == 1 else max(1, min(300, 2 * room()[0] // 3))
    )
    sizes = np.atleast_1d(default if n_train == "auto" else shared.count("n_train", n_train)).tolist()
    widths = sorted({width for n in sizes for width in shared.widths_around(n, 12 * max(sizes))})
    return {"n_train": default, "n_test": max(1, min(1000, room(max(sizes))[1])), "width": widths}


def theory(
    n_train: int,
    data: Any,
    width: int,
    ridge: float,
    features: Mapping[str, object],
    label_noise: float,
    predict: bool,
    n_pool: int,
) -> dict[str, Any]:
    known: dict[str, float] = {"threshold": n_train}
    if predict:
        known["predicted_test_loss"] = predicted_loss(
            data, features, n_train=n_train, n_pool=n_pool, width=width, ridge=ridge, label_noise=label_noise
        )
    if isinstance(data, rfx.data.Teacher) and data.dim == 1:
        return known | {"teacher": rfx.labelled(data(jnp.asarray(_CURVE[:, None]))[:, 0], x=_CURVE)}
    return known


@rfx.trial(path=["width", "ridge"], auto=auto, theory=theory)
def trial(
    rng: rfx.Streams,
    *,
    data: Any,
    width: Any = "auto",
    ridge: Any = 0.0,
    n_train: Any = "auto",
    n_test: Any = "auto",
    features: Mapping[str, Any] = shared.DEFAULT_FEATURES,
    label_noise: float = 0.0,
    kernel_limit: bool = True,
    n_validation: int = 0,
    predict: bool = False,
    n_pool: int = 4000,
) -> dict[str, Any]:
    width, ridge = shared.count("width", width), shared.amount("ridge", ridge)
    for name, switch in (("kernel_limit", kernel_limit), ("predict", predict)):
        if not isinstance(switch, bool):
            raise rfx.UsageError(f"{name} must be true or false, not {switch!r}.")
    x, y, test_x, test_y = data.split(rng["data"], n_train, n_test)
    y = shared.noisy(rng, y, label_noise, len(data.classes))
    mapping = shared.feature_map(rng["features"], features, x, width[-1])
    has_curve = isinstance(data, rfx.data.Teacher) and data.dim == 1
    held = {"test": (test_x, test_y)}
    if shared.count("n_validation", n_validation, least=0):
        # They stand for data that was set aside from training, so their targets are as noisy.
        rows, targets = data.validation(rng["data"], n_train, n_test, n_validation)
        held["validation"] = (
            rows,
            shared.noisy(rng, targets, label_noise, len(data.classes), "validation_noise"),
        )
    asked = jnp.concatenate([rows for rows, _ in held.values()] + ([_CURVE[:, None]] if has_curve else []))

    def score(prediction: Array) -> dict[str, Array]:
        scores = {}
        for name, (_, targets) in held.items():
            own, prediction = prediction[: len(targets)], prediction[len(targets) :]
            if data.classes:
                scores[f"{name}_error"] = shared.mistakes(own, targets).mean()
            scores[f"{name}_loss"] = shared.squared_error(own, targets)
        return scores | ({"curve": prediction[:, 0]} if has_curve else {})

    if ridge.any():
        path = rfx.solve.ridge_surface(x, y, asked, widths=width, ridges=ridge, features=mapping, score=score)
    else:
        path = rfx.solve.width_path(x, y, asked, widths=width, features=mapping, score=score)
    found = {
        **{name: value for name, value in path.test.items() if name != "curve"},
        "train_loss": path.train_loss,
    }
    found |= {"coef_norm": path.coef_norm, "rank": path.rank} | (
        {"loo_loss": path.loo} if ridge.any() else {}
    )
    result: dict[str, Any] = {name: value.reshape(len(width), len(ridge)) for name, value in found.items()}
    if has_curve:
        result["curve"] = rfx.labelled(path.test["curve"].reshape(len(width), len(ridge), -1), x=_CURVE)
    if kernel_limit:
        gram, cross = mapping.kernel(x), mapping.kernel(asked, x)
        limits = jax.lax.map(
            lambda one: score(cross @ rfx.solve.kernel_ridge(gram, y, one).coef), jnp.asarray(ridge, x.dtype)
        )
        result |= {f"kernel_{name}": value[None] for name, value in limits.items() if name != "curve"}
    return result
