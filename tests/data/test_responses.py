"""Responses from other tools, their columns, and their join to questions."""

import json
import zipfile
from pathlib import Path

import pandas as pd
import pytest

import hglib as hg
from hglib.config.arm import ArmConfig
from hglib.tasks.prompts import prepare

CASES = Path(__file__).parents[1] / "cases"
ROW = {"question": "Capital of Spain?", "answer": "Madrid", "response": "Madrid"}


def prepare_prompts(rows, questions=None, task="short", **settings):
    rows, questions = (pd.DataFrame(t) if isinstance(t, list) else t for t in (rows, questions))
    return prepare(ArmConfig(model="m", task=task, **settings), questions=questions, responses=rows)


def make_chat(*turns):
    roles = ["user", "assistant"] * len(turns)
    return [{"role": role, "content": text} for role, text in zip(roles, turns, strict=False)]


def test_logs_that_inspect_wrote():
    archived = prepare_prompts(CASES / "inspect-capitals.eval")
    assert list(archived.responses["error"]) == [False, True, True]
    assert list(archived.responses["cut"]) == [False, False, True]
    assert archived.responses["response"][2] == "Well, " + "let me see, " * 12
    assert archived.items["accepted"][0] == ["Lisbon"]
    system = {"role": "system", "content": "Be brief."}
    assert archived.items["messages"][0] == [system, *make_chat("Capital of Portugal?")]

    plain = prepare_prompts(CASES / "inspect-planets.json", task="choice")
    assert (list(plain.items["key"]), list(plain.responses["error"])) == (["B", "A"], [False, True])
    assert plain.items["prompt"][0].endswith("Largest planet?\n\nA) Mars\nB) Jupiter")


@pytest.mark.parametrize("method", [zipfile.ZIP_DEFLATED, zipfile.ZIP_ZSTANDARD])
@pytest.mark.parametrize("name", ["log.eval", "table.csv.zip"])
def test_a_damaged_archive_is_named(tmp_path, name, method):
    with zipfile.ZipFile(tmp_path / name, "w", method) as archive:
        archive.writestr("samples/1.json", "{}" * 100)
    content = bytearray((tmp_path / name).read_bytes())
    content[content.index(b"1.json") + len("1.json")] = 0xFF  # the first compressed byte
    (tmp_path / name).write_bytes(content)
    with pytest.raises(hg.InputError, match=f"{name} is not a valid"):
        prepare_prompts(tmp_path / name)


def test_earlier_turns_reach_the_model(tmp_path):
    parts = [{"type": "text", "text": "4"}]
    rows = [{"messages": make_chat("1 + 1?", "2", "2 + 2?", parts), "answer": 4}]
    prompts = prepare_prompts(rows)
    assert prompts.items["messages"][0] == make_chat("1 + 1?", "2", "2 + 2?")
    assert (prompts.items["question"][0], prompts.responses["response"][0]) == ("2 + 2?", "4")
    requests = pd.DataFrame([{"messages": make_chat("1 + 1?", "2", "2 + 2?", "4")}])
    items = prepare_prompts(None, requests).items
    assert (items["messages"][0], items["accepted"][0]) == (
        make_chat("1 + 1?", "2", "2 + 2?"),
        ["4"],
    )


def test_a_batch_joins_its_own_input_and_keeps_failed_requests():
    requests = [{"custom_id": name, "body": {"messages": make_chat(f"{name}?")}} for name in "ab"]
    body = {"choices": [{"message": {"content": "x"}, "finish_reason": "length"}]}
    output = [
        {"id": "r1", "custom_id": "b", "response": {"body": body}, "error": None},
        {"id": "r2", "custom_id": "a", "response": None, "error": {"code": "expired"}},
    ]
    prompts = prepare_prompts(output, requests)
    assert list(prompts.items["prompt"]) == ["b?", "a?"]
    assert prompts.responses[["response", "cut"]].to_numpy().tolist() == [["x", True], ["", False]]


@pytest.mark.parametrize(("metric", "response"), [("acc", " A"), ("acc_mutual_info", " B")])
def test_an_old_harness_log_with_requests_that_have_no_context(metric, response):
    sample = {
        "doc_id": 0,
        "doc": {"question": "Q?"},
        "target": 1,
        "arguments": [["Q?", " A"], ["Q?", " B"], ["", " A"], ["", " B"]],
        "resps": [[[score, False]] for score in (-2, -3, -0.5, -9)],
        "acc": 0.0,
        "acc_mutual_info": 1.0,
    }
    prompts = prepare_prompts([sample], task="choice", columns={"correct": metric})
    assert (prompts.responses["response"][0], prompts.items["key"][0]) == (response, "B")


@pytest.mark.parametrize(
    ("fields", "cut"),
    [
        *(({"finish_reason": r}, True) for r in ("LENGTH", "MAX_TOKENS", "model_length")),
        ({"finishReason": "FinishReason.MAX_TOKENS"}, True),
        ({"finish_reason": {"type": "length"}}, True),
        ({"truncated": "true"}, True),
        ({"stop_reason": "end_turn"}, False),
    ],
)
def test_truncation_finish_reasons(fields, cut):
    assert prepare_prompts([ROW | fields]).responses["cut"][0] == cut


@pytest.mark.parametrize(
    ("fields", "columns", "error"),
    [
        ({"error": None, "correct": False}, {}, True),
        ({"error": "rate limit", "correct": True}, {}, False),
        ({"error": 0, "correct": 1}, {}, False),
        ({"error": 0, "correct": 0}, {"correct": "correct"}, True),
        ({"label": 1}, {"error": "label"}, True),
    ],
)
def test_label_columns(fields, columns, error):
    assert prepare_prompts([ROW | fields], columns=columns).responses["error"][0] == error


CAPITALS = [{"question": "Capital of Peru?", "answer": "Lima"}]
RESPONSE = {"id": 0, "question": "Capital of Peru?", "response": "Lima"}


@pytest.mark.parametrize(
    ("rows", "questions", "cause"),
    [
        ([ROW | {"error": 0, "correct": 0}], None, "contradict each other"),
        ([ROW | {"correct": 0.7}], None, "expected 0/1"),
        ([ROW | {"error": "x"}] * 2 + [ROW | {"error": 0}], None, "expected 0/1"),
        ([ROW | {"label": 1}], None, "'label' could mark"),
        ([{"question": "Q", "response": "x", "label": 0}], None, "'label' could mark"),
        ([ROW | {"rendered": True}, ROW | {"rendered": False}], None, "some prompts"),
        ([{"id": 0, "response": "Lima"}], CAPITALS, "give both files an `id`"),
        ([RESPONSE], [{"id": 0, "question": "Other?", "answer": "x"}], "with its id '0' is 'Other"),
        ([RESPONSE], [*CAPITALS, CAPITALS[0] | {"answer": "Cusco"}], "several that differ"),
        ([{"messages": make_chat([{"type": "image_url"}], "A cat")}], None, "only text"),
    ],
)
def test_what_is_ambiguous_is_refused(rows, questions, cause):
    with pytest.raises(hg.InputError, match=cause):
        prepare_prompts(rows, questions)


def test_letters_are_not_shifted_under_responses_that_used_them():
    row = {"question": "Q", "options": ["x", "", "y", "z"], "key": "C", "response": "C"}
    with pytest.raises(hg.InputError, match="as the model saw them"):
        prepare_prompts([row], task="choice")


def test_two_keys_that_agree_and_a_false_rendered():
    prompts = prepare_prompts([ROW | {"ground_truth": "Madrid", "rendered": False}])
    assert (prompts.items["accepted"][0], prompts.arm.prompt_format) == (["Madrid"], "chat")


def test_a_passage_reaches_the_prompt_once():
    rows = [{"context": ["One.", "Two."], "question": "Q?", "answer": "a"}]
    assert prepare_prompts(None, rows).items["prompt"][0].endswith("\n\nOne.\nTwo.\n\nQ?")
    assert (
        prepare_prompts(None, rows, template="{question} {passage}").items["prompt"][0]
        == "Q? One.\nTwo."
    )


def test_a_group_survives_a_second_file_without_one(tmp_path):
    (tmp_path / "a.csv").write_text("question,answer,group\nA?,1,g\nB?,2,g\n")
    (tmp_path / "b.csv").write_text("question,answer\nC?,3\nD?,4\n")
    arm = ArmConfig(
        model="m", task="short", questions=[str(tmp_path / n) for n in ("a.csv", "b.csv")]
    )
    assert list(prepare(arm).items["group"]) == [0, 0, 1, 2]


def test_a_response_keeps_its_leading_space(tmp_path):
    (tmp_path / "r.csv").write_text("prompt,response,correct\nQ:, Paris,1\n")
    assert prepare_prompts(tmp_path / "r.csv").responses["response"][0] == " Paris"


def test_lone_surrogates_are_replaced(tmp_path):
    row = ROW | {"question": "Q \ud83d", "response": ["Madrid \ud83d"], "note": "\ude00"}
    (tmp_path / "r.jsonl").write_text(json.dumps(row))
    run = hg.collect(
        tmp_path / "run", model="simulated/x", task="short", responses=tmp_path / "r.jsonl"
    )
    assert (run.records["text"][0], run.labels[0]) == ("Madrid \ufffd", False)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_an_encoding_is_named_and_never_guessed(tmp_path, encoding):
    (tmp_path / "r.csv").write_bytes("prompt,response\nQui?,Zoë\n".encode(encoding))
    with pytest.raises(hg.InputError, match=f"`encoding`.*{encoding}"):
        prepare_prompts(tmp_path / "r.csv")
    assert prepare_prompts(tmp_path / "r.csv", encoding=encoding).responses["response"][0] == "Zoë"


def make_batch_output(*texts):
    bodies = [{"choices": [{"message": {"content": text}}]} for text in texts]
    return [{"custom_id": n, "response": {"body": body}} for n, body in enumerate(bodies)]


@pytest.mark.parametrize(("name", "columns"), [("correct", {}), ("ok", {"correct": "ok"})])
def test_labels_in_the_questions_are_not_keys(name, columns):
    questions = [{"id": n, "question": f"Q{n}?", name: n == 0} for n in range(2)]
    prompts = prepare_prompts(make_batch_output("x", "y"), questions, columns=columns)
    assert list(prompts.responses["error"]) == [False, True]
    assert not {"accepted", name} & set(prompts.items.columns)


def test_columns_may_name_the_key_of_the_questions():
    questions = [{"id": 0, "question": "Q?", "truth": "x"}]
    prompts = prepare_prompts(make_batch_output("x"), questions, columns={"key": "truth"})
    assert prompts.items["accepted"][0] == ["x"]
    for role in ("key", "correct"):
        with pytest.raises(hg.InputError, match="unknown column 'thruth'"):
            prepare_prompts(make_batch_output("x"), questions, columns={role: "thruth"})


@pytest.mark.parametrize(
    "request_fields",
    [
        {"body": {"instructions": "Be brief.", "input": "Q?"}},
        {"params": {"system": "Be brief.", "messages": make_chat("Q?")}},
    ],
)
def test_batch_requests_keep_their_system_message(request_fields):
    prompts = prepare_prompts(make_batch_output("x"), [{"custom_id": 0, **request_fields}])
    assert [message["content"] for message in prompts.items["messages"][0]] == ["Be brief.", "Q?"]


def test_system_column():
    row = ROW | {"prompt": "Q?"}
    [messages] = prepare_prompts([row | {"system": "Be brief."}]).items["messages"]
    assert messages == [{"role": "system", "content": "Be brief."}, *make_chat("Q?")]
    assert "messages" not in prepare_prompts([row | {"system": "gpt-4"}]).items


@pytest.mark.parametrize(
    ("fields", "reason"),
    [
        ({"answer": " "}, "invalid answer"),
        ({"correct": 0.5}, "invalid correct"),
        ({"correct": None}, "no label"),
        ({"messages": [*make_chat("Q?", ""), {"role": "tool"}]}, "invalid messages"),
    ],
)
def test_one_unusable_row_is_excluded(tmp_path, fields, reason):
    rows = [{"messages": make_chat(f"{n}?", "x"), "answer": "x", "correct": 1} for n in range(3)]
    rows[1] |= fields
    assert list(prepare_prompts(rows).responses["excluded"]) == [None, reason, None]
    run = hg.collect(tmp_path, model="simulated/x", task="short", responses=pd.DataFrame(rows))
    assert list(run.generations["error"].isna()) == [False, True, False]


def test_an_image_in_a_parquet_chat_is_not_dropped_silently(tmp_path):
    text, image = {"type": "text", "text": "Q?"}, {"type": "image_url", "image_url": "cat.png"}
    rows = [{"messages": make_chat(parts), "response": "x"} for parts in ([text, image], [text])]
    pd.DataFrame(rows).to_parquet(tmp_path / "r.parquet")
    excluded = prepare_prompts(tmp_path / "r.parquet").responses["excluded"]
    assert list(excluded) == ["invalid messages", None]


def test_repeated_prompts_keep_their_ids():
    prompts = prepare_prompts([ROW | {"id": name} for name in "ab"])
    assert (len(prompts.items), list(prompts.responses["response_id"])) == (1, ["a", "b"])


def make_harness_sample(question, prompt_suffix=""):
    arguments = [[question + prompt_suffix, {}]]
    sample = {"doc_id": 0, "doc": {"question": question}, "target": "x"}
    return sample | {"arguments": arguments, "resps": [["x"]]}


def test_harness_subjects_do_not_share_groups():
    prompts = prepare_prompts([make_harness_sample("A?"), make_harness_sample("B?")])
    assert list(prompts.items["group"]) == [0, 1]


def test_reasoning_that_the_harness_removed():
    assert list(
        prepare_prompts([make_harness_sample("A?", "<think>\n")]).responses["reasoning"]
    ) == [""]
    assert "reasoning" not in prepare_prompts([make_harness_sample("A?")]).responses


def test_reasoning_in_a_chat():
    messages = make_chat("Q?", "x")
    messages[-1]["reasoning_content"] = "Hmm."
    assert list(prepare_prompts([{"messages": messages}]).responses["reasoning"]) == ["Hmm."]
