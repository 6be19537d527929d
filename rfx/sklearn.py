"""scikit-learn estimators on rfx's features and solver. They need the `sklearn` extra."""

import itertools
from collections.abc import Iterator
from typing import Any, Self, TypeAlias

import jax
import numpy as np
from scipy import sparse
from sklearn.base import (
    BaseEstimator,
    ClassifierMixin,
    ClassNamePrefixFeaturesOutMixin,
    RegressorMixin,
    TransformerMixin,
)
from sklearn.utils import Tags, check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from rfx import features, solve
from rfx._errors import UsageError, check_choice
from rfx.features._kernels import KERNELS

__all__ = ["RandomFeatures", "RandomFeaturesClassifier", "RandomFeaturesRegressor"]

_INPUT = {"dtype": [np.float64, np.float32], "accept_sparse": "csr"}
_MEDIAN_ROWS = 500
_TALL_ROWS = 10_000  # from here on, the features are made and dropped a batch at a time
_BATCH_VALUES = 2**21


Rows: TypeAlias = np.ndarray | sparse.csr_matrix | sparse.csr_array


def _dense(x: Rows) -> np.ndarray:
    return x if isinstance(x, np.ndarray) else x.toarray()


def _feature_map(estimator: Any, x: Rows) -> features.FeatureMap:
    check_choice("kernel", estimator.kernel, (*KERNELS, "relu", "step", "erf"))
    generator = check_random_state(estimator.random_state)
    shape = {"dim": x.shape[1], "width": estimator.width}
    with jax.enable_x64(True):
        key = jax.random.key(generator.randint(2**31), impl="threefry2x32")
        if estimator.kernel not in KERNELS:
            made = features.neural(key, **shape, activation=estimator.kernel, bias=estimator.bias)
            return jax.tree.map(np.asarray, made)
        lengthscale = estimator.lengthscale
        if isinstance(lengthscale, str) and lengthscale == "median":
            # Distinct rows, so that neither order nor repeats matter.
            rows = _dense(x[generator.permutation(_distinct_rows(x))[:_MEDIAN_ROWS]]).astype(float)
            lengthscale = features.median_distance(rows, kernel=estimator.kernel) / 2
        options = {name: getattr(estimator, name) for name in ("kernel", "form", "sampler")}
        return jax.tree.map(np.asarray, features.fourier(key, **shape, lengthscale=lengthscale, **options))


def _distinct_rows(x: Rows) -> np.ndarray:
    """The place of each distinct row, in the rows' lexical order, whether they are sparse or dense."""
    if isinstance(x, np.ndarray):
        order = np.argsort(x[:, 0])  # np.unique is slow, and needed only if the first column has ties
        return order if np.diff(x[order, 0]).all() else np.unique(x, axis=0, return_index=True)[1]
    x = x.copy()
    x.sum_duplicates()
    x.eliminate_zeros()
    places = {}
    for row, (start, stop) in enumerate(itertools.pairwise(x.indptr)):
        signs = np.sign(x.data[start:stop])
        # An earlier entry decides: if positive it puts the row after one with a zero there, else before.
        entries = zip(signs, -signs * x.indices[start:stop], x.data[start:stop], strict=True)
        places[(*entries, (0, 0, 0))] = row
    return np.array([places[entries] for entries in sorted(places)])


def _features(mapping: features.FeatureMap, x: Rows) -> np.ndarray:
    """Sparse rows are made dense a batch at a time."""
    size = len(x) if isinstance(x, np.ndarray) else max(1, _BATCH_VALUES // x.shape[1])
    with jax.enable_x64(True):
        return np.concatenate(
            [mapping(_dense(x[start : start + size])) for start in range(0, x.shape[0], size)]
        )


def _batches(x: Rows, y: np.ndarray, weights: np.ndarray, size: int) -> Iterator[tuple[np.ndarray, ...]]:
    kept = np.flatnonzero(weights)
    weights = weights / weights[kept].mean()
    is_weighted = (weights[kept] != 1).any()
    for start in range(0, len(kept), size):
        rows = kept[start : start + size]
        yield (_dense(x[rows]), y[rows], weights[rows]) if is_weighted else (_dense(x[rows]), y[rows])


def _transform(estimator: Any, x: Any) -> np.ndarray:
    check_is_fitted(estimator)
    x = validate_data(estimator, x, **_INPUT, reset=False)
    return _features(estimator.features_, x)


class RandomFeatures(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """Random features for a kernel of `rfx.features.fourier`, or for "relu", "step" or "erf".

    The lengthscale "median" is half the median distance between rows. `bias` is for the three activations.
    """

    def __init__(
        self,
        width: int = 256,
        *,
        kernel: str = "gaussian",
        lengthscale: Any = "median",
        form: str = "phase",
        sampler: str = "iid",
        bias: float = 0.0,
        random_state: Any = None,
    ) -> None:
        self.width, self.kernel, self.lengthscale, self.form = width, kernel, lengthscale, form
        self.sampler, self.bias, self.random_state = sampler, bias, random_state

    def fit(self, X: Any, y: Any = None) -> Self:
        self.features_ = _feature_map(self, validate_data(self, X, **_INPUT))
        self._n_features_out = self.features_.width
        return self

    def transform(self, X: Any) -> np.ndarray:
        return _transform(self, X)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        tags.input_tags.sparse = True
        return tags


class _Model(BaseEstimator):
    def __init__(
        self,
        width: int = 256,
        *,
        ridge: float = 1e-4,
        fit_intercept: bool = True,
        kernel: str = "gaussian",
        lengthscale: Any = "median",
        form: str = "phase",
        sampler: str = "iid",
        bias: float = 0.0,
        random_state: Any = None,
    ) -> None:
        self.width, self.kernel, self.lengthscale, self.form = width, kernel, lengthscale, form
        self.sampler, self.bias, self.random_state = sampler, bias, random_state
        self.ridge, self.fit_intercept = ridge, fit_intercept

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _fit(self, x: Rows, targets: np.ndarray, sample_weight: Any) -> Self:
        weights = np.ones(x.shape[0]) if sample_weight is None else np.asarray(sample_weight, float)
        if weights.shape != x.shape[:1] or not weights.sum() > 0:
            raise UsageError(
                f"sample_weight needs one weight for each of the {x.shape[0]} rows, and cannot be all zero."
            )
        self.features_ = _feature_map(self, x[weights != 0])
        targets = targets.astype(x.dtype)
        with jax.enable_x64(True):
            if np.count_nonzero(weights) >= max(_TALL_ROWS, 2 * self.features_.width):
                size = max(1000, _BATCH_VALUES // max(self.features_.width, x.shape[1]))
                batches = _batches(x, targets, weights, size)
                fit = solve.streaming_lstsq(
                    batches, self.ridge, features=self.features_, intercept=self.fit_intercept
                )
            else:
                # Weights of mean 1 make a weight of 2 the same as a repeated row, as scikit-learn expects.
                options = {"intercept": self.fit_intercept, "equilibrate": False}
                design = _features(self.features_, x)
                fit = solve.lstsq(design, targets, self.ridge, weights / weights.mean(), **options)
        self.coef_, self.intercept_, self.rank_ = np.array(fit.coef).T, np.array(fit.intercept), int(fit.rank)
        self.method_ = fit.method
        return self

    def _predictor(self, x: Any) -> np.ndarray:
        return _transform(self, x) @ self.coef_.T + self.intercept_


class RandomFeaturesRegressor(RegressorMixin, _Model):
    """Ridge regression on `RandomFeatures`. scikit-learn's `alpha` is rows × `ridge`."""

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        x, y = validate_data(self, X, y, **_INPUT, multi_output=True, y_numeric=True)
        return self._fit(x, y, sample_weight)

    def predict(self, X: Any) -> np.ndarray:
        return self._predictor(X)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags


class RandomFeaturesClassifier(ClassifierMixin, _Model):
    """The same regression on one-hot labels; the largest output wins."""

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        x, y = validate_data(self, X, y, **_INPUT)
        check_classification_targets(y)
        self.classes_, labels = np.unique(y, return_inverse=True)
        return self._fit(x, np.eye(len(self.classes_))[labels], sample_weight)

    def decision_function(self, X: Any) -> np.ndarray:
        scores = self._predictor(X)
        return scores[:, 1] - scores[:, 0] if len(self.classes_) == 2 else scores

    def predict(self, X: Any) -> np.ndarray:
        best = self._predictor(X).argmax(axis=1)
        return self.classes_[best]
