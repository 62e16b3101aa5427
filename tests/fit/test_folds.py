"""Stratified, crossed and user-supplied folds."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import model_selection as selection

import hglib as hg


@given(st.integers(0, 999), st.integers(1, 6))
def test_folds_keep_groups_whole_and_hold_both_classes(seed, size):
    rng = np.random.default_rng(seed)
    groups = np.repeat(np.arange(60), rng.integers(1, size + 1, 60))
    y = np.isin(groups, rng.choice(60, 12, replace=False))
    for folds in hg.folds(y, groups=groups, seed=seed, tuning="paper", repetitions=2).repetitions:
        assert (sum(fold.test for fold in folds) == 1).all()
        for part in (part for fold in folds for part in fold.walk(2)):
            assert not set(groups[part.train]) & set(groups[part.test])
            assert 0 < y[part.test].mean() < 1
            assert not part.inner or (sum(inner.test for inner in part.inner) == part.train).all()


def test_crossed_cells_share_no_prompt_and_no_identifier(small):
    rng, groups = np.random.default_rng(0), small["groups"]
    names = [[f"T{n}" for n in rng.integers(200, size=rng.integers(1, 3))] for _ in groups]
    [cells] = hg.crossed_folds(small["y"], names, groups=groups, repetitions=1).repetitions
    assert len(cells) == 25 and (sum(cell.test for cell in cells) == 1).all()
    for part in (part for cell in cells for part in cell.walk(1)):
        train, test = (
            {x for n in np.flatnonzero(rows) for x in (groups[n], *names[n])}
            for rows in (part.train, part.test)
        )
        assert not train & test


def test_a_splitter_and_its_pairs_give_the_same_folds(small):
    y, groups = small["y"], small["groups"]
    pairs = list(selection.GroupKFold(4).split(y, y, groups))
    for splits in (selection.GroupKFold(4), pairs, iter(pairs)):
        actual = hg.folds(y, groups=groups, splits=splits)
        assert [np.flatnonzero(fold.test).tolist() for fold in actual] == [
            test.tolist() for _, test in pairs
        ]
    repeated = hg.folds(y, splits=selection.RepeatedKFold(n_splits=3, n_repeats=2, random_state=0))
    assert [len(outer) for outer in repeated.repetitions] == [3, 3]


@pytest.mark.parametrize(
    ("splits", "cause"),
    [
        (selection.KFold(5, shuffle=True, random_state=0), "groups in both training and test"),
        (selection.GroupShuffleSplit(5, random_state=0), "records untested"),
        ([(range(150), range(150, 300))], "150 of 300 records untested"),
        ([(range(300), range(300))], "trains on records that it tests"),
        ([(range(150), range(150, 301))], "row numbers below 300"),
        (selection.LeaveOneOut(), "limit of 250 folds"),
        (5, "use outer_folds"),
    ],
)
def test_invalid_splits_are_refused(small, splits, cause):
    with pytest.raises(hg.InputError, match=cause):
        hg.conditional_gain(**small, splits=splits)
