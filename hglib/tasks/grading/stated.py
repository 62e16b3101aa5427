"""Location of the answer that a response states.

No function here receives the key: states are read at these tokens, so a position that depended on
the key would leak the label.
"""

import re
from collections import deque
from typing import NamedTuple

from hglib.data.keys import find_boxed_spans
from hglib.data.spans import Span
from hglib.tasks.grading.formulas import find_formula_spans, is_formula
from hglib.tasks.grading.numbers import NUMBER, SPELLED_NUMBER
from hglib.tasks.grading.tokens import STOP_WORDS, normalize, tokenize

MAX_CUES = 8  # only the last ones are examined, which keeps the time linear

_TAGGED = re.compile(r"<answer>(?P<content>(?:(?!</?answer>).)*+)</answer>", re.DOTALL)
_JSON_FIELD = re.compile(
    r"""["'](?:final[_ ]?)?answer["']: ?"""
    r"""(?:"(?P<string>(?:[^"\\\n]|\\.)*+)"|'(?P<python>[^'\n]*+)'|\[(?P<list>[^][]*+)\]"""
    r"|(?P<scalar>[-+.\w]++))",
    re.IGNORECASE,
)
_CUE = re.compile(
    r"""(?: \\text(?:bf)?\{ (?:final\ )? answer :?\ ?\} :?
          | (?<!wrong\ )(?<!incorrect\ )(?<!this\ ) \banswer (?:\ to\ (?:the|this|your)\ question)?
            [*_"]*+ (?: \ is\b:? (?!\ (?:not|based|correct|right|derived|obtained|found)\b) | \ ?: )
          | 答案[是为]?[:：]?
          | ^\#++\ (?:final\ )?answer$ | ^(?-i:A):
          | ^\#{4} (?= [ $-]*+[\d.,/]++\ *+$ | .*+\s*+\Z )  # GSM8K's marker, not a heading
        ) [\s*_`"]*""",
    re.IGNORECASE | re.MULTILINE | re.VERBOSE,
)
# A full stop after an initial, a title, a list index or an ordinal (8. Mai) ends no sentence.
_SENTENCE = re.compile(
    r"(?=\S)(?:\d{1,9}\. (?=\S))?"
    r"(?:\b(?:[A-Z]|Mrs?|Dr|St|Mt|Jr|Sr|vs?|Jan|Feb|Aug|Sept?|Oct|Nov|Dec)\.|\bNo\.(?= \d)"
    r"|\b\d\d?\.(?= (?:[^\WA-Z]|\w{1,12} \d{4}))|.)+?"
    r"(?:[.!?][\"”*)]{0,4}(?=\s|\Z)|[。！？]|$)",
    re.MULTILINE,
)
_LIST_OR_DISPLAY = re.compile(r"(?:(?:[-•]|\d+[.)]) .*\n*){2,}|\$\$[^$]+\$\$|\\\[(?s:.+?)\\\]")
_REMARK = re.compile(
    r"\W*+(?:I hope|hope (?:this|that)|let me know|please|feel free|if you (?:have|need|want|would)"
    r"|note\b|(?:to |let's |we can )?(?:double.)?(?:check|verify)|(?:sure|certainly)\W*+$|hello"
    r"|(?:my )?(?:confidence|certainty)(?: level| score)?\W{0,3}(?::| is\b))",
    re.IGNORECASE,
)
_JUSTIFICATION = re.compile(r",? (?:because|since)\b")
_BOOLEAN = re.compile(r"(?:yes|no|true|false)(?=[*_]*[,.!;:])", re.IGNORECASE)
_NAME_OR_WORD = re.compile(r"(?:[A-Z][\w.-]*+ )+[A-Z]\S*|\S+")
_LINKING_VERBS = {"called", "named", "known", "located", "played", "written", "sung", "won", "born"}
_BOLD = re.compile(r"\*\*(?P<content>[^*\n]*[^*\n:])\*\*(?!:)")
_ARITHMETIC = re.compile(r"[\d)] ?= ?[-$\d]|\d [-+*/×] \d|\\(?:frac|sqrt|[(\[])|\^")
_QUANTITY_CUE = re.compile(
    r"\b(?:how \w+|calculate|compute|total|average|percent\w*)\b", re.IGNORECASE
)


class StatedAnswer(NamedTuple):
    answer: Span
    statement: Span  # the marked answer, or else the sentence that contains `answer`
    scope: Span  # the marked answer, or else the whole text


def find_stated_answer(text: str, question: str, match: str = "auto") -> StatedAnswer | None:
    """Return the marked answer, else a calculation's result, else the first statement."""
    marked = find_marked_answer(text)
    scope = marked or (0, len(text))
    sentences = [sentence.span() for sentence in _SENTENCE.finditer(text, *scope)]
    sentences = [span for span in sentences if not _REMARK.match(text, *span)] or sentences
    if not sentences:
        return None
    first = next((span for span in sentences if not _is_preamble(text, span)), sentences[0])
    first = marked or _strip_markup(text, first)
    opening = text[slice(*first)]
    is_final = "=" not in opening or _is_boxed(text, first) or (marked and _is_equation(opening))
    if match == "text" or (is_final and is_formula(opening)):
        return StatedAnswer(first, first, scope)
    if match == "number" or _is_calculation(text, question):
        for sentence in [marked] if marked else reversed(sentences):
            if result := _find_result(text, sentence, question, bool(marked)):
                return StatedAnswer(result, sentence, scope)
    if match == "number":
        return None
    return StatedAnswer(marked or _strip_question_words(text, first, question), first, scope)


def find_marked_answer(text: str) -> Span | None:
    """Return the content of the last box, `<answer>` tag or JSON field, or the last cued answer."""
    delimited = [
        match.span(match.lastgroup or 0)
        for pattern in (_JSON_FIELD, _TAGGED)
        for match in pattern.finditer(text)
    ] + find_boxed_spans(text)
    cued = _find_cued_answer(text)
    spans = [cued, *delimited] if cued else delimited
    # A law quoted after the answer, as in "since \boxed{F = ma}", does not replace it.
    if delimited and re.search(r"=[^\d=]++$", text[slice(*delimited[-1])]):
        earlier = [(start, end) for start, end in spans if end < delimited[-1][0]]
        spans = [span for span in earlier if re.search(r"\d", text[slice(*span)])] or spans
    return _strip_markup(text, spans[-1]) if spans else None


def _find_cued_answer(text: str) -> Span | None:
    """Return the sentence or list after the last cue, such as "Answer:"."""
    for cue in reversed(deque(_CUE.finditer(text), MAX_CUES)):
        line_start = text.rfind("\n", 0, cue.start()) + 1
        *_, prefix = _SENTENCE.finditer(text, line_start, cue.start() + 1)
        answer = _LIST_OR_DISPLAY.match(text, cue.end()) or _SENTENCE.match(text, cue.end())
        if not answer or (":" not in cue[0] and _REMARK.match(prefix[0])):
            continue  # "I hope the answer is helpful"
        if re.match(r"[A-Z]\w* \w", answer[0]) and _ARITHMETIC.search(text, answer.end()):
            continue  # the cue introduces a worked solution
        justification = _JUSTIFICATION.search(text, *answer.span())
        return answer.start(), justification.start() if justification else answer.end()
    return None


def _is_boxed(text: str, span: Span) -> bool:
    return text[: span[0]].rstrip().endswith(("{", ">"))


def _is_equation(formula: str) -> bool:
    """Distinguish 3x - y = 0 from a calculation, 8 + 9 = 17, and from an assignment, x = 5."""
    left_side = re.sub(r"\\[a-zA-Z]+| x (?=\d)", " ", formula.partition("=")[0])
    return bool(re.search(r"[a-zA-Z]", left_side) and re.search(r"[-+^]", left_side))


def _strip_markup(text: str, span: Span) -> Span:
    """Shrink `span` to exclude whitespace, emphasis, math delimiters and a final full stop."""
    original = text[slice(*span)]
    inner = original.lstrip(' \n*_`"“').rstrip(' \t\r\n.。*_`"”')
    inner = re.sub(r"(?s)\A\$++([^$]++)\$++\Z|\A\\[(\[](.+)\\[)\]]\Z", r"\1\2", inner).strip()
    start = span[0] + original.index(inner)
    return start, start + len(inner)


def _is_preamble(text: str, sentence: Span) -> bool:
    content = text[slice(*sentence)]
    return content.startswith("#") or content.rstrip("* \r").endswith(":")


def _is_calculation(text: str, question: str) -> bool:
    is_word_problem = _QUANTITY_CUE.search(question) and len(re.findall(NUMBER, question)) > 1
    return bool(is_word_problem or _ARITHMETIC.search(text) or _ARITHMETIC.search(question))


def _find_result(text: str, sentence: Span, question: str, is_marked: bool) -> Span | None:
    """Return a sentence's value that is bold, follows "=", or is not in the question."""
    bold = [match.span("content") for match in _BOLD.finditer(text, *sentence)]
    for start, end in [*reversed(bold), sentence]:
        values = find_formula_spans(text, start, end)
        if equations := [span for span in values if "=" in text[slice(*span)]]:
            start, end = equations[-1]
            return _strip_markup(text, (text.rindex("=", start, end) + 1, end))
        if is_marked and values:
            return values[0]
        spelled = [
            match.span()
            for match in SPELLED_NUMBER.finditer(text, start, end)
            if match[0].lower() not in ("one", "first", "second", "third")
        ]
        for spans in (values, spelled):
            if new := [s for s in spans if normalize(text[slice(*s)]) not in tokenize(question)]:
                return new[-1]
        if values:
            return values[-1]
    return None


def _strip_question_words(text: str, sentence: Span, question: str) -> Span:
    """Shrink `sentence` to exclude leading and trailing stop words and words of the question."""
    if boolean := _BOOLEAN.match(text, *sentence):
        return boolean.span()
    if (bold := _BOLD.search(text, *sentence)) and bold["content"] not in question:
        sentence = bold.span("content")
    known = STOP_WORDS | _LINKING_VERBS | set(normalize(question).split())
    chunks = _NAME_OR_WORD.finditer(text, *sentence)
    new = [chunk for chunk in chunks if not known.issuperset(normalize(chunk[0]).split())]
    return _strip_markup(text, (new[0].start(), new[-1].end())) if new else sentence
