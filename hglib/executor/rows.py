"""From a response to its shard row and its states.

A mention is a span of a response that the parser found. Each has its own tokens and, at every
position, its own states.
"""

from collections.abc import Iterator, Sequence
from itertools import repeat

import numpy as np

from hglib.config.generation import GenerationConfig
from hglib.executor.passes import ModelPass, Parser, get_backend
from hglib.executor.shards import SCHEMA, TOO_LONG, Row, States
from hglib.extract import Request, Response

TOO_LONG_ROW: Row = {name: [] for name in SCHEMA.names}
TOO_LONG_ROW |= {"prefix": "", "text": "", "cut": False, "excluded": TOO_LONG}


def generate_rows(
    model_pass: ModelPass, requests: Sequence[Request]
) -> Iterator[tuple[Row, Response | None]]:
    """Run the model, and yield each response with its row; None if it exceeds the context."""
    settings = model_pass.settings
    results = get_backend(settings).generate_responses(settings, requests, model_pass.watch)
    for request, responses in zip(requests, results, strict=True):
        too_long = repeat(None, len(request.get_sample_indices(settings)))
        for response in responses or too_long:
            row = build_row(response, request, model_pass.parse) if response else TOO_LONG_ROW
            yield row, response


def build_row(response: Response, request: Request, parse: Parser) -> Row:
    text = response.prefix + "".join(response.pieces)
    parsed = parse(text, request.context, response.cut)
    starts, ends = _compute_token_offsets(response, len(text))
    mentions_are_records = "record_unit" in request.context
    is_unused = np.ones(len(starts), dtype=bool)
    answers, spans, positions = [], [], []
    for answer, (start, end) in [] if isinstance(parsed, str) else parsed:
        tokens = np.arange(ends.searchsorted(start, side="right"), starts.searchsorted(end))
        if not mentions_are_records:  # a record's mean counts no token twice
            tokens = tokens[is_unused[tokens]]
        if tokens.size:  # otherwise the mention is in the prefix, which the model did not generate
            is_unused[tokens] = False
            answers.append(answer)
            spans.append([start, end])
            positions.append(tokens.tolist())
    first_tokens = [tokens[0] for tokens in (positions if mentions_are_records else positions[:1])]
    return {
        "prefix": response.prefix,
        "text": text,
        "cut": response.cut,
        "excluded": "" if answers else parsed if isinstance(parsed, str) else "no answer",
        "prompt_token_ids": response.prompt_token_ids,
        "response_token_ids": response.token_ids,
        "token_logprobs": response.logprobs,
        "token_entropies": response.entropies,
        "token_ranks": response.ranks,
        "answers": answers,
        "mention_spans": spans,
        "mention_positions": positions,
        "watched_logprobs": response.watched[positions[0][0]] if positions else [],
        "top_logprobs": response.top_logprobs[first_tokens].ravel(),
    }


def _compute_token_offsets(response: Response, text_length: int) -> tuple[np.ndarray, np.ndarray]:
    """Return each token's start and end in the text."""
    lengths = np.array([len(piece) for piece in response.pieces], dtype=int)
    starts = len(response.prefix) + lengths.cumsum() - lengths
    # A partial character decodes to nothing, and ends with the token that completes it.
    decoded_ends = np.append((starts + lengths)[lengths > 0], text_length + 1)
    return starts, decoded_ends[decoded_ends.searchsorted(starts, side="right")]


def pool_states(response: Response, row: Row, settings: GenerationConfig) -> States:
    mentions = row["mention_positions"]
    if not mentions:
        return {}
    pooled = {
        "answer": [response.states[tokens].mean(axis=0) for tokens in mentions],
        "prompt": [response.prompt_states] * len(mentions),
        "last": [response.states[-1]] * len(mentions),
        "answer_last": [response.states[tokens[-1]] for tokens in mentions],
        "mean": [response.states.mean(axis=0)] * len(mentions),
    }
    return {position: np.array(pooled[position], np.float32) for position in settings.positions}


def reparse_row(row: Row, request: Request, parse: Parser) -> Row | None:
    """Return the current parser's fields for a stored row, or None if they need new states."""
    if row["excluded"] == TOO_LONG:
        return {"excluded": TOO_LONG, "answers": []}
    parsed = parse(row["text"], request.context, row["cut"])
    if isinstance(parsed, str):
        return {"excluded": parsed, "answers": []}
    generated = [(answer, span) for answer, span in parsed if span[1] > len(row["prefix"])]
    if not generated:
        return {"excluded": "no answer", "answers": []}
    if [list(span) for _, span in generated] != row["mention_spans"]:
        return None
    return {"excluded": "", "answers": [answer for answer, _ in generated]}
