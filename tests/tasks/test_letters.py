import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import hglib as hg
from hglib.tasks.letters import parse_multiple_choices

OPTIONS = ["Firewall", "Stream cipher", "Hash function", "None of the above"]


def read_cases(name):
    lines = (Path(__file__).parents[1] / "cases" / name).read_text(encoding="utf-8").splitlines()
    return [json.loads(line) for line in lines]


MORE_CHOICES = {
    "(b)": "B", "Option C": "C", "**A**": "A", "Answer: option (D)": "D", "B is correct.": "B",
    "I would choose C.": "C", "The correct option is **B**": "B", "Answer: A\n\nB is weak.": "A",
    '{"answer": "D"}': "D", r"\boxed{\text{C}}": "C", "The answer is A because it filters.": "A",
    "The answer is B, A firewall is not a cipher": "B", "Answer: b": "B",
    "The answer is a hash function.": None, "Answer: A firewall.": None, "I think so.": None,
    "The answer is not B.": None, "The answer is B or C.": None, "Answer: (A) and (C)": None,
    "A) Firewall\nB) Stream cipher\nC) Hash function": None, "C++ is a language.": None,
    "An incorrect answer is B.": None, "Answer: B2B sales": None, "Stream cipher": None,
    "Answer: B. Final answer: F": None, "D.C. is a city": None,
    "It is one-way.\n**C**": "C", "Options:\nA\nB\nC": None, "Réponse : B": "B",
    "Answer: D\nA is correct.\nB is correct.": "D", "\\boxed{B^2}": None,
    "Answer: C\n\nQ: And next?\nAnswer: A": "C", "Answer: C\nI hope the answer is a help.": "C",
}  # fmt: skip


@pytest.mark.parametrize(
    ("text", "letter"),
    [
        *((case["response"], case["letter"]) for case in read_cases("choices.jsonl")),
        *MORE_CHOICES.items(),
    ],
)
def test_choices(text, letter):
    choice = hg.parse_choice(text, OPTIONS)
    assert (choice and choice.letter) == letter
    if choice:
        assert text[slice(*choice.span)].upper() == letter


def test_mmlu_pro_answers(data):
    rows = json.loads((data / "answers/mmlu-pro-llama-3.1-8b.json").read_bytes())
    parsed = {
        row["question_id"]: hg.parse_choice(row["generated_text"], row["options"]) for row in rows
    }
    differing = {
        row["question_id"]: choice.letter
        for row in rows
        if (choice := parsed[row["question_id"]]) and choice.letter != row["pred"]
    }
    assert differing == {840: "E"}  # `pred` took the A of "answer is A1's share"
    # The rest run on to the token limit, or end with a number that is no option.
    assert sum(choice is None for choice in parsed.values()) == 56
    assert all(parsed[row["question_id"]] for row in rows if "answer is (" in row["generated_text"])


@given(
    st.lists(st.sampled_from([*"ABCEa :()*\n.", "Answer", " is ", "<think>", "</think>"])).map(
        "".join
    )
)
def test_any_choice_is_an_option_at_its_span(text):
    choice = hg.parse_choice(text, OPTIONS)
    assert choice is None or (
        choice.letter in "ABCD" and text[slice(*choice.span)].upper() == choice.letter
    )


def test_a_lone_letter_at_the_token_limit_may_begin_a_sentence():
    assert hg.parse_choice("Answer: B\n\nA", OPTIONS, cut=True).letter == "B"


@pytest.mark.parametrize(
    ("text", "letters"),
    [
        ("ANSWER: C, A", "AC"), ("The answers are (A) and (C).", "AC"), ("\\boxed{BD}", "BD"),
        ("**A**, **B**, and **D**", "ABD"), ("Answer: B", "B"), ("OK", None),
        ("Answer: A, B\nNo. Answer: C", "C"), ("Answer: A or C", None),
    ],
)  # fmt: skip
def test_multiple_choices(text, letters):
    choice = parse_multiple_choices(text, OPTIONS, cut=False)
    assert (choice and choice.letter) == letters
