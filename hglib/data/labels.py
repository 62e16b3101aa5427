"""Parsing of the labels that come with responses."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import pandas as pd

from hglib.data.cells import (
    as_flag,
    convert_cells,
    find_column,
    get_column,
    is_blank,
    normalize_name,
)
from hglib.data.roles import find_role_columns
from hglib.errors import InputError

# Words that mean the same in a `correct` column and in an `error` column.
_IS_ERROR = dict.fromkeys(("incorrect", "wrong", "fail", "failed", "notattempted"), True)
_IS_ERROR |= dict.fromkeys(("correct", "right", "pass", "passed"), False)


def is_label(cell: Any) -> bool:
    return as_flag(cell) is not None or normalize_name(cell) in _IS_ERROR


def find_label_columns(table: pd.DataFrame, columns: Mapping[str, str]) -> list[Any]:
    """Return the label columns of a table of questions: named in `columns`, or holding labels."""
    if named := [columns[role] for role in ("error", "correct") if role in columns]:
        return [get_column(table, name).name for name in named]
    names = [
        name for role in ("error", "correct") for name in find_role_columns(table, role, columns)
    ]
    values = {name: [cell for cell in table[name] if not is_blank(cell)] for name in names}
    return [name for name, cells in values.items() if cells and all(map(is_label, cells))]


def _parse_error(cell: Any, role: str) -> bool | None:
    if is_blank(cell):
        return None
    if (flag := as_flag(cell)) is not None:
        return flag == (role == "error")
    if not is_label(cell):
        raise InputError(
            f"expected 0/1, true/false, yes/no or correct/incorrect, found {cell!r}; "
            'if the column holds the key, name it with columns={"key": ...}'
        )
    return _IS_ERROR[normalize_name(cell)]


def read_errors(
    table: pd.DataFrame, columns: Mapping[str, str], has_response: pd.Series
) -> tuple[pd.Series | None, list[Any]]:
    """Return whether each response is an error (NA if unlabelled), and the label columns."""
    roles = [role for role in ("error", "correct") if role in columns] or ["error", "correct"]
    candidates = [(role, n) for role in roles for n in find_role_columns(table, role, columns)]
    errors = {}
    for role, name in candidates:
        cells = table[name].astype(object).where(has_response, None)
        values = [cell for cell in cells if not is_blank(cell)]
        # An API leaves `error` empty, or writes a message there.
        is_api_error = role == "error" and len(candidates) > 1 and not any(map(is_label, values))
        if role in columns or (values and not is_api_error):
            errors[name] = convert_cells(cells, partial(_parse_error, role=role))
    if not errors:
        return None, []
    labels = pd.DataFrame(errors, table.index, dtype="boolean")
    if (labels.nunique(axis="columns") > 1).any():
        raise InputError(
            f"the labels {list(errors)} contradict each other; "
            'say which holds with columns={"correct": ...} or {"error": ...}'
        )
    return labels.max(axis="columns"), list(errors)


def reject_ambiguous_label(table: pd.DataFrame, columns: Mapping[str, str], labelled: bool) -> None:
    """Raise if a binary column named `label` could be the label or the key."""
    key_columns = find_role_columns(table, "key", columns)
    label = find_column(table, "label")
    if label is None or label in columns.values() or (labelled and key_columns[:1] != [label]):
        return
    if "key" not in columns and all(as_flag(cell) is not None for cell in table[label]):
        raise InputError(
            f"{label!r} could mark the right responses, mark the errors, or be the key; say which "
            f'with columns={{"correct": "{label}"}}, or "error" or "key" in place of "correct"'
        )
