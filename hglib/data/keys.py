"""Parsing of accepted answers: a single value, a list of values, or a worked solution."""

import re
from collections.abc import Mapping
from typing import Any

from hglib.data.cells import as_displayed_text, parse_literal
from hglib.data.spans import Span
from hglib.errors import InputError

UNANSWERABLE = "unanswerable"

_BRACE = re.compile(r"(?P<box>\\(?:boxed|fbox) *+\{)|\\.|[{}]", re.DOTALL)


def find_boxed_spans(text: str) -> list[Span]:
    """Return the content spans of the closed `\\boxed{}` commands that are not nested in one."""
    stack: list[re.Match[str]] = []
    spans: list[Span] = []
    for token in _BRACE.finditer(text):
        if token["box"] or token[0] == "{":
            stack.append(token)
        elif token[0] == "}" and stack and (opening := stack.pop())["box"]:
            while spans and spans[-1][0] > opening.start():
                spans.pop()
            spans.append((opening.end(), token.start()))
    return spans


def parse_accepted_answers(cell: Any) -> list[str]:
    answers = parse_literal(cell)
    if isinstance(cell, str) and _is_math_literal(answers):
        answers = cell
    if isinstance(answers, Mapping):  # as in SQuAD and TriviaQA
        fields = [answers[name] for name in ("text", "value", "aliases") if name in answers]
        answers = [answer for field in fields for answer in _as_list(parse_literal(field))]
        if fields and not answers:  # SQuAD 2.0
            return [UNANSWERABLE]
    texts = [as_displayed_text(answer) for answer in _as_list(answers)]
    if not any(texts):
        raise InputError("the cell has no accepted answer")
    return list(dict.fromkeys(_extract_final_answer(text) for text in texts if text))


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _is_math_literal(literal: Any) -> bool:
    """As text, `[2,5]` is an interval and `{2,5}` a set: neither accepts 5 alone."""
    if isinstance(literal, list):
        return len(literal) > 1 and not any(isinstance(item, str) for item in literal)
    return not isinstance(literal, Mapping)


def _extract_final_answer(solution: str) -> str:
    """A worked solution ends with its answer: boxed as in MATH, or after a marker as in GSM8K."""
    if spans := find_boxed_spans(solution):
        return solution[slice(*spans[-1])].strip() or solution
    return re.sub(r"(?s)\A(?:.*####|.*\nA:)\s*", "", solution) or solution
