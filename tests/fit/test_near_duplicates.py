"""Near-duplicate records: finding them, and separating them in the folds."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import hglib as hg
from hglib.config.protocol import AnalysisConfig
from hglib.fit.near_duplicates import NEIGHBOR_COUNT, find_near_duplicates, separate_near_duplicates
from tests import simulated_studies

CONFIG = AnalysisConfig(repetitions=1)


def test_paraphrases_pass_the_papers_test_but_do_not_add():
    study = simulated_studies.simulate_twins(np.random.default_rng(0), 600, width=1024)
    result = hg.conditional_gain(**study, repetitions=1, n_boot=500)
    assert result.gain.low > 0.02 and result.verdict != "adds"
    assert result.groups == 600 and "300 records are near-duplicates" in result.methods()
    assert hg.compare(result, result).strict_gain.estimate == 0
    by_subgroup = result.by([0] * 600)["Strict ΔH"].item()
    assert by_subgroup == pytest.approx(result.strict_gain.estimate)


def test_only_pairs_in_different_groups_count():
    states = simulated_studies.simulate_twins(np.random.default_rng(0), 400, width=64)["added"]
    pairs = find_near_duplicates([states], np.arange(400), CONFIG)
    assert {*map(tuple, np.sort(pairs))} == {(index, 300 + index) for index in range(100)}
    assert not len(find_near_duplicates([states], np.r_[:300, :100], CONFIG))


@pytest.mark.parametrize("rank", [1, 2, 3, 6, 10])
def test_chance_neighbors_in_few_dimensions_or_clusters_do_not_count(rank):
    rng = np.random.default_rng(rank)
    low_rank = rng.normal(size=(600, rank)) @ rng.normal(size=(rank, 64))
    clusters = low_rank[rng.integers(8, size=600)] + 0.1 * rng.normal(size=(600, 64))
    blocks = [hg.Dense(low_rank), hg.Dense(clusters), hg.Dense(np.ones(600))]
    assert not len(find_near_duplicates(blocks, np.arange(600), CONFIG))


@given(st.integers(0, 999), st.booleans())
def test_a_chain_is_separated_without_collapsing_the_groups(seed, user_folds):
    order, y = np.random.default_rng(seed).permutation(400), np.arange(400) % 3 == 0
    pairs = np.column_stack([order[:200], order[1:201]])
    design = hg.folds(y, repetitions=1)
    if user_folds:
        design = hg.folds(y, splits=[(fold.train, fold.test) for fold in design])
    separated = separate_near_duplicates(design, pairs, CONFIG)
    assert np.bincount(separated.groups).max() <= NEIGHBOR_COUNT and separated.tested.all()
    for part in (part for fold in separated for part in fold.walk(1)):
        assert not (part.train[pairs] & part.test[pairs[:, ::-1]]).any()
    assert all(fold.train.sum() > (230 if user_folds else 290) for fold in separated)
