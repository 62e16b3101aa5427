"""Keys that are names or short phrases, compared by their content words."""

from collections.abc import Sequence
from difflib import SequenceMatcher
from functools import lru_cache

import regex

from hglib.tasks.grading.evidence import Evidence, Response
from hglib.tasks.grading.tokens import STOP_WORDS, contains, normalize, tokenize

MIN_RECALL = 0.5  # share of the key's content words that makes a response probably right
MIN_SIMILARITY = 0.85  # difflib's ratio for two spellings of one word
STEM_LENGTH = 6
MAX_TERSE_WORDS = 5

_PARENTHESIS = regex.compile(r"(?<=\w) ?\([^()]*\)")
_NEGATED = regex.compile(
    r"(?:\bnot|n['’]t|rather than|instead of)(?: (?:n?or )?(?:\p{Lu}\w*|\d+))+"
)
_LIST_OF_NAMES = regex.compile(r"\p{Lu}[^,]{0,30}(?:, (?:and )?\p{Lu}[^,]{0,30}){3,}")
_PREFIX = regex.compile(r"\b(?:New|North|South|East|West) \p{Lu}")  # West Virginia
_PROPER_NAME = regex.compile(r"\b\p{Lu}\p{L}*+(?:\.? \p{Lu}\p{L}*+)*")
_IDENTIFIER = regex.compile(r".*\d|[IVX]+|\p{Lu}")  # a number, a Roman numeral or a single letter


def grade_name(key: str, response: Response) -> Evidence:
    question, answer = response.question, response.answer
    if normalize(answer) == normalize(key):
        return Evidence.MATCH
    if key.lower() in STOP_WORDS | {"us", "may"}:  # the key "US" is not the word "us"
        is_present = key in (*tokenize(answer), *tokenize(response.statement)[1:])
        return Evidence.PROBABLE if is_present else Evidence.MISMATCH
    if _is_misordered(key, answer) or contains(response.statement, f"not {key}"):
        return Evidence.PARTIAL
    statement, scope = _NEGATED.sub("", response.statement), _NEGATED.sub("", response.scope)
    words = get_content_words(key, question)
    if contains(statement, key) or (words and all(contains(statement, word) for word in words)):
        is_terse = len(answer.split()) <= len(key.split()) + 3
        is_hedged = is_terse and _PREFIX.search(answer) and not _PREFIX.search(key)
        is_hedged = is_hedged or _LIST_OF_NAMES.fullmatch(answer)
        is_echo = not _get_new_words(key, question) and tokenize(key)
        return Evidence.PROBABLE if is_hedged or is_echo else Evidence.MATCH
    if contains(scope, key) or _is_abridged(words, answer, question):
        return Evidence.PROBABLE
    if _compute_recall(words, scope) >= MIN_RECALL and not _has_conflict(key, words, response):
        return Evidence.PROBABLE
    if any(_is_word_in(word, response.text) for word in words):
        return Evidence.PARTIAL
    return Evidence.MISMATCH if _states_other_name(key, response) else Evidence.NONE


def _is_misordered(key: str, answer: str) -> bool:
    """The parts of a proper name may be reordered, but not those of a score or a phrase."""
    is_permutation = sorted(normalize(key).split()) == sorted(normalize(answer).split())
    return is_permutation and not key.istitle()


def get_content_words(text: str, question: str) -> list[str]:
    """Return the words that are not stop words; of those, the ones not in `question`, if any."""
    text = _PARENTHESIS.sub("", text)
    return _get_new_words(text, question) or _get_new_words(text, "")


def _get_new_words(text: str, question: str) -> list[str]:
    tokens = tokenize(text)
    initials = {token for token in tokens[:-1] if len(token) == 1 and token.isalpha()}
    return [
        token
        for token in tokens
        if token.casefold() not in STOP_WORDS
        and token not in initials
        and not _is_word_in(token, question)
    ]


def _compute_recall(words: Sequence[str], text: str) -> float:
    """Return the share of `words` in `text`, or 0 if a number or another identifier is missing."""
    missing = [word for word in words if not _is_word_in(word, text)]
    if not words or any(map(_IDENTIFIER.fullmatch, missing)):
        return 0.0
    return 1 - len(missing) / len(words)


def _is_abridged(words: Sequence[str], answer: str, question: str) -> bool:
    """Return whether `answer` consists only of words of the key, including its identifiers."""
    stated = _get_new_words(answer, question)
    is_subset = bool(stated) and all(_is_word_in(word, " ".join(words)) for word in stated)
    return is_subset and _compute_recall(words, answer) > 0


def _has_conflict(key: str, words: Sequence[str], response: Response) -> bool:
    """Return whether the matched words belong to another name, as in George Bush for Washington."""
    known = f"{key} {response.question}"
    stated = _get_new_words(response.answer, response.question)
    if response.answer == response.scope.strip(" .\n") and len(stated) == len(words):
        return sum(not _shares_prefix(word, known) for word in stated) == 1  # carbon monoxide
    missing = [
        word for word in words if word[0].isupper() and not _is_word_in(word, response.scope)
    ]
    if not {words[0], words[-1]} & set(missing):
        return False
    overlapping = [
        tokens
        for tokens in map(tokenize, _PROPER_NAME.findall(response.scope))
        if any(_is_word_in(token, " ".join(words)) for token in tokens)
    ]
    ends = [end for end in (0, -1) if words[end] in missing]
    return any(
        tokens[end].casefold() not in STOP_WORDS and not _shares_prefix(tokens[end], known)
        for tokens in overlapping
        for end in ends
    )


def _states_other_name(key: str, response: Response) -> bool:
    """A descriptive key has paraphrases, so only a name or a terse answer can contradict it."""
    stated = _get_new_words(response.answer, response.question)
    if len(response.scope.split()) <= MAX_TERSE_WORDS:
        return bool(stated) or not tokenize(key)
    return not key.islower() and any(not word.islower() for word in stated)


def _shares_prefix(word: str, text: str) -> bool:
    """Like `_occurs`, but also accept a short form, such as Greg for Gregory."""
    return _is_word_in(word, text) or any(token.startswith(word[:4]) for token in tokenize(text))


@lru_cache(maxsize=64)
def _index_words(text: str) -> dict[str, set[str]]:
    """Return the case-folded words of `text` by their first character."""
    index: dict[str, set[str]] = {}
    for token in map(str.casefold, tokenize(text)):
        index.setdefault(token[0], set()).add(token)
    return index


def _is_word_in(word: str, text: str) -> bool:
    """Return whether `text` contains `word`, allowing for inflection and misspelling."""
    word = word.casefold()
    candidates = _index_words(text).get(word[0], set())
    return word in candidates or any(_is_variant(word, other) for other in candidates)


def _is_variant(word: str, other: str) -> bool:
    shorter, longer = sorted((word, other), key=len)
    if len(shorter) < 3 or not (word.isalpha() and other.isalpha()):
        return False
    if len(shorter) >= STEM_LENGTH and longer.startswith(shorter[:STEM_LENGTH]):
        return True
    if longer.removeprefix(shorter) in ("s", "es", "ed", "ing"):
        return True
    if not 5 <= len(shorter) <= len(longer) <= min(len(shorter) + 1, 40):
        return False
    return SequenceMatcher(None, word, other).ratio() >= MIN_SIMILARITY
