"""Mapping of column names to roles such as question, key and response."""

from collections.abc import Mapping
from typing import Any, Literal

import pandas as pd

from hglib.data.cells import find_column, normalize_name
from hglib.errors import InputError, format_unknown_name

# For each role, the recognised column names in order of precedence.
COLUMN_NAMES = {
    "id": ("id", "question_id", "qid", "doc_id", "custom_id"),
    "group": ("group",),
    "question": (
        "question", "question_stem", "stem", "query", "problem", "prompt", "input", "instruction",
    ),
    "passage": (
        "instruction", "passage", "context", "body", "article", "story", "paragraph", "document",
    ),
    "options": ("options", "choices", "endings", "answers"),
    "key": (
        "key", "answer_key", "accepted", "correct_answer", "correct_option", "answer", "answers",
        "final_answer", "ground_truth", "gold", "gold_answer", "target", "reference_answer",
        "solution", "answer_index", "label", "correct",
    ),
    "system": ("system_prompt", "system_message", "system"),
    "prompt": ("prompt",),
    "response": ("response", "responses", "generated_text", "completion", "generation", "output"),
    "reasoning": ("reasoning_content", "reasoning", "thinking"),
    "logprobs": ("writer_logprobs", "logprobs", "token_logprobs"),
    "correct": ("correct", "is_correct"),
    "error": ("error", "is_error"),
    "error_spans": ("error_spans",),
    "spans": ("spans",),
}  # fmt: skip


def find_role_columns(table: pd.DataFrame, role: str, columns: Mapping[str, str]) -> list[Any]:
    """Return the candidate columns for `role` by precedence; `columns` overrides them."""
    for configured_role in columns:
        if configured_role not in COLUMN_NAMES:
            raise InputError(
                f"columns: {format_unknown_name('role', configured_role, COLUMN_NAMES)}"
            )
    assigned = {normalize_name(name) for name in columns.values()}
    default_names = [name for name in COLUMN_NAMES[role] if normalize_name(name) not in assigned]
    matches = [
        find_column(table, name) for name in ([columns[role]] if role in columns else default_names)
    ]
    return [name for name in matches if name is not None]


def find_role_column(table: pd.DataFrame, role: str, columns: Mapping[str, str]) -> Any:
    """Return the name of the column for `role`, or None."""
    return next(iter(find_role_columns(table, role, columns)), None)


# What a task's labels rest on: an option's letter, accepted answers, or marked spans.
KeyKind = Literal["option", "answer", "spans"] | None
