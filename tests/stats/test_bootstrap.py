"""The grouped bootstrap against plain reimplementations."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import hglib as hg
from hglib.stats import bootstrap
from hglib.stats.auroc import compute_stratified_auroc
from hglib.stats.bootstrap import generate_resamples
from tests import plain


def make_sample(seed, n=40, levels=5):
    rng = np.random.default_rng(seed)
    y = np.arange(n) < rng.integers(1, n)
    return (
        y,
        rng.integers(levels, size=(2, n)) + y * rng.integers(2),
        np.arange(n) // rng.integers(1, 6),
    )


@given(st.integers(0, 999), st.sampled_from([1, 2, 5, 1000]))
def test_every_resample_matches_roc_auc_score(seed, levels):
    y, scores, groups = make_sample(seed, levels=levels)
    named = {"both": scores, "one": scores[0]}
    boot = hg.grouped_bootstrap(y, named, groups=groups, n_boot=12, seed=seed)
    counts = np.hstack(list(bootstrap.generate_resamples(groups.max() + 1, 12, seed)))
    expected = plain.resample_aurocs(y, named, groups, counts)
    assert (counts.sum(axis=0) == groups.max() + 1).all()
    assert boot.dropped == 12 - len(expected["one"])
    for name, rows in named.items():
        np.testing.assert_allclose(boot.draws[name], expected[name], atol=1e-12)
        assert boot.auroc[name] == pytest.approx(plain.mean_auroc(y, rows))


def test_a_subset_uses_the_same_resamples():
    y, scores, groups = make_sample(1, n=80)
    within = np.arange(80) % 3 > 0
    actual = hg.grouped_bootstrap(
        y, {"s": scores[0]}, groups=groups, within={"s": within}, n_boot=10
    ).draws["s"]
    counts = next(bootstrap.generate_resamples(groups.max() + 1, 10, 0))
    expected = plain.resample_aurocs(y[within], {"s": scores[0, within]}, groups[within], counts)
    np.testing.assert_allclose(actual, expected["s"])


@given(st.integers(0, 999))
def test_auroc_within_strata_counts_the_pairs_of_one_stratum(seed):
    rng, groups = np.random.default_rng(seed), np.arange(60) // 2
    y, scores, strata = rng.random(60) < 0.4, rng.integers(5, size=60), rng.integers(4, size=60)
    boot = hg.grouped_bootstrap(y, {"s": scores}, groups=groups, strata={"s": strata}, n_boot=3)
    assert compute_stratified_auroc(y, scores[None], strata[None]) == pytest.approx(boot.auroc["s"])
    wins = (np.sign(scores[:, None] - scores) + 1) / 2
    for counts, actual in zip(next(generate_resamples(30, 3, 0)).T, boot.draws["s"], strict=True):
        pairs = np.outer(counts[groups] * y, counts[groups] * ~y) * (strata[:, None] == strata)
        assert actual == pytest.approx((wins * pairs).sum() / pairs.sum())


def test_the_interval_covers_a_true_difference_of_zero():
    covered = []
    for seed in range(200):
        rng, groups = np.random.default_rng(seed), np.arange(240) // 4
        y = rng.random(60)[groups] + 0.3 * rng.random(240) < 0.5
        scores = {
            name: y + rng.normal(size=60)[groups] + 0.3 * rng.normal(size=240) for name in "ab"
        }
        interval = hg.grouped_bootstrap(y, scores, groups=groups, n_boot=256, seed=seed).difference(
            "a", "b"
        )
        covered.append(interval.low < 0 < interval.high)
    assert 0.9 <= np.mean(covered) <= 0.99


def test_monte_carlo_error_matches_the_theory_of_quantiles():
    def precision(seed):
        draws = {"a": np.random.default_rng(seed).normal(0, 0.01, 4000), "b": np.zeros(4000)}
        return bootstrap.Bootstrap({"a": 0, "b": 0}, draws, 0).precision("a", "b", 0.04)

    precisions = [precision(seed) for seed in range(60)]
    standard_error = 0.01 * np.sqrt(2 * 0.025 * 0.95 / 4000) / 0.05845  # the normal density at 1.96
    for method in ("jackknife", "batch_means"):
        assert np.mean([getattr(item, method)["width"] for item in precisions]) == pytest.approx(
            standard_error, rel=0.2
        )
    assert precisions[0].band[1] - precisions[0].width == pytest.approx(
        2.093 * precisions[0].jackknife["width"], rel=1e-3
    )
    assert all(item.sufficient == (item.width <= 0.04) for item in precisions)


def test_a_predictor_does_not_differ_from_itself():
    y, scores, groups = make_sample(1)
    difference = hg.grouped_bootstrap(y, {"a": scores}, groups=groups, n_boot=9).difference(
        "a", "a"
    )
    assert (difference.estimate, difference.low, difference.high) == (0, 0, 0)
