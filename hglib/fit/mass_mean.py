"""The classifier of the mass-mean probe."""

from typing import Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin


class MassMeanClassifier(ClassifierMixin, BaseEstimator):
    """Projects on the difference of the class means."""

    def fit(self, states: np.ndarray, y: np.ndarray) -> Self:
        correct_mean, error_mean = (states[y == label].mean(axis=0) for label in (0, 1))
        self.direction_ = error_mean - correct_mean
        self.midpoint_ = (error_mean + correct_mean) / 2
        return self

    def decision_function(self, states: np.ndarray) -> np.ndarray:
        return (states - self.midpoint_) @ self.direction_
