"""Replay of whole sequences without a cache or mask, which is faster for long responses."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import partial
from threading import get_ident
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import torch
from torch import Tensor

from hglib.extract import AttentionSummary, traces
from hglib.extract.attention_features import SUMMARIZED_ATTENTION, summarize_attention
from hglib.extract.batch import split_into_chunks
from hglib.extract.kernels import use_attention
from hglib.extract.model import Model, record_states
from hglib.threads import map_on_threads

CPU_HEAD_ROW_COUNT = 256  # larger logit arrays are mapped anew on each allocation, which is slow

TokenPair = tuple[list[int], list[int]]  # a prompt and one response

_is_head_final: WeakKeyDictionary[Model, bool] = WeakKeyDictionary()


class SequenceStates(NamedTuple):
    head_inputs: Tensor  # one row predicts each response token
    response_states: Tensor
    prompt_states: Tensor
    attention: AttentionSummary | None


class ResponseOutput(NamedTuple):
    trace: traces.Trace
    prompt_states: Tensor  # at the prompt's last token
    attention: AttentionSummary | None = None


def replay(
    model: Model,
    sequences: Sequence[TokenPair],
    layer_indices: Sequence[int],
    watched_ids: list[list[int]],
    *,
    with_attention: bool = False,
) -> list[ResponseOutput]:
    outputs = _compute_states(model, sequences, layer_indices, with_attention)
    head_inputs = torch.cat([output.head_inputs for output in outputs])
    states = torch.cat([output.response_states for output in outputs])
    prompt_states = torch.stack([output.prompt_states for output in outputs])

    token_ids = [token for _, response in sequences for token in response]
    tokens = torch.tensor(token_ids, dtype=torch.long, device=model.device)
    padded_watched_ids = traces.pad_token_ids(watched_ids).to(model.device)
    chunks, start = [], 0
    for logits in _iterate_logits(model, head_inputs):
        rows = slice(start, start + len(logits))
        chunks.append(traces.compute_trace(tokens[rows], logits, padded_watched_ids, states[rows]))
        start = rows.stop
    traces.check_finite(prompt_states)
    lengths = [len(response) for _, response in sequences]
    response_traces = traces.split_trace(traces.concatenate_traces(chunks), lengths)
    attentions = [output.attention for output in outputs]
    return list(map(ResponseOutput, response_traces, prompt_states.cpu(), attentions, strict=True))


def _compute_states(
    model: Model, sequences: Sequence[TokenPair], layer_indices: Sequence[int], with_attention: bool
) -> list[SequenceStates]:
    lengths = [len(prompt) + len(response) for prompt, response in sequences]
    order = sorted(range(len(sequences)), key=lambda index: -lengths[index])
    chunks = [order[chunk] for chunk in split_into_chunks(sorted(lengths)[::-1], model.device)]
    outputs: dict[int, SequenceStates] = {}

    @torch.inference_mode()
    def run_chunk(indices: list[int]) -> None:
        # Causal attention never reads right padding, so it needs no mask.
        rows = [sequences[index][0] + sequences[index][1] for index in indices]
        tokens = traces.pad_token_ids(rows).to(model.device)
        run_forward = partial(model.network, input_ids=tokens.clamp(min=0), use_cache=False)
        starts = [len(sequences[index][0]) for index in indices]
        attentions: Sequence[AttentionSummary | None] = [None] * len(indices)
        if with_attention:
            attentions = summarize_attention(model, run_forward, tokens, starts)
        else:
            run_forward()
        for index, start, inputs, states, attention in zip(
            indices, starts, get_inputs(), get_states(tokens), attentions, strict=True
        ):
            end = lengths[index]
            outputs[index] = SequenceStates(
                inputs[start - 1 : end - 1], states[start:end], states[start - 1], attention
            )

    # More workers than this would idle while the longest sequence finishes.
    max_workers = sum(lengths) // max(lengths) if _is_thread_safe(model) else 1
    with (
        record_states(model, layer_indices, slice(None)) as get_states,
        _intercept_head_inputs(model) as get_inputs,
        use_attention(model.network, SUMMARIZED_ATTENTION) if with_attention else nullcontext(),
    ):
        map_on_threads(run_chunk, chunks, len(chunks), "texts", max_workers)
    return [outputs[index] for index in range(len(sequences))]


def _is_thread_safe(model: Model) -> bool:
    """User hooks, unusual layers and quantised weights may keep state between calls."""
    is_quantised = getattr(model.network, "is_quantized", False)
    return model.device.type == "cpu" and model.max_packed_length > 0 and not is_quantised


@contextmanager
def _intercept_head_inputs(model: Model) -> Iterator[Callable[[], Tensor]]:
    """Pass only one token to the output head, since all logits would not fit in memory.

    Yields a function that returns the head's full input in the calling thread's last pass.
    """
    inputs_by_thread = {}

    def store_input(_: Any, inputs: tuple[Tensor]) -> Tensor:
        inputs_by_thread[get_ident()] = inputs[0]
        return inputs[0][:1, :1]

    with model.network.get_output_embeddings().register_forward_pre_hook(store_input):
        yield lambda: inputs_by_thread.pop(get_ident()).to(model.device)


def _iterate_logits(model: Model, head_inputs: Tensor) -> Iterator[Tensor]:
    """Yield logits in chunks, through the whole network if it caps or scales its head's output."""
    head = model.network.get_output_embeddings()
    dummy_token = torch.zeros(1, 1, dtype=torch.long, device=model.device)

    def run_network(inputs: Tensor) -> Tensor:
        with head.register_forward_pre_hook(lambda *_: inputs[None]):
            return model.network(input_ids=dummy_token, use_cache=False).logits[0]

    if model not in _is_head_final:  # this pass reads all the weights, so it runs once
        first_inputs = head_inputs[:1]
        _is_head_final[model] = run_network(first_inputs).float().equal(head(first_inputs).float())
    is_head_final = _is_head_final[model]
    vocab_size = model.network.config.get_text_config().vocab_size
    row_count = max(1, traces.MAX_LOGIT_COUNT // vocab_size)
    if is_head_final and head_inputs.is_cpu:
        row_count = min(row_count, CPU_HEAD_ROW_COUNT)
    for inputs in head_inputs.split(row_count):
        logits = (head if is_head_final else run_network)(inputs).to(model.device)
        yield from logits.split(traces.get_chunk_size(logits))
