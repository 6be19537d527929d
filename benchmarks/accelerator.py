"""On whatever device JAX finds: check rfx against NumPy in float64, and time it beside plain JAX.

It uses synthetic data, needs neither Hydra nor an installed rfx, and adds PyTorch and CuPy where they are
installed. It exits 1 if a result is wrong, and names whatever it had no time left for.
"""

import argparse
import functools
import importlib.util
import os
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # leave room for the other libraries

import jax
import jax.numpy as jnp
import jax.random as jr
import measure
import numpy as np

import rfx
from rfx.engine.axes import axis_values
from rfx.trials import double_descent, plugin_bias, shared, two_models

TOLERANCE = {"float64": 1e-8, "float32": 2e-2}


class Workload(NamedTuple):
    trial: Callable[..., Any]
    options: dict[str, Any]
    replicates: int
    quantity: str
    reference: Callable[[], np.ndarray]  # replicate 0 by NumPy; NaN where float32 cannot resolve it
    plain: Callable[[Any, Callable[..., Any]], Any]  # one replicate, given an array module and its normals


def in_float64(values: Any) -> Any:
    return jax.tree.map(lambda leaf: np.asarray(leaf, float), values)


def descent(
    n: int, dim: int, widths: list[int], asked: list[int], kind: str, ridges: list[float], replicates: int
) -> Workload:
    random = np.random.default_rng(0)
    inputs = random.normal(size=(6 * n, dim))
    data = rfx.data.arrays(inputs, inputs[:, :10].argmax(axis=1), task="classification", standardise=False)
    features = {"kind": kind} | ({"lengthscale": dim**0.5 / 2} if kind == "fourier" else {})
    options = {
        "grid": {"width": asked, "ridge": ridges},
        "data": data,
        "params": {"n_train": n, "n_test": 2 * n, "features": features, "kernel_limit": False},
    }

    def reference() -> np.ndarray:
        data_key, features_key = measure.first_keys("data", "features")
        x, y, test_x, test_y = in_float64(data.split(data_key, n, 2 * n))
        params = in_float64(shared.feature_map(features_key, features, jnp.asarray(x), widths[-1]).params)
        angles = np.vstack([x, test_x]) / params.get("lengthscale", 1) @ params["weights"].T
        z = 2**0.5 * (np.cos(angles + params["phase"]) if kind == "fourier" else np.maximum(angles, 0))
        losses = np.full((len(asked), len(ridges)), np.nan)
        for width in widths[::3]:
            u, s, vt = np.linalg.svd(z[:n, :width] / width**0.5, full_matrices=False)
            if jax.config.jax_enable_x64 or s[0] < 300 * s[-1]:
                coefs = [vt.T * (s / (s**2 + n * ridge)) @ (u.T @ y) for ridge in ridges]
                losses[asked.index(width)] = [
                    np.sum((z[n:, :width] / width**0.5 @ coef - test_y) ** 2) / (2 * n) for coef in coefs
                ]
        return losses

    def plain(xp: Any, normal: Callable[..., Any]) -> Any:
        """The normal equations at each of the few widths, with one eigendecomposition for all ridges."""
        angles, y = normal(3 * n, dim) @ normal(dim, widths[-1]) * (2 / dim**0.5), normal(3 * n, 10)
        z, losses = (
            xp.cos(angles + 6 * normal(1, widths[-1])) if kind == "fourier" else angles * (angles > 0),
            [],
        )
        for width in widths:
            a, b = z[:n, :width], z[n:, :width]
            gram, right, cross = (a.T @ a, a.T @ y[:n], b) if width <= n else (a @ a.T, y[:n], None)
            if len(ridges) == 1:
                solved = xp.linalg.solve(gram, right)
            else:
                values, vectors = xp.linalg.eigh(gram)
                projected = vectors.T @ right
                solved = vectors @ xp.hstack(
                    [projected / (values[:, None] + n * width * ridge) for ridge in ridges]
                )
            prediction = b @ (a.T @ solved) if cross is None else cross @ solved
            losses.append(((prediction.reshape(2 * n, -1, 10) - y[n:, None]) ** 2).sum())
        return xp.stack(losses)

    return Workload(double_descent.trial, options, replicates, "test_loss", reference, plain)


def small_fits(replicates: int) -> Workload:
    def reference() -> np.ndarray:
        x, noise = in_float64(
            list(map(rfx.random.normal, measure.first_keys("data", "noise"), [(100, 40), (40,)]))
        )
        y = x.sum(axis=0) / 10 + 0.2 * noise
        risks = np.array(
            [np.sum((np.linalg.lstsq(x[:p].T, y)[0] - 0.1) ** 2) + 1.04 - p / 100 for p in range(1, 101)]
        )
        return (
            risks if jax.config.jax_enable_x64 else np.where(abs(np.arange(1, 101) - 40) > 2, risks, np.nan)
        )

    def plain(xp: Any, normal: Callable[..., Any]) -> Any:
        x, y = normal(40, 100), normal(40, 1)
        return (xp.linalg.pinv(x * (xp.cumsum(xp.diag(1 + 0 * x[0]), 0)[:, None])) @ y).sum(1)

    return Workload(two_models.trial, {"grid": {"width": "1..100"}}, replicates, "risk", reference, plain)


def batch_means(replicates: int) -> Workload:
    batches = 2 ** np.arange(13)

    def reference() -> np.ndarray:
        draws = in_float64(rfx.random.normal(*measure.first_keys("data"), (4096,)))
        return np.log(np.cumsum(np.exp(draws))[batches - 1] / batches)

    def plain(xp: Any, normal: Callable[..., Any]) -> Any:
        draws = xp.exp(normal(4096))
        return xp.stack([xp.log(draws[:size].mean()) for size in batches.tolist()])

    return Workload(plugin_bias.trial, {"grid": {"batch": batches}}, replicates, "plugin", reference, plain)


def users_trial(replicates: int) -> Workload:
    def plain(xp: Any, normal: Callable[..., Any]) -> Any:
        x = normal(100, 100)
        return (xp.tanh(x @ x.T / 100) ** 2).sum()

    def reference() -> np.ndarray:
        return plain(np, lambda *shape: in_float64(jr.normal(*measure.first_keys("data"), shape)))

    return Workload(
        lambda rng: {"value": plain(jnp, lambda *shape: jr.normal(rng["data"], shape))},
        {},
        replicates,
        "value",
        reference,
        plain,
    )


def workloads(small: bool) -> dict[str, Workload]:
    n, dim, count, scale = (
        (40, 30, 3, 1) if small else (500, 784, 20, 2 if jax.default_backend() == "cpu" else 16)
    )
    widths = axis_values("width", [f"logrange(10,{n},{count})", f"logrange({n + n // 9},{8 * n},{count})"])
    every, ridges = list(range(1, 8 * n + 1)), axis_values("ridge", "logspace(1e-6,1,30)")
    return {
        "few widths": descent(n, dim, widths, widths, "fourier", [0.0], 2 * scale),
        "plugin_bias": batch_means(4096 * scale),
        "a user's trial": users_trial(256 * scale),
        "two_models": small_fits(128 * scale),
        "every width (peers: few)": descent(n, dim, widths, every, "fourier", [0.0], 2 * scale),
        "widths × ridges": descent(n, dim, widths[1::2], widths[1::2], "fourier", ridges, scale),
        "ReLU": descent(n, dim, widths, widths, "relu", [0.0], 2 * scale),
    }


def plain_jax(work: Workload) -> float:
    def one(key: jax.Array) -> jax.Array:
        keys = iter(jr.split(key, 8))
        return work.plain(jnp, lambda *shape: jr.normal(next(keys), shape))

    on_cpu = jax.default_backend() == "cpu"  # where a vmap of LAPACK calls can hang
    size = min(work.replicates, 4 if on_cpu else 4096)
    run, keys = (
        jax.jit(functools.partial(jax.lax.map, one) if on_cpu else jax.vmap(one)),
        jr.split(jr.key(0), size),
    )
    if on_cpu and work.trial is two_models.trial:
        return np.nan  # its batch of SVDs is such a call
    run(keys).block_until_ready()
    return measure.seconds(lambda: run(keys).block_until_ready(), 0.3) / size


def other_libraries(work: Workload, dtype: str) -> Iterator[tuple[str, float]]:
    """One replicate at a time, as a loop over seeds would run them."""
    for name in filter(importlib.util.find_spec, ("torch", "cupy")):
        xp = importlib.import_module(name)
        if name == "torch":
            options = {"dtype": getattr(xp, dtype), "device": "cuda" if xp.cuda.is_available() else "cpu"}
            normal = functools.partial(xp.randn, **options)
        else:
            normal = functools.partial(xp.random.randn, dtype=dtype)
        once = functools.partial(lambda xp, normal: float(work.plain(xp, normal).sum()), xp, normal)
        once()
        yield name, measure.seconds(once, 0.3)


def rows(small: bool, deadline: float, wrong: list[str]) -> Iterator[list[str]]:
    for name, work in workloads(small).items():
        for dtype in TOLERANCE:
            if time.monotonic() > deadline or (dtype == "float64" and jax.default_backend() == "tpu"):
                yield [
                    name,
                    dtype,
                    "NOT RUN: out of time" if time.monotonic() > deadline else "no float64 on a TPU",
                    "",
                    "",
                    "",
                ]
                continue
            engine = measure.Engine(work.trial, work.replicates, dtype=dtype, **work.options)
            ours = min(engine(), engine())
            with jax.enable_x64(dtype == "float64"), jax.default_matmul_precision("highest"):
                expected = work.reference()
                peers = {"JAX": plain_jax(work), **dict(other_libraries(work, dtype))}
            error = np.max(
                (abs(engine.first(work.quantity) - expected) / np.maximum(abs(expected), 1e-2))[
                    ~np.isnan(expected)
                ]
            )
            wrong += [f"{name} in {dtype}"] * (not error < TOLERANCE[dtype])
            ratios = ", ".join(
                f"{peer} {theirs / ours:.2g} ×" for peer, theirs in peers.items() if theirs == theirs
            )
            yield [
                name,
                dtype,
                measure.duration(ours),
                ratios or "no peer",
                f"{error:.0e}",
                f"{engine.compile_seconds:.1f} s",
            ]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--small", action="store_true", help="tiny sizes, to check that it all runs")
    parser.add_argument(
        "--minutes", type=float, default=6.5, help="start no further workload after this long"
    )
    options, failures = parser.parse_args(), []
    print(f"{jax.device_count()} × {jax.devices()[0].device_kind}; host: {measure.hardware()}\n")
    header = ["Workload", "dtype", "rfx, a replicate", "Speed-up over", "Error against NumPy", "Compile"]
    measure.print_table(header, rows(options.small, time.monotonic() + 60 * options.minutes, failures))
    sys.exit(f"WRONG: {', '.join(failures)}" if failures else 0)
