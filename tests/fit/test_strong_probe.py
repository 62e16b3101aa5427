"""Signals that the paper's probe overlooks must add."""

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import GaussianNB

import hglib as hg
from hglib.config.protocol import AnalysisConfig
from hglib.fit.encodings import Outputs
from hglib.fit.linear import make_l2_learner
from hglib.fit.strong_probe import choose_readout, generate_readouts
from tests import plain, simulated_studies

QUICK = {"repetitions": 1, "n_boot": 500}


@pytest.mark.parametrize("family", ["suppressor", "mismatch", "other position"])
def test_an_overlooked_signal_adds(family):
    study = simulated_studies.study(family, 0, 0.3, groups=200)
    result = hg.conditional_gain(**study, **QUICK)
    assert result.gain.low < 0 and result.verdict == "adds"
    assert {*study.get("other_states", ())} <= {*result.readouts}
    assert all(name in result.explanation and name in result.methods() for name in result.readouts)


def test_a_weak_direction_in_real_states_adds(recorded):
    study = simulated_studies.plant_weak_signal(recorded, 0, 1200)
    assert hg.conditional_gain(**study, **QUICK).verdict == "adds"


def test_a_gain_at_the_ceiling_adds_unless_the_floor_is_set():
    study = simulated_studies.study("ceiling", 0, 0.3) | {"cache": hg.Cache()}
    scaled, absolute = (
        hg.conditional_gain(**study, **QUICK, floor=floor) for floor in (None, 0.005)
    )
    assert scaled.verdict == "adds" != absolute.verdict
    assert scaled.floor < 0.001 and absolute.floor == 0.005 and scaled.headroom_share > 0.7


def test_a_users_learner_is_tested_alone_or_as_one_more_readout():
    rng = np.random.default_rng(0)
    y = rng.random(300) < 0.3
    probe = hg.Dense(rng.normal(size=(300, 4)) * (1 + y[:, None]), learner=GaussianNB())
    baseline, noise = {"x": hg.Dense(y + rng.normal(size=300))}, hg.Dense(rng.normal(size=300))
    assert hg.conditional_gain(y, baseline, probe, **QUICK).readouts == []
    result = hg.conditional_gain(y, baseline, noise, other_states={"Bayes": probe}, **QUICK)
    assert result.verdict == "adds" and result.readouts[-1] == "Bayes"
    with pytest.raises(hg.InputError, match="tested alone"):
        hg.conditional_gain(y, baseline, probe, other_states={"noise": noise})


def test_joining_equals_concatenating_the_scaled_blocks(small):
    y, states, outputs, train = (
        small["y"],
        small["added"],
        small["baseline"]["scores"],
        np.arange(300) < 200,
    )
    learner = make_l2_learner(AnalysisConfig(), [1], joined=outputs)
    actual = learner.load(states, y)(train[None]).scores[0, 0]
    x = np.hstack(
        [plain.build_features(block, train, slice(None))[1] for block in (states, outputs)]
    )
    expected = LogisticRegression(tol=1e-8).fit(x[train], y[train]).decision_function(x)
    np.testing.assert_allclose(actual, expected, atol=0.03)


def test_repeating_each_record_within_its_group_selects_no_noise_readout():
    rng, config = np.random.default_rng(0), AnalysisConfig.parse(repetitions=1)
    groups = np.arange(100).repeat(16)
    y, noise = (rng.random(100) < 0.4)[groups], hg.Dense(rng.normal(size=(100, 8))[groups])
    others = {f"noise {i}": hg.Dense(rng.normal(size=(100, 8))[groups]) for i in range(6)}
    folds = hg.folds(y, groups=groups, repetitions=1)
    readouts = generate_readouts(noise, others, Outputs([], config), folds, config)
    choice = choose_readout(readouts, np.zeros((len(folds), len(y))), folds, config, hg.Cache())
    assert not choice.selections
