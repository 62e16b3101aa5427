"""The transformers backend: it turns requests into responses."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from typing import Any

import numpy as np
import torch

from hglib import store
from hglib.config.generation import GenerationConfig
from hglib.errors import InputError
from hglib.extract import (
    EncodedRequest,
    Request,
    Response,
    SelfCheck,
    SuppliedResponse,
    chat,
    decode,
    endings,
    get_layer_index,
    teacher_forcing,
    tokens,
)
from hglib.extract.attention_features import check_attention
from hglib.extract.batch import Batch, count_shared_tokens
from hglib.extract.checkpoint import Checkpoint, open_checkpoint
from hglib.extract.kernels import use_grouped_attention
from hglib.extract.memory import estimate_capacity, estimate_memory, run_within_memory
from hglib.extract.model import Model, describe_model, load_model, model_lock
from hglib.extract.self_check import run_self_check
from hglib.extract.teacher_forcing import ResponseOutput
from hglib.extract.traces import check_finite

__all__ = [
    "check_attention",
    "check_model",
    "describe_model",
    "encode_requests",
    "estimate_capacity",
    "estimate_memory",
    "generate_responses",
]

MIN_REASONING_LENGTH = 128  # tokens; hardly any reasoning ends sooner

_self_checks: dict[tuple[Any, ...], SelfCheck] = {}  # passed, by model and layers


def check_model(settings: GenerationConfig) -> SelfCheck:
    with model_lock, torch.inference_mode():
        checkpoint = open_checkpoint(settings)
        options = (settings.dtype, settings.device, settings.float32_tail, settings.depths)
        key = (checkpoint.revision, *options)
        if key not in _self_checks:
            model = load_model(settings)
            layer_indices = _get_layer_indices(model, settings)
            _self_checks[key] = run_self_check(model, checkpoint.tokenizer, layer_indices)
        return _self_checks[key]


def _get_layer_indices(model: Model, settings: GenerationConfig) -> list[int]:
    return [get_layer_index(depth, len(model.layers)) for depth in settings.depths]


def encode_requests(
    settings: GenerationConfig, requests: Sequence[Request]
) -> Iterator[EncodedRequest | None]:
    checkpoint = open_checkpoint(settings)
    for request in requests:
        encoded = _encode_request(checkpoint, request, settings)
        if checkpoint.static_rope_length < encoded.length <= checkpoint.context_length:
            raise InputError(
                f"prompt {request.id!r} and its response may take {encoded.length:,} tokens. Past "
                f"{checkpoint.static_rope_length:,}, this model's LongRoPE makes a response depend "
                "on the others in its batch; lower max_new_tokens, or remove the prompt"
            )
        yield encoded if encoded.length <= checkpoint.context_length else None


def _encode_request(
    checkpoint: Checkpoint, request: Request, settings: GenerationConfig
) -> EncodedRequest:
    tokenizer, vocab_size = checkpoint.tokenizer, checkpoint.text_config.vocab_size
    for ids in (request.prompt_token_ids, *(response.content for response in request.supplied)):
        if isinstance(ids, str | None) or not len(ids):
            continue
        if min(ids) < 0 or max(ids) >= vocab_size:
            raise InputError(
                f"prompt {request.id!r} has token ids of another model: they range from "
                f"{min(ids)} to {max(ids)}, and vocab_size is {vocab_size}"
            )
    prompt, prefix = chat.encode_prompt(tokenizer, request, settings)
    if not prompt:
        raise InputError(f"prompt {request.id!r} is empty")
    supplied, cut = [], []
    for lead, response in chat.format_replies(tokenizer, request, settings, prefix):
        endings.validate_token_ids(tokenizer, request.id, prefix, response, settings.stop)
        ids, is_cut = _encode_response(checkpoint, prompt, lead, response, settings)
        supplied.append(ids)
        cut.append(is_cut)
    max_response_length = max(map(len, supplied), default=settings.max_new_tokens)
    return EncodedRequest(request, prompt, prefix, supplied, cut, len(prompt) + max_response_length)


def _encode_response(
    checkpoint: Checkpoint,
    prompt: list[int],
    lead: str,
    response: SuppliedResponse,
    settings: GenerationConfig,
) -> tuple[list[int], bool]:
    """Return the token ids of `lead` and `response` up to its end, and whether it is still cut."""
    tokenizer, content, end_ids = checkpoint.tokenizer, response.content, checkpoint.end_token_ids
    if isinstance(content, str):
        end_ids = end_ids + checkpoint.message_end_ids
        text = endings.truncate_text(tokenizer, content, end_ids, settings.stop)
        marks = chat.get_reasoning_marks(tokenizer, settings)
        ids = tokens.encode_with_marks(tokenizer, prompt, lead + text, marks)
        return ids, response.cut and text == content
    if response.verbatim:
        return content, response.cut
    ids = endings.truncate_token_ids(tokenizer, prompt, content, end_ids, settings.stop)
    is_cut = response.cut and ids == content
    return ids if is_cut else endings.strip_message_end(ids, checkpoint.message_end_ids), is_cut


def generate_responses(
    settings: GenerationConfig, requests: Sequence[Request], watch: Sequence[str]
) -> Iterator[list[Response] | None]:
    with model_lock, torch.inference_mode():
        encoded_requests = list(encode_requests(settings, requests))
        outputs: list[list[ResponseOutput]] = []
        if runnable := [encoded for encoded in encoded_requests if encoded is not None]:
            check_model(settings)
            model = load_model(settings)
            with use_grouped_attention(model.network, enabled=model.max_packed_length > 0):
                outputs = run_within_memory(
                    lambda batch: _run_batch(model, batch, settings, watch),
                    runnable,
                    settings,
                )
    checkpoint = open_checkpoint(settings)

    def iterate_responses() -> Iterator[list[Response]]:
        """Lazily, so that only one request's states are in float32 at a time."""
        for encoded, request_outputs in zip(runnable, outputs, strict=True):
            yield [
                _build_response(checkpoint, encoded, index, output, settings)
                for index, output in enumerate(request_outputs)
            ]

    if runnable and not runnable[0].supplied:
        _check_token_limit(chain.from_iterable(iterate_responses()), settings)
    responses = iterate_responses()
    for encoded in encoded_requests:
        yield None if encoded is None else next(responses)


def _check_token_limit(responses: Iterable[Response], settings: GenerationConfig) -> None:
    """Fail if a short `max_new_tokens` cut off every response inside its reasoning."""
    marks = chat.get_reasoning_marks(open_checkpoint(settings).tokenizer, settings)
    if not marks or settings.max_new_tokens >= MIN_REASONING_LENGTH:
        return
    opening, closing = marks
    for response in responses:
        text = response.prefix + "".join(response.pieces)
        if not response.cut or opening not in text or closing in text:
            return
    raise InputError(
        f"{settings.model!r} reasons before it answers, and max_new_tokens = "
        f"{settings.max_new_tokens} ends every response inside {opening}; "
        'set thinking = "off", or raise max_new_tokens to several thousand'
    )


def _count_responses(encoded: EncodedRequest, settings: GenerationConfig) -> int:
    return len(encoded.request.get_sample_indices(settings))


def _run_batch(
    model: Model, requests: list[EncodedRequest], settings: GenerationConfig, watch: Sequence[str]
) -> list[list[ResponseOutput]]:
    checkpoint = open_checkpoint(settings)
    layer_indices = _get_layer_indices(model, settings)
    watched_ids = tokens.find_word_token_ids(checkpoint.tokenizer, tuple(watch))
    with_attention = any(encoded.request.with_attention for encoded in requests)
    has_head = model.network.get_output_embeddings() is not None
    if with_attention and not has_head:
        raise InputError(f"{settings.model!r} gives no attention features: it has no output head")
    if has_head and (with_attention or _prefers_teacher_forcing(requests)):
        sequences = [(encoded.prompt, ids) for encoded in requests for ids in encoded.supplied]
        results = iter(
            teacher_forcing.replay(
                model, sequences, layer_indices, watched_ids, with_attention=with_attention
            )
        )
    else:
        results = _decode_with_cache(model, requests, settings, layer_indices, watched_ids)
    return [list(islice(results, _count_responses(encoded, settings))) for encoded in requests]


def _prefers_teacher_forcing(requests: list[EncodedRequest]) -> bool:
    """A `Batch` computes shared prefixes once, which only pays off for short responses."""
    sequences = [(encoded.prompt, ids) for encoded in requests for ids in encoded.supplied]
    shared_count = count_shared_tokens([encoded.prompt for encoded in requests])
    distinct_count = shared_count + sum(len(encoded.prompt) - shared_count for encoded in requests)
    repeated_count = sum(len(prompt) for prompt, _ in sequences) - distinct_count
    return bool(sequences) and sum(len(ids) for _, ids in sequences) > 2 * repeated_count


def _decode_with_cache(
    model: Model,
    requests: list[EncodedRequest],
    settings: GenerationConfig,
    layer_indices: list[int],
    watched_ids: list[list[int]],
) -> Iterator[ResponseOutput]:
    per_prompt = max(_count_responses(encoded, settings) for encoded in requests)
    max_length = max(encoded.length - len(encoded.prompt) for encoded in requests)
    prompts = [encoded.prompt for encoded in requests]
    batch = Batch(model, prompts, per_prompt, max_length, layer_indices)
    if requests[0].supplied:
        supplied = [
            ids
            for encoded in requests
            for ids in encoded.supplied + [[]] * (per_prompt - len(encoded.supplied))
        ]
        select_tokens = decode.make_replayer(supplied, min(max_length, batch.max_step_count))
    else:
        select_tokens = _make_sampler(open_checkpoint(settings), requests, settings)
    traces = decode.decode_batch(batch, select_tokens, watched_ids)
    check_finite(batch.prompt_states)
    prompt_states = batch.prompt_states.cpu()
    for index, encoded in enumerate(requests):
        start = index * per_prompt
        for trace in traces[start : start + _count_responses(encoded, settings)]:
            yield ResponseOutput(trace, prompt_states[index])


def _make_sampler(
    checkpoint: Checkpoint, requests: list[EncodedRequest], settings: GenerationConfig
) -> decode.TokenSelector:
    generators, stop_checkers = [], []
    for encoded in requests:
        for sample in encoded.request.get_sample_indices(settings):
            seed = int(store.compute_digest(encoded.request.id, sample, settings.seed), 16)
            generators.append(np.random.default_rng(seed) if sample else None)
            if settings.stop:
                stop_checkers.append(
                    endings.make_stop_checker(checkpoint.tokenizer, encoded.prompt, settings.stop)
                )
    return decode.make_sampler(generators, settings, checkpoint.end_token_ids, stop_checkers)


def _build_response(
    checkpoint: Checkpoint,
    encoded: EncodedRequest,
    index: int,
    output: ResponseOutput,
    settings: GenerationConfig,
) -> Response:
    trace, prompt_states, attention = output
    token_ids = trace.token_ids.tolist()
    pieces = tokens.decode_pieces(checkpoint.tokenizer, encoded.prompt, token_ids)
    if encoded.supplied:
        length, cut = len(pieces), encoded.cut[index]
    else:
        length = endings.count_tokens_before_stop(pieces, settings.stop)
        has_stopped = any(stop in "".join(pieces) for stop in settings.stop)
        cut = len(pieces) == settings.max_new_tokens and not has_stopped
        if not cut:
            length = len(endings.strip_message_end(token_ids[:length], checkpoint.message_end_ids))
    return Response(
        prompt_token_ids=encoded.prompt,
        prefix=encoded.prefix,
        pieces=pieces[:length],
        token_ids=token_ids[:length],
        cut=cut,
        logprobs=trace.logprobs[:length].numpy(),
        entropies=trace.entropies[:length].numpy(),
        ranks=trace.ranks[:length].numpy(),
        watched=trace.watched[:length].numpy(),
        top_logprobs=trace.top_logprobs[:length].numpy(),
        states=trace.states[:length].float().numpy(),
        prompt_states=prompt_states.float().numpy(),
        attention=attention,
    )
