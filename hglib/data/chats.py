"""Parsing of chats: lists of messages, and the request files of batch APIs."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from hglib.data.cells import as_verbatim_text, convert_cells, find_column, is_blank, parse_literal
from hglib.errors import InputError

Messages = list[dict[str, str]]

_CHAT_COLUMNS = ("messages", "conversations", "conversation", "prompt", "input")
_ROLES = {"human": "user", "gpt": "assistant", "model": "assistant", "developer": "system"}
_REASONING_PARTS = ("reasoning", "thinking", "redacted_thinking")


def is_chat(cell: Any) -> bool:
    if isinstance(cell, str) and "role" not in cell:
        return False
    turns = parse_literal(cell)
    if not isinstance(turns, list) or not turns or not all(isinstance(t, Mapping) for t in turns):
        return False
    return "role" in turns[0] or "from" in turns[0]


def parse_messages(cell: Any) -> Messages:
    """Convert a chat in OpenAI's, Anthropic's or ShareGPT's format to roles and texts."""
    if not is_chat(cell):
        raise InputError("expected a list of messages, each with a role")
    messages = []
    for turn in parse_literal(cell):
        role = turn.get("role") or turn.get("from")
        if role in (None, "tool", "function") or parse_literal(turn.get("tool_calls")):
            raise InputError("the chat has a tool call, and only text can be replayed")
        content = get_content_text(turn.get("content", turn.get("value")))
        messages.append({"role": _ROLES.get(role, role), "content": content})
    return messages


def _get_parts(content: Any) -> list[Mapping[str, Any]] | None:
    parts = None if isinstance(content, str) else parse_literal(content)
    is_parts = isinstance(parts, list) and all(isinstance(part, Mapping) for part in parts)
    return parts if is_parts else None


def get_content_text(content: Any) -> str:
    """Return the text of a message's content, which is a string or a list of parts."""
    parts = _get_parts(content)
    if parts is None:
        return as_verbatim_text(content)
    parts = [part for part in parts if part.get("type") not in _REASONING_PARTS]
    for part in parts:
        if part.get("text") is None:  # Arrow gives every part every field
            raise InputError(f"a message has a {part.get('type')} part; only text can be replayed")
    return "".join(as_verbatim_text(part["text"]) for part in parts)


def get_reasoning(message: Mapping[str, Any]) -> str | None:
    """Return the reasoning that a message stores apart from its text."""
    parts = [p for p in _get_parts(message.get("content")) or () if not p.get("redacted")]
    fields = ("reasoning_content", "reasoning", "thinking")
    texts = [source.get(field) for source in (message, *parts) for field in fields]
    unique = dict.fromkeys(text for text in texts if isinstance(text, str) and text)
    return as_verbatim_text("\n\n".join(unique)) or None


def format_chat_text(messages: Messages) -> str:
    return "\n\n".join(message["content"] for message in messages)


def flatten_batch_input(table: pd.DataFrame) -> pd.DataFrame:
    """Convert an OpenAI or Anthropic batch's requests to `id` and `messages`."""
    column = find_column(table, "body", "params")
    if "custom_id" not in table or column is None or not isinstance(table[column].iloc[0], Mapping):
        return table
    chats = pd.Series(convert_cells(table[column], _get_request_messages), table.index, object)
    table = table.drop(columns=[column, "id", "method", "url"], errors="ignore")
    return table.rename(columns={"custom_id": "id"}).assign(messages=chats)


def _get_request_messages(request: Any) -> list[Any]:
    if not isinstance(request, Mapping):
        raise InputError(f"expected a request object, found {request!r}")
    chat = parse_literal(request.get("messages")) or request.get("input") or request.get("prompt")
    turns = list(chat) if isinstance(chat, list) else [{"role": "user", "content": chat}]
    system = request.get("instructions") or request.get("system")
    return [{"role": "system", "content": system}, *turns] if system else turns


def find_chat_column(table: pd.DataFrame) -> Any:
    for name in filter(None, (find_column(table, name) for name in _CHAT_COLUMNS)):
        if is_chat(next((cell for cell in table[name] if not is_blank(cell)), None)):
            return name
    return None


def expand_chat_column(table: pd.DataFrame, reply_column: str) -> pd.DataFrame:
    """Split a column of chats into `earlier_turns`, `prompt`, `reply_column` and `reasoning`."""
    if (name := find_chat_column(table)) is None:
        return table
    columns = ["earlier_turns", "prompt", reply_column, "reasoning"]
    chats = pd.DataFrame(convert_cells(table[name], _split_chat), table.index, columns, object)
    chats = chats.drop(columns=[c for c in columns[2:] if c in table or chats[c].isna().all()])
    return table.drop(columns=[name, *chats.columns], errors="ignore").join(chats)


def _split_chat(cell: Any) -> tuple[Messages, str, str | None, str | None]:
    """Return the earlier turns, the last user turn, and the reply with its reasoning, if any."""
    messages, reply, reasoning = parse_messages(cell), None, None
    if messages[-1]["role"] == "assistant":
        reply, reasoning = messages.pop()["content"], get_reasoning(parse_literal(cell)[-1])
    if not messages or messages[-1]["role"] != "user":
        raise InputError("a chat must end with the user's turn, or with one reply to it")
    return messages[:-1], messages[-1]["content"], reply, reasoning
