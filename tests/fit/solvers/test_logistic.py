"""The batched L2 solver against scikit-learn."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import LogisticRegression

import hglib as hg
from hglib.config.protocol import AnalysisConfig
from hglib.fit import linear
from hglib.fit.solvers.bfgs import History
from hglib.fit.solvers.design import build_design
from hglib.tensors import to_tensor
from tests import plain

CONFIG = AnalysisConfig(repetitions=1, device="cpu")


@given(st.integers(0, 999), st.integers(1, 80), st.sampled_from([0.001, 1, 100]), st.booleans())
def test_the_solver_finds_the_optimum(seed, width, c, outliers):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(120, width)) * rng.lognormal(0, 3, width) + rng.normal(0, 100, width)
    y = np.argsort(np.argsort(x[:, 0] / x[:, 0].std() + rng.normal(size=120))) >= rng.integers(
        10, 110
    )
    x[:3] *= 50 if outliers else 1
    block, all_rows = hg.Dense(x), np.ones(120, bool)
    features = plain.build_features(block, all_rows, all_rows)[0]
    expected = (
        LogisticRegression(alpha=1 / c, solver="newton-cholesky", tol=1e-9)
        .fit(features, y)
        .decision_function(features)
    )
    actual = linear.apply_linear(linear.fit_linear(block, y, c, CONFIG), block)
    assert np.std(actual - expected) <= 0.02 * expected.std() + 1e-4
    assert abs(np.mean(actual - expected)) <= 0.02 * expected.std() + 1e-3


@given(st.integers(0, 999), st.integers(20, 120), st.sampled_from([0.001, 1, 100, 10_000]))
def test_the_dual_solver_finds_the_optimum(seed, distinct, c):
    rng = np.random.default_rng(seed)
    words = ["".join(rng.choice([*"abcdefgh"], 6)) for _ in range(150)]
    texts = np.resize([" ".join(rng.choice(words, 8)) for _ in range(distinct)], 120)
    block, y, train = hg.Text(texts), rng.permutation(120) < 40, np.arange(120) < 100
    assert build_design(block, CONFIG).gram
    train_features, all_rows = plain.build_features(block, train, train | True)
    model = LogisticRegression(alpha=1 / c, solver="newton-cg", tol=1e-10).fit(
        train_features, y[train]
    )
    expected = model.decision_function(all_rows)
    fits = linear.make_l2_learner(CONFIG, [c]).load(block, y)(train[None])
    assert fits.converged.all()
    assert np.std(fits.scores[0, 0] - expected) <= 0.02 * expected.std() + 1e-4


@given(st.integers(0, 999), st.integers(1, 12))
def test_the_history_is_bfgs_also_after_c_is_raised(seed, pairs):
    rng = np.random.default_rng(seed)
    root, steps, gradient = (rng.normal(size=size) for size in ((20, 20), (pairs, 20), 20))
    loss, identity = root @ root.T / 20, np.eye(20)
    history = History(
        to_tensor(np.zeros((1, 20)), "cpu"), lambda weights: weights, record_count=1000
    )
    for step in steps:
        history.append(to_tensor([step], "cpu"), to_tensor([step + loss @ step], "cpu"))
    history.rescale_c(10)
    inverse = float(history.scale) * identity
    for step in steps:
        change = step + 10 * loss @ step
        projector = identity - np.outer(step, change) / (step @ change)
        inverse = projector @ inverse @ projector.T + np.outer(step, step) / (step @ change)
    actual = history.compute_direction(to_tensor([gradient], "cpu"))[0].cpu()
    np.testing.assert_allclose(actual, -inverse @ gradient, atol=1e-4)


@pytest.mark.parametrize("name", ["letter", "scores"])
def test_narrow_blocks_stay_stable_down_to_rounding(small, name, monkeypatch):
    monkeypatch.setattr("hglib.fit.solvers.logistic.TOLERANCE", 1e-5)
    block, y, c_grid = small["baseline"][name], small["y"], (1e-3, 1, 1e4)
    train_masks = np.random.default_rng(0).random((20, 300)) < 0.6
    fits = linear.make_l2_learner(CONFIG, c_grid).load(block, y)(train_masks)
    assert fits.converged.all()
    for train, scores in zip(train_masks, fits.scores, strict=True):
        train_features, all_features = plain.build_features(block, train, slice(None))
        models = (
            LogisticRegression(alpha=1 / c, tol=1e-9).fit(train_features, y[train]) for c in c_grid
        )
        np.testing.assert_allclose(
            scores, [m.decision_function(all_features) for m in models], atol=0.01
        )
