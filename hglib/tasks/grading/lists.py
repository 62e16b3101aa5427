"""Keys with several items: ordered sequences and unordered sets."""

import re

from hglib.tasks.grading.evidence import Evidence, Response
from hglib.tasks.grading.names import grade_name
from hglib.tasks.grading.tokens import normalize

_ORDER_CUE = re.compile(
    r"\b(?:sort(?! of)|reverse|(?:ar|re)range|rank|alphabetical(?:ly)?|chronological(?:ly)?"
    r"|in (?:\w+ )?order(?! to)|(?:the|what) (?:order|sequence))\b|^order\b",
    re.IGNORECASE,
)
_SEPARATOR = re.compile(r",? (?:and|&) |, ")
_ITEM = re.compile(r"-?\w++(?:[-'’&.]\w++)*+")
_PLAIN_LIST = re.compile(rf"{_ITEM.pattern}(?:(?:, ?| ){_ITEM.pattern})++\.?")
_LIST_INDEX = re.compile(r"^ ?\d+[.)] ", re.MULTILINE)


def _split_sequence(text: str) -> list[str]:
    words = _ITEM.findall(_LIST_INDEX.sub("", text).casefold())
    return [word for word in words if word not in ("and", "then")]


def is_sequence(key: str, question: str) -> bool:
    """Return whether the question asks for an order, or the key is a permutation of it."""
    if not _PLAIN_LIST.fullmatch(key):
        return False
    items, question_words = _split_sequence(key), _split_sequence(question)
    is_rearranged = len(items) > 1 and set(items) <= set(question_words)
    if _ORDER_CUE.search(question):
        return is_rearranged or len(key.split(", ")) > 2
    return is_rearranged and len(items) >= 0.8 * len(question_words)


def grade_sequence(key: str, response: Response) -> Evidence:
    expected, stated = _split_sequence(key), _split_sequence(response.scope)
    if stated == expected:
        return Evidence.MATCH
    vocabulary = set(expected)
    indexes = [index for index, word in enumerate(stated) if word in vocabulary]
    if 2 * len(indexes) < len(expected):
        return Evidence.NONE
    if stated[indexes[0] : indexes[-1] + 1] == expected:
        return Evidence.PROBABLE  # the surrounding words may be prose or further items
    if len(indexes) > 1.5 * len(expected):  # several versions of the list
        return Evidence.PROBABLE if stated[-len(expected) :] == expected else Evidence.PARTIAL
    is_in_order = [stated[index] for index in indexes] == expected
    return Evidence.PARTIAL if is_in_order else Evidence.MISMATCH


def is_set(key: str, question: str) -> bool:
    """Return whether the key lists items; "Dayton, Ohio" is one name."""
    item_count = len(_SEPARATOR.split(key))
    return item_count > 2 or (item_count == 2 and (", " not in key or _asks_for(2, question)))


def grade_set(key: str, response: Response) -> Evidence:
    items = [item for item in _SEPARATOR.split(key) if item]
    results = [grade_name(item, response) for item in items]
    matched_count = sum(result >= Evidence.PROBABLE for result in results)
    if matched_count == len(items):
        has_extra_items = len(_SEPARATOR.split(response.answer)) > len(items)
        return Evidence.PROBABLE if has_extra_items else min(results)
    # Without a count in the question, the key may list alternatives.
    if 2 * matched_count >= len(items) and not _asks_for(len(items), response.question):
        return Evidence.PROBABLE
    return min(max(results), Evidence.PARTIAL)


def _asks_for(count: int, question: str) -> bool:
    return str(count) in normalize(question).split()
