"""The scikit-learn face of `schuss.linear`."""

from schuss.estimators.classifier import GDClassifier
from schuss.estimators.persistence import load, save
from schuss.estimators.regressor import GDRegressor

__all__ = ["GDClassifier", "GDRegressor", "load", "save"]
