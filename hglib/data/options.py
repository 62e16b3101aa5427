"""Parsing of multiple-choice options, and resolution of keys to option letters."""

import random
import re
from collections.abc import Mapping, Sequence
from string import ascii_lowercase, ascii_uppercase
from typing import Any

import pandas as pd

from hglib.config.arm import KeyFormat
from hglib.data.cells import (
    RowError,
    as_displayed_text,
    as_text,
    convert_cells,
    normalize_name,
    parse_literal,
)
from hglib.data.roles import find_role_column
from hglib.errors import InputError

Options = tuple[list[str], list[str]]  # the file's own labels, and the texts; a text may be empty

_OPTION_COLUMN = re.compile(r"(?:option|choice|answer|ans|ending|opt?)(?:[a-z]|\d{1,2})")
_DISTRACTOR_COLUMN = re.compile(r"(?:(?:incorrect|wrong)(?:answer|option)|distractor)(?:s|\d*)")
_LETTER_LIST = re.compile(r"[A-Z](?:, ?[A-Z])+|\[['\"][A-Z]['\"](?:, ?['\"][A-Z]['\"])*\]")


def find_options(
    table: pd.DataFrame, columns: Mapping[str, str]
) -> tuple[list[Options], list[Any]]:
    """Return each row's options, and their source columns."""
    name = find_role_column(table, "options", columns)
    # "answers" holds the options only if another column holds the key.
    if name is not None and (
        normalize_name(name) != "answers"
        or "options" in columns
        or find_role_column(table.drop(columns=name), "key", columns) is not None
    ):
        return convert_cells(table[name], parse_options), [name]
    assigned = set(map(normalize_name, columns.values()))
    unassigned = [name for name in table.columns if normalize_name(name) not in assigned]
    # A non-consecutive letter, such as `n` beside A to D, is not an option column.
    letters = list(
        ascii_lowercase[: 1 + sum(len(normalize_name(name)) == 1 for name in unassigned)]
    )
    names = [
        n
        for n in unassigned
        if _OPTION_COLUMN.fullmatch(normalize_name(n)) or normalize_name(n) in letters
    ]
    if len(names) < 2:
        return [], []
    names.sort(key=lambda name: (len(normalize_name(name)), normalize_name(name)))
    return convert_cells(
        pd.Series(table[names].to_numpy().tolist(), name="options"), parse_options
    ), names


def build_options_from_distractors(
    table: pd.DataFrame, columns: Mapping[str, str]
) -> tuple[list[list[str]], list[str], list[Any]] | None:
    """Return shuffled options, keys and source columns, if the table has distractor columns."""
    distractor_columns = sorted(
        name for name in table.columns if _DISTRACTOR_COLUMN.fullmatch(normalize_name(name))
    )
    key_column, question = (find_role_column(table, role, columns) for role in ("key", "question"))
    if (
        not distractor_columns
        or key_column is None
        or question is None
        or find_options(table, columns)[0]
    ):
        return None

    def collect_options(cells: list[Any]) -> list[str]:
        lists = [
            cell if isinstance(cell, list) else [cell] for cell in map(parse_literal, cells[1:])
        ]
        if not as_text(cells[0]):
            raise InputError("the cell is empty")
        _, texts = parse_options(
            [cells[0], *(option for cell_options in lists for option in cell_options)]
        )
        return [text for text in texts if text]

    rows = convert_cells(
        pd.Series(table[[key_column, *distractor_columns]].to_numpy().tolist(), name=key_column),
        collect_options,
    )
    options, keys = [], []
    for question_text, texts in zip(table[question], rows, strict=True):
        generator = random.Random(
            as_text(question_text)
        )  # only `random()` is stable across versions
        options.append(sorted(texts, key=lambda _: generator.random()))
        keys.append(ascii_uppercase[options[-1].index(texts[0])])
    return options, keys, [key_column, *distractor_columns]


def parse_options(cell: Any) -> Options:
    options = parse_literal(cell)
    labels: Sequence[Any] = ascii_uppercase
    if isinstance(options, list) and options and all(isinstance(o, Mapping) for o in options):
        options = {field: [option.get(field) for option in options] for field in options[0]}
    if isinstance(options, Mapping):
        fields = {normalize_name(field): parse_literal(value) for field, value in options.items()}
        if "text" in fields:
            labels, options = fields.get("label", labels), fields["text"]
        else:
            labels = sorted(options, key=lambda label: (len(str(label)), str(label).upper()))
            options = [options[label] for label in labels]
    if not isinstance(options, list):
        raise InputError(f"expected a list or a mapping of options, found {cell!r}")
    texts = [as_displayed_text(option) for option in options]
    while texts and not texts[-1]:
        texts.pop()
    count = len(texts) - texts.count("")
    if count < 2 or len(texts) > len(ascii_uppercase):
        raise InputError(f"a question needs 2 to 26 options, and this has {count}")
    return [as_text(label).upper() for label in labels[: len(texts)]], texts


def _find_option_index(key: str, options: Options, key_format: str) -> int | None:
    """Return the index of the key's option among the non-empty options."""
    labels, texts = options
    if key_format == "letter":
        expected, candidates = key.strip("().: ").upper(), labels
    elif key_format == "text":
        expected, candidates = (
            (key, texts) if key in texts else (key.lower(), [t.lower() for t in texts])
        )
    else:
        first = int(key_format[-1])
        expected, candidates = (
            re.sub(r"[.,]0$", "", key),
            [str(first + n) for n in range(len(texts))],
        )
    candidates = [name for name, text in zip(candidates, texts, strict=False) if text]
    return candidates.index(expected) if expected in candidates else None


def _resolve_key(parts: list[str], options: Options, key_format: str) -> str | None:
    """Return the sorted letters of the options that `parts` name, or None if one names none."""
    if key_format == "letter" and len(parts) == 1 and _LETTER_LIST.fullmatch(parts[0]):
        parts = re.findall("[A-Z]", parts[0])
    indexes = {_find_option_index(part, options, key_format) for part in parts}
    letters = sorted(ascii_uppercase[index] for index in indexes if index is not None)
    return None if None in indexes else "".join(letters)


def resolve_key_letters(
    keys: pd.Series, options: list[Options], key_format: KeyFormat | None
) -> list[str]:
    """Convert keys to letters, using the only key format that is valid for every row."""
    by_format = {
        name: [_resolve_key(key, row, name) for key, row in zip(keys, options, strict=True)]
        for name in ([key_format] if key_format else ["letter", "text", "index0", "index1"])
    }
    valid = {name: letters for name, letters in by_format.items() if None not in letters}
    if not valid:
        best = min(by_format.values(), key=lambda letters: letters.count(None))
        reasons = {
            row: f"the key {', '.join(keys.iloc[row])!r} names none of its options"
            for row, letter in enumerate(best)
            if letter is None
        }
        raise RowError(keys.name, reasons)
    if "letter" not in valid and len(set(map(tuple, valid.values()))) > 1:
        raise InputError(
            f"the key can be read as {' or '.join(valid)} (index0 counts options from 0, "
            "index1 from 1); say which with key_format"
        )
    return list(map(str, next(iter(valid.values()))))
