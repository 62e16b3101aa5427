"""The input and the result that the graders of all key types share."""

from enum import IntEnum
from typing import NamedTuple


class Evidence(IntEnum):
    """The result of comparing a response with one key. Over several keys, the maximum decides."""

    NONE = 0  # nothing in the response is comparable with the key
    MISMATCH = 1  # it states another value of the key's type
    PARTIAL = 2  # probably wrong
    PROBABLE = 3  # probably right
    MATCH = 4


class Response(NamedTuple):
    """The nested parts of a response, all located without the key."""

    question: str
    answer: str  # the stated answer
    statement: str  # the sentence that contains it
    scope: str  # the marked answer if there is one, else `text`
    text: str  # the response without its reasoning
    options: tuple[str, ...] = ()
