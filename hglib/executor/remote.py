"""A resumable pass of an endpoint. Each reply is stored as it arrives, by its request's content."""

import re
import sys
from collections.abc import Sequence
from itertools import accumulate
from pathlib import Path
from typing import Any

import numpy as np

from hglib import store
from hglib.config.endpoint import Endpoint
from hglib.config.generation import GenerationConfig
from hglib.executor.journal import Journal
from hglib.extract import TOP_LOGPROB_COUNT, Message
from hglib.extract.endpoint import ChatRequest, Reply, send_requests

REPLIES_FILE = "replies.jsonl"
LOGPROB_PARAMETERS = frozendict(logprobs=True, top_logprobs=TOP_LOGPROB_COUNT)
_UNLISTED_LOGPROB = -10.0  # of a word that was not chosen, where no alternatives are listed


def build_chat_request(
    prompt: str | list[Message],
    settings: GenerationConfig,
    sample: int = 0,
    watch: Sequence[str] = (),
) -> ChatRequest:
    """Return the request for one response, with the sampling of `settings`. Sample 0 is greedy."""
    messages = [{"role": "user", "content": prompt}] if isinstance(prompt, str) else prompt
    if settings.system and messages[0]["role"] != "system":
        messages = [{"role": "system", "content": settings.system}, *messages]
    parameters: dict[str, Any] = {
        **LOGPROB_PARAMETERS,
        "max_completion_tokens": settings.max_new_tokens,
        "temperature": 0,
    }
    if settings.stop:
        parameters["stop"] = list(settings.stop)
    if sample:
        seed = int(store.compute_digest(messages, sample, settings.seed), 16) % 2**31
        parameters |= {"temperature": settings.temperature, "top_p": settings.top_p, "seed": seed}
    return ChatRequest(messages, parameters, watch)


def fetch_replies(
    endpoint: Endpoint, requests: Sequence[ChatRequest], directory: Path
) -> list[Reply]:
    """Return the reply to each request. Only those that `directory` lacks are sent."""
    journal, digests = Journal(directory / REPLIES_FILE), _compute_digests(endpoint, requests)
    pairs = zip(digests, requests, strict=True)
    if missing := {digest: request for digest, request in pairs if digest not in journal.entries}:
        print(
            f"{directory.name}: {len(missing):,} requests to {endpoint.model} at {endpoint.url}",
            file=sys.stderr,
        )
        send_requests(endpoint, missing, journal.append)
    return [journal.entries[digest] for digest in digests]


def count_missing(endpoint: Endpoint, requests: Sequence[ChatRequest], directory: Path) -> int:
    """Return how many requests `fetch_replies` would send."""
    stored = Journal(directory / REPLIES_FILE).entries
    return len(set(_compute_digests(endpoint, requests)) - stored.keys())


def sum_cost(replies: Sequence[Reply], endpoint: Endpoint) -> tuple[float, int]:
    """Return the seconds that `replies` take at the endpoint's concurrency, and their tokens."""
    seconds = sum(reply.get("seconds", 0.0) for reply in replies) / endpoint.concurrency
    return seconds, sum(reply.get("token_count", 0) for reply in replies)


def identify_endpoint(endpoint: Endpoint) -> list[Any]:
    """Return the settings that determine its replies."""
    return [endpoint.model, endpoint.extra_body, sorted(endpoint.omit)]


def _compute_digests(endpoint: Endpoint, requests: Sequence[ChatRequest]) -> list[str]:
    identity = identify_endpoint(endpoint)
    return [
        store.compute_digest(identity, messages, dict(parameters), sorted(watch))
        for messages, parameters, watch in requests
    ]


def compute_watched_logprobs(reply: Reply, watch: Sequence[str], start: int = 0) -> np.ndarray:
    """Return each word's log-probability where the text, from index `start`, first has one.

    A word that the server does not list there gets the lowest listed value, its upper bound.
    Without log-probabilities, the word in the text is taken as certain.
    """
    text, tokens = reply["text"], reply.get("tokens", [])
    words = "|".join(f"({re.escape(word)})" for word in watch)
    match = re.compile(rf"\b(?:{words})\b", re.I).search(text, start)
    listed = {watch[match.lastindex - 1]: 0.0} if match and match.lastindex else {}
    floor = _UNLISTED_LOGPROB
    text_offset = "".join(tokens).rfind(text)  # the tokens of any reasoning come first
    if text and text_offset >= 0 and reply.get("alternatives"):
        offset = text_offset + (match.start() if match else start)
        index = np.searchsorted(list(accumulate(map(len, tokens))), offset, side="right")
        listed = listed | reply["alternatives"][index]
        if reply["top_logprobs"] and len(reply["top_logprobs"][index]) > 1:
            floor = reply["top_logprobs"][index][-1]
    return np.array([max(listed.get(word, floor), floor) for word in watch], dtype=np.float32)
