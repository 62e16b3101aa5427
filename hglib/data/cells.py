"""Column lookup by name, and conversion of cells to text, booleans and numbers."""

import ast
import json
import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from hglib.errors import InputError, format_unknown_name

FLAGS = {"1": True, "true": True, "yes": True, "y": True, "t": True}
FLAGS |= {"0": False, "false": False, "no": False, "n": False, "f": False}


class RowError(InputError):
    """Invalid cells of one column. `reasons` maps row positions, from 0, to messages."""

    def __init__(self, column: Any, reasons: dict[int, str]) -> None:
        super().__init__(column, reasons)
        self.column, self.reasons = column, reasons

    def __str__(self) -> str:
        row = min(self.reasons)
        return f"column {self.column!r}, row {row + 1}: {self.reasons[row]}"


def normalize_name(name: Any) -> str:
    """Return a column name case-folded and without spaces or separators."""
    return re.sub(r"[\s_-]+", "", str(name).casefold())


def find_column(table: pd.DataFrame, *names: str) -> Any:
    """Return the column that matches the earliest of `names`, or None."""
    for name in names:
        exact = [column for column in table.columns if column == name]
        matches = exact or [c for c in table.columns if normalize_name(c) == normalize_name(name)]
        if len(matches) > 1:
            raise InputError(f"{len(matches)} columns are called {name!r}; rename all but one")
        if matches:
            return matches[0]
    return None


def get_column(table: pd.DataFrame, name: str) -> pd.Series:
    column = find_column(table, name)
    if column is None:
        raise InputError(format_unknown_name("column", name, table.columns))
    return table[column]


def convert_cells(cells: pd.Series, convert: Callable[[Any], Any]) -> list[Any]:
    """Apply `convert` to every cell, and raise one `RowError` for all that it rejects."""
    converted, reasons = [], {}
    for row, cell in enumerate(cells):
        try:
            converted.append(convert(cell))
        except InputError as error:
            reasons[row] = str(error)
    if reasons:
        raise RowError(cells.name, reasons)
    return converted


def is_blank(cell: Any) -> bool:
    if isinstance(cell, str):
        return not cell.strip()
    return pd.api.types.is_scalar(cell) and bool(pd.isna(cell))


def as_text(cell: Any) -> str:
    """Convert a cell to text: empty if missing, and an integral float without `.0`."""
    if isinstance(cell, str) and cell.isascii():  # the common case, without a regex
        return cell.replace("\r\n", "\n").strip()
    if isinstance(cell, float) and cell.is_integer():
        cell = int(cell)
    return "" if is_blank(cell) else replace_surrogates(str(cell)).replace("\r\n", "\n").strip()


class FormattedCell(str):
    """A spreadsheet value whose number format displays other text, such as 0.5 for 50%."""

    address: str


def as_displayed_text(cell: Any) -> str:
    """Like `as_text`, but reject a cell whose displayed text differs from its value."""
    if isinstance(cell, FormattedCell):
        raise InputError(
            f"cell {cell.address} holds {cell}, and its number format shows something else; "
            "save the sheet as CSV, which keeps what is shown"
        )
    return as_text(cell)


def as_verbatim_text(cell: Any) -> str:
    """Convert a prompt or response to text, preserving whitespace."""
    if not np.isscalar(cell) and cell is not None:
        raise InputError(f"a prompt or response must be text, not a {type(cell).__name__}")
    return replace_surrogates(cell) if isinstance(cell, str) else as_text(cell)


def replace_surrogates(text: str) -> str:
    """Replace lone surrogates (from a truncated emoji), which no encoding can store."""
    return re.sub("[\ud800-\udfff]", "\ufffd", text)


def parse_literal(cell: Any) -> Any:
    """Parse a JSON or Python list or mapping literal; return any other cell unchanged."""
    if isinstance(cell, str) and re.match(r"\s*(\[.*\]|\{.*\})\s*$", cell, re.DOTALL):
        with suppress(ValueError, RecursionError):
            return json.loads(cell)
        if re.search(r"'\s+'", cell):  # NumPy's repr, whose strings Python would concatenate
            raise InputError("write a list's items with commas between them")
        try:
            return ast.literal_eval(cell.strip())
        except ValueError, TypeError, SyntaxError, RecursionError, MemoryError:
            return cell
    return list(cell) if isinstance(cell, np.ndarray | tuple) else cell


def as_flag(cell: Any) -> bool | None:
    return FLAGS.get(re.sub(r"[.,]0+$", "", as_text(cell).casefold()))


def as_flags(cells: pd.Series) -> np.ndarray:
    """Convert a column of 0/1, true/false or yes/no to booleans."""
    flags = [as_flag(cell) for cell in cells]
    _check_cells(cells, np.array([flag is not None for flag in flags]), "0/1, true/false or yes/no")
    return np.array(flags, dtype=bool)


def as_numbers(cells: pd.Series) -> np.ndarray:
    """Convert a column with decimal points or decimal commas to finite floats."""
    text = cells
    if not pd.api.types.is_numeric_dtype(cells):
        text = cells.astype(str).str.strip().str.replace("−", "-").str.casefold()
        text = text.replace({"true": "1", "false": "0", "yes": "1", "no": "0"})
        has_comma = text.str.contains(",", regex=False, na=False)
        if has_comma.any():
            thousands = text[has_comma].str.fullmatch(r"[-+]?[1-9]\d{0,2},\d{3}").all()
            mixed = text.str.contains(".", regex=False, na=False).any()
            if mixed or (thousands and not cells.attrs.get("decimal_comma")):
                _check_cells(cells, ~has_comma.to_numpy(), "a number without thousands separators")
            text = text.str.replace(",", ".")
    numbers = pd.to_numeric(text, errors="coerce").to_numpy(dtype=float, na_value=np.nan)
    _check_cells(cells, np.isfinite(numbers), "a finite number")
    return numbers


def _check_cells(cells: pd.Series, valid: np.ndarray, expected: str) -> None:
    if not valid.all():
        row = int(np.argmin(valid))
        raise InputError(
            f"column {cells.name!r}, row {row + 1}: expected {expected}, found {cells.iloc[row]!r}"
        )
