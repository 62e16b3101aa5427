"""scikit-learn classifiers as learners."""

import numpy as np
import pytest
from sklearn import model_selection as selection
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.decomposition import PCA
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import NearestCentroid
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC

import hglib as hg

QUICK = {"repetitions": 1, "n_boot": 1000}


@pytest.mark.parametrize("learner", [make_pipeline(PCA(5, svd_solver="full"), SVC()), GaussianNB()])
def test_an_estimator_is_fitted_on_the_training_records_alone(small, folds, learner):
    x, y = small["added"].values[:, :8], small["y"]
    held_out = hg.cross_fit(hg.Dense(x, learner=learner), y, folds).held_out[0]
    for fold in folds:
        model = learner.fit(x[fold.train], y[fold.train])
        if hasattr(model, "decision_function"):
            expected = model.decision_function(x[fold.test])
        else:
            expected = np.diff(model.predict_log_proba(x[fold.test]))[:, 0]
        np.testing.assert_allclose(held_out[fold.test], expected, atol=1e-3)


def test_a_search_gets_the_groups(small, folds):
    search = selection.GridSearchCV(
        LogisticRegression(), {"alpha": [9]}, cv=selection.GroupKFold(2)
    )
    x, y = small["added"].values[:, :8], small["y"]
    searched, fixed = (
        hg.cross_fit(hg.Dense(x, learner=item), y, folds).held_out
        for item in (search, LogisticRegression(alpha=9))
    )
    np.testing.assert_allclose(searched, fixed)


def test_saved_columns_are_keyed_by_parameters_values_and_code(small, folds, tmp_path):
    class CustomClassifier(ClassifierMixin, BaseEstimator):
        def fit(self, x, y):
            return self

        def decision_function(self, x):
            return x[:, 0]

    def fit_scores(block):
        return hg.cross_fit(block, small["y"], folds, cache=tmp_path).held_out

    x = small["added"].values[:, :4].copy()
    for c in (1, 1, 2):
        fit_scores(hg.Dense(x, learner=SVC(C=c)))
    assert len(list(tmp_path.iterdir())) == 2
    before = fit_scores(hg.Dense(x, learner=CustomClassifier()))
    CustomClassifier.decision_function = lambda self, x: -x[:, 0]
    np.testing.assert_array_equal(fit_scores(hg.Dense(x, learner=CustomClassifier())), -before)
    block = hg.Dense(x)
    before = fit_scores(block)
    block.values[:, 0] = small["y"]
    assert hg.auroc(small["y"], fit_scores(block)) > 0.99 > hg.auroc(small["y"], before)


@pytest.mark.parametrize("learner", [NearestCentroid(), make_pipeline(PCA(16), SVC())])
def test_on_pure_noise_no_probe_adds(small, cache, learner):
    for seed in range(3):
        noise = hg.Dense(np.random.default_rng(seed).normal(size=(300, 64)), learner=learner)
        actual = hg.conditional_gain(**small | {"added": noise}, cache=cache, **QUICK)
        assert actual.verdict != "adds"


def test_a_detector_refuses_what_it_could_not_save(small):
    with pytest.raises(hg.InputError, match="no learner of their own"):
        hg.fit_detector(small["y"], {"H": hg.Dense(small["added"].values, learner=SVC())})
