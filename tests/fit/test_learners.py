"""Readouts, scores and statements as learners."""

import numpy as np
import pytest
import xgboost
from scipy import sparse
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

import hglib as hg
from hglib.config.protocol import READOUT_GRIDS, AnalysisConfig
from hglib.fit.crossfit import fit_and_select
from hglib.fit.learners import make_learner
from hglib.fit.solvers.mlp import make_mlp_fitter
from hglib.fit.solvers.trees import make_tree_fitter
from tests import plain

CONFIG = AnalysisConfig(repetitions=1, device="cpu")
QUICK = {"repetitions": 1, "n_boot": 1000}


def test_l1_agrees_with_another_solver_at_each_c(small):
    y, block = small["y"], hg.Dense(small["added"].values[:, :20], learner="l1_wide")
    train = np.arange(len(y)) < 200
    fits = make_learner(block, small["groups"], CONFIG).load(block, y)(train[None])
    train_features, all_rows = plain.build_features(block, train, train | True)
    assert fits.converged.all()
    for c, actual in zip(READOUT_GRIDS["l1_wide"]["C"], fits.scores[0], strict=True):
        if c >= 0.5:  # with no weight left, saga stops before it has fitted the intercept
            model = LogisticRegression(alpha=1 / c, l1_ratio=1, solver="saga", tol=1e-7)
            model.set_params(max_iter=10_000, random_state=0).fit(train_features, y[train])
            np.testing.assert_allclose(actual, model.decision_function(all_rows), atol=0.02)


@pytest.mark.parametrize(
    ("readout", "tuning"),
    [("mlp", "shared"), ("mlp", "paper"), ("xgboost", "shared")],
)
def test_refitting_only_the_chosen_candidate_changes_nothing(small, readout, tuning, monkeypatch):
    monkeypatch.setitem(READOUT_GRIDS, "mlp", {"epochs": (1, 3), "penalty": (0.1, 10)})
    monkeypatch.setitem(READOUT_GRIDS, "xgboost", {"depth": (1, 2), "trees": (2, 6)})
    y, block = small["y"], hg.Dense(small["added"].values[:, :20], learner=readout)
    folds = list(hg.folds(y, groups=small["groups"], repetitions=1, tuning=tuning))
    learner = make_learner(block, small["groups"], CONFIG)
    assert learner.refit
    actual, expected = (
        fit_and_select(block, y, folds, item, tuning)[tuning]
        for item in (learner, learner._replace(refit=None))
    )
    assert actual.chosen.any()
    np.testing.assert_equal(actual.chosen, expected.chosen)
    np.testing.assert_equal(actual.converged, expected.converged)
    np.testing.assert_allclose(actual.fits, expected.fits, atol=1e-4)


def test_fewer_trees_and_epochs_are_the_first_of_more(small):
    x, y, train = small["baseline"]["scores"].values, small["y"], np.arange(300) < 200
    scores, _ = make_tree_fitter([3], [20, 60], 0.1, "cpu")(x, y, train)
    model = xgboost.XGBClassifier(n_estimators=20, max_depth=3, learning_rate=0.1, n_jobs=1)
    np.testing.assert_allclose(
        scores[0], model.fit(x[train], y[train]).predict(x, output_margin=True), atol=1e-5
    )
    longer, _ = make_mlp_fitter([2, 5], [1e-5, 0.1], 0, "cpu")(x, y, train)
    np.testing.assert_allclose(
        longer[1], make_mlp_fitter([2], [0.1], 0, "cpu")(x, y, train)[0][0], atol=1e-4
    )


def test_a_record_gets_its_highest_statement(small):
    record = np.repeat(np.arange(150), 2)
    statements = hg.Statements(small["added"].values, small["y"], record)
    train = np.arange(150) < 100
    fits = make_learner(statements, None, CONFIG).load(statements, None)(train[None])
    train_features, rows = plain.build_features(small["added"], train[record], slice(None))
    expected = (
        LogisticRegression(tol=1e-8).fit(train_features, small["y"][:200]).decision_function(rows)
    )
    np.testing.assert_allclose(fits.scores[0, 2], expected.reshape(150, 2).max(axis=1), atol=0.02)


def test_only_a_scores_order_counts(small, cache):
    s = 1.2 * small["y"] + np.random.default_rng(0).normal(size=300)
    original, stretched, reversed_ = (
        hg.conditional_gain(**small | {"added": hg.Score(values)}, cache=cache, **QUICK)
        for values in (s, np.exp(3 * s), -s)
    )
    assert original.to_dict() == stretched.to_dict()
    assert original.auroc["added"] == reversed_.auroc["added"]
    assert original.auroc["added"] == pytest.approx(roc_auc_score(small["y"], s))


def test_sparse_values_score_as_dense_ones(small, folds, cache):
    x = np.maximum(small["added"].values - 1, 0)
    from_sparse, from_dense = (
        hg.cross_fit(hg.Dense(v), small["y"], folds) for v in (sparse.csr_matrix(x), x)
    )
    np.testing.assert_allclose(
        from_sparse.held_out, from_dense.held_out, atol=0.03 * from_dense.held_out.std()
    )
    baseline = {**small["baseline"], "sparse": hg.Dense(sparse.coo_array(x))}
    assert hg.conditional_gain(**small | {"baseline": baseline}, cache=cache, **QUICK).verdict
