"""Parsing of the token log-probabilities that the writer of a response reported."""

import math
from collections.abc import Mapping
from numbers import Real
from typing import Any, NamedTuple

from hglib.data.cells import as_verbatim_text, is_blank, parse_literal
from hglib.errors import InputError

MIN_LOGPROB = -100.0  # APIs report negligible probabilities as -9999 or -inf


class WriterLogprobs(NamedTuple):
    """One entry a token. A field that the log lacks is empty."""

    writer_logprobs: list[float]
    writer_tokens: list[str]
    writer_top_logprobs: list[list[float]]  # of the likeliest alternatives, in descending order


def parse_logprobs(cell: Any, token_ids: Any = None) -> WriterLogprobs:
    """Parse numbers, or the log-probability objects of OpenAI's APIs or of vLLM.

    vLLM maps each position's candidate ids to their scores; `token_ids` selects the sampled one.
    """
    value = [] if is_blank(cell) else parse_literal(cell)
    try:
        if isinstance(value, Mapping) and value.get("token_logprobs") is not None:  # completions
            fields = [value["token_logprobs"], value.get("tokens"), value.get("top_logprobs")]
            return _build_logprobs(*(parse_literal(field) or [] for field in fields))
        if isinstance(value, Mapping):  # chat completions
            value = parse_literal(value["content"]) or []
        entries = value if isinstance(value, list) else [value]
        if not any(isinstance(entry, Mapping) for entry in entries):
            return _build_logprobs(entries, [], [])
        if "logprob" in entries[0]:
            tops = [entry.get("top_logprobs") for entry in entries]
        else:
            tops = entries
            entries = list(map(_get_sampled, tops, _pad_ids(token_ids, len(tops)), strict=True))
        tokens = [entry.get("token", entry.get("decoded_token")) for entry in entries]
        return _build_logprobs([entry["logprob"] for entry in entries], tokens, tops)
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise InputError(f"the log-probabilities have an unknown layout: {error!r}") from None


def _pad_ids(token_ids: Any, token_count: int) -> list[Any]:
    return [None] * token_count if is_blank(token_ids) else parse_literal(token_ids)


def _get_sampled(candidates: Mapping[Any, Any], token_id: int | None) -> Mapping[str, Any]:
    by_id = {int(key): entry for key, entry in candidates.items()}
    entry = next(iter(by_id.values())) if token_id is None else by_id[token_id]  # it comes first
    return entry if isinstance(entry, Mapping) else {"logprob": entry}


def _build_logprobs(logprobs: list[Any], tokens: list[Any], tops: list[Any]) -> WriterLogprobs:
    has_tokens = len(tokens) == len(logprobs) and all(isinstance(token, str) for token in tokens)
    top_logprobs = [_parse_alternatives(top) for top in tops]
    return WriterLogprobs(
        [_as_logprob(value) for value in logprobs],
        [as_verbatim_text(token) for token in tokens] if has_tokens else [],
        top_logprobs if len(tops) == len(logprobs) and any(top_logprobs) else [],
    )


def _parse_alternatives(top: Any) -> list[float]:
    entries = top.values() if isinstance(top, Mapping) else parse_literal(top) or []
    values = [entry["logprob"] if isinstance(entry, Mapping) else entry for entry in entries]
    return sorted((_as_logprob(value) for value in values if value is not None), reverse=True)


def _as_logprob(value: Any) -> float:
    number = float(value) if isinstance(value, Real | str) else math.nan
    if not number <= 1e-3:  # also rejects NaN; servers round slightly above 0
        raise InputError(f"a log-probability must be a number that is at most 0, not {value!r}")
    return min(max(number, MIN_LOGPROB), 0.0)
