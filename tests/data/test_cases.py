"""Each file in cases/ stands for a kind of input, and has its right result here."""

import json
from pathlib import Path

import pytest

import hglib as hg
from hglib.labels.audit import audit_labels

CASES = Path(__file__).parents[1] / "cases"
EXPECTED = json.loads((CASES / "responses/expected.json").read_bytes())
REFUSED = {
    "two-key-columns.jsonl": r"'answer' and 'ground_truth'.*columns=",
    "index-key-without-options.jsonl": r"index0 or index1.*key_format",
    "list-in-correct.jsonl": r"'correct'.*columns=",
}


def replay_case(out, file, task="short", questions=None, model="simulated/x", **_):
    directory = CASES / "responses"
    questions = questions and directory / questions
    return hg.collect(out, model=model, task=task, questions=questions, responses=directory / file)


@pytest.mark.parametrize("case", EXPECTED, ids=lambda case: case["file"])
def test_responses(case, tmp_path):
    if case["file"] in REFUSED:
        assert case["or_refused"]
        with pytest.raises(hg.InputError, match=REFUSED[case["file"]]):
            replay_case(tmp_path, **case)
        return
    responses = replay_case(tmp_path, **case).generations
    errors = responses["error"].to_numpy(object, na_value=None)
    for error, expected, kind in zip(errors, case["errors"], responses["label_kind"], strict=True):
        assert error == expected or (case.get("or_doubtful") and kind == "doubtful")
    assert case.get("prompt_holds", "") in responses["prompt"][0]


def test_a_label_for_the_whole_response_gets_all_its_states(tmp_path):
    [record] = replay_case(tmp_path, "first-line-only.jsonl").records.itertuples()
    assert list(record.answer_positions) == list(range(len(record.response_token_ids)))


def test_the_audit_shows_a_supplied_label_that_contradicts_the_key(tmp_path):
    audit = audit_labels(replay_case(tmp_path, "harness-strict-metric.jsonl"))
    assert list(audit.kinds) == ["contradicts the key"]
    assert audit.rule == "The labels came with the responses."


def read_case_questions(name):
    return hg.read_questions(CASES / "questions" / name).drop(columns="id").to_dict("list")


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        (
            "stray-column.csv",
            {"options": [["Paris", "Rome", "Oslo", "Bern"], ["Nile", "Po", "Inn", "Aare"]]},
        ),
        (
            "one-empty-option.csv",
            {
                "options": [["Mars", "Jupiter", "Venus", "Earth"], ["Mercury", "Mars", "Venus"]],
                "key": ["B", "A"],
            },
        ),
        (
            "two-columns-no-header.tsv",
            {"question": ["What is 6 + 6?", "What is 5 + 3?"], "accepted": [["12"], ["8"]]},
        ),
        ("quotes-in-tsv.tsv", {"accepted": [['"Hamlet" by Shakespeare']]}),
        ("stray-quotes.tsv", {"question": ['"To be or not', "Who?", 'How tall is 6"', "Why?"]}),
    ],
)
def test_questions(name, expected):
    assert expected.items() <= read_case_questions(name).items()


@pytest.mark.parametrize(
    ("name", "count", "first"),
    [
        ("bars-in-questions.csv", 3, "What is |x| for x=-2?"),
        ("pandas-index.csv", 4, "What is the capital of France?"),
    ],
)
def test_questions_without_keys(name, count, first):
    [(column, texts)] = read_case_questions(name).items()
    assert (column, len(texts), texts[0]) == ("question", count, first)


def test_options_from_right_and_wrong_answers():
    read = read_case_questions("wrong-answer-columns.csv")
    assert sorted(read["options"][0]) == ["Jupiter", "Mars", "Venus"]
    assert read["options"][0]["ABC".index(read["key"][0])] == "Jupiter"
    assert read == read_case_questions("wrong-answer-columns.csv")


def test_a_cell_that_shows_something_else_than_it_holds_is_named():
    with pytest.raises(hg.InputError, match=r"cell B2 holds 0\.5"):
        read_case_questions("number-formats.xlsx")
