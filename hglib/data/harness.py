"""Conversion of lm-evaluation-harness sample logs to tables of responses."""

from string import ascii_uppercase
from typing import Any

import numpy as np
import pandas as pd

from hglib.config.arm import ArmConfig
from hglib.data.cells import as_flag, as_text, get_column, is_blank
from hglib.data.files import parse_json
from hglib.data.roles import COLUMN_NAMES, KeyKind
from hglib.errors import InputError, format_unknown_name


def is_log(table: pd.DataFrame) -> bool:
    return {"doc_id", "arguments", "resps"} <= set(table.columns)


def to_response_table(log: pd.DataFrame, arm: ArmConfig, key_kind: KeyKind) -> pd.DataFrame:
    """A sample log has a row for each document and filter, with the prompt as the model got it."""
    if "filter" in log:  # logs from before November 2024 have none
        log = _select_filter(log, arm.harness_filter)
    metric = arm.columns.get("correct") or _find_binary_metric(log)
    rows = []
    for sample in log.itertuples():
        row = (
            _parse_generation(sample)
            if isinstance(sample.resps[0][0], str)
            else _parse_scored_options(sample, metric)
        )
        questions = (sample.doc.get(name) for name in COLUMN_NAMES["question"])
        if question := next((value for value in questions if isinstance(value, str)), None):
            row["question"] = question
        options = (sample.doc.get(name) for name in COLUMN_NAMES["options"])
        listed = next((value for value in options if isinstance(value, list | dict)), None)
        if key_kind == "option" and listed:
            row["options"] = listed
        if key_kind == "answer" and "options" not in row:
            row["accepted"] = sample.target
        elif key := _resolve_key(as_text(sample.target), row.get("options")):
            row["key"] = key
        rows.append(row)
    table = pd.DataFrame(rows, dtype=object).assign(id=_make_document_ids(log))
    if "key" in table and table["key"].isna().any():
        table = table.drop(columns="key")
    return table.assign(correct=list(get_column(log, metric))) if metric else table


def _select_filter(log: pd.DataFrame, harness_filter: str | None) -> pd.DataFrame:
    filters = list(log["filter"].unique())
    if harness_filter is None and len(filters) > 1:
        raise InputError(f"the log has the filters {filters}; choose one with harness_filter")
    if harness_filter not in (None, *filters):
        raise InputError(format_unknown_name("harness_filter", str(harness_filter), filters))
    return log[log["filter"] == (harness_filter or filters[0])]


def _find_binary_metric(log: pd.DataFrame) -> str | None:
    """Return the first metric that is always 0 or 1; a score such as BLEU is no label."""
    first = log.iloc[0]
    if "metrics" in log:
        names = list(first["metrics"])
    else:
        fields = first.drop(["doc_id", "target"]).items()
        names = [str(name) for name, value in fields if isinstance(value, int | float)]
    for name in names:
        if all(is_blank(cell) or as_flag(cell) is not None for cell in log[name]):
            return name
    return None


def _make_document_ids(log: pd.DataFrame) -> list[str]:
    """`doc_id` restarts in each subject, so later documents with the same one get a suffix."""
    documents: dict[Any, dict[str, int]] = {}
    ids = []
    for doc_id, document in zip(log["doc_id"], log["doc"], strict=True):
        seen = documents.setdefault(doc_id, {})
        index = seen.setdefault(repr(document), len(seen))
        ids.append(f"{doc_id}#{index + 1}" if index else str(doc_id))
    return ids


def _get_requests(sample: Any) -> list[list[Any]]:
    """Return each request's context and its continuation or generation options."""
    if isinstance(sample.arguments, list):  # the older layout
        return sample.arguments
    requests = (sample.arguments[f"gen_args_{n}"] for n in range(len(sample.arguments)))
    return [[request["arg_0"], request.get("arg_1")] for request in requests]


def _parse_generation(sample: Any) -> dict[str, Any]:
    if len(sample.resps[0]) > 1:
        raise InputError("the log has repeats, and one label for all of a document's")
    context, response = _get_requests(sample)[0][0], sample.resps[0][0]
    if isinstance(context, list):  # a chat API got the messages, written as JSON
        return {"messages": parse_json(context[0], "the log's chat"), "response": response}
    return {"prompt": context, "response": response, "rendered": True}


def _parse_scored_options(sample: Any, metric: str | None) -> dict[str, Any]:
    """Take the option with the highest log-likelihood as the response."""
    requests = _get_requests(sample)
    scores = np.array([float(scored[0][0]) for scored in sample.resps])
    # For acc_mutual_info, the options follow once more, with no context.
    count = sum(bool(context) for context, _ in requests) or len(requests)
    continuations = [continuation for _, continuation in requests[:count]]
    if metric == "acc_mutual_info":
        scores = scores[:count] - scores[count:]
    elif metric == "acc_norm":
        scores = scores[:count] / [
            max(1, len(continuation.strip())) for continuation in continuations
        ]
    prompt, response = requests[int(scores[:count].argmax())]
    return {"prompt": prompt, "response": response, "options": continuations, "rendered": True}


def _resolve_key(target: str, options: Any) -> str | None:
    """Return the target's letter if it identifies one option. An index counts from 0."""
    if not isinstance(options, list):
        return None
    candidates = [
        letter
        for index, (letter, option) in enumerate(zip(ascii_uppercase, options, strict=False))
        if target.strip("()") in (letter, str(index), as_text(option))
    ]
    return candidates[0] if len(candidates) == 1 else None
