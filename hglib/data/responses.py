"""Reading of responses generated elsewhere: tables, chats, API results and evaluation logs."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from hglib.config.arm import ArmConfig
from hglib.data import chats, harness, inspect_logs, tables
from hglib.data.cells import (
    RowError,
    as_flag,
    as_flags,
    as_text,
    as_verbatim_text,
    convert_cells,
    find_column,
    is_blank,
    normalize_name,
    parse_literal,
)
from hglib.data.completions import flatten_completions
from hglib.data.labels import read_errors, reject_ambiguous_label
from hglib.data.logprobs import WriterLogprobs, parse_logprobs
from hglib.data.questions import standardize_questions
from hglib.data.roles import COLUMN_NAMES, KeyKind, find_role_column
from hglib.data.spans import MarkedSpans, parse_spans
from hglib.errors import InputError, format_unknown_name

MAX_INVALID_SHARE = 0.2  # more invalid rows than this indicate a misread column

# length, max_tokens, MAX_TOKENS, max_output_tokens, model_length, token_limit, truncated, …
_TRUNCATED = re.compile(r"length|max.*token|limit|truncat|incomplete|context.?window", re.I)
_FINISH_COLUMNS = ("finish_reason", "stop_reason", "done_reason", "truncated", "cut")
_SPAN_COLUMNS = {"spans": "record_marks", "error_spans": "error_marks"}
_RESPONSE_ROLES = ("response", "prompt", "reasoning", "logprobs", *_SPAN_COLUMNS)
_ITEM_FIELDS = ("id", "group", "question", "options", "key", "accepted")


class ResponseTables(NamedTuple):
    """A source of responses. Both tables are indexed by the response's position in it.

    `responses` has `response` (text or token ids), `cut` and `excluded` (a reason, or None). Where
    the source gives them, it also has `response_text` (beside ids), `reasoning`, `error`, `sample`,
    `prompt`, `prompt_token_ids`, `prefix`, `rendered` and the fields of `WriterLogprobs`. For long
    answers, `error_marks` and `record_marks` hold spans of `given_text`.
    """

    questions: pd.DataFrame  # the question fields; an invalid row is absent
    responses: pd.DataFrame
    unresolved_columns: dict[str, str]  # the entries of `arm.columns` that the source lacks


def read_responses(
    source: Any, arm: ArmConfig, key_kind: KeyKind = None, has_questions: bool = False
) -> ResponseTables:
    """Read responses. With `has_questions`, `arm.columns` may name columns of another table."""
    table, columns = _convert_log(tables.read_table(source, encoding=arm.encoding), arm, key_kind)
    list_roles = ("error", "correct", *(_SPAN_COLUMNS if key_kind == "spans" else ()))
    table = _explode_responses(table, columns, list_roles)
    invalid: dict[int, str] = {}
    while True:
        valid = table.drop(index=list(invalid))
        try:
            questions, responses, unresolved = _read_rows(
                valid.reset_index(drop=True), columns, arm, key_kind
            )
            break
        except RowError as error:
            reasons = {valid.index[row]: reason for row, reason in error.reasons.items()}
            invalid |= dict.fromkeys(reasons, f"invalid {error.column}")
            limit = min(max(1, MAX_INVALID_SHARE * len(table)), len(table) - 1)
            if len(invalid) > limit or error.column in _find_span_columns(table, columns).values():
                raise RowError(error.column, reasons) from None
    for role, name in unresolved.items():
        if not has_questions or role in _RESPONSE_ROLES:
            raise InputError(format_unknown_name("column", name, table.columns))
    responses = responses.set_axis(valid.index).astype(object).reindex(table.index)
    responses = responses.fillna({"prefix": "", "sample": 0})
    responses = responses.where(responses.notna(), None)
    responses.loc[list(invalid), "excluded"] = list(invalid.values())
    return ResponseTables(questions.set_axis(valid.index), clear_excluded(responses), unresolved)


def clear_excluded(responses: pd.DataFrame) -> pd.DataFrame:
    """Empty the excluded responses, so that no parser finds an answer in them."""
    is_excluded = responses["excluded"].notna()
    if is_excluded.all():
        reasons = responses["excluded"].value_counts().to_dict()
        raise InputError(f"all {len(responses)} responses are excluded: {reasons}")
    empty_values: dict[str, Any] = {"cut": False, "error": False, "reasoning": None}
    empty_values |= dict.fromkeys(("response", "response_text", "given_text"), "")
    empty_values |= dict.fromkeys(_SPAN_COLUMNS.values(), MarkedSpans([]))
    empty_values |= {name: [] for name in WriterLogprobs._fields}
    responses = responses.copy()
    for name in responses.columns.intersection(list(empty_values)):
        pairs = zip(responses[name], is_excluded, strict=True)
        cells = [empty_values[name] if excluded else cell for cell, excluded in pairs]
        responses[name] = pd.Series(cells, responses.index, object)
    flags = responses.columns.intersection(["cut", "error"])
    return responses.astype(dict.fromkeys(flags, bool))


def _convert_log(
    table: pd.DataFrame, arm: ArmConfig, key_kind: KeyKind
) -> tuple[pd.DataFrame, Mapping[str, str]]:
    """Convert a tool's log to a plain table; also return the `columns` that it has not used."""
    other_columns = {role: name for role, name in arm.columns.items() if role != "correct"}
    try:
        if harness.is_log(table):
            return harness.to_response_table(table, arm, key_kind), other_columns
        if inspect_logs.is_log(table):
            return inspect_logs.to_response_table(table, arm), other_columns
        return flatten_completions(table), arm.columns
    except (KeyError, IndexError, TypeError, AttributeError) as error:
        raise InputError(f"the log is damaged, or has an unknown layout: {error!r}") from None


def _read_rows(
    table: pd.DataFrame, columns: Mapping[str, str], arm: ArmConfig, key_kind: KeyKind
) -> ResponseTables:
    table = chats.expand_chat_column(table, "response")
    unresolved = {role: name for role, name in columns.items() if find_column(table, name) is None}
    columns = {role: name for role, name in columns.items() if role not in unresolved}
    is_generations = "answer_positions" in table  # a run's own output, which is labelled anew
    if is_generations:  # these log-probabilities are the reader's
        table = table.drop(columns=["excluded", "token_logprobs", "top_logprobs"], errors="ignore")
    responses, used = _read_response_fields(table, columns)
    if is_generations:
        responses["sample"] = table["sample"]
        table = table[table.columns.intersection(_ITEM_FIELDS)]
    else:
        used += add_labels(responses, table, columns)
    if key_kind == "spans":
        used += _add_spans(responses, table, columns)
    table = _fill_missing_ids(table.drop(columns=used, errors="ignore"), columns)
    reject_ambiguous_label(table, columns, labelled="error" in responses)
    questions = standardize_questions(table, columns, arm.key_format)
    return ResponseTables(questions, responses, unresolved)


def _read_response_fields(
    table: pd.DataFrame, columns: Mapping[str, str]
) -> tuple[pd.DataFrame, list[Any]]:
    """Return the fields that describe a response and its prompt, and the columns consumed."""
    text, prompt, reasoning, logprobs = (
        find_role_column(table, role, columns)
        for role in ("response", "prompt", "reasoning", "logprobs")
    )
    responses = pd.DataFrame(index=table.index)
    if "response_token_ids" in table:
        responses["response"] = convert_cells(table["response_token_ids"], _parse_token_ids)
        if text is not None:
            responses["response_text"] = convert_cells(table[text], as_verbatim_text)
    elif text is not None:
        responses["response"] = convert_cells(table[text], as_verbatim_text)
    else:
        raise InputError(
            f"no column of responses among {list(table.columns)}; "
            'name it with columns={"response": ...}'
        )
    finish = find_column(table, *_FINISH_COLUMNS)
    responses["cut"] = finish is not None and [_is_cut(cell, finish) for cell in table[finish]]
    responses["excluded"] = None
    if "excluded" in table:  # only the converters of logs leave a response empty and give a reason
        responses["excluded"] = table["excluded"].where(responses["response"] == "", None)
    if reasoning is not None and any(isinstance(cell, str) and cell for cell in table[reasoning]):
        texts = [as_verbatim_text(c) if isinstance(c, str) else None for c in table[reasoning]]
        responses["reasoning"] = pd.Series([text or None for text in texts], dtype=object)
    # `logprobs = true` or `5` is a request's parameter, not its result.
    if logprobs is not None and not all(_is_request_parameter(cell) for cell in table[logprobs]):
        responses = responses.join(_read_logprobs(table, logprobs))
    if prompt is not None:
        responses["prompt"] = convert_cells(table[prompt], as_verbatim_text)
    if "prompt_token_ids" in table:
        responses["prompt_token_ids"] = convert_cells(table["prompt_token_ids"], _parse_token_ids)
        prefixes = table.get("prefix", pd.Series("", table.index))
        responses["prefix"] = convert_cells(prefixes, as_verbatim_text)
    if "rendered" in table and (rendered := as_flags(table["rendered"])).any():
        if not rendered.all():
            raise InputError("some prompts are `rendered` and some are not; split the file")
        responses["rendered"] = True
    return responses, [text, finish, reasoning, logprobs, "excluded"]


def _is_request_parameter(cell: Any) -> bool:
    return np.isscalar(cell) and as_text(cell).lower().lstrip("0123456789") in ("", "true", "false")


def _read_logprobs(table: pd.DataFrame, name: str) -> pd.DataFrame:
    """Return the columns of `WriterLogprobs` that have a value in any row."""
    cells = list(table[name])
    tokens = find_column(table, "writer_tokens", "tokens")
    tops = find_column(table, "writer_top_logprobs", "top_logprobs")
    for row, cell in enumerate(map(parse_literal, cells)):
        if isinstance(cell, list) and not any(isinstance(entry, Mapping) for entry in cell):
            # A plain list may have its tokens and alternatives in other columns.
            others = [c and parse_literal(table[c].iloc[row]) for c in (tokens, tops)]
            others = [other if isinstance(other, list) else None for other in others]
            cells[row] = {"token_logprobs": cell, "tokens": others[0], "top_logprobs": others[1]}
    token_ids = table.get("response_token_ids", [None] * len(table))
    pairs = pd.Series(zip(cells, token_ids, strict=True), name=name)
    logprobs = pd.DataFrame(convert_cells(pairs, lambda pair: parse_logprobs(*pair)))
    return logprobs.loc[:, logprobs.map(len).any()]


def add_labels(
    responses: pd.DataFrame, table: pd.DataFrame, columns: Mapping[str, str]
) -> list[Any]:
    """Add `error` to `responses` and exclude the unlabelled ones; return the columns consumed."""
    errors, used = read_errors(table, columns, has_response=responses["response"].map(len) > 0)
    if errors is not None:
        is_unlabelled = errors.isna() & responses["excluded"].isna()
        responses.loc[is_unlabelled & (responses["response"].map(len) > 0), "excluded"] = "no label"
        responses["error"] = errors.fillna(False).astype(bool)
    return used


def _fill_missing_ids(table: pd.DataFrame, columns: Mapping[str, str]) -> pd.DataFrame:
    """A response needs no id, so a blank one is replaced by the row number."""
    if (name := find_role_column(table, "id", columns)) is None:
        return table
    ids = [f"row {n}" if is_blank(cell) else cell for n, cell in enumerate(table[name], start=1)]
    return table.assign(**{name: ids})


def _find_span_columns(table: pd.DataFrame, columns: Mapping[str, str]) -> dict[str, Any]:
    names = {role: find_role_column(table, role, columns) for role in _SPAN_COLUMNS}
    return {role: name for role, name in names.items() if name is not None}


def _add_spans(
    responses: pd.DataFrame, table: pd.DataFrame, columns: Mapping[str, str]
) -> list[Any]:
    """Add the span annotations of `table` to `responses`; return the columns consumed."""
    if not (names := _find_span_columns(table, columns)):
        return []
    texts = responses.get("response_text", responses["response"])
    if not isinstance(texts.iloc[0], str):
        raise InputError("spans count characters, so give each response's text beside its ids")
    responses["given_text"] = texts
    for role, name in names.items():
        pairs = pd.Series(zip(table[name], texts, strict=True), name=name)
        spans = convert_cells(pairs, lambda pair: parse_spans(*pair))
        responses[_SPAN_COLUMNS[role]] = pd.Series(spans)
    if "error_marks" in responses:
        is_marked = responses["error_marks"].map(any)
        responses["error"] = responses.get("error", is_marked)
        is_contradicted = is_marked & ~responses["error"] & responses["excluded"].isna()
        if is_contradicted.any():
            raise InputError(
                f"response {is_contradicted.argmax() + 1} is labelled correct, and has an error "
                f"marked in {names['error_spans']!r}"
            )
    return list(names.values())


def _is_cut(cell: Any, column: str) -> bool:
    if normalize_name(column) in ("truncated", "cut"):
        return bool(as_flag(cell))
    return bool(_TRUNCATED.search(as_text(cell)))


def _parse_token_ids(cell: Any) -> list[int]:
    try:
        return [int(token) for token in parse_literal(cell)]
    except TypeError, ValueError:
        raise InputError("expected a list of token ids") from None


def _explode_responses(
    table: pd.DataFrame, columns: Mapping[str, str], list_roles: Sequence[str]
) -> pd.DataFrame:
    """Return a row a response, where a row has a list of them or an object for each writer.

    Beside a list of responses, the columns with `list_roles` hold a value for each response.
    """
    text = find_role_column(table, "response", columns)
    if text is None:
        if not (writers := _find_writer_columns(table)):
            return table
        table = table.drop(columns=writers).assign(response=table[writers].to_numpy().tolist())
        text = "response"
    if not isinstance(table[text].iloc[0], str) and chats.is_chat(table[text].iloc[0]):
        replies = convert_cells(table[text], lambda cell: chats.parse_messages(cell)[-1]["content"])
        table = table.assign(**{text: replies})
    if isinstance(table[text].iloc[0], list | np.ndarray):
        names = [text, *(find_role_column(table, role, columns) for role in list_roles)]
        optional = [find_role_column(table, role, columns) for role in ("reasoning", "logprobs")]
        optional.append(find_column(table, "finish_reason"))
        names += [n for n in optional if n and isinstance(table[n].iloc[0], list | np.ndarray)]
        names = [name for name in names if name is not None]
        try:
            table = table.explode(names, ignore_index=True)
        except ValueError:
            raise InputError(
                f"each response in a list needs a label of its own: the lists in {names} must "
                "have equal lengths"
            ) from None
    if all(isinstance(cell, Mapping) for cell in table[text]):
        nested = pd.DataFrame(list(table[text]), dtype=object)
        nested = nested.rename(columns=dict.fromkeys(("solution", "text", "response"), text))
        table = table.drop(columns=[text, *nested.columns], errors="ignore").join(nested)
    return table


def _find_writer_columns(table: pd.DataFrame) -> list[Any]:
    """Return the columns that hold one writer's response each, as in GSM8K's solutions."""
    if "response_token_ids" in table or chats.find_chat_column(table) not in (None, "prompt"):
        return []
    fields = {normalize_name(name) for name in (*COLUMN_NAMES["response"], "solution", "text")}
    return [
        name
        for name, cell in table.iloc[0].items()
        if isinstance(cell, Mapping)
        and name != "question"
        and fields & set(map(normalize_name, cell))
    ]
