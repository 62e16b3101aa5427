"""Rule-based grading of free responses, with one grader for each type of key."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from hglib.tasks.grading.categories import REFUSAL
from hglib.tasks.grading.evidence import Evidence, Response
from hglib.tasks.grading.formulas import compare_formulas, is_formula
from hglib.tasks.grading.key_types import grade_by_type
from hglib.tasks.grading.numbers import parse_quantity, replace_spelled_numbers
from hglib.tasks.grading.stated import find_stated_answer
from hglib.tasks.grading.tokens import contains, normalize
from hglib.tasks.reasoning import find_answer_bounds


class Grade(NamedTuple):
    right: bool
    kind: str  # "sure", "doubtful" or "refusal"


def grade(record: Mapping[str, Any]) -> Grade:
    """Compare a record's `text` with its `accepted` answers.

    A grade is "sure" only if the stated answer equals a key, or is another value of the key's type.

    Args:
        record: A mapping with `text`, `accepted` (a list), `question`, `prompt` and `match`, and
            optionally `options`.

    >>> question = "Which port?"
    >>> record = {"question": question, "prompt": question, "match": "auto"}
    >>> grade({**record, "text": "It is Porto.", "accepted": ["Lisbon"]})
    Grade(right=False, kind='sure')
    """
    marks = record.get("reasoning_marks")
    start, end = find_answer_bounds(record["text"], record["prompt"], marks) or (0, 0)
    text, question = record["text"][start:end], record["question"]
    match = record["match"] or "auto"
    stated = find_stated_answer(text, question, match)
    if stated is None:
        return Grade(False, "doubtful")
    answer, statement, scope = (text[slice(*span)] for span in stated)
    response = Response(question, answer, statement, scope, text, tuple(record.get("options", ())))
    results = (_grade_key(key, response, match) for key in record.get("accepted", ()))
    evidence = max(results, default=Evidence.MISMATCH)
    is_right = evidence >= Evidence.PROBABLE
    if not is_right and REFUSAL.search(text[: stated.statement[1]]):
        return Grade(False, "refusal")
    is_sure = evidence in (Evidence.MATCH, Evidence.MISMATCH)
    return Grade(is_right, "sure" if is_sure else "doubtful")


def _grade_key(key: str, response: Response, match: str) -> Evidence:
    if match == "auto":
        return grade_by_type(key, response)
    if match == "number":
        return compare_formulas(key, replace_spelled_numbers(response.answer))
    if match == "contains":
        is_right = contains(response.scope, key)
    elif is_formula(key) and not parse_quantity(key):
        is_right = "".join(response.answer.split()) == "".join(key.split())
    else:
        is_right = normalize(response.answer) == normalize(key)
    if is_right:
        return Evidence.MATCH
    # The explicit `match` decides the label; a judge may review it where "auto" would differ.
    is_disputed = _grade_key(key, response, "auto") >= Evidence.PARTIAL
    return Evidence.PARTIAL if is_disputed else Evidence.MISMATCH
