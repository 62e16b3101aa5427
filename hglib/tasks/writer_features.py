"""B4's token features from the log-probabilities that came with supplied responses."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import entr, softmax

from hglib.data.spans import Span

_TOKENIZER_WHITESPACE = str.maketrans("Ġ▁Ċ", "  \n")


def has_writer_logprobs(table: pd.DataFrame) -> bool:
    return "writer_logprobs" in table


def compute_writer_features(records: pd.DataFrame) -> pd.DataFrame:
    """Return a row a record. A feature that a record's log lacks is 0, with an indicator."""
    rows: dict[Any, dict[str, float]] = {}
    for _, parts in records.groupby(["id", "sample"], sort=False):
        rows.update(_compute_response_features(parts))
    features = pd.DataFrame([rows[index] for index in records.index], dtype=float)
    for name in features.columns.intersection(["mean_logprob", "answer_margin"]):
        if features[name].isna().any():
            features[f"has_{name}"] = features[name].notna()
    return features.fillna(0)


def _compute_response_features(parts: pd.DataFrame) -> Iterator[tuple[Any, dict[str, float]]]:
    """Yield the index and the features of each record of one response."""
    first = parts.iloc[0]
    logprobs = np.asarray(first["writer_logprobs"], dtype=float)
    if not len(logprobs):
        yield from ((index, {"mean_logprob": np.nan}) for index in parts.index)
        return
    text = first.get("response", first["text"])  # a part's `text` is not the whole response
    tokens = [token.translate(_TOKENIZER_WHITESPACE) for token in first.get("writer_tokens", ())]
    writer_text, token_ends = "".join(tokens), np.cumsum([len(token) for token in tokens])
    offset = writer_text.find(text)
    tops = [np.asarray(top, dtype=float) for top in first.get("writer_top_logprobs", ())]
    margins = np.array([top[0] - top[1] if len(top) > 1 else 0.0 for top in tops])
    entropies = np.array([entr(softmax(top)).sum() if len(top) else 0.0 for top in tops])
    response_features = {
        "mean_logprob": logprobs.mean(),
        "min_logprob": logprobs.min(),
        "sum_logprob": logprobs.sum(),
        "tokens": len(logprobs),
    }
    for index, spans in parts["mention_spans"].items():
        start, end = spans[0]
        span = (start + offset, end + offset) if offset >= 0 else None
        answer = slice(None)
        if span := span or _find_span_from_end(text, (start, end), writer_text):
            first_token, last_token = token_ends.searchsorted([span[0], span[1] - 1], "right")
            answer = slice(first_token, last_token + 1)
        features = {
            "answer_logprob": logprobs[answer].mean(),
            "answer_min_logprob": logprobs[answer].min(),
            "answer_first_logprob": logprobs[answer][0],
            "answer_tokens": len(logprobs[answer]),
        }
        if tops:
            features["answer_margin"] = margins[answer].min()
            features["answer_entropy"] = entropies[answer].mean()
        yield index, features | response_features


def _find_span_from_end(text: str, span: Span, writer_text: str) -> Span | None:
    """Locate `text[span]` by its occurrence count from the end: reasoning marks may differ."""
    answer = text[slice(*span)]
    count = text.count(answer, span[0])
    pieces = writer_text.rsplit(answer, count) if answer else []
    return (len(pieces[0]), len(pieces[0]) + len(answer)) if len(pieces) > count else None
