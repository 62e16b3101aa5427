"""Leakage between paired records, and fixed test sets."""

import numpy as np
import pytest

import hglib as hg
from hglib.fit.controls import stack_nonnegative
from tests import simulated_studies

QUICK = {"repetitions": 1, "n_boot": 500}


def test_paired_records_without_groups_are_refused():
    study = simulated_studies.study("pairs", 0, 0.5, groups=200)
    with pytest.raises(hg.NotEstimable, match=r"added block .* below chance.* `groups`"):
        hg.conditional_gain(**study, controls=False, **QUICK)
    with pytest.raises(hg.NotEstimable, match="below chance"):
        hg.conditional_gain(**study, test_mask=np.arange(600) >= 500, **QUICK)
    assert hg.conditional_gain(**study, groups=np.arange(600) // 2, **QUICK).verdict != "adds"


def test_the_verdicts_stack_does_not_flip_a_column(small, folds):
    y = small["y"]
    useful = hg.cross_fit(small["baseline"]["scores"], y, folds).scores
    flipped = np.broadcast_to(-1.0 * y, useful.shape)
    alone, both = (
        stack_nonnegative(columns, folds, 1) for columns in ([useful], [useful, flipped])
    )
    np.testing.assert_allclose(both, alone, atol=1e-4)


def test_flipping_test_labels_changes_no_score(small):
    y, test_mask = small["y"], small["groups"] >= 60
    options = {"test_mask": test_mask, "repetitions": 2, "n_boot": 200}
    result, flipped = (
        hg.conditional_gain(**small | {"y": labels}, **options) for labels in (y, y ^ test_mask)
    )
    assert "strong_fused" in result.scores
    np.testing.assert_equal(result.scores, flipped.scores)
    assert (result.n, result.groups, result.errors) == (120, 40, y[test_mask].sum())
    assert result.auroc["fused"] == hg.auroc(y[test_mask], result.scores["fused"])
    assert "120 test records" in result.methods() and "180 other records" in result.methods()
    assert hg.Result.from_dict(result.to_dict()).methods() == result.methods()

    folds = hg.folds(y, groups=small["groups"], **options)
    held_out = hg.cross_fit(small["added"], y, folds).held_out
    np.testing.assert_array_equal(held_out[:, test_mask], result.scores["added"])
    assert np.isnan(held_out[:, ~test_mask]).all()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"test_mask": np.arange(300) % 2}, "100 groups in both training and test"),
        ({"test_mask": np.arange(300)}, "must be True for a test record"),
        ({"test_mask": np.zeros(300)}, "selects 0 of 300"),
        ({"test_mask": [True, False]}, "test_mask has length 2"),
        ({"test_mask": np.arange(300) < 21}, "in the test records, too few groups"),
        ({"test_mask": np.arange(300) < 90, "splits": []}, "not both"),
    ],
)
def test_an_invalid_test_mask_is_refused(small, arguments, cause):
    with pytest.raises(hg.InputError, match=cause):
        hg.conditional_gain(**small, **arguments)
