"""The per-token values of a response: statistics of the logits, and states."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from hglib.errors import HglibError
from hglib.extract import TOP_LOGPROB_COUNT

NO_TOKEN = -1  # padding, and the next token of a finished response
MAX_LOGIT_COUNT = 1 << 26  # in memory at once during a replay
CPU_LOGIT_COUNT = 1 << 19  # reduced at once on a CPU; more would not fit its cache
NOT_FINITE_MESSAGE = (
    "the model produced a logit or state that is not finite. "
    'Use dtype = "bfloat16" or "float32", or float32_tail = true.'
)


class Trace(NamedTuple):
    """The fields of `Response` that have one row per token."""

    token_ids: Tensor
    logprobs: Tensor
    entropies: Tensor
    ranks: Tensor
    watched: Tensor
    top_logprobs: Tensor
    states: Tensor


def pad_token_ids(rows: Sequence[Sequence[int]], extra_width: int = 0) -> Tensor:
    width = max(map(len, rows), default=1) + extra_width
    padded_rows = [[*row, *[NO_TOKEN] * (width - len(row))] for row in rows]
    return torch.tensor(padded_rows, dtype=torch.long).view(len(rows), width)


def get_chunk_size(logits: Tensor) -> int:
    """Return the number of rows of `logits` to pass to `compute_trace` at once."""
    return max(1, (CPU_LOGIT_COUNT if logits.is_cpu else MAX_LOGIT_COUNT) // logits.shape[1])


def compute_trace(tokens: Tensor, logits: Tensor, watched_ids: Tensor, states: Tensor) -> Trace:
    """`logits` predict `tokens`. `watched_ids` has each watched word's token ids, padded."""
    logprobs = logits.log_softmax(dim=1, dtype=torch.float32)
    chosen = logprobs.gather(1, tokens[:, None])
    watched = logprobs[:, watched_ids].masked_fill(watched_ids == NO_TOKEN, -torch.inf)
    top_logprobs = logprobs.topk(TOP_LOGPROB_COUNT, dim=1).values
    entropies = -logprobs.clamp_(min=-1e30).exp().mul_(logprobs).sum(dim=1)
    ranks = logprobs.gt_(chosen).sum(dim=1).long() + 1  # in place, since summing booleans is slow
    return Trace(tokens, chosen[:, 0], entropies, ranks, watched.logsumexp(2), top_logprobs, states)


def concatenate_traces(traces: Sequence[Trace]) -> Trace:
    return Trace(*map(torch.cat, zip(*traces, strict=True)))


def check_finite(*tensors: Tensor) -> None:
    if not all(tensor.isfinite().all() for tensor in tensors):
        raise HglibError(NOT_FINITE_MESSAGE)


def split_trace(trace: Trace, lengths: Sequence[int]) -> list[Trace]:
    """Copy `trace` to the host, and split it into one trace per response."""
    check_finite(trace.states, trace.logprobs)
    columns = [column.cpu().split(lengths) for column in trace]
    return [Trace(*values) for values in zip(*columns, strict=True)]
