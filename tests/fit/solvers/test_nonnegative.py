"""The constrained stack's solver against SciPy's."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import minimize

from hglib.fit.solvers.nonnegative import fit_nonnegative


@given(st.integers(0, 999), st.integers(1, 6), st.sampled_from([0.1, 1, 100]), st.floats(0, 3))
def test_the_weights_are_the_constrained_optimum(seed, width, c, noise):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(80, width)) + rng.normal(size=(80, 1))
    risk = x @ rng.normal(size=width) + noise * rng.normal(size=80)
    y = risk > np.quantile(risk, 0.8)

    def compute_objective(parameters):
        weights = parameters[1:]
        scores = parameters[0] + x @ weights
        return c * np.logaddexp(0, np.where(y, -scores, scores)).sum() + weights @ weights / 2

    bounds = [(None, None)] + [(0, None)] * width
    expected = minimize(compute_objective, np.zeros(1 + width), bounds=bounds).fun
    weights, intercept = fit_nonnegative(x, y, c)
    assert (weights >= 0).all()
    assert compute_objective(np.r_[intercept, weights]) <= expected + 1e-4
