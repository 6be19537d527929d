import pytest
from sklearn.datasets import load_iris
from sklearn.linear_model import LogisticRegression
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
