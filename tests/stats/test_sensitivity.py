"""Bounds on an undetected gain."""

import numpy as np
import pytest
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

import hglib as hg
from hglib.config.protocol import AnalysisConfig
from hglib.stats import sensitivity
from tests import plain, simulated_studies

QUICK = {"repetitions": 1, "n_boot": 500}


def test_small_samples_of_a_real_gain_are_not_negligible(recorded):
    for seed in range(4):
        result = hg.conditional_gain(**simulated_studies.draw_subset(recorded, seed, 200), **QUICK)
        assert result.verdict != "negligible" and result.rules_out > 0.01
        assert result.groups_needed(0.005) > 200


def test_the_possible_gain_covers_what_a_perfect_stack_gains():
    """The z-score and the planted rate, against a plain regression on ten times the records."""
    rng = np.random.default_rng(0)
    output, hidden = rng.normal(size=(2, 40_000))
    y = rng.random(40_000) < expit(1.2 * output + 0.35 * hidden - 1)
    scores = [
        LogisticRegression().fit(x, y).decision_function(x)
        for x in (output[:, None], np.column_stack([output, hidden]))
    ]
    true_gain = plain.mean_auroc(y, scores[1]) - plain.mean_auroc(y, scores[0])
    implied = []
    for rows in np.arange(40_000).reshape(10, -1):
        log_odds, groups = scores[0][rows], np.arange(4000)
        arguments = y[rows], log_odds[None], [hidden[None, rows]], [], groups, 0.01
        detectable, possible = sensitivity.estimate_sensitivity(*arguments, AnalysisConfig())
        z = sensitivity.run_score_test(y[rows], hidden[None, rows], log_odds[None], [], groups)
        implied.append(detectable * (z / sensitivity.Z_CRITICAL) ** 2)
        assert possible > true_gain
    assert np.mean(implied) == pytest.approx(true_gain, rel=0.2)


def test_copies_within_a_group_do_not_sharpen_the_bounds():
    rng = np.random.default_rng(0)
    output, probe = rng.normal(size=(2, 1, 1500))
    y = rng.random(1500) < expit(output[0])

    def estimate(rows):
        arguments = y[rows], output[:, rows], [probe[:, rows]], [], rows
        return sensitivity.estimate_sensitivity(*arguments, 0.01, AnalysisConfig())

    single, repeated = estimate(np.arange(1500)), estimate(np.arange(6000) // 4)
    assert repeated == pytest.approx(single, rel=0.25)
