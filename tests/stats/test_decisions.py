"""Operating metrics against plain reimplementations."""

import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit
from sklearn import metrics

import hglib as hg
from hglib.stats import decisions


def compute_coverage_area(y):
    return np.mean(np.cumsum(~y) / np.arange(1, len(y) + 1))


@given(st.integers(0, 999))
def test_decision_metrics_match_plain_ones(seed):
    rng = np.random.default_rng(seed)
    y, scores = np.array([True, False, *(rng.random(3) < 0.4)]), rng.integers(3, size=5) - 1.0
    weights = np.array([1, 1, *rng.multinomial(4, [1 / 3] * 3)])
    actual = decisions.compute_metrics(y, scores, {0.1: scores > 0}, weights[None].astype(float))
    y, scores = np.repeat(y, weights), np.repeat(scores, weights)
    orders = (np.lexsort((ties, scores)) for ties in itertools.permutations(range(6)))
    area = np.mean([compute_coverage_area(y[order]) for order in orders])
    expected = {
        "caught at 10%": np.interp(0.1, *metrics.roc_curve(y, scores)[:2]),
        "caught at the 10% threshold": metrics.recall_score(y, scores > 0),
        "false alarms at the 10% threshold": metrics.recall_score(~y, scores > 0),
        "average precision": metrics.average_precision_score(y, scores),
        "accuracy-coverage area": area,
        "prediction-rejection ratio": (area - np.mean(~y))
        / (compute_coverage_area(np.sort(y)) - np.mean(~y)),
        "Brier score": metrics.brier_score_loss(y, expit(scores)),
    }
    assert {name: value.item() for name, value in actual.items()} == pytest.approx(expected)


@given(st.integers(0, 999), st.sampled_from([3, 1000]), st.sampled_from([0, 0.05, 0.37, 1]))
def test_a_lower_threshold_catches_no_more_at_a_matched_rate(seed, levels, rate):
    rng = np.random.default_rng(seed)
    y = np.arange(60) < 20
    scores = (rng.integers(levels, size=60) + y * (levels // 3))[None]
    flags = {"strict": {rate: scores > levels}, "lenient": {rate: scores > 0}}
    table = hg.compare_decisions(y, dict.fromkeys(flags, scores), flags, n_boot=200)
    false_positive_rates, recalls, _ = metrics.roc_curve(y, scores[0], drop_intermediate=False)
    assert table.index[0] == f"caught at {100 * rate:g}%"
    assert table.iloc[0]["strict"] == pytest.approx(np.interp(rate, false_positive_rates, recalls))
    assert table.iloc[0]["Difference"] == 0 < table.iloc[1]["Difference"]
