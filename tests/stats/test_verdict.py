"""The verdict's rule, its explanation, and sample sizes."""

from dataclasses import replace

import numpy as np
import pytest

import hglib as hg
from hglib.config.protocol import AnalysisConfig
from hglib.stats.verdict import (
    SAMPLE_SIZE_FACTOR,
    Pilot,
    Thresholds,
    decide_verdict,
    explain_verdict,
    resolve_thresholds,
)


def make_interval(low, high):
    return hg.Interval(np.mean([low, high]), low, high, low, high)


@pytest.mark.parametrize(
    ("strict", "rules_out", "expected", "phrase"),
    [
        ((0.006, 0.02), 0.03, "adds", "beats text together"),
        ((0.004, 0.02), 0.03, "inconclusive", "There is a gain over the strong baseline, but"),
        ((-0.001, 0.02), 0.03, "inconclusive", "cannot tell whether there is a gain"),
        ((-0.001, 0.001), 0.02, "inconclusive", "a gain of 0.0200 could have gone undetected"),
        ((-0.001, 0.009), 0.00901, "negligible", "above 0.0091 for these readouts"),
    ],
)
def test_the_explanation_matches_the_verdict(strict, rules_out, expected, phrase):
    strict, thresholds = make_interval(*strict), Thresholds(0.005, 0.01)
    assert decide_verdict(strict, rules_out, thresholds) == expected
    options = {"headroom": 0.2, "blocks": ["text"], "readouts": ["a", "b"], "precision": 0.005}
    pilot = Pilot(strict, 100, 0.001, rules_out)
    explanation = explain_verdict(
        make_interval(0.01, 0.03), pilot, rules_out, thresholds, **options
    )
    assert phrase in explanation and "readouts tried were: a; b." in explanation
    assert strict.low <= 0 or "whether there is a gain" not in explanation


def test_only_default_thresholds_shrink_near_the_ceiling():
    assert resolve_thresholds(0.7, 500, AnalysisConfig()) == (0.005, 0.01)
    assert resolve_thresholds(0.99, 500, AnalysisConfig()) == pytest.approx((0.0005, 0.001))
    assert resolve_thresholds(0.99, 500, AnalysisConfig(floor=0.005, margin=0.01)) == (0.005, 0.01)
    assert resolve_thresholds(0.99, 500, AnalysisConfig(floor=0)).floor == 0


def test_less_than_two_misranked_records_shrink_the_floor_no_further():
    assert resolve_thresholds(0.997, 100, AnalysisConfig()) == pytest.approx((0.001, 0.0003))


def test_sample_sizes_follow_the_larger_of_the_observed_and_the_predicted_variance():
    wide = Pilot(make_interval(-0.01, 0.01), 300, 0, 0.01)
    assert wide.count_groups_for_precision(0.005) == SAMPLE_SIZE_FACTOR * 1200
    # Twice the half-width is 3.92 standard errors, and 80% power needs 2.8.
    expected = SAMPLE_SIZE_FACTOR * 300 * (2.802 / 3.92) ** 2
    assert expected <= wide.count_groups_for_power(0.025, floor=0.005) <= 1.1 * expected
    collapsed = Pilot(make_interval(0, 0), 300, 0.005, 0.02)
    expected = SAMPLE_SIZE_FACTOR * 300 * 2.84 * 0.005 * 0.02 / 0.005**2
    assert expected <= collapsed.count_groups_for_precision(0.005) <= 1.1 * expected


@pytest.mark.parametrize(
    "arguments", [{}, {"precision": 0}, {"gain": 1e-4}, {"precision": 1, "gain": 1}]
)
def test_groups_needed_refuses_an_impossible_target(result, arguments):
    with pytest.raises(hg.InputError, match="either a precision"):
        result.groups_needed(**arguments)


def test_the_gain_is_also_a_share_of_the_headroom(result):
    share = result.strict_gain.estimate / (1 - result.within_auroc["strong"])
    assert result.to_frame("verdict")["Share of headroom"].item() == share
    assert f"{share:.0%} of the AUROC" in result.explanation
    assert replace(result, within_auroc={"strong": 1.0}).headroom_share is None
