"""The registered signals."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import log_softmax

import hglib as hg
from hglib.config.arm import ArmConfig
from hglib.executor import shards
from hglib.extract import simulated
from hglib.features import ask_again, reader
from hglib.features.registry import list_signal_versions
from hglib.runs import ladder
from hglib.runs.blocks import build_signal_blocks, build_strong_blocks
from hglib.runs.validation import check_inputs
from hglib.tasks.prompts import prepare
from tests.tiny_models import CHAT, byte_tokenizer

STORED = Path(__file__).parents[1] / "stored/format-1/runs/alpha/choice"
QUESTIONS = pd.DataFrame(
    {"id": f"q{n}", "question": f"Which {n}?", "options": [*"vwxyz"[: 4 + n % 2]], "key": "B"}
    for n in range(12)
)


def collect(directory, **settings):
    defaults = {"model": "simulated/a", "task": "choice", "questions": QUESTIONS}
    defaults |= {} if "responses" in settings else {"samples": 1}
    return hg.collect(directory, **defaults | settings)


def read_prompt_ids(run, name):
    rows = shards.read_rows(run.folder / "extras" / name).set_index("id")
    return rows["prompt_token_ids"]


@given(st.integers(2, 26))
def test_every_option_gets_another_letter(count):
    order = ask_again.get_option_order(count)
    assert sorted(order) == list(range(count))
    assert all(old != new for new, old in enumerate(order))


def test_asking_again_follows_the_option_past_reasoning(tmp_path, monkeypatch):
    def answer(settings, request, sample):
        """It chooses the option x at any index; for q0 it repeats its letter."""
        options = request.context["options"]
        if request.id == "q1" and options[0] != "v":
            return "<think>A? B?"
        letter = "C" if request.id == "q0" else "ABCDE"[options.index("x")]
        return f"<think>The answer is A? No.</think>Answer: {letter}"

    monkeypatch.setattr(simulated, "_generate_text", answer)
    run = collect(tmp_path, template="{options}\nSo: {question}")
    prompt_texts = read_prompt_ids(run, "ask_again").map(lambda ids: "".join(map(chr, ids)))
    assert prompt_texts["q2"] == "A) y\nB) x\nC) w\nD) v\nSo: Which 2?"
    assert prompt_texts["q3"] == "A) x\nB) y\nC) z\nD) w\nE) v\nSo: Which 3?"
    logprob, same, no_letter = build_signal_blocks(run)["ask_again"].values.T
    assert list(same) == [0, 0] + [1] * 10
    assert list(no_letter) == [0, 1] + [0] * 10
    assert logprob[1] == pytest.approx(-np.log(5))
    assert logprob[0] < logprob[2:].min()


@given(st.integers(0, 1000))
def test_a_letter_bias_is_removed(seed):
    rng = np.random.default_rng(seed)
    logits, bias = rng.normal(size=(20, 4)), 5 * rng.normal(size=4)
    actual = ask_again._remove_letter_bias(list(log_softmax(logits + bias, axis=1)))[:, :4]
    expected = log_softmax(logits - logits.mean(axis=0), axis=1)
    np.testing.assert_allclose(log_softmax(actual, axis=1), expected, atol=1e-9)


def test_asking_again_sees_no_key_and_asks_only_what_is_new(tmp_path, capsys):
    collect(tmp_path / "a", questions=QUESTIONS[:10])
    grown, other = (
        collect(tmp_path / "a"),
        collect(tmp_path / "b", questions=QUESTIONS.assign(key="A")),
    )
    assert "ask_again: 10 responses kept, 2 to generate" in capsys.readouterr().err
    first, second = (build_signal_blocks(run)["ask_again"].values for run in (grown, other))
    np.testing.assert_array_equal(first, second)


@pytest.mark.parametrize(
    ("settings", "applies"),
    [
        ({"ask_again": False}, True),
        ({"template": "{question} (A to D)"}, True),
        ({"responses": QUESTIONS.assign(response="A"), "questions": None}, False),
    ],
)
def test_where_nothing_is_asked_again(tmp_path, settings, applies):
    run = collect(tmp_path, **settings)
    assert not (tmp_path / "extras").exists() and list(build_signal_blocks(run)) == ["top_logprobs"]
    assert (
        "asking again with the options reordered" in ladder.list_untried_signals(run)
    ) == applies


def test_a_released_run_gives_the_blocks_that_it_has():
    run = hg.open_run(STORED)
    assert set(build_signal_blocks(run)) <= {"p_true"} and list_signal_versions(run) == []
    assert "asking again with the options reordered" in ladder.list_untried_signals(run)


def test_every_signal_has_a_nested_baseline_with_a_cost(tmp_path):
    path = tmp_path / "scores.csv"
    pd.DataFrame({"id": QUESTIONS["id"], "score": range(12)}).to_csv(path, index=False)
    settings = {
        "reader": "simulated/b",
        "signals": str(path),
        "p_true": True,
        "analyses": ["decisions"],
    }
    run = collect(tmp_path / "run", **settings)
    baselines, costs = (
        ladder.build_nested_baselines(hg.run_blocks(run), build_strong_blocks(run)),
        ladder.read_costs(run),
    )
    assert list(baselines)[-4:] == [
        "asking again",
        "P(True)",
        "another model's states",
        "own scores",
    ]
    assert set(costs.index) == {*baselines, "the states"} and costs.notna().all(axis=None)
    assert costs.loc["asking again"].min() > 0
    assert ladder.list_untried_signals(run) == ["a sentence encoder"]

    versions = json.dumps(list_signal_versions(run))
    assert json.dumps(list_signal_versions(collect(tmp_path / "run", **settings))) == versions
    path.write_text(path.read_text().replace(",11", ",12"))
    edited = list_signal_versions(collect(tmp_path / "run", **settings))
    another = list_signal_versions(
        collect(tmp_path / "run", **settings | {"reader": "simulated/c"})
    )
    assert len({versions, json.dumps(edited), json.dumps(another)}) == 3


def test_the_reader_equals_a_plain_pass_at_the_answers_characters(tiny, any_text_task, tmp_path):
    other = tiny("qwen2", seed=1)
    texts = ["é ab  ç cd", "日本 x"]
    run = hg.collect(
        tmp_path,
        model="simulated/a",
        task=any_text_task,
        responses=pd.DataFrame({"prompt": "Say", "response": texts}),
        reader=other,
        dtype="float32",
    )
    network, expected = transformers.AutoModelForCausalLM.from_pretrained(other), []
    outputs = []
    network.model.layers[2].register_forward_hook(lambda *call: outputs.append(call[2][0]))
    for text, positions in zip(texts, ([3, 4, 10, 11], [7]), strict=True):
        start = byte_tokenizer().encode("<|im_start|>user\nSay<|im_end|>\n<|im_start|>assistant\n")
        with torch.no_grad():
            network(torch.tensor([start + byte_tokenizer().encode(text)]))
        expected.append(outputs[-1][len(start) :][positions].mean(dim=0))
    np.testing.assert_allclose(build_signal_blocks(run)["reader"].values, expected, atol=1e-4)


def test_a_reader_that_normalises_still_finds_the_answer():
    item = {"written": "cafe\u0301 in Lima.", "spans": [[9, 13]]}
    [(_, span)] = reader._align_mentions("So: café in Lima.", item, False)
    assert "So: café in Lima."[slice(*span)] == "Lima"


def test_a_response_too_long_for_the_reader_is_named(tiny, tmp_path):
    run = collect(tmp_path, reader=tiny("gpt2", n_positions=32))
    with pytest.raises(hg.InputError, match=r"cannot read response 0 to prompt .*too long"):
        build_signal_blocks(run)


def test_own_scores_are_joined_by_id_and_sample(tmp_path):
    path = tmp_path / "scores.csv"
    path.write_text("Sample;ID;judge;p\n0;8;0,5;1e-60\n1;007;2;1\n0;007;-1;0\n")
    responses = pd.DataFrame(
        {"id": ["007", "8", "007"], "question": [*"PQP"], "answer": "x", "response": [*"xyz"]}
    )
    run = collect(
        tmp_path / "run", task="short", questions=None, responses=responses, signals=str(path)
    )
    path.unlink()  # the run holds its own copy
    assert list(run.records["text"]) == [*"xzy"]
    assert build_signal_blocks(run)["signals"].values.tolist() == [[-1, 0], [2, 1], [0.5, 1e-60]]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("id,s\nq0,1\nq0,2", "row 2 repeats the id 'q0'"),
        ("id,s\nq0,1\nr,2", "row 2: the run has no response with the id 'r'"),
        ("id,sample,s\nq0,6,1", "no response with the id 'q0' and the sample 6"),
        ("id,s,t\nq0,1,2\nq1,,3", "column 's', row 2: expected a finite number"),
        ("id,s,Correct\nq0,1,1", "'Correct' looks like the label"),
        ("id,sample\nq0,0", "no column of scores"),
        ("name,s\nq0,1", "unknown column 'id'"),
    ],
)
def test_bad_scores_are_refused_before_a_model_runs(tmp_path, content, message):
    (tmp_path / "scores.csv").write_text(content)
    arm = ArmConfig(model="none", task="choice", signals=str(tmp_path / "scores.csv"))
    with pytest.raises(hg.InputError, match=message):
        check_inputs(prepare(arm, questions=QUESTIONS))


def test_a_record_without_scores_is_refused(tmp_path):
    (tmp_path / "scores.csv").write_text("id,s\nq0,1\n")
    with pytest.raises(
        hg.InputError, match="no row for 11 of the analysed responses, first the id 'q1'"
    ):
        collect(tmp_path / "run", signals=str(tmp_path / "scores.csv"))


def test_a_bad_reader_is_refused_before_a_model_runs(tmp_path):
    for name, message in {"simulated/a": "own model", str(tmp_path): "cannot load"}.items():
        arm = ArmConfig(model="simulated/a", task="choice", reader=name)
        with pytest.raises(hg.InputError, match=message):
            check_inputs(prepare(arm, questions=QUESTIONS))


def test_p_true_of_a_thinking_model(tiny, tmp_path):
    model = tiny()
    (Path(model) / "chat_template.jinja").write_text(CHAT + "{{ '<think>\n' }}")
    responses = pd.DataFrame([{"question": "Q", "answer": "a", "response": "Hm.</think>\nLima"}])
    run = hg.collect(tmp_path, model=model, task="short", responses=responses, p_true=True)
    [prompt_texts] = read_prompt_ids(run, "p_true").map(byte_tokenizer().decode)
    assert "Proposed answer: Lima\n" in prompt_texts and prompt_texts.endswith(
        "<think>\n\n</think>\n\n"
    )
    assert build_signal_blocks(run)["p_true"].values.shape == (1, 2)


def test_p_true_of_a_labelled_response_with_no_letter(tmp_path):
    responses = QUESTIONS[:2].assign(response=["B", "No idea"], error=[0, 1])
    run = collect(tmp_path, questions=None, responses=responses, p_true=True)
    prompt_texts = "".join(map(chr, read_prompt_ids(run, "p_true").explode()))
    assert "Proposed answer: w\n" in prompt_texts and "Proposed answer: No idea\n" in prompt_texts


def test_the_parts_of_long_answers_get_every_signal(tiny, tmp_path):
    model, responses = tiny(), hg.long_answers(3)
    twin = shutil.copytree(model, tmp_path / "twin")
    (tmp_path / "scores.csv").write_text("id,s\n2,12\n1,11\n0,10\n")
    settings = {"reader": str(twin), "signals": str(tmp_path / "scores.csv"), "p_true": True}
    settings |= {"unit": "sentence", "dtype": "float32"}
    run = hg.collect(tmp_path / "run", model=model, task="long", responses=responses, **settings)
    blocks = build_signal_blocks(run)
    assert {len(block) for block in blocks.values()} == {len(run.records)} and len(run.records) > 8
    np.testing.assert_allclose(blocks["reader"].values, run.states(), atol=1e-4)
    assert list(blocks["signals"].values[:, 0]) == [10 + int(name) for name in run.records["id"]]


def test_a_tasks_own_block_joins_the_last_declared_baseline(tmp_path):
    run = collect(tmp_path)
    baselines = ladder.build_nested_baselines(
        {**hg.run_blocks(run), "mine": hg.Dense(range(12))}, build_strong_blocks(run)
    )
    assert (
        "mine" in baselines["agreement among samples"] and "mine" not in baselines["response text"]
    )
