"""Semantic entropy and the sentence encoder."""

import numpy as np
import pytest

import hglib as hg
from hglib.extract import encoders
from hglib.runs.blocks import build_signal_blocks

NLI = "cross-encoder/nli-MiniLM2-L6-H768"


def test_signals_of_real_encoders(choice_run):
    try:
        encoders.check_encoder(NLI, entailment=True)
    except hg.InputError as error:
        pytest.skip(str(error))
    run = choice_run(p_true=True, encoder="sentence-transformers/all-MiniLM-L6-v2", nli_model=NLI)
    blocks = build_signal_blocks(run)
    assert [block.values.shape for block in blocks.values()] == [(4, n) for n in (20, 2, 3, 1152)]
    np.testing.assert_allclose(
        np.linalg.norm(blocks["encoder"].values[:, :384], axis=1), 1, atol=1e-5
    )
    assert blocks["semantic_entropy"].values[3].tolist() == [0, 0, 1]
    assert (
        blocks["p_true"].values[0, 0]
        == blocks["p_true"].values[1, 0]
        != blocks["p_true"].values[2, 0]
    )
    pairs = [
        ("A dog is running in the park.", "An animal is outside."),
        ("It is red.", "It is blue."),
    ]
    assert encoders.predict_entailment(NLI, pairs, "cpu").tolist() == [True, False]


@pytest.mark.parametrize(("mutual", "entropy"), [(True, 0), (False, np.log(3) - 2 / 3 * np.log(2))])
def test_semantic_entropy_merges_only_mutual_entailment(choice_run, monkeypatch, mutual, entropy):
    monkeypatch.setattr(encoders, "check_encoder", lambda name, entailment: None)
    monkeypatch.setattr(encoders, "predict_entailment", lambda name, pairs, device: [True, mutual])
    assert build_signal_blocks(choice_run(nli_model="stub"))["semantic_entropy"].values[
        0, 0
    ] == pytest.approx(entropy)
