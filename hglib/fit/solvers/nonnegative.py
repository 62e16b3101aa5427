"""L2 logistic regression on a few columns, with weights that may not be negative."""

import numpy as np
from scipy.linalg import cholesky, solve_triangular
from scipy.optimize import nnls
from scipy.special import expit, logit

MAX_STEPS = 100
TOLERANCE = 1e-6  # on the objective's decrease


def fit_nonnegative(x: np.ndarray, y: np.ndarray, c: float) -> tuple[np.ndarray, float]:
    """Minimise C Σ loss + |w|²/2 over w ≥ 0, and return w and the unpenalised intercept.

    Each Newton step minimises the local quadratic model exactly, by non-negative least squares.
    """

    def compute_objective(weights: np.ndarray, intercept: float) -> float:
        scores = x @ weights + intercept
        return c * (np.logaddexp(0, scores).sum() - scores @ y) + weights @ weights / 2

    weights, intercept = np.zeros(x.shape[1]), float(logit(y.mean()))
    objective = compute_objective(weights, intercept)
    for _ in range(MAX_STEPS):
        probability = expit(x @ weights + intercept)
        residuals, curvature = probability - y, (probability * (1 - probability)).clip(min=1e-9)
        # Centring by the curvature decouples the intercept from the weights.
        mean = curvature @ x / curvature.sum()
        centered = x - mean
        hessian = c * (centered.T * curvature) @ centered + np.eye(len(weights))
        gradient, factor = c * residuals @ centered + weights, cholesky(hessian)
        target = factor @ weights - solve_triangular(factor, gradient, trans="T")
        step = nnls(factor, target)[0] - weights
        intercept_step = -residuals.sum() / curvature.sum() - mean @ step
        previous_objective = objective
        for size in 0.5 ** np.arange(30):
            objective = compute_objective(weights + size * step, intercept + size * intercept_step)
            if objective <= previous_objective + TOLERANCE:
                break
        weights, intercept = weights + size * step, intercept + size * intercept_step
        if previous_objective - objective < TOLERANCE:
            break
    return weights, intercept
