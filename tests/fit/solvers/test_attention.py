import numpy as np
import pytest
from scipy.special import softmax

import hglib as hg
from hglib.config.protocol import AnalysisConfig
from hglib.fit.solvers import attention
from tests.plain_attention import (
    fit_plain_attention,
    pad_tokens,
    simulate_answers,
    standardize_tokens,
)

CONFIG = AnalysisConfig(device="cpu")


@pytest.fixture
def short_training(monkeypatch):
    """Few steps, and several chunks and batches of sets even for small data."""
    for name, value in {"MIN_STEPS": 20, "CHUNK_TOKENS": 256, "MAX_SETS": 2}.items():
        monkeypatch.setattr(attention, name, value)


def make_block(seed=0, heads=1):
    """Return features of very different offsets and scales, their labels, and 3 training masks."""
    study = simulate_answers("signal", seed, record_count=100, width=6, mean_length=10)
    scale = np.logspace(-3, 5, 6, dtype="f4")
    block = hg.TokenSequence([(x + 30) * scale for x in study["added"].values], heads=heads)
    return block, study["y"], np.random.default_rng(seed).random((3, 100)) < 0.7


def fit_sets(block, y, train_masks):
    return attention.make_attention_learner(block.heads, CONFIG).load(block, y)(train_masks)


@pytest.mark.parametrize("heads", [1, 3])
def test_shared_fits_equal_plain_fits(short_training, heads):
    block, y, train_masks = make_block(heads, heads)
    tokens, mask = pad_tokens(block)
    for train, scores in zip(train_masks, fit_sets(block, y, train_masks).scores, strict=True):
        x, positions = standardize_tokens(tokens, mask, train)
        for penalty, actual in zip(attention.PENALTIES, scores, strict=True):
            expected = fit_plain_attention(x, positions, mask, y, train, penalty, heads)
            np.testing.assert_allclose(actual, expected, atol=2e-3)


def test_labels_outside_the_training_set_change_no_score(short_training):
    block, y, (train, *_) = make_block()
    first, second = (fit_sets(block, labels, train[None]).scores for labels in (y, y ^ ~train))
    np.testing.assert_array_equal(first, second)


def test_exported_weights_follow_the_definition(short_training):
    block, y, _ = make_block(heads=2)
    weights, expected = attention.fit_attention(block, y, attention.PENALTIES[1], CONFIG), []
    for tokens in block.values:
        x, positions = tokens - weights.center, np.arange(len(tokens))[:, None]
        shares = softmax(x @ weights.queries.T + positions * weights.position_slopes, axis=0)
        expected.append((shares * (x @ weights.values.T)).sum() + weights.intercept)
    np.testing.assert_allclose(attention.apply_attention(weights, block), expected, atol=1e-4)
    fitted = fit_sets(block, y, np.ones((1, len(y)), dtype=bool)).scores[0, 1]
    np.testing.assert_allclose(fitted, expected, atol=1e-3)


def test_constant_tokens_give_a_constant_score(short_training):
    block = hg.TokenSequence([np.full((length, 2), 7.1) for length in range(1, 41)])
    fits = fit_sets(block, np.arange(40) % 2 == 0, np.ones((1, 40), dtype=bool))
    assert fits.constant.all()
    assert not np.ptp(fits.scores, axis=2).any()


def test_nan_in_flat_storage_is_refused():
    flat = np.ones((40, 2), "f4")
    flat[33, 1] = np.nan
    block = hg.TokenSequence.from_flat(flat, range(40), range(1, 41))
    with pytest.raises(hg.InputError, match="NaN"):
        fit_sets(block, np.arange(40) % 2 == 0, np.ones((1, 40), dtype=bool))


@pytest.mark.parametrize("kind", ["signal", "repeat"])
def test_one_token_in_a_hundred_adds_unless_it_repeats_its_logprob(kind):
    study = simulate_answers(kind, record_count=600, width=8)
    result = hg.conditional_gain(**study, repetitions=1, outer_folds=2, n_boot=200)
    assert result.gain.low > 0.05
    assert (result.verdict == "adds") == (kind == "signal")


def test_the_attention_probe_joins_the_strong_probe():
    study = simulate_answers("signal", record_count=400, width=8, mean_length=20)
    tokens, noise = study["added"], hg.Dense(np.random.default_rng(0).normal(size=(400, 4)))
    options = {"repetitions": 1, "outer_folds": 2, "n_boot": 200}
    other_states = {"an attention probe": tokens}
    result = hg.conditional_gain(
        study["y"], study["baseline"], noise, other_states=other_states, **options
    )
    assert result.verdict == "adds"
    assert "an attention probe" in result.explanation
