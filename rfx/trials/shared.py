"""Pieces that several trials use."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import jax.random as jr
import numpy as np
from jax import Array

import rfx

DEFAULT_FEATURES = {"kind": "fourier"}
_MEDIAN_ROWS = 128
_UNROLLED_CLASSES = 32


def count(name: str, values: Any, least: int = 1, most: float = np.inf) -> Any:
    """A whole number, or an array of them, as integers."""
    array = np.asarray(values)
    for value in array.ravel().tolist():
        if isinstance(value, int | float) and 2**53 < value < np.inf:
            raise rfx.UsageError(f"{name} cannot be as large as {value:g}: the limit is 2**53.")
    wrong = (
        array
        if array.dtype.kind not in "iuf"
        else array[~((array >= least) & (array <= most) & np.isfinite(array) & (array == np.round(array)))]
    )
    if wrong.size:
        allowed = f"of at least {least}" if most == np.inf else f"from {least} to {most}"
        raise rfx.UsageError(f"{name} must be a whole number {allowed}, not {wrong.flat[0].item()!r}.")
    return array.astype(int) if array.ndim else int(array)


def amount(name: str, value: Any, least: float = 0, most: float = np.inf) -> Any:
    array = np.asarray(value)
    if array.dtype.kind not in "iuf" or not np.all(np.isfinite(array) & (array >= least) & (array <= most)):
        allowed = f"of at least {least:g}" if most == np.inf else f"from {least:g} to {most:g}"
        raise rfx.UsageError(f"{name} must be a finite number {allowed}, not {array.tolist()!r}.")
    return value


def choice(name: str, value: Any, options: Mapping[str, Any]) -> Any:
    if not isinstance(value, str) or value not in options:
        raise rfx.UsageError(f"{name} cannot be {value!r}: choose from {', '.join(options)}.")
    return options[value]


def feature_map(
    key: Array, features: Mapping[str, Any], x: Array, width: int, median_rows: int = _MEDIAN_ROWS
) -> "rfx.features.FeatureMap":
    """The map that the `features` config describes, for training inputs `x`."""
    options = dict(features)
    kind = options.pop("kind")
    if kind == "fourier" and options.setdefault("lengthscale", "median") == "median":
        options["lengthscale"] = (
            rfx.features.median_distance(x[:median_rows], kernel=options.get("kernel", "gaussian")) / 2
        )
    if kind == "neural":
        options.setdefault("activation", "erf")
    if kind == "deep":  # in a config, `kind` already names the map
        options["kind"] = options.pop("limit", "ntk")
    return getattr(rfx.features, kind)(key, dim=x.shape[1], width=count("width", width), **options)


def noisy(rng: "rfx.Streams", y: Array, label_noise: float, classes: int, stream: str = "noise") -> Array:
    """For classes, the chance that a label is redrawn uniformly; else the SD of added normal noise."""
    if not amount("label_noise", label_noise, 0, 1 if classes else np.inf):
        return y
    if not classes:
        return y + label_noise * rfx.random.normal(rng[stream], y.shape)
    redrawn = jr.bernoulli(rng[stream, 0], label_noise, (len(y), 1))
    return jnp.where(redrawn, jax.nn.one_hot(jr.randint(rng[stream, 1], (len(y),), 0, classes), classes), y)


def squared_error(prediction: Array, y: Array) -> Array:
    """Summed over outputs, and averaged over rows."""
    return jnp.sum((prediction - y) ** 2) / len(y)


def mistakes(prediction: Array, y: Array) -> Array:
    """1 for each row whose largest output is not its label's. A tie is a mistake; NaN stays NaN."""
    right, wrong = (prediction * y).T, jnp.where(y > 0, -jnp.inf, prediction).T
    if len(right) <= _UNROLLED_CLASSES:  # then it is one vectorised pass over the rows
        true, rival = functools.reduce(jnp.add, right), functools.reduce(jnp.maximum, wrong)
    else:
        true, rival = right.sum(axis=0), wrong.max(axis=0)
    return jnp.where(jnp.isnan(true), jnp.nan, true <= rival).astype(prediction.dtype)


def widths_around(n: int, most: int) -> list[int]:
    """Logarithmic steps up to `most`, and finer ones on both sides of the threshold `n`."""
    near = n * np.array([0.7, 0.8, 0.9, 0.95, 0.98, 1, 1.02, 1.05, 1.1, 1.25, 1.45])
    widths = np.concatenate(
        [np.geomspace(max(n / 100, 1), 0.58 * n, 13), near, np.geomspace(1.75 * n, most, 8)]
    )
    return np.unique(np.maximum(np.round(widths), 1).astype(int)).tolist()


def ridge_classifier(
    key: Array, x: Array, y: Array, *, features: Mapping[str, Any], width: int, ridge: float
) -> Callable[[Array], Array]:
    """Ridge regression on random features, as a function from inputs to outputs."""
    mapping = feature_map(key, features, x, width)
    coef = rfx.solve.lstsq(mapping(x), y, ridge, equilibrate=False).coef
    return lambda rows: mapping(rows) @ coef


def moved(data: Any, rows: Array, *, shift: Any = 0.0, degrees: Any = 0.0) -> Array:
    """Images shifted right by `shift` pixels and turned about their centre, by one angle or one each."""
    if not getattr(data, "image_shape", ()):
        raise rfx.UsageError("This experiment moves images: use data=digits, mnist or fashion_mnist.")
    centre = (np.array(data.image_shape) - 1) / 2
    down, across = np.indices(data.image_shape) - centre[:, None, None]

    def one(image: Array, angle: Array) -> Array:
        cos, sin = jnp.cos(angle), jnp.sin(angle)
        source = [cos * down - sin * across + centre[0], sin * down + cos * across + centre[1] - shift]
        return jax.scipy.ndimage.map_coordinates(image.reshape(data.image_shape), source, order=1).ravel()

    angles = jnp.deg2rad(jnp.asarray(degrees, rows.dtype))
    return jax.vmap(one, (0, 0 if angles.ndim else None))(rows, angles)
