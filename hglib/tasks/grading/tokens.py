"""Tokenisation and normalisation of answers, in any script."""

import unicodedata
from functools import lru_cache

import regex

from hglib.tasks.grading.numbers import NUMBER, parse_quantity, replace_spelled_numbers

_ARTICLES = ("a", "an", "the")
_STOP_WORDS = (
    "a an the and or of in on at to for from by with as is are was were be been it its he she his "
    "her they their this that there has have had do does did s about around approximately jr jnr sr"
)
STOP_WORDS = frozenset(_STOP_WORDS.split())

_TOKEN = regex.compile(rf"{NUMBER}(?:/\d+)?|[\p{{L}}\p{{M}}]+(?:\+\+|#)?")
_UNSPACED_SCRIPT = regex.compile(
    r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}\p{Thai}\p{Lao}\p{Khmer}]"
)
# An accent on a Latin or Greek letter is optional. In other scripts a mark changes the word.
_ACCENT = regex.compile(r"(?<=[\p{Latin}\p{Greek}])\p{M}+")
_IGNORED = regex.compile(r"['’](?!s\b)|(?<=\b\p{L})\.(?=\p{L}\b)|(?<=\d)(?:st|nd|rd|th)\b")
_YEAR_RANGE = regex.compile(r"\b(\d\d)(\d\d)[-–/](\d\d)\b(?![-/])")  # 1979–80


@lru_cache(maxsize=512)  # a response is compared with each of its accepted answers
def tokenize(text: str) -> tuple[str, ...]:
    """Split into words, which keep their case, and numbers in a canonical form."""
    text = unicodedata.normalize("NFC", _ACCENT.sub("", unicodedata.normalize("NFKD", text)))
    text = _IGNORED.sub("", replace_spelled_numbers(text))
    return tuple(map(_canonicalize_number, _TOKEN.findall(_YEAR_RANGE.sub(r"\1\2 \1\3", text))))


def _canonicalize_number(token: str) -> str:
    quantity = None if token.isalpha() or "/" in token else parse_quantity(token)
    return f"{quantity.value.normalize():f}" if quantity else token


@lru_cache(maxsize=512)
def normalize(text: str) -> str:
    """Remove case, accents, punctuation and articles, unless nothing would remain."""
    tokens = [token.casefold() for token in tokenize(text)]
    return " ".join([token for token in tokens if token not in _ARTICLES] or tokens or text.split())


def contains(text: str, phrase: str) -> bool:
    """Return whether `phrase` occurs in `text`, at word boundaries if its script has spaces."""
    if not tokenize(phrase):
        return "".join(phrase.split()) in "".join(text.split())
    if _UNSPACED_SCRIPT.search(phrase):
        return normalize(phrase) in normalize(text)
    if normalize(phrase) in _ARTICLES:
        return normalize(phrase) in map(str.casefold, tokenize(text))
    padded = f" {normalize(text)} "
    compound = regex.sub(r"(?<=\p{L}) (?=\p{L})", "", normalize(phrase))  # "underwater"
    return f" {normalize(phrase)} " in padded or f" {compound} " in padded
