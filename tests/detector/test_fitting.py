"""Fitting a detector on blocks."""

import numpy as np

import hglib as hg
from tests import plain
from tests.detector.conftest import FAST_PROTOCOL


def test_the_recorded_run_is_scored_as_cross_validation_predicts(recorded):
    y, baseline, states = recorded
    blocks = {**baseline, "H": states}
    new = np.random.default_rng(0).permutation(len(y)) < len(y) / 4
    training_blocks = {name: block[~new] for name, block in blocks.items()}
    detector = hg.fit_detector(y[~new], training_blocks, outer_folds=3)
    p = detector.predict_proba({name: block[new] for name, block in blocks.items()})
    held_out = detector.stacks[0].held_out
    error = hg.grouped_bootstrap(y[new], {"p": p}, n_boot=2000).draws["p"].std()
    validated = hg.auroc(held_out.labels, held_out.log_odds)
    assert abs(plain.mean_auroc(y[new], p) - validated) < 3 * error
    assert abs(p.mean() - y[new].mean()) < 0.05


def test_an_outlying_row_does_not_erase_the_signal(tmp_path):
    rng = np.random.default_rng(0)
    y = rng.random(400) < 0.4
    values = rng.normal(size=(400, 8)) + y[:, None]
    values[0] *= 1e5
    hg.fit_detector(y[:200], {"H": hg.Dense(values[:200])}).save(tmp_path)
    detector = hg.load_detector(tmp_path)
    probabilities = detector.predict_proba({"H": hg.Dense(values[200:])})
    assert hg.auroc(y[200:], probabilities) > 0.95 and np.ptp(probabilities) > 0.9
    assert abs(detector.log_odds({"H": hg.Dense(values[:1])})[0]) < 20


def test_repeated_records_are_not_memorised():
    rng = np.random.default_rng(0)
    y, noise = np.tile(rng.random(80) < 0.5, 4), np.tile(rng.normal(size=(80, 200)), (4, 1))
    detector = hg.fit_detector(y, {"H": hg.Dense(noise)})
    held_out = detector.stacks[0].held_out
    assert len(set(held_out.groups)) == 80 and hg.auroc(y, held_out.log_odds) < 0.7


def test_blocks_without_samples_get_the_stack_that_was_fitted_without(
    choice_run, choice_detector, collect_choice
):
    greedy_blocks = hg.run_blocks(collect_choice(samples=0))
    greedy = hg.fit_detector(
        choice_run.labels, greedy_blocks, groups=choice_run.records["group"], **FAST_PROTOCOL
    )
    expected = greedy.predict_proba(greedy_blocks)
    detector, sampled_blocks = hg.load_detector(choice_detector), hg.run_blocks(choice_run)
    np.testing.assert_allclose(detector.predict_proba(greedy_blocks), expected, atol=1e-5)
    np.testing.assert_allclose(greedy.predict_proba(sampled_blocks), expected, atol=1e-5)
    assert np.abs(detector.predict_proba(sampled_blocks) - expected).max() > 0.01
