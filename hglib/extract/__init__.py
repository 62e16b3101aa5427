"""Runs language models. It knows tokens and spans, and no task.

This is the only package that imports transformers. This module defines the backends' inputs and
outputs, and has no heavy imports.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple, NotRequired, Protocol, TypedDict

import numpy as np

from hglib.config.generation import GenerationConfig

LOADED_MODEL_PREFIX = "<loaded>/"  # starts the name of a model that the user has loaded
TOP_LOGPROB_COUNT = 20  # the number of largest log-probabilities stored; APIs return as many
MIN_LOGPROB = -100.0  # replaces the log-probability of a token with probability zero

Message = dict[str, str]  # "role" and "content"


def get_layer_index(depth: float, layer_count: int) -> int:
    return min(math.floor(round(depth * layer_count, 9)), layer_count - 1)


class ModelInfo(TypedDict):
    """A model's identity, and the resolved values of its "auto" settings."""

    revision: str
    dtype: str
    quantisation: NotRequired[str | None]  # the method of a pre-quantised checkpoint
    device: str
    blocks: int  # the number of decoder layers
    layers: list[int]  # the layer index of each depth
    width: int
    thinking: NotRequired[Literal["off", "allowed"]]  # absent if the template does not think
    reasoning_marks: NotRequired[list[str]]  # the template's opening and closing mark


class SelfCheck(TypedDict, total=False):
    """The largest relative errors of batched passes against a plain forward pass."""

    state_error: float
    logprob_error: float
    tolerance: float
    checksum: str  # identifies the checked model, whether it was named or loaded


class MemoryEstimate(NamedTuple):
    weight_bytes: int
    prompt_bytes: int  # for each prompt of a batch, with all of its responses


class SuppliedResponse(NamedTuple):
    """A response generated elsewhere, to be replayed."""

    content: str | list[int]  # its text, or its token ids
    cut: bool = False  # truncated by the token limit
    text: str | None = None  # what the token ids must decode to
    verbatim: bool = False  # a run's own token ids, which are not truncated again
    reasoning: str | None = None  # logged apart from the answer; "" if the log dropped it


@dataclass(frozen=True)
class Request:
    """One prompt. The model generates its responses, unless they are supplied."""

    id: str
    prompt: str | list[Message]
    context: Mapping[str, Any] = field(default_factory=dict)  # passed to the parser
    supplied: tuple[SuppliedResponse, ...] = ()
    prompt_token_ids: list[int] | None = None  # used unchanged, instead of prompt and prefix
    prefix: str = ""  # the prefilled start of the reply
    samples: tuple[int, ...] = ()  # generate only these indices; equally many across a batch
    direct: bool = False  # a thinking model answers without reasoning
    with_attention: bool = False  # each supplied response gets an `AttentionSummary`

    def get_sample_indices(self, settings: GenerationConfig) -> Sequence[int]:
        """Return the indices of its responses. Generated response 0 is the greedy one."""
        return self.samples or range(len(self.supplied) or 1 + settings.samples)

    def with_stored_tokens(
        self,
        prompt_ids: Iterable[int],
        prefix: str,
        responses: Iterable[tuple[Iterable[int], bool]],
    ) -> Request:
        """Return a replay of a run's own `responses`: each one's token ids, and its `cut`."""
        supplied = tuple(
            SuppliedResponse([*map(int, ids)], bool(cut), verbatim=True) for ids, cut in responses
        )
        return replace(
            self,
            supplied=supplied,
            prompt_token_ids=[*map(int, prompt_ids)],
            prefix=prefix,
            with_attention=False,
        )


class EncodedRequest(NamedTuple):
    """A tokenised request."""

    request: Request
    prompt: list[int]
    prefix: str
    supplied: list[list[int]]
    cut: list[bool]  # of each supplied response
    length: int  # tokens in the prompt plus its longest possible response


class AttentionSummary(NamedTuple):
    """Reductions of each head's attention matrix A, whose row i is token i's distribution.

    Each field is (attention layers, heads, tokens), over the prompt and the response.
    """

    to_self: np.ndarray  # A[i, i]
    to_previous: np.ndarray  # A[i, i - 1]; 0 for the first token
    to_prompt: np.ndarray  # the sum of row i over the prompt's tokens
    to_response: np.ndarray  # the sum of row i over the response's tokens
    received: np.ndarray  # the sum of column i


@dataclass(frozen=True)
class Response:
    """One response with per-token values. It excludes the end-of-text token."""

    prompt_token_ids: list[int]
    prefix: str  # the part of the reply that is inside the prompt
    pieces: list[str]  # the text that each token completes; empty for a partial character
    token_ids: list[int]
    cut: bool  # truncated by the token limit
    logprobs: np.ndarray
    entropies: np.ndarray
    ranks: np.ndarray  # 1 for the most probable token
    watched: np.ndarray  # (tokens, watched words): log-probability of each word at that step
    top_logprobs: np.ndarray  # (tokens, TOP_LOGPROB_COUNT), in descending order
    states: np.ndarray  # (tokens, depths, width)
    prompt_states: np.ndarray  # (depths, width), at the prompt's last token
    attention: AttentionSummary | None = None


class Backend(Protocol):
    """A source of responses, such as `hglib.extract.backend`."""

    def describe_model(self, settings: GenerationConfig) -> ModelInfo:
        """Validate the settings against the model, and resolve them. Loads no weights."""

    def encode_requests(
        self, settings: GenerationConfig, requests: Sequence[Request]
    ) -> Iterator[EncodedRequest | None]:
        """Tokenise each request; None if it exceeds the context. Loads no weights."""

    def check_model(self, settings: GenerationConfig) -> SelfCheck:
        """Load the model, and raise `InputError` if its batched passes would be wrong."""

    def check_attention(self, settings: GenerationConfig) -> None:
        """Raise `InputError` if the architecture has no attention matrices. Loads no weights."""

    def estimate_memory(
        self, settings: GenerationConfig, response_count: int, token_count: int
    ) -> MemoryEstimate:
        """`token_count` is the length of a prompt plus one response. Loads no weights."""

    def estimate_capacity(
        self, settings: GenerationConfig, response_count: int, new_token_count: int, /
    ) -> Callable[[int], int]:
        """Return a function from a sequence length to a batch size. Only called for a GPU."""

    def generate_responses(
        self, settings: GenerationConfig, requests: Sequence[Request], watch: Sequence[str]
    ) -> Iterator[list[Response] | None]:
        """Yield each request's responses, in order; None if it exceeds the context."""
