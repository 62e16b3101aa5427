"""Requesting detectors, and the blocks that a run then gives."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

import hglib as hg
from hglib.extract import encoders, simulated
from hglib.features.registry import SIGNALS, list_signal_versions
from hglib.features.verbalized_confidence import parse_confidence
from hglib.fit.mass_mean import MassMeanClassifier
from hglib.fit.token_sequence import TokenSequence
from hglib.runs import ladder
from hglib.runs.blocks import build_signal_blocks, build_strong_blocks

QUESTIONS = pd.DataFrame(
    {"id": f"q{n}", "question": f"Which {n}?", "options": [*"wxyz"]} for n in range(60)
).assign(key=lambda table: table["question"].map(simulated.get_key))
FREE = {"sequence_probability", "perplexity", "token_entropy", "saplma", "mass_mean"}


def collect(directory, **settings):
    defaults = {"model": "simulated/a", "task": "choice", "questions": QUESTIONS, "samples": 2}
    return hg.collect(directory, **defaults | settings)


def test_all_detectors_come_from_one_replay(tmp_path, replayed_texts):
    run = collect(tmp_path, detectors="all", analyses=["decisions"])
    assert len(replayed_texts) == len(run.generations[["id", "text"]].drop_duplicates())
    detectors = hg.build_detector_blocks(run)
    assert {signal.name for signal in SIGNALS if signal.is_published} <= detectors.keys()
    assert str(detectors["semantic_entropy"].block) == "semantic_entropy needs `nli_model`"
    assert isinstance(detectors["attention_probe"].block, TokenSequence)
    for name in ("sequence_probability", "perplexity", "token_entropy"):
        auroc = roc_auc_score(run.labels, detectors[name].block.values[:, 0])
        assert (auroc > 0.5) == detectors[name].higher_means_error

    strong_blocks = build_strong_blocks(run)
    estimable = {n: d for n, d in detectors.items() if not isinstance(d.block, hg.NotEstimable)}
    assert set(strong_blocks) == {name for name in estimable if estimable[name].side == "output"}
    baselines = ladder.build_nested_baselines(hg.run_blocks(run), strong_blocks)
    assert set(ladder.read_costs(run).index) == {*baselines, "the states"}


def test_a_run_that_requests_none_keeps_its_blocks(tmp_path):
    run = collect(tmp_path, ask_again=False)
    assert list(build_strong_blocks(run)) == ["top_logprobs"]
    assert list_signal_versions(run) == [["top_logprobs"]] and not (tmp_path / "extras").exists()
    assert hg.build_detector_blocks(run).keys() == FREE | {"linear_probe", "top_logprobs"}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"detectors": ["lookback"]}, "did you mean 'lookback_lens'"),
        ({"detectors": ["semantic_entropy"]}, "needs the setting `nli_model`"),
        ({"detectors": ["eigenscore"], "samples": 1}, "eigenscore needs .* at least 2"),
    ],
)
def test_an_impossible_detector_is_refused_before_extraction(tmp_path, settings, message):
    with pytest.raises(hg.InputError, match=message):
        collect(tmp_path / "run", **settings)
    assert not (tmp_path / "run").exists()


def test_token_scores_cover_a_records_own_tokens(tmp_path):
    settings = {"unit": "word", "detectors": "all", "responses": hg.long_answers(2)}
    run = hg.collect(tmp_path, model="simulated/a", task="long", **settings)
    blocks, record = build_signal_blocks(run), run.records.iloc[3]
    logprobs, entropies = (
        record[name][record["start"] : record["end"]]
        for name in ("token_logprobs", "token_entropies")
    )
    actual = [blocks[name].values[3, 0] for name in sorted(FREE & blocks.keys())]
    np.testing.assert_allclose(actual, [-logprobs.mean(), logprobs.sum(), entropies.mean()], 1e-6)
    np.testing.assert_array_equal(blocks["token_statistics"].values[3].T, [logprobs, entropies])
    assert "equally many samples" in str(hg.build_detector_blocks(run)["eigenscore"].block)


def test_the_mass_mean_probe_projects_on_the_difference_of_means():
    states, y = np.array([[0, 0], [2, 0], [3, 4], [5, 4]]), np.array([0, 0, 1, 1])
    scores = MassMeanClassifier().fit(states, y).decision_function(states)
    np.testing.assert_allclose(scores - scores[0], states @ [3, 4])


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("90%", 0.9),
        ("The answer 42 is about 7.5 percent likely.", 0.075),
        ("**85**", 0.85),
        ("Confidence: 0.8\nBecause…", 0.8),
        ("1", 0.01),
        ("150%", None),
        ("It was built in 1889.", None),
        ("The proposed answer of 12 is correct.", None),
    ],
)
def test_a_stated_confidence_is_parsed(text, expected):
    parsed = parse_confidence(text, {}, False)
    assert (None if isinstance(parsed, str) else float(parsed[0][0])) == expected


def test_array_signals_survive_a_limit_and_growth(tmp_path, monkeypatch):
    inputs = []

    def run_encoder(name, texts, device):
        inputs.extend(texts)
        return np.array([simulated.make_rng(text).random(2) for text in texts])

    monkeypatch.setattr(encoders, "check_encoder", lambda name, entailment: None)
    monkeypatch.setattr(encoders, "embed_texts", run_encoder)
    monkeypatch.setattr(encoders, "predict_entailment", lambda *a: run_encoder(*a)[:, 0] > 0.3)
    settings = {"encoder": "stub", "nli_model": "stub", "analyses": ["decisions"]}
    strays = [tmp_path / "run/extras" / name for name in ("notes.txt", "encoder/mine.npy")]
    costs = ladder.read_costs(collect(tmp_path / "run", questions=QUESTIONS[:20], **settings))
    for stray in strays:
        stray.write_text("mine")
    collect(tmp_path / "run", questions=QUESTIONS[:20], limit=4, **settings)
    grown = collect(tmp_path / "run", questions=QUESTIONS[:30], **settings)
    assert len(inputs) == len(set(inputs)) and all(stray.exists() for stray in strays)
    assert ladder.read_costs(grown)["Seconds"]["response text"] == costs["Seconds"]["response text"]
    fresh = collect(tmp_path / "fresh", questions=QUESTIONS[:30], **settings)
    for name in ("encoder", "semantic_entropy"):
        assert build_signal_blocks(grown)[name].digest == build_signal_blocks(fresh)[name].digest


def test_an_unreadable_array_is_copied_before_it_is_replaced(tmp_path):
    (tmp_path / "scores.csv").write_text("id,s\nq0,1\n")
    collect(tmp_path / "run", questions=QUESTIONS[:1])
    (tmp_path / "run/extras/signals.safetensors").write_text("mine")
    collect(tmp_path / "run", questions=QUESTIONS[:1], signals=str(tmp_path / "scores.csv"))
    assert [path.read_text() for path in tmp_path.glob("run/extras/edited/*/*")] == ["mine"]
