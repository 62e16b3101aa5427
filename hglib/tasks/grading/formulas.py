"""Formula keys, compared symbolically by Math-Verify in a worker process."""

import atexit
import logging
import re
import threading
import unicodedata
from dataclasses import replace
from decimal import Decimal
from functools import cache, lru_cache
from typing import Any

lazy import math_verify
lazy import sympy
lazy from joblib.externals import loky  # unlike multiprocessing, it does not re-run __main__

from hglib.tasks.grading.evidence import Evidence, Response
from hglib.tasks.grading.numbers import Quantity, compare_quantities, parse_quantity

MAX_FORMULA_LENGTH = 500
MAX_CANDIDATES = 4  # formulas of one statement that are compared with the key
TIMEOUT_SECONDS = 10

_SYMBOLS = (
    r"(?:\\[a-zA-Z]++|sqrt|\bpi\b|(?<![a-zA-Z'’])[a-zA-Z](?![a-zA-Z'’])"
    r"|[\d\\(){}\[\]^√π%$€£¼-¾⅐-⅞]|[.,:](?=[\d\\}]))++"
)
_FORMULA = re.compile(
    r"\$\$?(?P<dollars>[^$]{0,500}[^$\s])\$(?!\d)|\\[(\[](?P<brackets>.{1,500}?)\\[)\]]"
    rf"|(?P<bare>(?:(?<!\w)[-−])?{_SYMBOLS}"
    rf"(?:(?: ?(?:[-+*/=×÷−]| x(?= \d)) ?-?| (?=\d+/\d)|, -?(?=[^()]{{1,40}}\))){_SYMBOLS})*"
    r"(?: (?:thousand|million|billion|trillion))?)"
)
_COMMAND = re.compile(
    r"\\(?:text|mbox|begin|end)\w*\{[^{}]*\}|\\[a-zA-Z]+|(?<![a-zA-Z])(?:sqrt|sin|cos|tan|log|pi)\b"
)
_PROSE = re.compile(r"[^\W\d_]{3}|(?:^|[\w,] )[^\W\d_]{2}(?: \w|$)|°[CF]|^[\d.,-]+ [a-zA-Z]$")
# Scores, year ranges, dates, ordinals and designations such as B-52 only resemble arithmetic.
_NOT_ARITHMETIC = re.compile(
    r"\d+(?:[-–:]\d+)+|\d+ [-–] \d+|\d+([./])\d+\1\d+|\d{4}/\d\d|\d+(?:st|nd|rd|th|['’]?s)"
    r"|[A-Z][\w/-]+|\d+(?:\.\d+)?(?:[kcm]?m|k?g|lb|ft|[ap]m)"
)
_UNIT = re.compile(r"(?<=[\d}])(?:\\?[ ,;]|~)*\\(?:text|mbox|mathrm)\{[^{}\d]*\}(?:\^\{?\d\}?)?$")
_BASE = re.compile(r"\d_\{?(\d+)")
_WORKER_LOCK = threading.Lock()


def is_formula(text: str) -> bool:
    """Return whether `text` is a number or a formula without surrounding prose."""
    if len(text) > MAX_FORMULA_LENGTH:
        return False
    if parse_quantity(text):
        return True
    if _NOT_ARITHMETIC.fullmatch(text) or _PROSE.search(_COMMAND.sub("()", text)):
        return False
    return bool(re.search(r"[\d\\^π¼-¾⅐-⅞]|\w ?[-+*/=] ?\w", text))


def find_formula_spans(text: str, start: int, end: int) -> list[tuple[int, int]]:
    spans = [match.span(match.lastgroup or 0) for match in _FORMULA.finditer(text, start, end)]
    return [span for span in spans if is_formula(text[slice(*span)])]


def grade_formula(key: str, response: Response) -> Evidence:
    if is_formula(response.answer):
        evidence = compare_formulas(key, response.answer)
        if evidence != Evidence.MATCH and "=" in key and "=" in response.statement:
            # Only the right-hand side of an equation was taken as the stated answer.
            return max(evidence, _compare_formulas_in(key, response.statement))
        return evidence
    return _compare_formulas_in(key, response.statement)


def _compare_formulas_in(key: str, text: str) -> Evidence:
    spans = find_formula_spans(text, 0, len(text))[-MAX_CANDIDATES:]
    results = [compare_formulas(key, text[slice(*span)]) for span in spans]
    if len(results) == 1:
        return results[0]
    return Evidence.PROBABLE if Evidence.MATCH in results else Evidence.NONE


@lru_cache(maxsize=1 << 16)
def compare_formulas(key: str, answer: str) -> Evidence:
    key, answer = _UNIT.sub("", key), _UNIT.sub("", answer)
    if key.split() == answer.split():
        return Evidence.MATCH
    if (expected := parse_quantity(key)) and (stated := parse_quantity(answer)):
        return compare_quantities(expected, stated)
    # Math-Verify's own timeout works neither on Windows nor outside the main thread.
    with _WORKER_LOCK:
        worker = _start_worker()
        try:
            evidence = worker.submit(_verify_formulas, key, answer).result(TIMEOUT_SECONDS)
        except TimeoutError, loky.BrokenProcessPool:
            worker.shutdown(kill_workers=True)
            _start_worker.cache_clear()
            return Evidence.NONE
    # Math-Verify ignores the base of 52_8.
    key_bases, answer_bases = _BASE.findall(key), _BASE.findall(answer)
    if evidence == Evidence.MATCH and key_bases != answer_bases:
        return Evidence.MISMATCH if key_bases and answer_bases else Evidence.PROBABLE
    return evidence


@cache
def _start_worker() -> Any:
    worker = loky.ProcessPoolExecutor(max_workers=1)
    atexit.register(worker.shutdown)
    worker.submit(_initialize_worker).result()  # imports do not count towards the timeout
    return worker


def _initialize_worker() -> None:
    logging.getLogger("math_verify").setLevel(logging.ERROR)  # it warns that its timeout is off
    _verify_formulas("x + 1", "1 + x")


def _verify_formulas(key: str, answer: str) -> Evidence:
    expected, stated = _parse_formula(key), _parse_formula(answer)
    if expected is None or stated is None:
        return Evidence.NONE
    # The default precision makes all values below 1e-6 equal.
    if math_verify.verify(expected, stated, numeric_precision=100, timeout_seconds=None):
        return Evidence.MATCH
    quantities = [parse_quantity(key), parse_quantity(answer)]
    if any(quantity and quantity.digits.as_tuple().exponent for quantity in quantities):
        # A decimal may be the rounded value of the other side.
        key_value = quantities[0] or _evaluate_constant(expected)
        answer_value = quantities[1] or _evaluate_constant(stated)
        if key_value and answer_value:
            return compare_quantities(key_value, answer_value)
    return Evidence.MISMATCH


def _evaluate_constant(expression: Any) -> Quantity | None:
    is_real = isinstance(expression, sympy.Expr) and expression.is_number and expression.is_real
    return Quantity(Decimal(str(expression.evalf(20))), 0) if is_real else None


def _parse_formula(formula: str) -> Any:
    """Return a SymPy object with exact numbers, or None if `formula` does not parse."""
    config = math_verify.LatexExtractionConfig()
    # Removing units would remove the variable of 2t.
    config = replace(config, normalization_config=replace(config.normalization_config, units=False))
    latex = rf"$\boxed{{{_convert_to_latex(formula)}}}$"
    parsed = math_verify.parse(latex, [config], "no_fallback", parsing_timeout=None)
    if not parsed:
        return None
    floats = parsed[0].atoms(sympy.Float)
    return parsed[0].xreplace({number: sympy.Rational(str(number)) for number in floats})


def _convert_to_latex(formula: str) -> str:
    quantity = parse_quantity(formula)
    if quantity and quantity.scale >= 0 and not re.search(r"/|,\d\d?$", formula):
        return f"{quantity.value:f}"  # in LaTeX, 2e3 contains Euler's number
    formula = re.sub(
        "[¼-¾⅐-⅞]", lambda match: " " + unicodedata.normalize("NFKC", match[0]), formula
    )
    formula = formula.replace("⁄", "/").replace("−", "-").replace("²", "^2").replace("³", "^3")
    formula = re.sub(r"(?<=\d) +(\d+)/(\d+)", r"\\frac{\1}{\2}", formula)
    formula = re.sub(r"√(\d+|[a-z])|√\(([^()]*)\)", r"\\sqrt{\1\2}", formula)
    formula = re.sub(r"\^(-?\d+)", r"^{\1}", formula)
    return re.sub(r"(?<![\\a-zA-Z])pi\b|π", r"\\pi ", formula)
