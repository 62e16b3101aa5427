"""A text's sentences and words, and the alignment of spans between two forms of a text."""

import unicodedata
from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import regex

from hglib.data.spans import Span
from hglib.errors import InputError

_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}"  # in scripts without spaces, a character is a word
_LETTERS = rf"[\w--[{_UNSPACED}]]+"
_WORD = regex.compile(
    rf"[{_UNSPACED}]|{_LETTERS}(?:(?:['’-]|(?<=\d)[.,:](?=\d)){_LETTERS})*", regex.VERSION1
)
_CLOSERS = r"""["'”’)\]*」』）]*+"""
_SENTENCE_END = regex.compile(
    rf"""
    \n
    | [。！？।؟]++ {_CLOSERS}
    | (?: [!?]
        | (?<! \b(?:\p{{Lu}}|Mrs?|Ms|Dr|Prof|St|Mt|Jr|Sr|vs|e\.g|i\.e) )  # an abbreviation
          (?<! ^[\ \t*#]{{0,12}}\d{{1,3}} )  # the number of an item in a list
          \.
      ) {_CLOSERS} (?= [\ \t]++ [^\p{{Ll}}] )
    """,
    regex.VERBOSE | regex.MULTILINE,
)


def find_words(text: str) -> list[Span]:
    return [word.span() for word in _WORD.finditer(text)]


def find_sentences(text: str) -> list[Span]:
    """A line break also ends a sentence. Segments without a word are omitted."""
    ends = [0, *(end.end() for end in _SENTENCE_END.finditer(text)), len(text)]
    spans = []
    for start, end in pairwise(ends):
        piece = text[start:end]
        if _WORD.search(piece):
            spans.append((end - len(piece.lstrip()), start + len(piece.rstrip())))
    return spans


def flag_overlaps(spans: Sequence[Span], marked: Sequence[Span]) -> list[bool]:
    """Return, for each span, whether any of its characters is marked."""
    is_marked = np.zeros(max((end for _, end in spans), default=0), dtype=bool)
    for start, end in marked:
        is_marked[start:end] = True
    return [bool(is_marked[start:end].any()) for start, end in spans]


def align_spans(spans: Sequence[Span], source: str, target: str) -> list[Span]:
    """Map spans of the supplied text `source` to `target`, the text that the model read.

    A tokenizer may change spaces and compose accents, the reply may have been started for the
    model, and an end token or a stop string may have been cut off.
    """
    if not spans or source.startswith(target):
        return [(start, min(end, len(target))) for start, end in spans if start < len(target)]
    (source_letters, source_ends), (target_letters, target_ends) = (
        _decompose_text(source),
        _decompose_text(target),
    )
    if source_letters not in target_letters and not source_letters.startswith(target_letters):
        raise InputError(
            f"the model reads {source[:80]!r} as {target[:80]!r}, so its spans cannot be located"
        )
    counts = source_ends[np.array(spans)] + max(target_letters.rfind(source_letters), 0)
    starts = np.searchsorted(target_ends, counts[:, 0], side="right") - 1
    ends = np.searchsorted(target_ends, counts[:, 1]).clip(max=len(target))
    return [(int(start), int(end)) for start, end in zip(starts, ends, strict=True) if start < end]


def _decompose_text(text: str) -> tuple[str, np.ndarray]:
    """Return the text in NFKD without spaces, and its length before each original offset."""
    parts = ["".join(unicodedata.normalize("NFKD", character).split()) for character in text]
    return "".join(parts), np.cumsum([0, *map(len, parts)])
