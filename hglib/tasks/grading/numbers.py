"""Numeric keys, compared at the key's precision and in the scale that the question asks for."""

import re
from decimal import ROUND_HALF_UP, Decimal
from typing import NamedTuple

from text_to_num import alpha2digit

from hglib.tasks.grading.evidence import Evidence, Response

NUMBER = (
    r"(?:(?<![\w)])[-−][$€£]?)?"
    r"(?:(?<!\d)[1-9]\d{0,2}(?:[,\u00a0\u202f]\d{3}){1,16}(?!\d)|\d{1,50}|(?<![\w.])(?=\.\d))"
    r"(?:\.\d{1,50})?(?:[eE][-+]?\d{1,3}\b)?"
)
_NUMBER_WORD = (
    r"(?:zero|one|two|three|four|five|six|seven|eight|nine|ten|eleven|twelve|first|second|third"
    r"|(?:thir|four|fif|six|seven|eigh|nine)teen(?:th)?|(?:twen|thir|for|fif|six|seven|eigh|nine)ty"
    r"|(?:four|fif|six|seven|eigh|nin|ten|eleven|twelf|twentie)th|hundred)\b"
)
SPELLED_NUMBER = re.compile(
    rf"\b{_NUMBER_WORD}(?:(?:[- ]|(?<=hundred) and )(?:{_NUMBER_WORD}|thousand\b)){{0,10}}",
    re.IGNORECASE,
)
SCALES = {"thousand": 3, "million": 6, "billion": 9, "trillion": 12}

_OTHER_LANGUAGES = ("de", "es", "fr", "it", "nl", "pt")
_QUANTITY = re.compile(
    r"(?:(?P<european>-?(?<![\d,.])(?:[1-9]\d{0,2}(?:[ .\u00a0\u202f]\d{3}){1,16}|\d{1,50}),\d\d?"
    r"|-?(?<![\d,.])0,\d{1,50}|-?(?<![\d,.])[1-9]\d{0,2}(?: \d{3}){1,16})(?!,?\d)"
    rf"|(?P<plain>{NUMBER}))"
    r"(?:/(?P<denominator>[1-9]\d{0,20})(?![\d/]))?"
    r"(?: ?(?:[x×*]|\\times|\\cdot) ?10\^\{?(?P<exponent>[-+]?\d{1,3})\}?)?"
    rf"(?: (?P<scale>{'|'.join(SCALES)})s?\b|(?P<percent> ?(?:\\?%|per ?cent\b)))?",
    re.IGNORECASE,
)
_SCALE_INITIALS = {"k": "thousand", "m": "million", "b": "billion"}
_ABBREVIATED_SCALE = re.compile(r"([$€£][\d.,]{1,20}|\d(?= ?[mb]n\b)) ?([mb]n?|[kKMB])\b")
_QUESTION_SCALE = re.compile(rf"\b({'|'.join(SCALES)})s\b", re.IGNORECASE)
_LIST_INDEX = re.compile(r"^ ?\d{1,2}[.)] (?=\S)|\[\^?\d{1,2}\^?\]", re.MULTILINE)


class Quantity(NamedTuple):
    digits: Decimal  # as written, so that its exponent is its precision
    scale: int  # the power of ten of a following "million" or "%"

    @property
    def value(self) -> Decimal:
        return self.digits.scaleb(self.scale)

    @property
    def is_year(self) -> bool:
        return re.fullmatch(r"1\d{3}|20\d\d", str(self.value)) is not None


def replace_spelled_numbers(text: str) -> str:
    """Replace English number words with digits."""
    # `alpha2digit` is quadratic, so it gets one bounded match at a time.
    return SPELLED_NUMBER.sub(lambda match: alpha2digit(match[0].lower(), "en", 0), text)


def _expand_scales(text: str) -> str:
    """Spell out the scale of $2M and 8.7bn. Without a currency, 2k is a formula."""
    return _ABBREVIATED_SCALE.sub(lambda m: f"{m[1]} {_SCALE_INITIALS[m[2][0].lower()]}", text)


def find_quantities(text: str) -> list[Quantity]:
    text = _expand_scales(replace_spelled_numbers(text)).replace("minus ", "-")
    return [_make_quantity(match) for match in _QUANTITY.finditer(text)]


def parse_quantity(text: str) -> Quantity | None:
    """Parse a text that is exactly one number, such as `$1,200.50`, `2e3`, `1,5` or `25%`."""
    match = _QUANTITY.fullmatch(_expand_scales(text).strip().lstrip("#\\$€£ ").rstrip("."))
    return _make_quantity(match) if match and match[0] else None


def _make_quantity(match: re.Match[str]) -> Quantity:
    written = match["plain"] or match["european"].replace(".", "").replace(",", ".")
    digits = Decimal(re.sub(r"[,$€£\s]", "", written).replace("−", "-"))
    digits = digits.scaleb(int(match["exponent"])) if match["exponent"] else digits
    if match["denominator"]:
        digits /= int(match["denominator"])
    return Quantity(digits, -2 if match["percent"] else SCALES.get(str(match["scale"]).lower(), 0))


def grade_number(key: str, response: Response) -> Evidence:
    """Compare the key with the first stated number that the question does not contain."""
    [expected] = find_quantities(key)
    question_quantities = set(find_quantities(response.question))
    scale_match = _QUESTION_SCALE.search(response.question)
    question_scale = SCALES[scale_match[1].lower()] if scale_match else 0

    def compare_candidates(text: str) -> list[Evidence]:
        stated = find_quantities(text)
        new = [quantity for quantity in stated if quantity not in question_quantities]
        if not new:  # a repeated number contradicts the key only if it is the whole answer
            new = stated if parse_quantity(text) else [q for q in stated if q == expected]
        comparable = [quantity for quantity in new if quantity.is_year == expected.is_year] or new
        return [compare_quantities(expected, quantity, question_scale) for quantity in comparable]

    results = compare_candidates(response.answer) or compare_candidates(response.statement)
    if not results:
        translations = (alpha2digit(response.answer[:200], code, 0) for code in _OTHER_LANGUAGES)
        if Evidence.MATCH in compare_candidates("; ".join(translations)):
            return Evidence.PROBABLE
    elif results[0] == Evidence.MATCH:
        is_hedged = re.search(r"\d(?: or | to |[-–])\W?\d", response.answer)
        return Evidence.PROBABLE if is_hedged else Evidence.MATCH
    if max(results, default=Evidence.NONE) >= Evidence.PROBABLE:
        return Evidence.PROBABLE
    elsewhere = compare_candidates(_LIST_INDEX.sub("", response.scope))
    if Evidence.MATCH in elsewhere:
        is_result = response.answer in response.text[-200:] and "=" in response.text
        return Evidence.PARTIAL if is_result else Evidence.PROBABLE
    is_bare = parse_quantity(response.answer) is not None
    if expected.value < 0 and not is_bare and -expected.value in _get_values(response.answer):
        return Evidence.PARTIAL  # "fell by 3.7%" and "(500)" are negative
    return max(results, default=Evidence.NONE)


def _get_values(text: str) -> list[Decimal]:
    return [quantity.value for quantity in find_quantities(text)]


def compare_quantities(expected: Quantity, stated: Quantity, question_scale: int = 0) -> Evidence:
    """Compare two numbers. One without a scale of its own may be in `question_scale`."""
    pairs = [(expected.value, stated.value)]
    if min(expected.scale, stated.scale) < 0 and 0 in (expected.scale, stated.scale):
        pairs.append((expected.digits, stated.digits))  # 25 for 25%
    if question_scale:
        pairs.append((
            expected.digits.scaleb(expected.scale or question_scale),
            stated.digits.scaleb(stated.scale or question_scale),
        ))  # fmt: skip
    # An integer is a count, and therefore exact, unless it is in thousands or millions.
    is_rounded = bool(question_scale or expected.scale or expected.digits.as_tuple().exponent)
    evidence = max(_compare_values(*pair, is_rounded) for pair in pairs)
    # Either a scale is omitted, or 1.234 and 1,234 follow different conventions.
    has_other_scale = expected.digits in (stated.digits, stated.digits * 1000, stated.digits / 1000)
    return max(evidence, Evidence.PARTIAL) if has_other_scale else evidence


def _compare_values(expected: Decimal, stated: Decimal, is_rounded: bool) -> Evidence:
    if expected == stated:
        return Evidence.MATCH
    if _rounds_to(stated, expected):
        if not is_rounded:
            return Evidence.PARTIAL
        return Evidence.MATCH if _count_digits(expected) > 1 else Evidence.PROBABLE
    if _rounds_to(expected, stated):  # the response is less precise than the key
        return Evidence.PROBABLE if _count_digits(stated) > 2 else Evidence.PARTIAL
    is_close = is_rounded and abs(expected - stated) < abs(expected) / 100
    return Evidence.PARTIAL if is_close else Evidence.MISMATCH


def _rounds_to(value: Decimal, rounded: Decimal) -> bool:
    exponent = int(rounded.as_tuple().exponent)
    return value.scaleb(-exponent).to_integral_value(ROUND_HALF_UP) == rounded.scaleb(-exponent)


def _count_digits(value: Decimal) -> int:
    return len(value.as_tuple().digits)
