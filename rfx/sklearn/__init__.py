"""scikit-learn estimators on rfx's features and solvers. They need the `sklearn` extra."""

from rfx.sklearn._estimators import RandomFeatures, RandomFeaturesClassifier, RandomFeaturesRegressor

__all__ = ["RandomFeatures", "RandomFeaturesClassifier", "RandomFeaturesRegressor"]
