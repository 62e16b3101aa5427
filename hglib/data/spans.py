"""Parsing of span annotations, given as character offsets or as quotes."""

from collections.abc import Mapping
from numbers import Real
from typing import Any, NamedTuple

from hglib.data.cells import as_verbatim_text, is_blank, parse_literal
from hglib.errors import InputError

Span = tuple[int, int]


class MarkedSpans(NamedTuple):
    spans: list[Span]
    absent: int = 0  # quotes that are not in the response
    repeated: int = 0  # quotes that occur more than once, so that their offset is ambiguous

    @property
    def all_located(self) -> bool:
        return not (self.absent or self.repeated)


def parse_spans(cell: Any, response: str) -> MarkedSpans:
    """Parse a cell of spans. A quote is located only if it occurs exactly once in `response`."""
    spans, absent, repeated = [], 0, 0
    for mark in _as_span_list(cell, response):
        if isinstance(mark, Mapping) and "text" in mark and "start" not in mark:
            mark = mark["text"]
        if not isinstance(mark, str):
            spans.append(_parse_offsets(parse_literal(mark), response))
            continue
        quote = as_verbatim_text(mark).strip()
        start = response.find(quote)
        if start < 0:
            absent += 1
        elif response.rfind(quote) != start:
            repeated += 1
        else:
            spans.append((start, start + len(quote)))
    return MarkedSpans(
        sorted({(start, end) for start, end in spans if start < end}), absent, repeated
    )


def _as_span_list(cell: Any, response: str) -> list[Any]:
    marks = parse_literal(cell)
    if isinstance(marks, str) and marks.startswith("[") and marks not in response:
        raise InputError(f"cannot read {marks!r} as a list; write it as in [[0, 4], [9, 12]]")
    is_single_pair = isinstance(marks, list) and marks and isinstance(marks[0], Real)
    if is_single_pair or not isinstance(marks, list):
        marks = [marks]
    return [mark for mark in marks if isinstance(mark, list) or not is_blank(mark)]


def _parse_offsets(mark: Any, response: str) -> Span:
    fields = mark if isinstance(mark, Mapping) else {}
    if "prob" in fields:
        raise InputError("these spans have probabilities; give only those that count as marked")
    pair: Any = [fields.get("start"), fields.get("end")] if fields else mark
    is_pair = isinstance(pair, list) and len(pair) == 2
    if not is_pair or not all(
        isinstance(offset, Real) and float(offset).is_integer() for offset in pair
    ):
        raise InputError(f"expected [start, end], an object with those, or a quote, not {mark!r}")
    start, end = map(int, pair)
    if not 0 <= start <= end <= len(response):
        raise InputError(f"[{start}, {end}] is not a span of its {len(response)} characters")
    if (
        fields.get("text") is not None
        and str(fields["text"]).strip() != response[start:end].strip()
    ):
        raise InputError(
            f"[{start}, {end}] spells {response[start:end]!r}, not {fields['text']!r}; offsets "
            "count characters from 0, and leave out the end"
        )
    return start, end
