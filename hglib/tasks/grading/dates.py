"""Date keys, compared field by field. Month names come from the Unicode CLDR, through Babel."""

import re
from difflib import get_close_matches
from functools import cache, lru_cache
from typing import NamedTuple

lazy from babel.dates import get_month_names

from hglib.tasks.grading.evidence import Evidence, Response
from hglib.tasks.grading.tokens import normalize, tokenize

_LANGUAGES = "en bg ca cs da de el es et fi fr he hi hu id it nb nl pl pt ro ru sk sl sv tr uk"
_CONNECTORS = ("of", "de", "del")
_YEAR_FIRST = re.compile(r"(?<!\d)(\d{4})(?:[-/.]|[年년] ?)(\d\d?)(?:[-/.]|[月월] ?)(\d\d?)(?!\d)")
_DAY = r"1[3-9]|[23]\d"  # 11/12/1972 is ambiguous, so slashes need a day that is no month
_DAY_FIRST = re.compile(rf"(?<![\d.])(\d\d?(?=\.)|{_DAY})[./] ?(\d\d?)[./] ?(\d{{4}})(?!\d)")
_MONTH_FIRST = re.compile(rf"(?<!\d)(\d\d?)/({_DAY})/(\d{{4}})(?!\d)")
_ENGLISH_MONTHS = (
    "january february march april may june july august september october november december"
)
_ENGLISH = frozendict({
    name[:length]: month
    for month, name in enumerate(_ENGLISH_MONTHS.split(), start=1)
    for length in (3, 4, 9)
})  # fmt: skip
_MAX_KEY_TOKENS = 6

Months = frozendict[str, int]


class Date(NamedTuple):
    year: int | None
    month: int | None
    day: int | None


@cache
def _load_months(language: str) -> Months:
    """Return the month names of a language, in both grammatical forms, and the English ones."""
    names = {
        normalize(name).split()[-1]: month
        for context in ("format", "stand-alone")
        for month, name in get_month_names("wide", context, language).items()
    }
    return frozendict({**_ENGLISH, **names})


@lru_cache(maxsize=512)
def find_key_months(key: str) -> Months | None:
    """Return the month names of the key's language if the key is one date, else None."""
    tokens = normalize(key).split()
    if len(tokens) > _MAX_KEY_TOKENS or not any(map(str.isdecimal, tokens)):
        return None
    if _YEAR_FIRST.search(_put_year_first(key)):  # a numeric date has no language
        vocabularies = list(map(_load_months, _LANGUAGES.split()))
    else:
        languages = _LANGUAGES.split() if _ENGLISH.keys().isdisjoint(tokens) else ["en"]
        vocabularies = [m for m in map(_load_months, languages) if not m.keys().isdisjoint(tokens)]
    months = frozendict({name: month for names in vocabularies for name, month in names.items()})
    dates = _find_dates(key, months)
    return months if len(dates) == 1 and dates[0].month else None


def _put_year_first(text: str) -> str:
    return _MONTH_FIRST.sub(r"\3-\1-\2", _DAY_FIRST.sub(r"\3-\2-\1", text))


def _find_dates(text: str, months: Months) -> list[Date]:
    """Return the dates in `text`, in order. A bare year is a date without month and day."""
    names = {month: name for name, month in _ENGLISH.items()}
    text = _put_year_first(text)
    text = _YEAR_FIRST.sub(lambda ymd: f" {ymd[3]} {names.get(int(ymd[2]), '')} {ymd[1]} ", text)
    tokens = [token.casefold() for token in tokenize(text) if token not in _CONNECTORS]
    numbers = [int(token) if token.isdecimal() and len(token) < 5 else 0 for token in tokens]
    numbers += [0, 0]  # also the predecessor of index 0
    dates, consumed = [], -1
    for index, token in enumerate(tokens):
        before, after = numbers[index - 1], numbers[index + 1]
        years = [i for i in (index + 1, index + 2) if numbers[i] > 31]
        if (before or after or years) and (month := _match_month(token, months)):
            day = next((number for number in (before, after) if 0 < number <= 31), None)
            dates.append(Date(numbers[years[0]] if years else None, month, day))
            consumed = years[0] if years else index
        elif numbers[index] > 99 and index > consumed:
            dates.append(Date(numbers[index], None, None))
    return dates


@lru_cache(maxsize=4096)
def _match_month(token: str, months: Months) -> int | None:
    """Outside English, accept an inflected name, such as Czech "květnu" for "května"."""
    if token in months:
        return months[token]
    candidates = [name for name in months if name not in _ENGLISH and name[:3] == token[:3]]
    matches = get_close_matches(token, candidates, n=1, cutoff=0.75)
    return months[matches[0]] if matches else None


def grade_date(key: str, response: Response) -> Evidence:
    months = find_key_months(key) or _ENGLISH
    [expected] = _find_dates(key, months)
    question_dates = set(_find_dates(response.question, months)) - {expected}

    def compare_candidates(text: str) -> list[Evidence]:
        dates = [date for date in _find_dates(text, months) if date not in question_dates]
        return [_compare_dates(expected, date) for date in dates]

    stated, elsewhere = compare_candidates(response.statement), compare_candidates(response.scope)
    if Evidence.MATCH in stated:
        return Evidence.MATCH
    if Evidence.MATCH in elsewhere:
        return Evidence.PROBABLE
    return max(elsewhere, default=Evidence.NONE)


def _compare_dates(expected: Date, stated: Date) -> Evidence:
    pairs = [pair for pair in zip(expected, stated, strict=True) if pair[0] is not None]
    if all(key_field == field for key_field, field in pairs):
        return Evidence.MATCH
    if all(field in (key_field, None) for key_field, field in pairs):
        return Evidence.PARTIAL
    return Evidence.MISMATCH
