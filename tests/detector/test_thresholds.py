"""Thresholds for a false positive rate."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit

import hglib as hg
from hglib.detector.thresholds import HeldOutScores, compute_threshold


def draw_correct_records(rng, group_count):
    """Larger groups score higher, so that the rates per group and per record differ."""
    sizes = rng.integers(1, 9, group_count)
    groups = np.repeat(range(group_count), sizes)
    effects = rng.normal(size=group_count) + 0.3 * sizes
    return effects[groups] + 0.5 * rng.normal(size=len(groups)), groups


@pytest.mark.parametrize("rate", [0.05, 0.2])
def test_the_mean_rate_in_new_groups_is_at_most_the_requested_one(rate):
    rng, rates = np.random.default_rng(0), []
    for _ in range(200):
        log_odds, groups = draw_correct_records(rng, 80)
        held_out = HeldOutScores(log_odds, np.zeros(len(groups), bool), groups)
        log_odds, groups = draw_correct_records(rng, 500)
        flags = expit(log_odds) > compute_threshold(held_out, rate)
        rates.append([flags.mean(), np.mean(np.bincount(groups, flags) / np.bincount(groups))])
    assert rate / 2 < np.mean(rates, axis=0).max() <= rate


@given(st.lists(st.integers(-5, 5), min_size=9, max_size=60), st.sampled_from([0.1, 0.25, 0.9]))
def test_single_records_give_the_conformal_quantile(values, rate):
    log_odds = np.array([*values, 9], float)  # the last is an error, which plays no part
    labels = np.arange(len(log_odds)) == len(values)
    threshold = compute_threshold(HeldOutScores(log_odds, labels, np.arange(len(labels))), rate)
    rank = int(np.ceil(round((len(values) + 1) * (1 - rate), 9)))
    quantile = expit(float(sorted(values)[rank - 1]))
    assert quantile < threshold == pytest.approx(quantile)


def test_many_records_in_few_groups_are_too_few():
    held_out = HeldOutScores(np.arange(1500.0), np.zeros(1500, bool), np.arange(1500) % 15)
    with pytest.raises(hg.NotEstimable, match=r"15 groups support no rate below 0\.0625"):
        compute_threshold(held_out, 0.05)


@pytest.mark.parametrize("rate", [0, 1, 5, float("nan"), "0.05"])
def test_an_invalid_rate_is_refused(choice_detector, rate):
    with pytest.raises(hg.InputError, match="between 0 and 1"):
        hg.load_detector(choice_detector).get_threshold(rate)


def test_one_threshold_holds_with_and_without_samples(choice_detector):
    detector = hg.load_detector(choice_detector)
    threshold = detector.get_threshold(false_positive_rate=0.1)
    rates = [
        np.mean(expit(stack.held_out.log_odds[~stack.held_out.labels]) > threshold)
        for stack in detector.stacks
    ]
    assert len(rates) == 2 and 0.08 < max(rates) <= 0.1
