"""Questions with options and a key, or with accepted answers, in their common layouts."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from hglib.config.arm import ArmConfig, KeyFormat
from hglib.data import chats, tables
from hglib.data.cells import (
    as_displayed_text,
    as_text,
    convert_cells,
    find_column,
    get_column,
    is_blank,
    normalize_name,
    parse_literal,
)
from hglib.data.keys import parse_accepted_answers
from hglib.data.labels import find_label_columns
from hglib.data.options import (
    Options,
    build_options_from_distractors,
    find_options,
    resolve_key_letters,
)
from hglib.data.roles import COLUMN_NAMES, find_role_column, find_role_columns
from hglib.errors import InputError

# Beside a key, these usually hold something else: its working, its index, a category, a label.
_FALLBACK_KEY_COLUMNS = ("solution", "answerindex", "label", "correct")
_ALIAS_COLUMNS = ("aliases", "answer_aliases", "possible_answers", "alternative_answers")


def read_questions(
    source: Any,
    *,
    columns: Mapping[str, str] | None = None,
    key_format: KeyFormat | None = None,
    encoding: str = "utf-8",
) -> pd.DataFrame:
    """Read questions, in any of their common layouts.

    Args:
        source: A file, a DataFrame or a Hugging Face dataset.
        columns: The column for a role, where its name is unusual: `{"key": "gold_label"}`.
        key_format: Disambiguates the key column: "letter", "text",
            "index0" or "index1".
        encoding: Of a text file, such as "cp1252" for a CSV from Excel on Windows.

    Returns:
        A table with `id` and `question`; then `options` (a list) and `key` (a letter) for multiple
        choice, or `accepted` (a list) for free answers; and `passage`, if there is one. Other
        columns of text or numbers are kept for templates.

    >>> read_questions(pd.DataFrame({"Question": ["6 + 6?"], "Answer": [12]}))
      id question accepted
    0  0   6 + 6?     [12]
    """
    return _read_source(source, columns or {}, key_format, encoding, has_labels=False)


def _read_source(
    source: Any,
    columns: Mapping[str, str],
    key_format: KeyFormat | None,
    encoding: str,
    has_labels: bool,
) -> pd.DataFrame:
    """With `has_labels`, a `correct` column of flags labels supplied responses and is no key."""
    headings = {
        normalize_name(name) for name in (*COLUMN_NAMES["question"], "messages", *columns.values())
    }
    table = tables.read_table(
        source, lambda row: bool(headings & set(map(normalize_name, row))), encoding=encoding
    )
    has_no_header = list(table.columns) == list(range(table.shape[1]))
    try:
        table = (
            _assign_columns_by_position(table)
            if has_no_header
            else chats.expand_chat_column(chats.flatten_batch_input(table), "answer")
        )
        labels = table[find_label_columns(table, columns) if has_labels else []]
        questions = standardize_questions(table.drop(columns=labels.columns), columns, key_format)
        questions = questions.join(labels)
    except InputError as error:
        if not has_no_header:
            raise
        raise InputError(
            f"{error}. No header names a column of questions, so each row was read as a question, "
            'any options, and its key; name the column with columns={"question": ...}'
        ) from None
    if "question" not in questions:
        raise make_no_questions_error(table)
    if "id" not in questions:
        questions.insert(0, "id", questions.index.astype(str))
        questions.attrs["invented_ids"] = True
    elif isinstance(source, pd.DataFrame) and source.attrs.get("invented_ids"):
        questions.attrs["invented_ids"] = questions["id"].str.isdecimal().all()
    if (repeated := questions["id"][questions["id"].duplicated()]).size:
        raise InputError(f"row {repeated.index[0] + 1}: the id {repeated.iloc[0]!r} is used twice")
    return questions


def make_no_questions_error(table: pd.DataFrame) -> InputError:
    return InputError(
        f"no column of questions among {list(table.columns)}; "
        'name it with columns={"question": ...}'
    )


def read_question_sources(sources: Sequence[Any], arm: ArmConfig) -> pd.DataFrame:
    """Read an arm's questions. With several files, each id starts with its file's number."""
    files = [
        _read_source(source, arm.columns, arm.key_format, arm.encoding, arm.responses is not None)
        for source in sources
    ]
    if len(files) <= 1:
        return files[0] if files else pd.DataFrame()
    kinds = {frozenset(t.columns) & {"options", "key", "accepted", "earlier_turns"} for t in files}
    if len(kinds) > 1:
        raise InputError(
            "the files of questions differ in kind: not all have options, keys or chats"
        )
    files = [table.assign(id=f"{n}:" + table["id"]) for n, table in enumerate(files, start=1)]
    outer_join = pd.concat(files, ignore_index=True)
    questions = pd.concat(files, join="inner", ignore_index=True)
    defaults = {
        "group": "question " + outer_join["id"],
        "passage": "",
        "system_message": "",
        "relettered": False,
    }
    for name in outer_join.columns.intersection(list(defaults)):
        questions[name] = outer_join[name].fillna(defaults[name])
    questions.attrs["invented_ids"] = any(table.attrs.get("invented_ids") for table in files)
    return questions


def standardize_questions(
    table: pd.DataFrame, columns: Mapping[str, str], key_format: KeyFormat | None
) -> pd.DataFrame:
    """Return the question fields of `table` under the standard column names."""
    table = _flatten_question(table, columns)
    for role in columns.keys() & {"id", "group", "question", "passage", "options", "key"}:
        get_column(table, columns[role])
    result = pd.DataFrame(index=table.index)
    used = []
    for role in ("id", "question", "group"):
        if (name := find_role_column(table, role, columns)) is not None:
            result[role] = convert_cells(table[name], _as_required_text)
            used.append(name)
    if passages := find_role_columns(table.drop(columns=used), "passage", columns):
        result["passage"] = [_join_passage(cells) for cells in table[passages].to_numpy()]
    if (system := _find_system_column(table, columns)) is not None:
        result["system_message"] = convert_cells(table[system], as_text)
    if "earlier_turns" in table:
        result["earlier_turns"] = table["earlier_turns"]

    if shuffled := build_options_from_distractors(table, columns):
        result["options"], result["key"], answer_columns = shuffled
        result["relettered"] = True
    else:
        answers, answer_columns = _read_answers(table, columns, key_format)
        result = result.join(answers)
    for name in table.columns.difference([*used, *answer_columns, *result.columns]):
        if all(np.isscalar(cell) or cell is None for cell in table[name]):
            result[str(name)] = [as_text(cell) for cell in table[name]]
    return result


def _find_system_column(table: pd.DataFrame, columns: Mapping[str, str]) -> Any:
    """A `system` column of single words names the systems that answered, not their prompts."""
    name = find_role_column(table, "system", columns)
    if name is None or "system" in columns or normalize_name(name) != "system":
        return name
    return name if any(len(as_text(cell).split()) > 1 for cell in table[name]) else None


def _read_answers(
    table: pd.DataFrame, columns: Mapping[str, str], key_format: KeyFormat | None
) -> tuple[pd.DataFrame, list[Any]]:
    """Return `options` and `key`, or `accepted`, and their source columns."""
    answers = pd.DataFrame(index=table.index)
    options, used = find_options(table, columns)
    if options:
        answers["options"] = [[text for text in texts if text] for _, texts in options]
        if any("" in texts for _, texts in options):
            answers["relettered"] = ["" in texts for _, texts in options]
    names = find_role_columns(table.drop(columns=used), "key", columns)
    empty = [name for name in names if all(map(is_blank, table[name])) and "key" not in columns]
    names, used = [name for name in names if name not in empty], used + empty
    if not names:
        return answers, used
    keys = _parse_keys(table[names[0]], options, key_format)
    for candidate in (
        name for name in names[1:] if normalize_name(name) not in _FALLBACK_KEY_COLUMNS
    ):
        try:
            candidate_keys = _parse_keys(table[candidate], options, key_format)
        except InputError:
            continue  # it cannot be the key
        for row, (key, candidate_key) in enumerate(zip(keys, candidate_keys, strict=True), start=1):
            if set(key).isdisjoint(candidate_key):
                raise InputError(
                    f"{names[0]!r} and {candidate!r} could each be the key, and differ in row "
                    f'{row}; say which with columns={{"key": ...}}'
                )
    if not options and (aliases := find_column(table, *_ALIAS_COLUMNS)) not in (None, names[0]):
        pairs = zip(keys, convert_cells(table[aliases], _parse_aliases), strict=True)
        keys = [list(dict.fromkeys(accepted + extra)) for accepted, extra in pairs]
        used = [*used, aliases]
    answers["key" if options else "accepted"] = keys
    return answers, [*used, names[0]]


def _parse_keys(
    cells: pd.Series, options: list[Options], key_format: KeyFormat | None
) -> list[Any]:
    if options:
        keys = pd.Series(convert_cells(cells, _split_key), name=cells.name)
        return resolve_key_letters(keys, options, key_format)
    return convert_cells(cells, parse_accepted_answers)


def _split_key(cell: Any) -> list[str]:
    """A list of keys means that a response must choose all of them."""
    parts = list(cell) if isinstance(cell, list | np.ndarray) else [cell]
    return [_as_required_text(part) for part in parts or [None]]


def _parse_aliases(cell: Any) -> list[str]:
    return [] if is_blank(cell) or parse_literal(cell) == [] else parse_accepted_answers(cell)


def _assign_columns_by_position(table: pd.DataFrame) -> pd.DataFrame:
    rows = list(table.itertuples(index=False))
    # An unrecognised header cell is shorter than a question.
    if table.shape[1] == 2 and (len(rows[0][0].split()) > 2 or rows[0][0].endswith(("?", "？"))):
        return table.set_axis(["question", "key"], axis="columns")
    ends = [max((i for i, cell in enumerate(row) if as_text(cell)), default=0) for row in rows]
    if min(ends) < 3:
        raise InputError(f"row {np.argmin(ends) + 1} has too few cells")
    return pd.DataFrame(
        [(row[0], row[1:end], row[end]) for row, end in zip(rows, ends, strict=True)],
        columns=["question", "options", "key"],
        dtype=object,
    )


def _flatten_question(table: pd.DataFrame, columns: Mapping[str, str]) -> pd.DataFrame:
    """Promote the fields of a nested question object (as in ARC) to columns."""
    name = find_role_column(table, "question", columns)
    if name is None or not all(isinstance(cell, Mapping) for cell in table[name]):
        return table
    inner = pd.DataFrame(list(table[name]), dtype=object).rename(columns={"text": "stem"})
    return inner.join(table.drop(columns=[name, *inner.columns], errors="ignore"))


def _as_required_text(cell: Any) -> str:
    if is_blank(cell):
        raise InputError("the cell is empty")
    if not np.isscalar(cell):
        raise InputError(f"expected text, found a {type(cell).__name__}")
    return as_displayed_text(cell)


def _join_passage(cell: Any) -> str:
    """Concatenate the text of a cell, which may be a list of paragraphs or documents."""
    if isinstance(cell, Mapping):
        cell = list(cell.values())
    if isinstance(cell, list | tuple | np.ndarray):
        return "\n".join(filter(None, map(_join_passage, cell)))
    return as_text(cell)
