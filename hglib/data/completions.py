"""Conversion of the response objects of OpenAI, Anthropic and vLLM to tables of responses."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from hglib.data.cells import is_blank, parse_literal
from hglib.data.chats import get_content_text, get_reasoning
from hglib.errors import InputError

Row = dict[str, Any]

_CONTAINER_COLUMNS = ("response", "completion", "output", "result")
_OBJECT_FIELDS = ("choices", "output", "outputs", "content")
_FAILED = frozendict(response="", excluded="request failed")


def _get_objects(value: Mapping[str, Any], field: str) -> list[Any]:
    """Return `value[field]` if it is a list of objects, else an empty list."""
    items = None if isinstance(value.get(field), str) else parse_literal(value.get(field))
    return items if isinstance(items, list) and all(isinstance(i, Mapping) for i in items) else []


def _is_completion(value: Any) -> bool:
    if not isinstance(value, Mapping):
        return False
    return (
        any({"message", "finish_reason"} & set(item) for item in _get_objects(value, "choices"))
        or any("text" in item for item in _get_objects(value, "outputs"))
        or any(
            item.get("type") in ("message", "reasoning") for item in _get_objects(value, "output")
        )
        or (value.get("type") == "message" and bool(_get_objects(value, "content")))
    )


def _remove_envelope(cell: Any) -> Any:
    """Remove the envelope of an OpenAI or Anthropic batch result."""
    return (cell.get("body") or cell.get("message") or cell) if isinstance(cell, Mapping) else cell


def flatten_completions(table: pd.DataFrame) -> pd.DataFrame:
    """Return a row a choice if the rows, or the cells of one column, are response objects."""
    names = [name for name in _CONTAINER_COLUMNS if name in table]
    column = next(
        (n for n in names if any(_is_completion(_remove_envelope(c)) for c in table[n])), None
    )
    fields = table.columns.intersection([*_OBJECT_FIELDS, "type"])
    if column is None and not any(map(_is_completion, table[fields].to_dict("records"))):
        return table
    if "custom_id" in table:  # a batch, whose `id` and `error` describe the request
        table = table.drop(columns=["id", "error"], errors="ignore")
    rows = []
    for row in table.to_dict("records"):
        completion = _remove_envelope(row[column]) if column else row
        consumed = [column] if column else _OBJECT_FIELDS
        other_fields = {name: cell for name, cell in row.items() if name not in consumed}
        rows += [{**other_fields, **choice} for choice in parse_completion(completion)]
    return pd.DataFrame(rows, dtype=object).dropna(axis="columns", how="all")


def parse_completion(completion: Any) -> list[Row]:
    """Return a row for each choice. One without usable text has its reason in `excluded`."""
    if not isinstance(completion, Mapping):
        return [dict(_FAILED)]
    if outputs := _get_objects(completion, "outputs"):
        return [_parse_vllm_output(output, completion) for output in outputs]
    if output := _get_objects(completion, "output"):
        details = completion.get("incomplete_details")
        reason = details.get("reason") if isinstance(details, Mapping) else None
        row = {**_parse_output_items(output), "finish_reason": reason}
        if isinstance(completion.get("instructions"), str):
            row["system_prompt"] = completion["instructions"]
        return [row]
    if _get_objects(completion, "content"):
        return [{**_parse_message(completion), "finish_reason": completion.get("stop_reason")}]
    return list(map(_parse_choice, _get_objects(completion, "choices"))) or [dict(_FAILED)]


def _parse_choice(choice: Mapping[str, Any]) -> Row:
    return {
        **_parse_message(choice.get("message") or {"content": choice.get("text")}),
        "finish_reason": choice.get("finish_reason") or choice.get("stop_reason"),
        "logprobs": choice.get("logprobs"),
    }


def _parse_message(message: Mapping[str, Any]) -> Row:
    part_types = {part.get("type") for part in _get_objects(message, "content")}
    if not is_blank(message.get("refusal")) or "refusal" in part_types:
        return {"response": "", "excluded": "refused by the API"}
    if _get_objects(message, "tool_calls") or "tool_use" in part_types:
        return {"response": "", "excluded": "tool call"}
    try:
        text = get_content_text(message.get("content"))
    except InputError:
        return {"response": "", "excluded": "not text"}
    return {"response": text, "reasoning": get_reasoning(message)}


def _parse_output_items(items: list[Any]) -> Row:
    """Parse the Responses API's `output`. Commentary precedes the answer, as reasoning does."""
    if any(item["type"] not in ("message", "reasoning") for item in items):
        return {"response": "", "excluded": "tool call"}
    answer_parts, reasoning_parts = [], []
    for item in items:
        parts = _get_objects(item, "content") or _get_objects(item, "summary")
        if item["type"] == "message" and item.get("phase") != "commentary":
            answer_parts += parts
        else:
            reasoning_parts += parts
    return {
        **_parse_message({"content": answer_parts}),
        "reasoning": "\n\n".join(part.get("text") or "" for part in reasoning_parts) or None,
        "logprobs": [e for part in answer_parts for e in _get_objects(part, "logprobs")] or None,
    }


def _parse_vllm_output(output: Mapping[str, Any], request: Mapping[str, Any]) -> Row:
    return {
        "response": output["text"],
        "response_token_ids": output.get("token_ids"),
        "finish_reason": output.get("finish_reason"),
        "logprobs": output.get("logprobs"),
        # A RequestOutput holds the prompt as the model received it.
        "rendered": "prompt_token_ids" in request,
    }
