"""The strong probe's readouts and the attention probe, as plain weights."""

import numpy as np
import pytest

import hglib as hg
from hglib.config.protocol import AnalysisConfig
from hglib.detector.readouts import _fit_number_encoding
from hglib.fit.encodings import Outputs
from hglib.fit.strong_probe import generate_readouts
from tests.detector.conftest import FAST_PROTOCOL


def draw_blocks(rng, count):
    return {
        "letter": hg.Category(rng.choice([*"ABC"], count)),
        "B4": hg.Dense(rng.exponential(size=(count, 2)).round(1)),
        "H": hg.Dense(3 * rng.normal(size=(count, 4)) + 5),
    }


def test_each_readout_gives_a_single_record_its_training_features():
    blocks, config = draw_blocks(np.random.default_rng(0), 120), AnalysisConfig()
    states = blocks.pop("H")
    outputs = Outputs([*blocks.values()], config)
    record = {name: block[np.array([7])] for name, block in blocks.items()}
    numbers = _fit_number_encoding(blocks, outputs).apply(record)
    joined, *mapped = generate_readouts(states, {}, outputs, None, config)
    np.testing.assert_allclose(numbers, joined.joined.values[7:8], atol=1e-6)
    assert len({readout.feature_map.kind for readout in mapped}) == 4
    for readout in mapped:
        features = readout.feature_map.apply(states.values[7:8], numbers)
        np.testing.assert_allclose(features, readout.block.values[7:8], atol=1e-3)


@pytest.mark.parametrize("signal", ["product", "other states"])
def test_a_saved_readout_detects_what_the_linear_probe_misses(signal, tmp_path):
    rng = np.random.default_rng(0)
    blocks, other_states = draw_blocks(rng, 600), {"prompt": hg.Dense(rng.normal(size=(600, 3)))}
    product = np.prod(blocks["H"].values[:, :2] - 5, axis=1)
    y = (product if signal == "product" else other_states["prompt"].values[:, 0]) > 0
    train = np.arange(600) < 400
    detector = hg.fit_detector(
        y[train],
        {name: block[train] for name, block in blocks.items()},
        strong_probe=True,
        other_states={"prompt": other_states["prompt"][train]},
        **FAST_PROTOCOL,
    )
    detector.save(tmp_path)
    new = {name: block[~train] for name, block in (blocks | other_states).items()}
    probabilities = hg.load_detector(tmp_path).predict_proba(new)
    np.testing.assert_allclose(probabilities, detector.predict_proba(new), atol=1e-6)
    assert hg.auroc(y[~train], probabilities) > 0.9
    assert ("prompt" in detector.expects) == (signal == "other states")


def test_a_saved_attention_probe_finds_one_token(tmp_path):
    rng = np.random.default_rng(0)
    y, tokens = rng.random(300) < 0.5, rng.normal(size=(300, 20, 4))
    tokens[np.arange(300), rng.integers(20, size=300), 0] += 5 * y
    hg.fit_detector(y[:200], {"tokens": hg.TokenSequence(tokens[:200])}, **FAST_PROTOCOL).save(
        tmp_path
    )
    detector = hg.load_detector(tmp_path)
    assert (
        hg.auroc(y[200:], detector.predict_proba({"tokens": hg.TokenSequence(tokens[200:])})) > 0.93
    )
    with pytest.raises(hg.InputError, match="learner is 'mean'"):
        detector.predict_proba({"tokens": hg.TokenSequence(tokens, "mean")})
