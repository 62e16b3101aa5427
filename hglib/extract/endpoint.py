"""Chat requests to an OpenAI-compatible server. No other module imports its client."""

import os
import re
import threading
import time
from collections.abc import Callable, Collection, Mapping
from concurrent.futures import ThreadPoolExecutor, as_completed
from typing import Any, NamedTuple, NotRequired, TypedDict
from urllib.parse import urlsplit

lazy import openai

from hglib.config.endpoint import Endpoint
from hglib.data.completions import parse_completion
from hglib.data.logprobs import parse_logprobs
from hglib.errors import HglibError, InputError
from hglib.extract import Message
from hglib.progress import track_progress

TOO_LONG = "too long for the endpoint"
_NO_KEY = "none"  # the client requires a key
# The client adds other headers from OPENAI_* variables, whatever the URL.
_GENERIC_HEADER = re.compile(r"host|connection|user-agent|accept.*|content-.*|x-stainless-.*", re.I)
_CONTEXT_EXCEEDED = re.compile(r"context[ _](?:length|size|window)", re.I)


class ChatRequest(NamedTuple):
    messages: list[Message]
    parameters: Mapping[str, Any]  # of the chat API; the endpoint's `extra_body` replaces them
    watch: Collection[str] = ()  # words whose log-probabilities are kept at each token


class Reply(TypedDict):
    """The server's answer. What it did not give is absent or empty."""

    text: str
    excluded: NotRequired[str]  # why there is no text
    reasoning: NotRequired[str | None]
    cut: NotRequired[bool]  # truncated by the token limit
    seconds: NotRequired[float]  # from the request to its reply, with any retries
    token_count: NotRequired[int]
    token_ids: NotRequired[list[int]]
    tokens: NotRequired[list[str]]
    logprobs: NotRequired[list[float]]
    top_logprobs: NotRequired[list[list[float]]]
    alternatives: NotRequired[list[dict[str, float]]]  # at each token, the watched words listed


def _is_openai(endpoint: Endpoint) -> bool:
    return urlsplit(endpoint.url)[:2] == ("https", "api.openai.com")


def read_api_key(endpoint: Endpoint) -> str | None:
    """Return the key for `endpoint`, or None if it gets none."""
    variable = endpoint.api_key_variable or ("OPENAI_API_KEY" if _is_openai(endpoint) else None)
    if variable is None:
        return None
    key = os.environ.get(variable, "").strip()
    if not re.fullmatch(r"[!-~]+", key):  # an HTTP error about a malformed header would show it
        raise InputError(f"{endpoint.url}: the environment variable {variable} holds no API key")
    return key


def send_requests(
    endpoint: Endpoint,
    requests: Mapping[str, ChatRequest],
    save_reply: Callable[[str, Reply], None],
) -> None:
    """Call `save_reply` with each request's name and reply, in the thread that received it.

    After a failure no request starts, and those in flight are still saved.
    """
    api_key, has_failed = read_api_key(endpoint), threading.Event()

    def send(name: str) -> None:
        try:
            if not has_failed.is_set():
                start_time = time.perf_counter()
                reply = _request_reply(client, endpoint, requests[name])
                save_reply(name, {**reply, "seconds": time.perf_counter() - start_time})
        except BaseException:
            has_failed.set()
            raise

    with (
        _create_client(endpoint, api_key) as client,
        ThreadPoolExecutor(endpoint.concurrency) as pool,
    ):
        try:
            futures = [pool.submit(send, name) for name in requests]
            for future in track_progress(as_completed(futures), endpoint.model, len(futures)):
                future.result()
        except (openai.OpenAIError, ValueError) as error:
            message = _describe_failure(endpoint, error, api_key)
            raise HglibError(message) from None  # the cause holds the request's headers
        finally:
            has_failed.set()


def _create_client(endpoint: Endpoint, api_key: str | None) -> openai.OpenAI:
    def restrict_headers(request: Any) -> None:
        for name in [name for name in request.headers if not _GENERIC_HEADER.fullmatch(name)]:
            del request.headers[name]
        if api_key:
            request.headers["Authorization"] = f"Bearer {api_key}"

    hooks = {} if _is_openai(endpoint) else {"request": [restrict_headers]}
    return openai.OpenAI(
        base_url=endpoint.url,
        api_key=api_key or _NO_KEY,
        timeout=endpoint.timeout,
        max_retries=endpoint.max_retries,
        http_client=openai.DefaultHttpxClient(follow_redirects=False, event_hooks=hooks),
    )


def _request_reply(client: openai.OpenAI, endpoint: Endpoint, request: ChatRequest) -> Reply:
    omitted = {*endpoint.omit, *(["top_logprobs"] if "logprobs" in endpoint.omit else [])}
    parameters = {name: value for name, value in request.parameters.items() if name not in omitted}
    messages: Any = request.messages
    for _ in range(1 + endpoint.max_retries):  # the client does not retry an empty success
        try:
            response = client.chat.completions.with_raw_response.create(
                model=endpoint.model, messages=messages, extra_body=parameters | endpoint.extra_body
            )
        except openai.BadRequestError as error:
            if _CONTEXT_EXCEEDED.search(str(error.body)):
                return {"text": "", "excluded": TOO_LONG}
            raise
        completion = response.http_response.json() if response.content.strip() else None
        if isinstance(completion, dict) and completion.get("choices"):
            return _parse_reply(completion, request.watch)
    raise ValueError(f"its reply has no choices: {response.text[:200]!r}")


def _parse_reply(completion: Mapping[str, Any], watch: Collection[str]) -> Reply:
    choice, fields = completion["choices"][0], parse_completion(completion)[0]
    if "excluded" in fields:
        return {"text": "", "excluded": fields["excluded"]}
    entries = (choice.get("logprobs") or {}).get("content") or []
    logprobs, tokens, top_logprobs = parse_logprobs(entries)
    # vLLM gives the ids on request, and llama.cpp with each log-probability.
    token_ids = choice.get("token_ids") or [entry["id"] for entry in entries if "id" in entry]
    return {
        "text": fields["response"],
        "reasoning": fields["reasoning"],
        "cut": fields["finish_reason"] == "length",
        "token_count": (completion.get("usage") or {}).get("completion_tokens") or len(entries),
        "token_ids": token_ids,
        "tokens": tokens,
        "logprobs": logprobs,
        "top_logprobs": [[round(value, 5) for value in values] for values in top_logprobs],
        "alternatives": [_select_watched(entry, watch) for entry in entries] if watch else [],
    }


def _select_watched(entry: Mapping[str, Any], watch: Collection[str]) -> dict[str, float]:
    """Return, for each watched word, the log-probability of its likeliest listed spelling."""
    listed = [entry, *(entry.get("top_logprobs") or [])]
    pairs = sorted((t["logprob"], t["token"].strip()) for t in listed if t["logprob"] is not None)
    words = {form: word for word in watch if len(word) > 1 for form in (word.lower(), word.upper())}
    words |= {word: word for word in watch}
    return {words[token]: logprob for logprob, token in pairs if token in words}


def _describe_failure(endpoint: Endpoint, error: Exception, api_key: str | None) -> str:
    match error:
        case openai.APITimeoutError():
            hint = f"Raise `timeout` from {endpoint.timeout:g} seconds, or lower `concurrency`. "
        case openai.RateLimitError():
            hint = "Lower `concurrency`, or raise `max_retries`. "
        case openai.AuthenticationError() | openai.PermissionDeniedError():
            hint = "`api_key_variable` names the environment variable with its API key. "
        case openai.BadRequestError() | openai.UnprocessableEntityError():
            hint = "List a parameter that it rejects in `omit`. "
        case _:
            hint = ""
    cause = f"{error} {getattr(error, 'body', None) or ''}".strip()
    cause = cause.replace(api_key, "[API key]") if api_key else cause
    return (
        f"the request to {endpoint.model} at {endpoint.url} failed: {cause[:500].rstrip('.')}. "
        f"{hint}Finished replies are saved; run the same command again to resume"
    )
