"""Scoring in memory gives what `hglib score` gives."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
import transformers

import hglib as hg
from hglib.detector.scoring import collect_for_detector, score_run
from hglib.extract.model import unload_model
from hglib.runs.simulate import write_study


def score_by_run(directory, table, out):
    detector = hg.load_detector(directory)
    return score_run(detector, collect_for_detector(detector, out, responses=table))


def test_words_and_their_tokens_score_as_in_a_run(
    tiny, collect_long, export, tmp_path, monkeypatch
):
    table = hg.long_answers(40)
    run = collect_long(table[:15], "word", model=tiny(), dtype="float32", positions="tokens")
    directory = export(run, probe="attention")
    table = table[20:].drop(columns="error_spans")
    expected = score_by_run(directory, table, tmp_path / "run")
    scorer = hg.load_scorer(directory)
    (directory := tmp_path / "empty").mkdir()
    monkeypatch.chdir(directory)
    scores = scorer.score_responses(table["prompt"], table["response"])
    assert list(scores.index) == list(expected["id"].astype(int))
    columns = ["text", "start", "end"]
    assert scores[columns].to_numpy().tolist() == expected[columns].to_numpy().tolist()
    np.testing.assert_allclose(
        scores["error_probability"], expected["error_probability"], atol=1e-3
    )
    assert not list(directory.iterdir())


def test_sentences_have_their_offsets_in_any_batch(sentence_detector):
    scorer, response = hg.load_scorer(sentence_detector), " It is T1000.\nOr T1001."
    alone = scorer.score_response("Q", response)
    assert alone[["text", "start", "end"]].to_numpy().tolist() == [
        ["It is T1000.", 1, 13],
        ["Or T1001.", 14, 23],
    ]
    batch = scorer.score_responses(["Q", "Q"], ["", response])
    assert batch["excluded"][0] == "no sentence"
    assert list(batch["error_probability"][1]) == list(alone["error_probability"])


def test_samples_are_used_only_if_there_are_enough(choice_detector, choice_run):
    scorer, blocks = hg.load_scorer(choice_detector), hg.run_blocks(choice_run)
    prompt, (response, *samples) = (
        choice_run.records["prompt"][0],
        choice_run.generations["text"][:4],
    )
    with_samples, without = (
        1 / (1 + np.exp(-stack.compute_log_odds(blocks)[0])) for stack in scorer.detector.stacks
    )
    assert abs(with_samples - without) > 1e-4
    for count, expected in {0: without, 2: without, 3: with_samples}.items():
        scores = scorer.score_response(prompt, response, samples=samples[:count])
        assert scores["error_probability"].item() == pytest.approx(expected, abs=1e-5)


def test_a_prompt_may_be_a_text_a_chat_or_its_fields(choice_detector):
    scorer, fields = hg.load_scorer(choice_detector), {"question": "Q?", "options": ["x\ny", "z"]}
    text = hg.choice.TEMPLATE.format(question="Q?", options="A) x\ny\nB) z")
    prompts = [text, [{"role": "user", "content": text}], fields]
    scores = [scorer.score_response(prompt, "B")["error_probability"].item() for prompt in prompts]
    assert scores == pytest.approx([scores[0]] * 3)
    with pytest.raises(hg.InputError, match="does not follow"):
        scorer.score_response("Q? x or z", "B")
    with pytest.raises(hg.InputError, match="does not follow"):
        scorer.score_response({**fields, "prompt": "Be creative!"}, "B")


def test_identifiers_score_without_a_catalogue(export, tmp_path):
    catalog = write_study(tmp_path, prompts=50).parent / "simulated-catalog.json"
    run = hg.collect(
        tmp_path / "run", model="simulated/a", task="recall", questions=catalog, samples=0
    )
    scorer, record = hg.load_scorer(export(run)), run.records.iloc[0]
    scores = scorer.score_responses([record["prompt"]] * 2, [record["text"], "No idea."])
    assert 0 < scores["error_probability"][0] < 1
    assert scores["excluded"][1] == "no identifier" and np.isnan(scores["error_probability"][1])


def test_a_released_detector_scores_with_samples_only():
    stored = Path(__file__).parents[1] / "stored/format-2"
    scorer = hg.load_scorer(stored / "detector")
    prompt = hg.choice.TEMPLATE.format(question="Q?", options="A) x\nB) y")
    assert 0 < scorer.score_response(prompt, "A", samples=["B"])["error_probability"].item() < 1
    with pytest.raises(hg.InputError, match="export it again"):
        scorer.score_response(prompt, "A")


@pytest.mark.parametrize(
    ("cause", "call"),
    [
        ("prompt is empty", lambda scorer: scorer.score_response(" ", "A.")),
        ("found NoneType", lambda scorer: scorer.score_response("Q", None)),
        ("not one string", lambda scorer: scorer.score_response("Q", "A.", samples="B.")),
        ("each of 2 responses", lambda scorer: scorer.score_responses(["Q"], ["A.", "B."])),
        ("list of messages", lambda scorer: scorer.score_response(["Q", "R"], "A.")),
    ],
)
def test_bad_input_is_refused(sentence_detector, cause, call):
    with pytest.raises(hg.InputError, match=cause):
        call(hg.load_scorer(sentence_detector))


@pytest.fixture(scope="module")
def model_run(tiny, tmp_path_factory):
    """A transformer's run of short answers with supplied labels, so it pools whole responses."""
    numbers = np.arange(40)
    table = pd.DataFrame({
        "question": [f"{'Quick: ' * (n % 4)}what is {n // 2} + 1?" for n in numbers],
        "response": [f"It is {n // 2 + 1}{'' if n % 3 else ', I guess'}.\nBye" for n in numbers],
        "error": numbers % 3 == 0,
    })  # fmt: skip
    options = {"model": tiny(), "task": "short", "dtype": "float32", "responses": table}
    return table, hg.collect(tmp_path_factory.mktemp("short"), **options)


@pytest.fixture(scope="module")
def model_detector(model_run, export):
    return export(model_run[1])


def load_network(directory, **options):
    network = transformers.AutoModelForCausalLM.from_pretrained(directory, **options)
    return network, transformers.AutoTokenizer.from_pretrained(directory)


def test_a_response_scores_alone_as_in_a_batch_and_in_training(model_run, model_detector, tmp_path):
    table, run = model_run
    expected = hg.load_detector(model_detector).predict_proba(hg.run_blocks(run))
    assert np.ptp(expected) > 0.3
    scorer = hg.load_scorer(model_detector)
    unload_model()  # the scorer holds its own
    prompts, responses = [*run.records["prompt"]] * 2, [*table["response"]] * 2
    batched = scorer.score_responses(prompts, responses)["error_probability"]
    np.testing.assert_allclose(batched, np.tile(expected, 2), atol=1e-4)
    with ThreadPoolExecutor(2) as pool:
        alone = pd.concat(pool.map(scorer.score_response, table["question"][:4], responses))
    np.testing.assert_allclose(alone["error_probability"], expected[:4], atol=1e-4)
    unlabelled = score_by_run(model_detector, table.drop(columns="error")[:4], tmp_path)
    np.testing.assert_allclose(unlabelled["error_probability"], expected[:4], atol=1e-4)


def test_the_detectors_own_model_is_accepted_when_loaded(model_run, model_detector, tmp_path):
    table, run = model_run
    detector, (network, tokenizer) = hg.load_detector(model_detector), load_network(run.model)
    expected = detector.predict_proba(hg.run_blocks(run))[:3]
    copy = shutil.copytree(run.model, tmp_path / "copy")
    (copy / "README.md").touch()
    scorers = {
        hg.load_scorer(model_detector, network.train(), tokenizer): 1e-4,
        hg.load_scorer(model_detector, copy): 1e-4,
        hg.load_scorer(model_detector, *load_network(run.model, dtype=torch.bfloat16)): 0.05,
    }
    options = {"model": network, "tokenizer": tokenizer, "task": "short", "responses": table[:3]}
    blocks = hg.run_blocks(hg.collect(tmp_path / "run", **options))
    np.testing.assert_allclose(detector.predict_proba(blocks), expected, atol=1e-4)
    for scorer, tolerance in scorers.items():
        scores = scorer.score_responses(table["question"][:3], table["response"][:3])
        np.testing.assert_allclose(scores["error_probability"], expected, atol=tolerance)
    assert network.training


@pytest.mark.parametrize("change", ["weights", "hook", "chat template"])
def test_a_changed_model_is_refused(model_run, model_detector, change):
    network, tokenizer = load_network(model_run[1].model)
    if change == "weights":
        network.model.layers[0].mlp.up_proj.weight.data[0, 0] += 0.1
    elif change == "hook":
        network.model.layers[0].register_forward_hook(lambda module, inputs, output: output * 2)
    else:
        tokenizer.chat_template = "Be brief. " + tokenizer.chat_template
    with pytest.raises(hg.InputError, match="not what the detector was fitted on"):
        hg.load_scorer(model_detector, network, tokenizer)
