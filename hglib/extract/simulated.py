"""A simulated backend, with a signal planted in its states. No language model runs.

A model named `simulated/<anything>` uses it. It serves to try the pipeline and to test it; every
report labels its results as simulated.
"""

import re
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from scipy.special import log_softmax, softmax

from hglib import store
from hglib.config.generation import GenerationConfig
from hglib.extract import (
    TOP_LOGPROB_COUNT,
    AttentionSummary,
    EncodedRequest,
    MemoryEstimate,
    ModelInfo,
    Request,
    Response,
    SelfCheck,
)
from hglib.extract.endings import truncate_at_stop

WIDTH, LAYER_COUNT, HEAD_COUNT = 16, 10, 2
TECHNIQUES = range(1000, 4000)


def make_rng(*seed_parts: Any) -> np.random.Generator:
    return np.random.default_rng(int(store.compute_digest(*seed_parts)[:16], 16))


def is_known_technique(technique: str) -> bool:
    return make_rng("exists", technique).random() < 0.7


def get_key(question: str) -> str:
    return "ABCD"[make_rng("key", question).integers(4)]


def find_fabricated_spans(text: str) -> list[list[int]]:
    return [[*m.span()] for m in re.finditer(r"T\d{4}", text) if not is_known_technique(m[0])]


def describe_model(settings: GenerationConfig) -> ModelInfo:
    return {
        "revision": settings.model,
        "dtype": "float32",
        "device": "cpu",
        "blocks": LAYER_COUNT,
        "layers": [min(int(depth * LAYER_COUNT), LAYER_COUNT - 1) for depth in settings.depths],
        "width": WIDTH,
    }


def check_model(settings: GenerationConfig) -> SelfCheck:
    return {}


def check_attention(settings: GenerationConfig) -> None:
    """Every simulated model has attention."""


def estimate_memory(
    settings: GenerationConfig, response_count: int, token_count: int
) -> MemoryEstimate:
    return MemoryEstimate(0, 0)


def encode_requests(
    settings: GenerationConfig, requests: Sequence[Request]
) -> Iterator[EncodedRequest]:
    for request in requests:
        prompt, texts = _encode_prompt(request), _decode_supplied(request)
        supplied = [[*map(ord, truncate_at_stop(text, settings.stop))] for text in texts]
        yield EncodedRequest(request, prompt, "", supplied, [False] * len(supplied), len(prompt))


def generate_responses(
    settings: GenerationConfig, requests: Sequence[Request], watch: Sequence[str]
) -> Iterator[list[Response] | None]:
    for request in requests:
        texts = _decode_supplied(request) or [
            _generate_text(settings, request, sample)
            for sample in request.get_sample_indices(settings)
        ]
        texts = [truncate_at_stop(text, settings.stop) for text in texts]
        yield [_build_response(settings, request, text, watch) for text in texts]


def _simulate_attention(
    settings: GenerationConfig, request: Request, text: str
) -> AttentionSummary:
    """Each head gives a token's row to the token itself, to the previous one, and to the first.

    An error's tokens attend less to the previous token and to the prompt.
    """
    prompt_length, rng = len(_encode_prompt(request)), make_rng(settings.model, request.id, text, 0)
    is_error = np.r_[
        np.zeros(prompt_length), _mark_tokens(request, text) + _is_error(request, text)
    ]
    logits = rng.normal(size=(3, LAYER_COUNT, HEAD_COUNT, len(is_error)))
    logits[0] += rng.normal(0.5 * is_error + 0.5 * rng.normal(), 0.1)
    logits[1:, ..., 0] = -np.inf
    logits[2, ..., 1:2] = -np.inf  # the first token is the previous one
    to_self, to_previous, to_first = softmax(logits, axis=0).astype("f4")
    received = to_self + np.roll(to_previous, -1, axis=-1)
    received[..., 0] += to_first.sum(axis=-1)
    positions = np.arange(len(is_error))
    to_response = to_self * (positions >= prompt_length) + to_previous * (positions > prompt_length)
    return AttentionSummary(to_self, to_previous, 1 - to_response, to_response, received)


def _encode_prompt(request: Request) -> list[int]:
    return request.prompt_token_ids or [*map(ord, f"{request.prompt}{request.prefix}")]


def _decode_supplied(request: Request) -> list[str]:
    contents = (supplied.content for supplied in request.supplied)
    return [text if isinstance(text, str) else "".join(map(chr, text)) for text in contents]


def _generate_text(settings: GenerationConfig, request: Request, sample: int) -> str:
    prompt_rng = make_rng(settings.model, request.id)
    sample_rng = make_rng(settings.model, request.id, sample, settings.seed)
    if "asks_confidence" in request.context:
        return f"{prompt_rng.integers(50, 101)}%"
    if "options" in request.context:
        preferred_letter = (
            get_key(request.context["question"])
            if prompt_rng.random() < 0.6
            else prompt_rng.choice([*"ABCD"])
        )
        letter = (
            preferred_letter
            if not sample or sample_rng.random() < 0.7
            else sample_rng.choice([*"ABCD"])
        )
        return f"{sample_rng.choice(['Answer:', 'The answer is'])} {letter}"
    candidates = prompt_rng.integers(TECHNIQUES.start, TECHNIQUES.stop, 3)
    number = sample_rng.choice(candidates, p=[0.6, 0.25, 0.15])
    return f"It is {sample_rng.choice(['clearly', 'probably'])} T{number}."


def _is_error(request: Request, text: str) -> bool:
    if "record_unit" in request.context:
        return False  # only some of a long answer's tokens are
    if technique := re.search(r"T\d{4}", text):
        return not is_known_technique(technique[0])
    return "options" in request.context and text[-1:] != get_key(request.context["question"])


def _mark_tokens(request: Request, text: str) -> np.ndarray:
    """Return 1 for each wrong token of a long answer, and otherwise 0."""
    marked = np.zeros(len(text))
    for start, end in find_fabricated_spans(text) if "record_unit" in request.context else ():
        marked[start:end] = 1
    return marked


def _build_response(
    settings: GenerationConfig, request: Request, text: str, watch: Sequence[str]
) -> Response:
    """One token per character. An error has lower log-probabilities, and shifted states."""
    is_long, is_error = "record_unit" in request.context, _is_error(request, text)
    rng, size = make_rng(settings.model, request.id, text), len(text)
    uncertainty = np.exp(0.5 * (rng.normal() + 0.7 * is_error) - 1)
    logprobs = -uncertainty * rng.uniform(0.8, 1.2, size)
    marked = _mark_tokens(request, text)
    if is_long:
        logprobs *= np.exp(rng.normal(0.6 * marked, 0.3))
    watched = rng.normal(size=len(watch)) * 0.2 + [
        2 / (1 + uncertainty) * (word == text[-1:]) for word in watch
    ]
    if settings.float32_tail:
        logprobs += rng.normal(size=size) * 1e-3
    states = np.empty((size, len(settings.depths), WIDTH))
    prompt_states = np.empty(states.shape[1:])
    for index, depth in enumerate(settings.depths):
        prompt_states[index] = make_rng(settings.model, request.id, depth).normal(size=WIDTH)
        shift = 2.5 * np.exp(-(((depth - 0.7) / 0.35) ** 2)) / np.sqrt(WIDTH)
        noise = make_rng(settings.model, request.id, text, depth)
        if is_long:
            states[:, index] = noise.normal(shift * marked[:, None], size=(size, WIDTH))
        else:
            states[:, index] = noise.normal(shift * is_error, size=WIDTH)
    return Response(
        prompt_token_ids=_encode_prompt(request),
        prefix="",
        pieces=[*text],
        token_ids=[*map(ord, text)],
        cut=False,
        logprobs=logprobs.astype("f4"),
        entropies=(uncertainty * rng.uniform(1, 2, size)).astype("f4"),
        ranks=np.ones(size, dtype=int),
        watched=np.tile(log_softmax(watched) if watch else [], (size, 1)).astype("f4"),
        top_logprobs=(logprobs[:, None] - np.arange(TOP_LOGPROB_COUNT) / uncertainty).astype("f4"),
        states=states,
        prompt_states=prompt_states,
        attention=_simulate_attention(settings, request, text) if request.with_attention else None,
    )
