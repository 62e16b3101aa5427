"""Keys from a closed set: booleans, alternatives that the question offers, and "unanswerable"."""

import re
from functools import lru_cache

from hglib.tasks.grading.evidence import Evidence, Response
from hglib.tasks.grading.tokens import STOP_WORDS, normalize, tokenize

REFUSAL = re.compile(
    r"(?<!but )\bI(?: (?:do not|don['’]t) (?:know|have)| (?:cannot|can['’]t|could not|couldn['’]t)"
    r"| have no idea|(?: am|['’]m) (?:not sure|not able|unable))\b(?!.{0,200}\bbut\b)"
    r"|\bnot enough information|\A\W*+(?:unknown|no idea|not sure|(?:I['’]m )?sorry)\b",
    re.IGNORECASE,
)
UNANSWERABLE = re.compile(
    r"\b(?:unanswerable|no answer|not answerable|not enough info(?:rmation)?"
    r"|can(?:not|['’]t) be (?:answered|determined)"
    r"|(?:not|n['’]t) (?:say|state|mention|specif|provide)\w*)\b",
    re.IGNORECASE,
)
_BOOLEANS = dict.fromkeys(("yes", "true", "ja", "oui", "sí", "ano", "да", "是"), True)
_BOOLEANS |= dict.fromkeys(("no", "false", "not true", "nein", "non", "ne", "нет", "否"), False)
_BOOLEAN = re.compile(rf"\b(?:{'|'.join(_BOOLEANS)})\b(?![-'’])", re.IGNORECASE)
_LEADING_BOOLEAN = re.compile(rf"({'|'.join(_BOOLEANS)})(?:\W*+\Z|[,.!] )", re.IGNORECASE)
_NEGATION = re.compile(r"\b(?:not|never|cannot)\b|n['’]t\b", re.IGNORECASE)
_ALTERNATIVE = r"(?:[A-Z]\w*+ ){0,3}\w++"
_ALTERNATIVES = re.compile(
    rf"\b((?:{_ALTERNATIVE}, ){{0,20}}{_ALTERNATIVE}),? or (?:the |an? )?({_ALTERNATIVE})"
)
_INTERROGATIVE_CLAUSE = re.compile(r"\b(?:which|who)\b[^,:?]{0,200}, ", re.IGNORECASE)


def parse_boolean(text: str) -> bool | None:
    """Return the value of a text that is, or opens with, "yes", "no" or an equivalent."""
    match = _LEADING_BOOLEAN.match(text)
    return _BOOLEANS.get(match[1].lower()) if match else None


def grade_boolean(key: str, response: Response) -> Evidence:
    expected, stated = parse_boolean(key), parse_boolean(response.answer)
    if stated is not None:
        if stated != expected:
            return Evidence.MISMATCH
        # The rule cannot check the explanation in a key such as "No, it closed in 2018."
        return Evidence.MATCH if len(tokenize(key)) == 1 else Evidence.PROBABLE
    if REFUSAL.search(response.scope):
        return Evidence.NONE
    if match := _BOOLEAN.search(response.scope):
        stated = _BOOLEANS.get(match[0].lower())
    else:
        stated = not _NEGATION.search(response.statement)
    return Evidence.PROBABLE if stated == expected else Evidence.PARTIAL


def grade_unanswerable(key: str, response: Response) -> Evidence:
    if UNANSWERABLE.search(response.statement) or REFUSAL.search(response.statement):
        return Evidence.MATCH
    if UNANSWERABLE.search(response.scope):
        return Evidence.PROBABLE
    return Evidence.PARTIAL if _NEGATION.search(response.scope) else Evidence.MISMATCH


@lru_cache(maxsize=64)
def _find_offered_alternatives(question: str) -> list[tuple[str, ...]]:
    question = _INTERROGATIVE_CLAUSE.sub("", question)
    return [(*match[1].split(", "), match[2]) for match in _ALTERNATIVES.finditer(question)]


def find_alternatives(key: str, question: str, options: tuple[str, ...]) -> tuple[str, ...]:
    """Return the options, or the question's "A, B or C", if the key is exactly one of them."""
    if key in options:
        return options
    for alternatives in _find_offered_alternatives(question):
        if len(_find_mentions(key, alternatives)) == 1:
            return alternatives
    return ()


def _find_mentions(text: str, alternatives: tuple[str, ...]) -> list[str]:
    """Return the alternatives that occur in `text` and are not negated, in order of occurrence."""
    normalized, offsets = f" {normalize(text)} ", {}
    for alternative in sorted(alternatives, key=len, reverse=True):
        if (phrase := normalize(alternative)) in STOP_WORDS:
            continue
        pattern = re.compile(rf"(?<! not) {re.escape(phrase)}(?:e?[sd])?(?= )")
        if match := pattern.search(normalized):
            offsets[alternative] = match.start()
            # "West Virginia" is no mention of the shorter "Virginia".
            normalized = pattern.sub(lambda match: " " * len(match[0]), normalized)
    return sorted(offsets, key=offsets.__getitem__)


def grade_alternative(key: str, response: Response) -> Evidence:
    alternatives = find_alternatives(key, response.question, response.options)
    expected = [key] if key in alternatives else _find_mentions(key, alternatives)
    stated = _find_mentions(response.statement, alternatives)
    mentioned = _find_mentions(response.scope, alternatives)
    if not mentioned:
        return Evidence.NONE
    is_terse = normalize(response.statement) in map(normalize, alternatives)
    if len(stated) == 1 and (is_terse or len(mentioned) == 1):
        return Evidence.MATCH if stated == expected else Evidence.MISMATCH
    return Evidence.PROBABLE if (stated or mentioned)[:1] == expected else Evidence.PARTIAL
