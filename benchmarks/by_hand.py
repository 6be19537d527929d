"""What a careful researcher would write without rfx. Each function is one replicate."""

import concurrent.futures

import numpy as np
from scipy.linalg import cho_factor, cho_solve

Rows = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]  # x, y, test_x, test_y


def draw_fourier(
    random: np.random.Generator, dim: int, width: int, lengthscale: float
) -> tuple[np.ndarray, np.ndarray]:
    return random.standard_normal((width, dim)) / lengthscale, random.uniform(0, 2 * np.pi, width)


def cosines(x: np.ndarray, weights: np.ndarray, phase: np.ndarray) -> np.ndarray:
    z = x @ weights.T
    z += phase
    return np.cos(z, out=z)


def scores(prediction: np.ndarray, y: np.ndarray) -> tuple[float, float]:
    return np.sum((prediction - y) ** 2) / len(y), np.mean(prediction.argmax(axis=1) != y.argmax(axis=1))


def cholesky_widths(rows: Rows, weights: np.ndarray, phase: np.ndarray, widths: list[int]) -> np.ndarray:
    """Features drawn once, Gram matrices shared or updated, and a Cholesky at each width."""
    x, y, test_x, test_y = rows
    z, test_z, n = cosines(x, weights, phase), cosines(test_x, weights, phase), len(x)
    inner, moments, outer, done, found = z[:, :n].T @ z[:, :n], z[:, :n].T @ y, np.zeros((n, n)), 0, []
    for width in widths:
        if width <= n:
            coef = cho_solve(
                cho_factor(inner[:width, :width], check_finite=False), moments[:width], check_finite=False
            )
        else:
            outer, done = outer + z[:, done:width] @ z[:, done:width].T, width
            coef = z[:, :width].T @ cho_solve(cho_factor(outer, check_finite=False), y, check_finite=False)
        found.append(scores(test_z[:, :width] @ coef, test_y))
    return np.array(found)[:, 0]


def sklearn_widths(
    rows: Rows, widths: list[int], lengthscale: float, given: tuple | None = None
) -> np.ndarray:
    from sklearn.kernel_approximation import RBFSampler
    from sklearn.linear_model import LinearRegression

    x, y, test_x, test_y = rows
    found = []
    for width in widths:
        sampler = RBFSampler(gamma=1 / (2 * lengthscale**2), n_components=width, random_state=0).fit(x)
        if given:
            sampler.random_weights_, sampler.random_offset_ = given[0][:width].T, given[1][:width]
        model = LinearRegression(fit_intercept=False, tol=1e-13).fit(sampler.transform(x), y)
        found.append(scores(model.predict(sampler.transform(test_x)), test_y))
    return np.array(found)[:, 0]


def ridge_surface(
    rows: Rows, weights: np.ndarray, phase: np.ndarray, widths: list[int], ridges: list[float], library: str
) -> list:
    """Each width's best leave-one-out loss, or Himalaya's chosen ridges and predictions.

    Only the chosen ridge is tested, where rfx tests them all.
    """
    x, y, test_x, test_y = rows
    z, test_z, found = cosines(x, weights, phase), cosines(test_x, weights, phase), []
    for width in widths:
        alphas = len(x) * np.array(ridges) * width / 2  # for cosines that are not scaled by √(2/width)
        if library == "RidgeCV":
            from sklearn.linear_model import RidgeCV

            model = RidgeCV(alphas, fit_intercept=False).fit(z[:, :width], y)
            found.append(-model.best_score_ * y.shape[1])
        else:  # Himalaya has no leave-one-out shortcut, so it gets its default five folds
            from himalaya import kernel_ridge, ridge

            model = (kernel_ridge.KernelRidgeCV if width > len(x) else ridge.RidgeCV)(alphas)
            model.fit(z[:, :width], y)
        prediction = model.predict(test_z[:, :width])
        scores(prediction, test_y)
        if library == "Himalaya":  # it chooses a ridge for each output
            found.append((model.best_alphas_ * 2 / (len(x) * width), prediction))
    return found


def two_models(x: np.ndarray, noise: np.ndarray) -> np.ndarray:
    d = x.shape[1]
    y = x.sum(axis=1) / d**0.5 + 0.2 * noise
    return np.array(
        [
            np.sum((np.linalg.lstsq(x[:, :p], y)[0] - d**-0.5) ** 2) + (d - p) / d + 0.04
            for p in range(1, d + 1)
        ]
    )


def plugin_bias(random: np.random.Generator, batches: list[int], replicates: int) -> np.ndarray:
    """In chunks that stay in cache, with a fresh draw for each batch size."""
    found, buffer = np.empty((replicates, len(batches))), np.empty(2**15)
    for column, batch in enumerate(batches):
        step = len(buffer) // batch
        for start in range(0, replicates, step):
            z = buffer[: min(step, replicates - start) * batch]
            random.standard_normal(out=z)
            found[start : start + step, column] = np.exp(z, out=z).reshape(-1, batch).mean(axis=1)
    return np.log(found)


def nested_plugin_bias(seed: int, batches: list[int], replicates: int, threads: int) -> np.ndarray:
    """One draw serves all the batch sizes, and every core has a generator of its own."""

    def part(random: np.random.Generator) -> np.ndarray:
        buffer, found = np.empty((2**15 // batches[-1], batches[-1])), []
        for _ in range(replicates // threads // len(buffer)):
            np.exp(random.standard_normal(out=buffer), out=buffer)
            found.append(np.add.reduceat(buffer, [0, *batches[:-1]], axis=1))
        return np.log(np.concatenate(found).cumsum(axis=1) / batches)

    with concurrent.futures.ThreadPoolExecutor(threads) as pool:
        return np.concatenate(list(pool.map(part, np.random.default_rng(seed).spawn(threads))))


def stacked_two_models(x: np.ndarray, noise: np.ndarray) -> np.ndarray:
    """The normal equations, for a stack of replicates at once."""
    _, n, d = x.shape
    y = (x.sum(axis=2) / d**0.5 + 0.2 * noise)[..., None]
    inner, moments, outer, risks = (
        x[..., :n].mT @ x[..., :n],
        x[..., :n].mT @ y,
        x[..., :n] @ x[..., :n].mT,
        [],
    )
    for p in range(1, d + 1):
        if p <= n:
            coef = np.linalg.solve(inner[:, :p, :p], moments[:, :p])
        else:
            outer += x[..., p - 1, None] * x[:, None, :, p - 1]
            coef = x[..., :p].mT @ np.linalg.solve(outer, y)
        risks.append(np.sum((coef - d**-0.5) ** 2, axis=(1, 2)) + (d - p) / d + 0.04)
    return np.stack(risks, axis=1)
