"""The bounds of the answer in a response: after its reasoning, and before any invented turn."""

import re
from collections.abc import Sequence
from functools import lru_cache

MIN_SUFFIX_LENGTH = 9  # of a closing mark's suffix that counts as the mark

_TAG = r"(?:\w{1,20}:)?(?:think(?:ing)?|thought|reasoning)"
_OPENING = (
    rf"<{_TAG}>|◁think▷|\[THINK\]|<\|START_THINKING\|>|<\|begin_of_thought\|>"
    r"|<\|channel\|>analysis(?:<\|message\|>)?|<\|channel>thought"
)
_CLOSING = (
    rf"</{_TAG}>|◁/think▷|\[/THINK\]|<\|END_THINKING\|>(?:<\|START_RESPONSE\|>)?"
    r"|<\|end_of_thought\|>|<\|channel\|>final<\|message\|>|<channel\|>"
    r"|assistantfinal"  # gpt-oss, decoded without its special tokens
)
_END_OF_TURN = re.compile(
    r"<\|(?:im_end|eot_id|endoftext|end_of_text|end|return|END_RESPONSE)\|>|<end_of_turn>"
)
_NEXT_QUESTION = re.compile(
    r"\n(?:(?:Q|Question|Problem|Passage|User|Human) ?\d*:|\[Question\])\s*+"
    r"(?P<question>(?=.*?[^\W\d]{2}).*|\Z)"
)


@lru_cache(maxsize=16)
def _compile_marks(*marks: str) -> tuple[re.Pattern[str], re.Pattern[str]]:
    """Return the patterns of any reasoning mark, and of an opening mark at the end of a prompt."""
    opening, closing = _OPENING, _CLOSING
    if marks:
        # Without reasoning, a channel model writes only the end of its closing mark.
        starts = range(1, len(marks[1]) - MIN_SUFFIX_LENGTH + 1)
        suffixes = [rf"\A\s*{re.escape(marks[1][start:])}" for start in starts]
        opening = f"{re.escape(marks[0])}|{opening}"
        closing = "|".join([re.escape(marks[1]), *suffixes, closing])
    return re.compile(rf"{closing}|(?P<opening>{opening})"), re.compile(rf"(?:{opening})\s*+\Z")


def find_answer_bounds(
    text: str, prompt: str = "", marks: Sequence[str] | None = None
) -> tuple[int, int] | None:
    """Return the part of `text` that answers `prompt`, or None if the reasoning never closes.

    `marks` are the opening and closing reasoning marks of the model's own chat template.
    """
    any_mark, open_at_end = _compile_marks(*(() if marks is None else marks))
    start, is_reasoning = 0, bool(open_at_end.search(prompt))
    for mark in any_mark.finditer(text):
        start, is_reasoning = mark.end(), bool(mark["opening"])
    if is_reasoning:
        return None
    end_of_turn = _END_OF_TURN.search(text, start)
    end = end_of_turn.start() if end_of_turn else len(text)
    for match in _NEXT_QUESTION.finditer(text, start, end):
        preceding = text[max(start, match.start() - 200) : match.start()].strip()
        is_restated = match["question"] and match["question"] in prompt
        if preceding and not preceding.endswith(":") and not is_restated:
            return start, match.start()
    return start, end
