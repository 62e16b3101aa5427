"""A user's table, as the arguments of `conditional_gain`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from hglib.data.cells import as_flags, as_numbers, as_text, find_column, get_column, normalize_name
from hglib.data.states import STATE_SUFFIXES, read_states
from hglib.data.tables import read_table
from hglib.errors import InputError
from hglib.fit.blocks import Block, Category, Dense, Text

Columns = str | Sequence[str] | None

CORRECTNESS_COLUMN_NAMES = {
    "correct",
    "iscorrect",
    "right",
    "isright",
    "acc",
    "accuracy",
    "exactmatch",
    "em",
}


class TableInput(NamedTuple):
    y: np.ndarray
    baseline: dict[str, Block]
    added: Dense
    groups: list[str] | None


def read_blocks(
    table: Any,
    *,
    label: str,
    added: str | Path,
    correct: bool | None = None,
    group: str | None = None,
    text: Columns = None,
    dense: Columns = None,
    category: Columns = None,
    encoding: str = "utf-8",
) -> TableInput:
    """Read a table with a row a record as `.y`, `.baseline`, `.added` and `.groups`.

    Args:
        table: A file or a DataFrame.
        label: The column of 0/1, true/false or yes/no.
        added: A .npy, .npz, .pt or safetensors file with the same rows, or columns.
        correct: True if a true label means a correct answer; by default it means an error.
        group: The column that says which rows share a prompt.
        text, dense, category: Columns, each entry a block. "a,b" joins two, and "h*" all that
            start with h.
        encoding: Of a text file, such as "cp1252".

    >>> rows = pd.DataFrame({"said": ["a", "b"], "h1": [0.1, 0.2], "error": ["no", "yes"]})
    >>> read_blocks(rows, label="error", added="h*", text="said").baseline
    {'said (text)': <Text: 2, of which 2 distinct>}
    """
    table = read_table(
        Path(table).expanduser() if isinstance(table, str | Path) else table, encoding=encoding
    )
    y = read_labels(table, label, correct)
    baseline = read_baseline(table, label, text=text, dense=dense, category=category)
    if not baseline:
        raise InputError("the baseline is empty: give at least one of text, dense and category")
    groups = None if group is None else read_groups(table, group)
    return TableInput(y, baseline, read_added(table, label, added), groups)


def read_labels(table: pd.DataFrame, label: str, correct: bool | None) -> np.ndarray:
    labels = get_column(table, label)
    if correct not in (True, False, None):
        raise InputError(f"correct must be True, False or None, not {correct!r}")
    if correct is None and normalize_name(labels.name) in CORRECTNESS_COLUMN_NAMES:
        raise InputError(
            f"the label {labels.name!r} suggests that 1 means a correct answer: pass correct=True "
            "if it does, or correct=False if 1 means an error"
        )
    return as_flags(labels) != bool(correct)


def read_groups(table: pd.DataFrame, group: str) -> list[str]:
    groups = [as_text(cell) for cell in get_column(table, group)]
    if "" in groups:
        raise InputError(f"column {group!r}, row {groups.index('') + 1}: the group is empty")
    return groups


def read_baseline(table: pd.DataFrame, label: str, **kinds: Columns) -> dict[str, Block]:
    blocks: dict[str, Block] = {}
    for kind in ("text", "category", "dense"):
        entries = kinds.get(kind) or []
        for pattern in [entries] if isinstance(entries, str) else entries:
            names = _find_feature_columns(table, label, pattern)
            if kind == "dense":
                blocks[f"{pattern.replace(',', ', ')} (dense)"] = _build_dense_block(table, names)
                continue
            texts = ["\n".join(map(as_text, row)) for row in table[names].itertuples(index=False)]
            blocks[f"{pattern} ({kind})"] = Text(texts) if kind == "text" else Category(texts)
    return blocks


def read_added(table: pd.DataFrame, label: str, added: str | Path | None) -> Dense:
    if not added:
        raise InputError("the states are missing: give a file of them, or their columns")
    if Path(added).suffix.lower() not in STATE_SUFFIXES:
        return _build_dense_block(table, _find_feature_columns(table, label, str(added)))
    states = Dense(read_states(Path(added).expanduser()))
    if len(states) != len(table):
        raise InputError(
            f"{added} has {len(states):,} rows and the table {len(table):,}; they must match"
        )
    return states


def _find_feature_columns(table: pd.DataFrame, label: str, pattern: str) -> list[str]:
    names = _expand_column_pattern(table, pattern)
    if (name := get_column(table, label).name) in names:
        raise InputError(f"the label {name!r} cannot also be a feature")
    return names


def _expand_column_pattern(table: pd.DataFrame, pattern: str) -> list[str]:
    """A column, or a list of them with commas; `h*` stands for all that start with `h`."""
    if (exact_name := find_column(table, pattern)) is not None:
        return [exact_name]
    names = []
    for part in map(str.strip, pattern.split(",")):
        start = part.removesuffix("*").casefold()
        prefixed_names = [name for name in table.columns if str(name).casefold().startswith(start)]
        names += (
            prefixed_names
            if part.endswith("*") and prefixed_names
            else [get_column(table, part).name]
        )
    return names


def _build_dense_block(table: pd.DataFrame, names: Sequence[str]) -> Dense:
    first = table[names[0]].iloc[0]
    if len(names) == 1 and isinstance(first, list | np.ndarray):
        return Dense(list(table[names[0]]))  # a vector in each cell
    return Dense(np.column_stack([as_numbers(table[name]) for name in names]))
