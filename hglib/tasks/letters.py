"""Which option a response chooses."""

import re
from collections.abc import Sequence
from string import ascii_uppercase
from typing import NamedTuple

from hglib.tasks.reasoning import find_answer_bounds

# Markup that may stand between a cue and its letter: brackets, emphasis, LaTeX, tags.
_OPEN = r"(?:[\s*_`$\"'“‘(\[{（【:：]|\\[(\[]|\\[a-z]+\{|<\w+>|(?i:option|choice|letter)\b){0,24}"
_CLOSE = r"(?:[*_`$\"'”’)\]}）】]|\\[)\]]|</\w+>){0,12}"
_LETTER = r"(?P<letter>[A-Za-z])(?![A-Za-z0-9]|['’.\-/+][A-Za-z0-9]|\+)"
_IS = (
    r"(?:is|(?:would|should|must|will|seems\ to|appears\ to)\ be)"
    r"(?:,?\ (?:therefore|thus|then|clearly|(?:most\ )?likely|probably),?)?"
)
_ANSWER = r"(?:answer|antwort|réponse|respuesta|resposta|risposta|ответ)"
# From the most explicit form to the least; the first form that occurs decides.
_FORMS = [
    re.compile(form, re.VERBOSE)
    for form in (
        rf"""(?: (?i: (?<!incorrect\ )(?<!wrong\ ) \b{_ANSWER}
                      (?:\ (?:here|to\ (?:this|the|your)\ question))?
                      [*_"]{{0,3}} (?:\ {_IS}|\ ?[:：=]|\ [-–—])
                    | \b(?:correct|best|right)\ (?:option|choice|letter)[*_]{{0,3}}(?:\ {_IS}|:) )
                 | 答案[是为]? | [故应]选 | 正解は | 答えは | 정답은?
                 | \\boxed\{{ | <(?:answer|xml)> ) {_OPEN} {_LETTER}""",
        rf"\A {_OPEN} {_LETTER} (?= {_CLOSE} [ \t]* (?:[\r\n.:,–—-]|\Z) | [)\]）*] | \ because\b )",
        rf"""(?: \A\s*(?i:it['’]s|it\ is) | \bI(?:\ would|['’]d)?\ (?:choose|pick|select|go\ with)
               | \b(?:which|closest)\ is(?=\ \([A-Z]\)\.?\s*\Z) )
             \  {_OPEN} {_LETTER}""",
        rf"""(?<![\w'’]) (?<!\ or\ ) (?<!\ and\ ) (?<!\ nor\ ) (?P<letter>[A-Z]) {_CLOSE}
             \ is\ (?:the\ )?(?:correct|right|best)(?:\ answer|\ option|\ choice)?
             \s*(?:[.,!]|\Z)""",
    )
]
_STANDALONE_LETTER = re.compile(
    rf"^(?=\S){_OPEN}(?P<letter>[A-Z]){_CLOSE}(?: is correct| is the (?:correct )?answer)?\.?\s*$",
    re.MULTILINE,
)
_FORMULA_CONTINUATION = re.compile(r" *(?:[=^_<>≈]|\\(?:approx|cdot|propto|times))")
_ALTERNATIVE = re.compile(
    rf"{_CLOSE} *(?:,? *(?:or|and|&)|[,/]) *[(\[*]*(?P<other>[A-Z])"
    r"(?=[)\]*]*(?: *[,.;\n]| *\Z| or | and )|\))"
)
_SENTENCE_CONTINUATION = re.compile(r" +(?!because\b|since\b|as\b|is\b|and\b|or\b|which\b)[\w\"']")
_LISTED = re.compile(r"^[ \t*(-]*([A-Z])[).:]", re.MULTILINE)
_LETTER_LIST = re.compile(
    rf"""(?: (?i: \b{_ANSWER}s? [*_"]{{0,3}} (?:\ (?:is|are)|\ ?[:：=]) ) | \\boxed\{{ | ^ ) {_OPEN}
         (?P<letters> [A-Z]
             (?: {_CLOSE} (?:,?\ and\ |\ ?[,&/]\ ?|\ ?) [(*"']{{0,2}} [A-Z] ){{1,25}} )
         {_CLOSE} \ ? (?:[.\r]|$)""",
    re.VERBOSE | re.MULTILINE,
)


class Choice(NamedTuple):
    letter: str
    span: tuple[int, int]


def parse_choice(text: str, options: Sequence[str], *, cut: bool = False) -> Choice | None:
    """Return the option that `text` gives as its final answer, or None: it never guesses.

    Args:
        text: A response. Its reasoning, and any question that follows the answer, are ignored.
        options: The options' texts; the first is A.
        cut: Whether the token limit ended it, so that a last lone "A" may begin a sentence.

    >>> parse_choice("A digest cannot be reversed, so the answer is C.", ["w", "x", "y", "z"])
    Choice(letter='C', span=(46, 47))
    """
    bounds = find_answer_bounds(text)
    if bounds is None:
        return None
    start, letters = bounds[0], ascii_uppercase[: len(options)]
    text = text[slice(*bounds)]
    standalone = [
        match for match in _STANDALONE_LETTER.finditer(text) if match["letter"] in letters
    ]
    # A letter alone on the last line is the final answer, unless it ends a list of them.
    if (
        len({match["letter"] for match in standalone}) == 1
        and standalone[-1].end() == len(text)
        and not cut
    ):
        begin, end = standalone[-1].span("letter")
        return Choice(text[begin:end], (start + begin, start + end))
    for form in _FORMS:
        matches = [match for match in form.finditer(text) if _is_option_letter(match, text)]
        if not matches:
            continue
        letter, (begin, end) = matches[-1]["letter"].upper(), matches[-1].span("letter")
        hedge = _ALTERNATIVE.match(text, end)
        if letter not in letters or (hedge and hedge["other"] in letters):
            return None
        if form is not _FORMS[0] and len({match["letter"] for match in matches}) > 1:
            return None
        if letter == "A" and _LISTED.findall(text[begin:])[:2] == ["A", "B"]:
            return None  # it recites the options
        return Choice(letter, (start + begin, start + end))
    return None


def parse_multiple_choices(text: str, options: Sequence[str], *, cut: bool) -> Choice | None:
    """Like `parse_choice`, but a list such as "A and C" gives its sorted letters, "AC"."""
    single = parse_choice(text, options, cut=cut)
    for match in reversed(list(_LETTER_LIST.finditer(text))):
        letters = sorted(set(re.findall("[A-Z]", match["letters"])))
        is_final = not single or single.span[0] < match.end()
        if is_final and letters[-1] in ascii_uppercase[: len(options)]:
            return Choice("".join(letters), match.span("letters"))
    return single


def _is_option_letter(match: re.Match[str], text: str) -> bool:
    """Distinguish an option's letter from the words "a" and "I", and from a variable."""
    letter, end = match["letter"], match.end("letter")
    if "\\boxed" in match[0] and _FORMULA_CONTINUATION.match(text, end):
        return False
    if letter.islower():
        return re.compile(rf"\)|{_CLOSE}\.?[ \t]*(?:[\r\n]|\Z)").match(text, end) is not None
    return letter not in "AI" or not _SENTENCE_CONTINUATION.match(text, end)
