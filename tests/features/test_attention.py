"""The attention detectors and EigenScore, against plain forward passes."""

import numpy as np
import pandas as pd
import pytest
import transformers

import hglib as hg
from hglib.extract import attention_features, backend
from hglib.features.registry import SIGNALS
from tests import tiny_models
from tests.features import plain_detectors as plain

NAMES = ["lookback_lens", "attention_score", "lap_eigvals", "rauq"]
RESPONSES = pd.DataFrame({
    "prompt": ["Where is Lima?", "Where is Lima?", "And?", "And?"],
    "response": ["In Peru. A. It is by the sea, and it is large.", "In Chile.", "x", "No. Yes."],
    "error_spans": [[], ["Chile"], [], ["Yes"]],
})  # fmt: skip
SINKS = {"head_dim": 16, "sliding_window": 16, "num_local_experts": 2, "num_experts_per_tok": 1}


def load_values(run, name):
    return next(signal for signal in SIGNALS if signal.name == name).load_values(run)


def load_network(directory):
    return transformers.AutoModelForCausalLM.from_pretrained(directory, attn_implementation="eager")


def collect(directory, model, **settings):
    return hg.collect(directory, model=model, task="long", responses=RESPONSES, **settings)


@pytest.mark.parametrize(
    ("architecture", "changes", "unit"),
    [
        ("llama", {"num_hidden_layers": 7}, "response"),  # grouped heads
        ("qwen2", {}, "word"),
        ("gemma2", {"attn_logit_softcapping": 0.3}, "sentence"),  # and a sliding window
        ("gpt2", {"scale_attn_by_inverse_layer_idx": True}, "response"),
        ("gpt_oss", SINKS, "response"),
        ("lfm2", {}, "response"),  # only one layer has attention
    ],
)
def test_attention_detectors_equal_their_definitions(
    tiny, tmp_path, monkeypatch, architecture, changes, unit
):
    monkeypatch.setitem(tiny_models.ARCHITECTURES, "gpt_oss", tiny_models.ARCHITECTURES["llama"])
    monkeypatch.setattr(attention_features, "CPU_WEIGHT_COUNT", 1)
    monkeypatch.setattr(attention_features, "MIN_QUERY_COUNT", 23)
    model = tiny(architecture, **changes)
    settings = {"detectors": NAMES, "positions": "tokens", "depths": [0.4], "dtype": "float32"}
    run, network = collect(tmp_path, model, unit=unit, **settings), load_network(model)
    actual, tokens = {name: load_values(run, name) for name in NAMES}, run.load_token_states(0.4)
    for index, record in enumerate(run.records.itertuples()):
        attention, states = plain.run_forward(network, record)
        prompt_length = len(record.prompt_token_ids)
        positions = prompt_length + record.answer_positions
        scored = np.arange(attention.shape[-1]) if unit == "response" else positions
        probabilities = np.exp(record.token_logprobs[record.answer_positions].astype(float))
        expected = {
            "lookback_lens": plain.compute_lookback(attention, prompt_length, positions),
            "attention_score": plain.compute_attention_score(attention, scored),
            "lap_eigvals": plain.compute_laplacian_eigenvalues(attention, scored),
            "rauq": plain.compute_rauq(attention, positions, probabilities),
        }
        for name in NAMES:
            np.testing.assert_allclose(
                actual[name][index], expected[name], 1e-4, 1e-5, err_msg=name
            )
        layer_states = states[tokens.origin["layer"] + 1, positions]
        np.testing.assert_allclose(tokens.values[index], layer_states, rtol=2**-8, atol=1e-5)


@pytest.mark.parametrize("unit", ["response", "word"])
def test_supplied_responses_are_read_once_and_equal_a_later_replay(tiny, tmp_path, capsys, unit):
    settings = {"model": tiny(), "task": "long", "unit": unit, "dtype": "float32"}
    settings["responses"] = RESPONSES[["prompt", "response"]]
    detectors = [*NAMES, "attention_probe"]
    at_once = hg.collect(tmp_path / "at once", detectors=detectors, **settings)
    assert "to replay" not in capsys.readouterr().err
    hg.collect(tmp_path / "later", **settings)
    later = hg.collect(tmp_path / "later", detectors=detectors, **settings)
    assert "to replay" in capsys.readouterr().err
    np.testing.assert_allclose(at_once.states(), later.states(), atol=1e-4)
    for name in NAMES:
        np.testing.assert_allclose(load_values(at_once, name), load_values(later, name), atol=1e-4)
    pooled = [run.load_token_states().pool() for run in (at_once, later)]
    np.testing.assert_allclose(*pooled, rtol=2**-7, atol=1e-2)


def test_eigenscore_equals_its_definition_over_the_samples(tiny, any_text_task, tmp_path):
    model, questions = tiny(num_hidden_layers=4), pd.DataFrame({"question": [*"abcd"]})
    settings = {"samples": 3, "max_new_tokens": 8, "dtype": "float32", "detectors": "eigenscore"}
    run = hg.collect(tmp_path, model=model, task=any_text_task, questions=questions, **settings)
    network, expected = load_network(model), {}
    for name, samples in run.generations.query("sample > 0").groupby("id"):
        states = [plain.run_forward(network, row)[1][2, -1] for row in samples.itertuples()]
        expected[name] = plain.compute_eigenscore(states)
    actual = load_values(run, "eigenscore")[:, 0]
    np.testing.assert_allclose(actual, run.records["id"].map(expected), rtol=1e-4)


def test_eigenscore_replays_each_prompt_once(tiny, any_text_task, tmp_path, monkeypatch):
    settings = {"model": tiny(), "task": any_text_task, "samples": 3, "max_new_tokens": 8}
    settings["questions"] = pd.DataFrame({"question": [*"abcd"]})
    hg.collect(tmp_path, **settings)
    generate_responses, supplied_counts = backend.generate_responses, []

    def record_requests(settings, requests, watch):
        supplied_counts.extend(len(request.supplied) for request in requests)
        return generate_responses(settings, requests, watch)

    monkeypatch.setattr(backend, "generate_responses", record_requests)
    hg.collect(tmp_path, detectors="eigenscore", **settings)
    assert supplied_counts == [3, 3, 3, 3]


def test_a_loaded_model_is_restored_and_holds_no_whole_matrix(tiny, tmp_path, monkeypatch):
    network = transformers.AutoModelForCausalLM.from_pretrained(tiny())
    modeling, query_counts = transformers.models.llama.modeling_llama, []
    eager_attention = modeling.eager_attention_forward

    def count_queries(module, query, *arguments, **options):
        query_counts.append(query.shape[2])
        return eager_attention(module, query, *arguments, **options)

    monkeypatch.setattr(modeling, "eager_attention_forward", count_queries)
    monkeypatch.setattr(attention_features, "CPU_WEIGHT_COUNT", 1)
    run = collect(tmp_path, network, tokenizer=tiny_models.byte_tokenizer(), detectors=NAMES)
    longest = run.records.iloc[0]
    length = len(longest["prompt_token_ids"]) + len(longest["response_token_ids"])
    assert max(query_counts) == 64 < length and sum(query_counts) == 3 * length  # one replay
    assert network.config._attn_implementation == "sdpa"


@pytest.mark.parametrize("architecture", ["mamba", "bloom"])
def test_an_architecture_is_refused_by_name_before_extraction(tiny, tmp_path, architecture):
    model = tiny(architecture)
    with pytest.raises(hg.InputError, match=f"rauq needs attention.*'{architecture}'"):
        collect(tmp_path / "run", model, detectors=["rauq"])
    assert not (tmp_path / "run").exists()
    run = collect(tmp_path / "run", model, positions="tokens", dtype="float32")
    np.testing.assert_allclose(run.load_token_states().pool(), run.states(), rtol=0.01, atol=0.01)
