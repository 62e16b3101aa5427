import pytest

from hglib.tasks.reasoning import find_answer_bounds
from hglib.tasks.registry import parse_response

OPTIONS = ["Firewall", "Stream cipher", "Hash function", "None of the above"]


@pytest.mark.parametrize(
    ("reasoning", "then"),
    [
        ("<think>", "</think>"),
        ("[THINK]", "[/THINK]"),
        ("<seed:think>", "</seed:think>"),
        ("◁think▷", "◁/think▷"),
        ("<|START_THINKING|>", "<|END_THINKING|><|START_RESPONSE|>"),
        ("<|channel>thought\n", "<channel|>"),
        ("<|channel|>analysis<|message|>", "<|end|><|start|>assistant<|channel|>final<|message|>"),
    ],
)
@pytest.mark.parametrize(
    ("task", "wrong", "right"),
    [("choice", "A", "B"), ("short", "lyon", "paris"), ("recall", "CWE-1", "CWE-2")],
)
def test_reasoning_is_not_the_answer_even_if_the_prompt_opened_it(
    reasoning, then, task, wrong, right
):
    item = {"options": OPTIONS, "question": "", "match": "auto", "families": ["CWE"]}
    for prompt, opened in (("", reasoning), (reasoning, "")):
        text = f"{opened}The answer is {wrong}."
        prompted_item = {**item, "prompt": prompt}
        assert parse_response(task, text, prompted_item, False) == "unfinished reasoning"
        [(answer, _)] = parse_response(task, f"{text}{then}{right}<|return|>", prompted_item, False)
        assert answer == right


@pytest.mark.parametrize(
    ("text", "answer"),
    [
        ("to=self<|message|>Lyon?<|eom|>to=user<|message|>Paris", "Paris"),
        (" to=user<|message|>Paris", "Paris"),
        ("to=self<|message|>Lyon?", None),
    ],
)
def test_marks_of_the_chat_template(text, answer):
    bounds = find_answer_bounds(text, marks=["to=self<|message|>", "<|eom|>to=user<|message|>"])
    assert (bounds and text[slice(*bounds)]) == answer
