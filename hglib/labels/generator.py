"""An arm's `generator`: an endpoint writes the responses, which then count as supplied ones."""

from dataclasses import replace
from pathlib import Path

import pandas as pd
from pandas.api.types import is_list_like

from hglib.errors import InputError
from hglib.executor import remote
from hglib.executor.passes import get_backend, is_simulated
from hglib.extract import Request, SuppliedResponse
from hglib.extract.endpoint import ChatRequest, Reply
from hglib.tasks.prompts import Prompts


def check_generator(prompts: Prompts) -> None:
    """Raise if the chat API cannot express the arm's prompts. Nothing is sent."""
    arm = prompts.arm
    if _uses_generator(prompts) and (arm.prompt_format != "chat" or arm.reply_prefix):
        raise InputError(
            '`generator` uses the chat API, so it needs prompt_format = "chat" and no reply_prefix'
        )


def count_missing_replies(prompts: Prompts, directory: Path) -> tuple[int, int]:
    """Return how many requests are still to send, and how many responses the arm has."""
    assert prompts.arm.generator is not None
    requests = _build_requests(prompts)
    return remote.count_missing(prompts.arm.generator, requests, directory), len(requests)


def attach_generated_responses(prompts: Prompts, directory: Path) -> Prompts:
    """Return `prompts` with the generator's replies as its supplied responses."""
    if not _uses_generator(prompts):
        return prompts
    arm = prompts.arm
    assert arm.generator is not None
    replies = remote.fetch_replies(arm.generator, _build_requests(prompts), directory)
    if not any(reply["text"].strip() for reply in replies):
        default = "it reached max_new_tokens" if replies[0].get("cut") else "empty reply"
        raise InputError(
            f"generator: none of the {len(replies):,} replies of {arm.generator} has text; "
            f"for the first: {replies[0].get('excluded', default)}"
        )
    response_ids = pd.MultiIndex.from_product(
        [prompts.items["id"], range(1 + arm.samples)], names=["id", "sample"]
    )
    rows = pd.DataFrame([_build_row(reply, prompts) for reply in replies], dtype=object)
    absent = [name for name in rows.filter(like="writer_") if not rows[name].map(len).any()]
    responses = response_ids.to_frame(index=False).join(rows.drop(columns=absent))
    return replace(prompts, responses=responses.astype({"cut": bool}))


def _uses_generator(prompts: Prompts) -> bool:
    return prompts.arm.generator is not None and prompts.responses is None


def _build_requests(prompts: Prompts) -> list[ChatRequest]:
    settings, requests = prompts.arm.generation, []
    for item in prompts.items.to_dict("records"):
        is_chat = is_list_like(item.get("messages")) and len(item["messages"])
        prompt = [dict(message) for message in item["messages"]] if is_chat else item["prompt"]
        requests += [
            remote.build_chat_request(prompt, settings, sample)
            for sample in range(1 + settings.samples)
        ]
    return requests


def _build_row(reply: Reply, prompts: Prompts) -> dict[str, object]:
    """Return a row of `hglib.data.responses.read_responses`."""
    is_empty = not reply["text"].strip()
    default_reason = "unfinished reasoning" if reply.get("cut") else "empty reply"
    uses_token_ids = not is_empty and _has_reader_token_ids(reply, prompts)
    return {
        "response": reply["token_ids"] if uses_token_ids else reply["text"],
        "response_text": reply["text"] if uses_token_ids else None,
        "reasoning": None if is_empty else reply.get("reasoning"),
        "cut": reply.get("cut", False),
        "excluded": reply.get("excluded", default_reason) if is_empty else None,
        "writer_logprobs": reply.get("logprobs", []),
        "writer_tokens": reply.get("tokens", []),
        "writer_top_logprobs": reply.get("top_logprobs", []),
    }


def _has_reader_token_ids(reply: Reply, prompts: Prompts) -> bool:
    """Return whether the reply's token ids decode to its text with the reader's tokenizer."""
    settings = prompts.arm.generation
    if not reply.get("token_ids") or reply.get("reasoning") or is_simulated(settings.model):
        return False
    request = Request("", "?", supplied=(SuppliedResponse(reply["token_ids"], text=reply["text"]),))
    try:
        list(get_backend(settings).encode_requests(settings, [request]))
    except InputError:
        return False
    return True
