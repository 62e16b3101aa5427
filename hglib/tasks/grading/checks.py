"""Checks of whole files that the rule cannot grade."""

from collections.abc import Mapping, Sequence
from typing import Any

from hglib.errors import InputError
from hglib.tasks.grading import grade
from hglib.tasks.grading.key_types import classify_key

MAX_SENTENCE_SHARE = 0.5
MAX_ERROR_RATE = 0.95
MIN_RESPONSES = 20  # fewer say too little about an error rate
SAMPLE_SIZE = 400
EXAMPLE_COUNT = 3

Records = Sequence[Mapping[str, Any]]


def _take_sample(records: Records) -> Records:
    return records[:: 1 + len(records) // SAMPLE_SIZE]


def _format_excerpt(text: str) -> str:
    return repr(text if len(text) <= 100 else f"{text[:48]} … {text[-48:]}")


def reject_sentence_keys(items: Records) -> None:
    """Raise if most questions have mostly sentences as their accepted answers."""
    sample, examples = _take_sample(items), []
    for item in sample:
        question, options = item["question"], tuple(item.get("options", ()))
        keys = [key for accepted in item["accepted"] for key in accepted.split("; ")]
        sentences = [key for key in keys if classify_key(key, question, options) == "sentence"]
        if sentences and 2 * len(sentences) >= len(keys):
            examples.append(sentences[0])
    if len(examples) > MAX_SENTENCE_SHARE * len(sample):
        excerpts = " and ".join(map(_format_excerpt, examples[:2]))
        raise InputError(
            f"the keys of {len(examples) / len(sample):.0%} of the questions are sentences, such "
            f"as {excerpts}, and no rule can grade those. Set "
            "`judge_model` or `judge`, or supply labels in a column `correct`; if a response must "
            'repeat its key, set match = "text" or "contains"'
        )


def reject_implausible_error_rate(records: Records) -> None:
    """Raise if nearly every response is graded wrong, which usually means a misread key."""
    sample, errors = _take_sample(records), []
    if len(sample) < MIN_RESPONSES:
        return
    for count, record in enumerate(sample, start=1):
        if not grade(record).right:
            errors.append(record)
        elif len(sample) - (count - len(errors)) < MAX_ERROR_RATE * len(sample):
            return
    examples = "".join(
        f"\n  question {_format_excerpt(record['question'])}"
        f"\n    key {_format_excerpt(record['accepted'][0])}"
        f"\n    response {_format_excerpt(record['text'])}"
        for record in errors[:EXAMPLE_COUNT]
    )
    raise InputError(
        f"{len(errors)} of the {len(sample)} responses checked are graded wrong, so the key may be "
        f'misread. For example:{examples}\nName the key with columns={{"key": ...}}, or set '
        '`match`, `judge_model` or `judge`. If these labels are right, confirm with match = "auto"'
    )
