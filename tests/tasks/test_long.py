"""The task `long`: its units, labels, states and blocks."""

import json
import tracemalloc
import unicodedata

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import hglib as hg
from hglib.runs.simulate import long_answers
from hglib.tasks import units
from tests.tiny_models import SMOL

TEXT = "Dr. Müller lives in 東京. It isn't far! 🙂 Peru has 3.5 moons."
WRONG = [TEXT.index("3.5"), TEXT.index(" moons")]


def collect(directory, rows, model="simulated/reader", **settings):
    table = pd.DataFrame([{"prompt": "Tell me.", "response": TEXT, **row} for row in rows])
    return hg.collect(directory, model=model, task="long", responses=table, **settings)


def errors(run):
    return list(run.records["text"][run.labels])


@pytest.mark.parametrize(
    "expected",
    [
        ["Dr. J. K. Lee paid $3.50, e.g. Tuesday.", '"Really?"', "He left in 1999.", "Yes"],
        ["1. Salt, etc. and pepper.", "Stir!"],
        ["東京です。", "はい。"],
    ],
)
def test_sentences(expected):
    for joint in (" ", "\r\n---\n"):
        text = joint.join(expected)
        assert [text[start:end] for start, end in units.find_sentences(text)] == expected


def test_words():
    text = "It isn't 1,000 km, naïve हिन्दी—東京x."
    matches = [text[start:end] for start, end in units.find_words(text)]
    assert matches == ["It", "isn't", "1,000", "km", "naïve", "हिन्दी", "東", "京", "x"]


@given(st.text("ab A1é東.!?。\n\"'-"))
def test_sentences_hold_every_letter_once(text):
    pieces = "".join(text[start:end] for start, end in units.find_sentences(text))
    assert [*filter(str.isalnum, pieces)] == [*filter(str.isalnum, text)]


@given(st.lists(st.text("abéñ한", min_size=1), min_size=1), st.sampled_from(["", "So: "]))
def test_spans_follow_a_text_that_the_tokenizer_respells(words, prefix):
    written = unicodedata.normalize("NFD", " " + "  ".join(words))
    read = prefix + " ".join(words)
    spans = units.align_spans(units.find_words(written), written, read)
    assert [read[start:end] for start, end in spans] == words


@pytest.mark.parametrize("unit", ["response", "sentence", "word", "span"])
def test_every_unit_equals_a_plain_forward_pass(unit, tiny_llama, tmp_path):
    import torch
    import transformers

    rows = [
        {"error_spans": [WRONG], "spans": [[4, 10], [4, 22], WRONG]},
        {"response": "Ça va. 好。", "error_spans": [], "spans": ["好"]},
    ]
    run = collect(tmp_path, rows, tiny_llama, unit=unit, dtype="float32")
    model = transformers.AutoModelForCausalLM.from_pretrained(tiny_llama)
    tokenizer = transformers.AutoTokenizer.from_pretrained(tiny_llama)
    prompt = "<|im_start|>user\nTell me.<|im_end|>\n<|im_start|>assistant\n"
    scores = hg.run_blocks(run)["B4"]
    assert len(run.records) == {"response": 2, "sentence": 5, "word": 16, "span": 4}[unit]
    run = collect(tmp_path, rows, tiny_llama, unit=unit, dtype="float32", depths=[0.4])
    for record, state in zip(run.records.itertuples(), run.states(0.4), strict=True):
        assert record.response[record.start : record.end] == record.text
        ids = torch.tensor(tokenizer(prompt + record.response).input_ids)
        first, stop = (
            len(tokenizer(prompt + record.response[:end]).input_ids)
            for end in (record.start, record.end)
        )
        with torch.no_grad():
            output = model(ids[None], output_hidden_states=True)
        np.testing.assert_allclose(state, output.hidden_states[2][0, first:stop].mean(0), atol=1e-3)
        logprobs = output.logits[0, first - 1 : stop - 1].log_softmax(-1)
        expected = logprobs.gather(1, ids[first:stop, None]).mean().item()
        assert scores.values[record.Index, scores.names.index("logprob")] == pytest.approx(
            expected, abs=1e-3
        )
        np.testing.assert_allclose(record.top_logprobs, logprobs[0].topk(20).values, atol=1e-3)


def test_a_token_that_holds_a_space_and_half_a_character_belongs_to_the_word(tmp_path):
    import transformers

    text = "In 東 and 🙂 Łódź."
    run = collect(tmp_path, [{"response": text, "spans": ["東", "🙂", "Łódź"]}], SMOL, unit="span")
    tokenizer = transformers.AutoTokenizer.from_pretrained(SMOL)
    offsets = tokenizer(text, return_offsets_mapping=True).offset_mapping
    assert (2, 4) in offsets
    for record in run.records.itertuples():
        inside = [start < record.end and end > record.start for start, end in offsets]
        assert list(record.answer_positions) == list(np.flatnonzero(inside))


def test_a_run_in_which_nothing_is_a_record(tmp_path):
    run = collect(tmp_path, [{"response": "…", "error_spans": []}], unit="word")
    assert run.accounting()["excluded"] == {"no word": 1}
    assert len(run.labels) == len(run.states()) == hg.audit_labels(run).counts["sure"] == 0


@pytest.fixture(scope="module")
def tiny_llama(tiny):
    return tiny()


@pytest.mark.parametrize(
    "cell",
    [
        [WRONG],
        WRONG,
        [{"start": WRONG[0], "end": WRONG[1], "text": "3.5"}],
        [" 3.5 "],
        "3.5 m",
        [{"text": "3.5"}],
    ],
)
@pytest.mark.parametrize("kind", ["csv", "parquet", "json"])
def test_spans_as_people_save_them(cell, kind, tmp_path):
    table = pd.DataFrame({"prompt": "Tell me.", "response": TEXT, "marks": [cell, None]})
    path = tmp_path / f"answers.{kind}"
    getattr(table, f"to_{kind}")(path, **({"orient": "records"} if kind == "json" else {}))
    settings = {"responses": path, "unit": "sentence", "columns": {"error_spans": "marks"}}
    run = hg.collect(tmp_path / "run", model="simulated/reader", task="long", **settings)
    assert list(run.labels) == [False, False, True, False, False, False]
    assert run.records["group"].nunique() == 1


def test_errors_that_cannot_be_located_are_counted_and_not_guessed(tmp_path):
    quotes = [["3.5"], ["3.5", "too short"], ["s "], [], []]
    rows = [{"error_spans": quote, "error": n < 4} for n, quote in enumerate(quotes)]
    run = collect(tmp_path, rows, unit="word")
    counts = run.accounting()
    assert (counts["absent_quotes"], counts["repeated_quotes"]) == (1, 1)
    assert counts["excluded"] == {"error not located": 3}
    assert errors(run) == ["3.5"]
    assert "not in their response: 1; that are in it more than once: 1" in str(hg.audit_labels(run))
    assert list(collect(tmp_path, rows).labels) == [True, True, True, True, False]


@pytest.mark.parametrize(
    ("row", "settings", "message"),
    [
        ({"error_spans": [[5, 500]]}, {}, "row 1: .* is not a span of its 59 characters"),
        ({"error_spans": "[array([0, 2]) array([4, 9])]"}, {}, "cannot read .* as a list"),
        ({"error_spans": [[1, 2, 3]]}, {}, r"expected \[start, end\]"),
        ({"error_spans": [{"start": 0, "end": 2, "text": "in"}]}, {}, "spells 'Dr', not 'in'"),
        ({"error_spans": [{"start": 0, "end": 2, "prob": 0.1}]}, {}, "have probabilities"),
        ({"error_spans": [WRONG], "correct": True}, {}, "labelled correct, and has an error"),
        ({"error": True}, {"unit": "sentence"}, "does not say which sentence is wrong"),
        ({"error_spans": []}, {"unit": "span"}, "needs responses with a column `spans`"),
        ({"spans": ["Chile"]}, {"unit": "span"}, "not in it exactly once"),
        ({}, {"analyses": ["path_b"]}, "does not apply"),
    ],
)
def test_what_cannot_be_right_is_refused_before_the_model_runs(row, settings, message, tmp_path):
    with pytest.raises(hg.InputError, match=message):
        collect(tmp_path / "run", [row], **settings)
    assert not (tmp_path / "run").exists()


def test_a_judge_labels_each_record_and_new_labels_need_no_model(tmp_path):
    run = collect(tmp_path, [{"answer": "none"}], unit="word")
    assert "error" not in run.records
    shards = {path: path.stat().st_mtime_ns for path in tmp_path.glob("shards/*")}
    judged = collect(tmp_path, [{}], unit="word", judge=lambda record: record["text"] == "Peru")
    assert errors(judged) == ["Peru"]
    for quote in ("3.5", "moons"):
        assert errors(collect(tmp_path, [{"error_spans": quote}], unit="word")) == [quote]
    assert shards == {path: path.stat().st_mtime_ns for path in tmp_path.glob("shards/*")}


def test_generated_answers_are_split_and_their_samples_feed_agreement(tmp_path):
    questions = pd.DataFrame({"question": ["Which?", "And which?"]})
    settings = {
        "questions": questions,
        "unit": "word",
        "judge": lambda record: record["text"] == "is",
    }
    run = hg.collect(tmp_path, model="simulated/writer", task="long", **settings)
    assert list(run.records["place"]) == [0, 1, 2, 3] * 2
    scores = hg.run_blocks(run)["B4"]
    shares = scores.values[:, scores.names.index("share")]
    assert (shares[run.labels] == 1).all()
    assert shares.min() < 1


def test_records_and_blocks_take_memory_in_proportion_to_the_words(tmp_path):
    peaks = []
    for words in (200, 800):
        rows = [{"response": "word " * words, "error_spans": [[0, 4]]}]
        run = hg.open_run(collect(tmp_path / str(words), rows, unit="word").folder)
        tracemalloc.start()
        hg.run_blocks(run)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
        assert len({id(text) for text in run.records["response"]}) == 1
    assert peaks[1] < 5 * peaks[0]


def test_a_signal_at_the_marked_tokens_is_found_and_a_placebo_is_not(tmp_path):
    settings = {"responses": long_answers(), "unit": "sentence"}
    run = hg.collect(tmp_path, model="simulated/reader", task="long", **settings)
    blocks = hg.run_blocks(run)
    states = blocks.pop("H")
    options = {"groups": run.records["group"], "repetitions": 1, "cache": hg.Cache()}
    options |= {"outer_folds": 3, "inner_folds": 2, "n_boot": 1000}
    result = hg.conditional_gain(run.labels, blocks, states, **options)
    assert result.verdict == "adds"
    assert result.auroc["baseline"] > 0.6  # so the placebo has something to imitate
    placebo = hg.placebo(blocks.values(), width=16)
    assert hg.conditional_gain(run.labels, blocks, placebo, **options).verdict != "adds"


def test_halueval_is_read_as_published(data, tmp_path):
    path = data / "answers/halueval-general_data.json"
    rows = [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()]
    columns = {"question": "user_query", "response": "chatgpt_response"}
    columns |= {"error": "hallucination", "error_spans": "hallucination_spans"}
    settings = {"responses": path, "columns": columns, "unit": "sentence", "limit": 100}
    run = hg.collect(tmp_path, model="simulated/reader", task="long", **settings)
    read = set(run.generations["text"])
    absent = sum(
        quote.strip() not in row["chatgpt_response"]
        for row in rows
        if row["chatgpt_response"] in read
        for quote in row["hallucination_spans"]
    )
    assert run.accounting()["absent_quotes"] == absent > 0


def test_a_task_supplies_its_blocks_and_home_is_understood(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    pd.DataFrame({"prompt": "Say.", "response": ["no", "", "yes!"], "answer": "no"}).to_csv(
        tmp_path / "said.csv"
    )
    task = (
        "import pandas as pd, hglib as hg\n"
        "TEMPLATE = '{question}'\n"
        "parse = lambda text, item, cut: [(text, (0, len(text)))]\n"
        "is_error = lambda answer, item: answer not in item['accepted']\n"
    )
    blocks_code = (
        "def blocks(records):\n"
        "    assert not {'accepted', 'error'} & set(records)\n"
        "    size = pd.DataFrame({'size': records['text'].str.len(), 'one': 1})\n"
        "    return {'B2': hg.Dense(size), 'last': hg.Category(records['text'].str[-1])}\n"
    )
    digests = set()
    for code in (task, task + blocks_code):
        (tmp_path / "mine.py").write_text(code)
        settings = {"task": "~/mine.py", "responses": "~/said.csv"}
        digests.add(hg.collect("~/run", model="simulated/reader", **settings).digest)
    (tmp_path / "mine.py").unlink()
    blocks = hg.run_blocks(hg.open_run("~/run"))
    assert list(blocks) == ["B1", "B2", "B3", "B4", "B5", "last", "H"]
    assert (blocks["B2"].names, blocks["B2"].values.tolist()) == (["size", "one"], [[2, 1], [4, 1]])
    assert list(blocks["last"].values) == ["o", "!"]
    assert len(digests) == 2
