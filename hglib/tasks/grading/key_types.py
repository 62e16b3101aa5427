"""Classification of keys, and the grader of each type."""

import re
from collections.abc import Callable

from hglib.tasks.grading import categories, dates, formulas, lists, names, numbers
from hglib.tasks.grading.evidence import Evidence, Response
from hglib.tasks.grading.tokens import contains, normalize, tokenize

MAX_UNIT_WORDS = 3
MIN_SENTENCE_WORDS = 4  # with an auxiliary verb
MAX_PHRASE_WORDS = 15

_AUXILIARY_VERB = re.compile(
    r"\b(?:is|are|was|were|am|has|have|had|does|do|did|will|would|can|cannot|could|may|might|must"
    r"|should|happens)\b|n['’]t\b"
)
_CODE = re.compile(r"[A-Za-z]-?\d")  # B-52
_WITHOUT_OPERATORS = re.compile(r"(?:\\text\{)?([\w ./:%°]+)\}?")
_QUALIFIER = re.compile(r"\b(?:but|however|(?:al)?though|either|instead|not|or)\b|n['’]t\b", re.I)
_REVISION = re.compile(r"(?:^|[.!?] )(?:But|However|Actually|Wait|So|Therefore|Thus)\b", re.M)


def grade_by_type(key: str, response: Response) -> Evidence:
    key_type = classify_key(key, response.question, response.options)
    evidence = GRADERS[key_type](key, response)
    is_searched_in_prose = key_type in ("name", "set", "date", "number")
    if evidence == Evidence.MATCH and is_searched_in_prose and _is_qualified(key, response):
        return Evidence.PROBABLE
    return evidence


def _is_qualified(key: str, response: Response) -> bool:
    """Return whether the statement may name the key only in passing, or is revised later."""
    qualifiers = set(_QUALIFIER.findall(response.statement.lower()))
    qualifiers -= set(_QUALIFIER.findall(f"{key} {response.question}".lower()))
    statement_end = response.scope.find(response.statement) + len(response.statement)
    return bool(qualifiers or _REVISION.search(response.scope, statement_end))


def classify_key(key: str, question: str, options: tuple[str, ...] = ()) -> str:
    """Return the key's type, which is an entry of `GRADERS`."""
    if categories.parse_boolean(key) is not None:
        return "boolean"
    if categories.UNANSWERABLE.fullmatch(key.rstrip(".")):
        return "unanswerable"
    if numbers.parse_quantity(key):
        return "number"
    if lists.is_sequence(key, question):
        return "sequence"
    if formulas.is_formula(key):
        return "formula"
    if dates.find_key_months(key):
        return "date"
    if categories.find_alternatives(key, question, options):
        return "alternative"
    if _is_sentence(key):
        return "sentence"
    if _is_quantity_with_unit(key):
        return "number"
    return "set" if lists.is_set(key, question) else "name"


def _is_sentence(key: str) -> bool:
    word_count = len(tokenize(key))
    has_verb = word_count >= MIN_SENTENCE_WORDS and _AUXILIARY_VERB.search(key)
    is_list = key.count(",") > word_count / 4
    return bool(has_verb) or word_count > MAX_PHRASE_WORDS * (4 if is_list else 1)


def _is_quantity_with_unit(key: str) -> bool:
    """Match "-40 degrees" and "in 1945", but not names such as "31 King Street" or "Apollo 11"."""
    content_words = names.get_content_words(key, "")
    if not content_words or not numbers.parse_quantity(content_words[0]) or _CODE.search(key):
        return False
    unit = content_words[1:]
    is_unit = all(word.islower() or word in ("AD", "CE", "C", "F") for word in unit)
    return is_unit and len(unit) <= MAX_UNIT_WORDS and len(numbers.find_quantities(key)) == 1


def _grade_numeric_key(key: str, response: Response) -> Evidence:
    evidence = numbers.grade_number(key, response)
    if numbers.parse_quantity(response.answer):
        return evidence
    if numbers.parse_quantity(key):
        if formulas.is_formula(response.answer):  # 5\sqrt{2} is not 5
            symbolic = formulas.grade_formula(key, response) or min(evidence, Evidence.PROBABLE)
            return max(symbolic, evidence) if evidence == Evidence.PARTIAL else symbolic
        return evidence
    unit = names.get_content_words(key, "")[1:]
    if all(contains(f"{response.statement} {response.question}", word) for word in unit):
        return evidence
    return min(max(evidence, Evidence.PARTIAL), Evidence.PROBABLE)  # it may use another unit


def _grade_formula_key(key: str, response: Response) -> Evidence:
    evidence = formulas.grade_formula(key, response)
    if evidence == Evidence.NONE and (words := _WITHOUT_OPERATORS.fullmatch(key)):
        return names.grade_name(words[1], response)  # \text{Evelyn} and 4x4 occur in prose
    return evidence


def _grade_name_key(key: str, response: Response) -> Evidence:
    """A key may list alternatives, or follow a name with a qualifier, as in "Tucson, Arizona"."""
    head, *qualifiers = re.split(r", |\. | [-–(]", key, maxsplit=1)
    evidence = max(names.grade_name(name, response) for name in re.split(r"; |,? or ", key) if name)
    if qualifiers and len(head) > 2 and evidence < Evidence.MATCH:
        head_evidence = names.grade_name(head, response)
        if head_evidence >= Evidence.PROBABLE:
            return Evidence.PROBABLE
        return min(evidence, Evidence.PARTIAL)
    return evidence


def _grade_sentence(key: str, response: Response) -> Evidence:
    """Word overlap is no evidence for a sentence, so only a verbatim answer is sure."""
    if normalize(key) == normalize(response.statement):
        return Evidence.MATCH
    evidence = _grade_name_key(" ".join(key.split()[: 4 * MAX_PHRASE_WORDS]), response)
    return Evidence.PROBABLE if evidence >= Evidence.PROBABLE else Evidence.PARTIAL


GRADERS: dict[str, Callable[[str, Response], Evidence]] = {
    "boolean": categories.grade_boolean,
    "unanswerable": categories.grade_unanswerable,
    "alternative": categories.grade_alternative,
    "number": _grade_numeric_key,
    "formula": _grade_formula_key,
    "date": dates.grade_date,
    "sequence": lists.grade_sequence,
    "set": lists.grade_set,
    "name": _grade_name_key,
    "sentence": _grade_sentence,
}
