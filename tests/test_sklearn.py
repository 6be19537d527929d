import numpy as np
import pytest
from scipy import sparse
from sklearn.datasets import load_iris
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

from rfx.sklearn import RandomFeatures, RandomFeaturesClassifier, RandomFeaturesRegressor


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
@pytest.mark.parametrize("estimator", [RandomFeatures, RandomFeaturesRegressor, RandomFeaturesClassifier])
def test_passes_scikit_learns_own_checks(estimator):
    outcomes = check_estimator(estimator())
    assert sum(outcome["status"] == "passed" for outcome in outcomes) > 40


def test_in_a_pipeline_and_a_grid_search():
    x, y = load_iris(return_X_y=True)
    pipeline = make_pipeline(StandardScaler(), RandomFeaturesClassifier(60, random_state=0))
    search = GridSearchCV(pipeline, {"randomfeaturesclassifier__ridge": [1e-3, 1e-1]}, cv=3).fit(x, y)
    assert search.best_score_ > 0.9
    assert (
        make_pipeline(RandomFeatures(60, kernel="relu", random_state=0), LogisticRegression())
        .fit(x, y)
        .score(x, y)
        > 0.9
    )


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_a_tall_fit_is_streamed_and_agrees_with_ridge(dtype):
    random = np.random.default_rng(0)
    x, weights = random.normal(size=(12_000, 3)).astype(dtype), random.integers(0, 9, 12_000)
    y = np.sin(x[:, 0])
    model = RandomFeaturesRegressor(128, random_state=0).fit(x, y, weights)
    z = np.asarray(model.features_(x), float)
    oracle = Ridge(weights.sum() * model.ridge).fit(z, y, weights)
    assert model.method_ == "gram" and model.coef_.dtype == dtype
    np.testing.assert_allclose(model.coef_, oracle.coef_, atol=1e-9 if dtype == np.float64 else 1e-6)


def test_sparse_rows_give_what_dense_ones_do():
    random = np.random.default_rng(0)
    x = random.integers(-2, 3, (900, 8)) * (random.random((900, 8)) < 0.5) / 2
    dense, packed = (
        RandomFeaturesRegressor(16, random_state=0).fit(rows, x[:, 0]).predict(rows)
        for rows in (x, sparse.csc_matrix(x))
    )
    np.testing.assert_allclose(packed, dense, atol=1e-12)
