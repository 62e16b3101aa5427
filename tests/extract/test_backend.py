"""Extraction against a plain forward pass, one response at a time."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
import transformers

import hglib as hg
from hglib.extract import backend, batch, traces
from tests.extract.chat_templates import make_tokenizer
from tests.extract.helpers import QUESTIONS, assert_matches_plain_pass
from tests.tiny_models import ARCHITECTURES, SMOL


@pytest.mark.parametrize("kind", ARCHITECTURES)
@pytest.mark.parametrize("max_new_tokens", [10, 70], ids=["lanes", "rows"])
def test_tiny_models_match_a_plain_pass(collect, tiny, monkeypatch, kind, max_new_tokens):
    monkeypatch.setattr(batch, "CPU_CHUNK_TOKENS", 100)  # a batch's prompts take several calls
    name = tiny(kind)
    run = collect(name, depths=[0.0, 0.5], max_new_tokens=max_new_tokens, batch_size=4, samples=2)
    assert_matches_plain_pass(run, name, [0.0, 0.5])
    saved = run.folder / "generations.parquet"
    replayed = collect(name, "replayed", responses=saved, depths=[0.5])
    assert_matches_plain_pass(replayed, name, [0.5])


def test_gemma_with_a_wide_window_shares_its_prompts(collect, tiny):
    name = tiny("gemma2", sliding_window=4096)
    assert_matches_plain_pass(collect(name, depths=[0.5]), name, [0.5])


def test_a_real_model_matches_a_plain_pass(collect):
    run = collect(SMOL, depths=[0.7], max_new_tokens=6, samples=1)
    assert_matches_plain_pass(run, SMOL, [0.7])
    assert run.manifest["model"]["layers"] == [21]
    assert len(run.manifest["model"]["revision"]) == 40


def test_responses_end_unevenly_and_do_not_depend_on_their_batch(collect, tiny):
    name = tiny()
    alone, together = collect(name, "a", batch_size=1), collect(name, "b", batch_size=5)
    assert alone.generations["response_token_ids"].map(len).nunique() > 3
    assert list(alone.generations["text"]) == list(together.generations["text"])
    assert alone.generations["text"].nunique() > 20


@pytest.mark.parametrize("max_logits", [1 << 25, 20_000], ids=["at once", "in pieces"])
def test_replaying_a_run_reproduces_it(collect, tiny, monkeypatch, max_logits):
    monkeypatch.setattr(traces, "MAX_LOGIT_COUNT", max_logits)
    name = tiny("gpt2")
    run = collect(name, reply_prefix="So: ")
    replayed = collect(name, "replayed", responses=run.folder / "generations.parquet")
    for column in ("id", "sample", "text", "error", "group"):
        assert list(replayed.records[column]) == list(run.records[column])
    for old, new in zip(
        run.records["token_logprobs"], replayed.records["token_logprobs"], strict=True
    ):
        np.testing.assert_allclose(new, old, atol=1e-3)
    np.testing.assert_allclose(replayed.states(0.5), run.states(0.5), rtol=1e-3, atol=1e-3)


def test_replayed_text_keeps_offsets_after_multibyte_characters(collect, tiny):
    name = tiny()
    texts = ["答案 yes", "é no", "<|im_end|> ok", "🛡️ x", "plain", ""]
    table = pd.DataFrame({"prompt": list("aabbbc"), "response": texts, "correct": [1, 0] * 3})
    run = collect(name, responses=table, depths=[0.5])
    assert list(run.generations["text"]) == texts
    assert list(run.records["error"]) == [0, 1, 0, 1, 0]
    assert list(run.records["answer_positions"][0]) == [7, 8, 9]
    assert_matches_plain_pass(run, name, [0.5])


def test_a_value_that_is_not_finite_stops_the_run(collect, tiny):
    name = tiny()
    network = transformers.AutoModelForCausalLM.from_pretrained(name)
    network.model.layers[-1].mlp.down_proj.weight.data[0, 0] = torch.inf
    network.save_pretrained(name)
    with pytest.raises(hg.HglibError, match=r"not finite.*float32"):
        collect(name)


def test_a_prompt_too_long_is_counted_and_never_cut(collect, tiny):
    questions = pd.DataFrame({"id": ["fits", "long"], "question": ["Hi", "x" * 300], "answer": "a"})
    run = collect(tiny("gpt2"), questions=questions)
    assert run.accounting()["excluded"]["prompt too long"] == 6
    assert set(run.records["id"]) == {"fits"}


def test_a_grown_run_keeps_its_numbers_and_matches_a_plain_pass(collect, tiny):
    name = tiny()
    first = collect(name, questions=QUESTIONS[:3], samples=1, depths=[0.5], positions=[])
    states = first.states(0.5)
    grown = collect(name, samples=2, depths=[0.0, 0.5])
    assert_matches_plain_pass(grown, name, [0.0, 0.5])
    fresh = collect(name, "fresh", samples=2)
    assert list(grown.generations["text"]) == list(fresh.generations["text"])
    old = grown.records["id"].isin(first.records["id"]) & (grown.records["sample"] < 2)
    assert grown.states(0.5)[old].tobytes() == states.tobytes()
    for name in ("response_token_ids", "token_logprobs", "top_logprobs"):
        assert b"".join(grown.records[name][old]) == b"".join(first.records[name])
    with pytest.raises(hg.InputError, match="changed since it was opened"):
        first.states(0.5)


def test_a_new_limit_or_stop_string_redoes_only_the_responses_it_changes(collect, tiny, capsys):
    name = tiny()
    first = collect(name, max_new_tokens=6).generations
    ended = (~first["cut"]).sum()
    with pytest.raises(hg.HglibError, match=f"other max_new_tokens.*; the {ended} that"):
        collect(name)
    longer = collect(name, overwrite=True).generations
    assert 0 < ended < 30 and f"{ended} responses kept" in capsys.readouterr().err
    assert list(longer["text"]) == list(collect(name, "long").generations["text"])

    stop = next(text[2] for text in longer["text"] if len(text) > 3 and text[2].isascii())
    stopped = collect(name, stop=stop, overwrite=True).generations
    assert f"{sum(stop in text for text in longer['text'])} to generate" in capsys.readouterr().err
    assert list(stopped["text"]) == list(collect(name, "stop", stop=stop).generations["text"])


def test_the_batch_size_stays_halved_after_an_out_of_memory_error(collect, tiny, monkeypatch):
    name, questions = tiny(), pd.DataFrame({"question": [f"{index}?" for index in range(6)]})
    expected = collect(name, "whole", questions=questions)
    run_batch, batch_sizes = backend._run_batch, []

    def run_with_low_memory(model, requests, *arguments):
        batch_sizes.append(len(requests))
        if len(requests) > 2:
            raise torch.OutOfMemoryError
        return run_batch(model, requests, *arguments)

    monkeypatch.setattr(backend, "_run_batch", run_with_low_memory)
    halved = collect(name, "halved", questions=questions, batch_size=3)
    assert batch_sizes == [3, 1, 2, 1, 2]
    np.testing.assert_allclose(halved.states(0.5), expected.states(0.5), atol=1e-3)


@pytest.mark.parametrize("style", ["own marks", "channels", "prompt opens"])
def test_an_answer_with_separate_reasoning_is_graded_and_read_past_the_marks(tmp_path, tiny, style):
    name, tokenizer = tiny(), make_tokenizer(style)
    tokenizer.save_pretrained(name)
    Path(name, "generation_config.json").unlink()  # its end tokens include the marks
    table = pd.DataFrame({"question": ["France?", "Peru?"], "answer": ["Paris", "Lima"]})
    table = table.assign(response=["Paris", "Quito"], reasoning=[None, "Lima, or not?"])
    run = hg.collect(tmp_path, model=name, task="short", responses=table, dtype="float32")
    assert list(run.records["error"]) == [False, True]
    for record, expected in zip(run.records.itertuples(), table["response"], strict=True):
        assert tokenizer.decode(record.response_token_ids[record.answer_positions]) == expected
    assert "Lima, or not?" in run.records["text"][1]
    assert run.manifest["self_check"]["state_error"] < 1e-4
