"""Readers for tables in CSV, TSV, Parquet, JSON, JSON Lines, xlsx and saved datasets.

Cells of text files stay text, so that an option reading "None" is not taken for a missing value.
"""

import csv
import io
import re
import zipfile
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from itertools import accumulate, islice
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow.ipc
import pyarrow.parquet
lazy import openpyxl
lazy from openpyxl.utils.escape import unescape

from hglib.data import inspect_logs
from hglib.data.cells import FormattedCell, as_text
from hglib.data.files import (
    ARCHIVE_ERRORS,
    MAX_BYTES,
    MAX_DECOMPRESSED_BYTES,
    check_size,
    parse_json,
    read_bytes,
)
from hglib.errors import InputError

MAX_CELLS = 200_000_000  # rows times the widest row: a small file can describe a huge table
MAX_SHEET_CELLS = 20_000_000

_SUFFIXES = (".csv", ".tsv", ".txt", ".json", ".jsonl", ".ndjson", ".parquet", ".xlsx", ".eval")
_PLAIN_FORMAT = re.compile(r"General|@|(?:#,##)?0(?:\.[0#]+)?", re.IGNORECASE)

Row = list[str]
IsHeader = Callable[[Row], bool] | None


def read_table(source: Any, is_header: IsHeader = None, *, encoding: str = "utf-8") -> pd.DataFrame:
    """Read a file, a DataFrame or a Hugging Face dataset.

    Where `is_header` rejects a sheet's first row, the columns are numbered instead.
    """
    if hasattr(source, "to_pandas"):
        source = source.to_pandas()
    if isinstance(source, pd.DataFrame):
        table = source.reset_index(drop=True)
    elif isinstance(source, str | Path) and Path(source).is_dir():
        table = _read_saved_dataset(Path(source))
    elif isinstance(source, str | Path):
        table = _read_file(Path(source), is_header, encoding)
    else:
        raise InputError(f"expected a file, a DataFrame or a dataset, not {type(source).__name__}")
    if table.empty:
        raise InputError(f"{source if isinstance(source, str | Path) else 'the table'} has no rows")
    return table


def _read_file(path: Path, is_header: IsHeader, encoding: str) -> pd.DataFrame:
    suffix = Path(re.sub(r"\.(gz|zip)$", "", path.name.lower())).suffix
    if suffix not in _SUFFIXES:
        raise InputError(f"{path}: expected .csv, .tsv, .parquet, .json, .jsonl or .xlsx")
    content = read_bytes(path)
    try:
        if suffix == ".parquet":
            return _read_parquet(content, path)
        if suffix == ".xlsx":
            return _build_table(_read_sheet(content, path), is_header, path)
        if suffix == ".eval":
            return pd.DataFrame(inspect_logs.read_samples(content, path), dtype=object)
    except (*ARCHIVE_ERRORS, pyarrow.ArrowException, KeyError, OSError) as error:
        raise InputError(f"{path} is not a valid {suffix} file: {error}") from None
    try:
        text = content.decode(encoding).removeprefix("\ufeff")
    except UnicodeError:
        raise InputError(
            f"{path} is not {encoding.upper()} text; save it as UTF-8, or set `encoding`: Excel on "
            'Windows writes "cp1252" in Western countries, and "utf-16" for Unicode text'
        ) from None
    except LookupError:
        raise InputError(f"unknown encoding {encoding!r}") from None
    if suffix in (".json", ".jsonl", ".ndjson"):
        return _parse_json_table(text, suffix != ".json", path)
    return _parse_delimited_table(text, is_header, path)


def list_dataset_files(directory: Path) -> list[Path]:
    """Return the Arrow shards that `Dataset.save_to_disk` wrote to `directory`."""
    if not (directory / "state.json").is_file():
        splits = sorted(path.parent.name for path in directory.glob("*/state.json"))
        hint = f"pass the subdirectory of one of its splits, {splits}" if splits else "pass a file"
        raise InputError(f"{directory} is a directory, and not one saved dataset; {hint}")
    return sorted(directory.glob("data-*.arrow"))


def _read_saved_dataset(directory: Path) -> pd.DataFrame:
    paths = list_dataset_files(directory)
    check_size(sum(path.stat().st_size for path in paths), MAX_BYTES, directory)
    try:
        shards = [pyarrow.ipc.open_stream(read_bytes(path)).read_all() for path in paths]
        return pyarrow.concat_tables(shards).to_pandas().reset_index(drop=True)
    except (pyarrow.ArrowException, OSError) as error:
        raise InputError(f"{directory} is not a valid saved dataset: {error}") from None


def _check_cell_count(rows: int, columns: int, limit: int, path: Path) -> None:
    if rows * columns > limit:
        raise InputError(
            f"{path} has at least {rows:,} rows and {columns:,} columns, which exceeds the limit "
            f"of {limit:,} cells"
        )


def _collect_nonempty_rows(rows: Iterable[Row], limit: int, path: Path) -> list[Row]:
    nonempty, max_width = [], 0
    for row in rows:
        if any(map(str.strip, row)):
            nonempty.append(row)
            max_width = max(max_width, len(row))
            _check_cell_count(len(nonempty), max_width, limit, path)
    return nonempty


def _read_parquet(content: bytes, path: Path) -> pd.DataFrame:
    file = pyarrow.parquet.ParquetFile(io.BytesIO(content))
    _check_cell_count(file.metadata.num_rows, len(file.schema_arrow), MAX_CELLS, path)
    sizes = (file.metadata.row_group(i).total_byte_size for i in range(file.num_row_groups))
    check_size(sum(sizes), MAX_BYTES, path)
    # A repeated value is stored once, so only decoding shows the true size. Batches are discarded.
    for size in accumulate(batch.nbytes for batch in file.iter_batches(1024)):
        check_size(size, MAX_BYTES, path)
    table = file.read().to_pandas()
    return table.reset_index(drop=not any(table.index.names))


def _read_sheet(content: bytes, path: Path) -> list[Row]:
    members = zipfile.ZipFile(io.BytesIO(content)).infolist()
    check_size(sum(member.file_size for member in members), MAX_DECOMPRESSED_BYTES, path)

    def get_row_texts(cells: Sequence[Any], formula_cells: Sequence[Any]) -> Row:
        row = list(map(_get_cell_text, cells, formula_cells, strict=True))
        while row and not row[-1]:
            row.pop()
        return row

    values, formulas = (
        openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=data_only)
        for data_only in (True, False)
    )
    sheets = {}
    for sheet, formula_sheet in zip(values, formulas, strict=True):
        sheet.reset_dimensions()  # otherwise one distant cell widens every row
        formula_sheet.reset_dimensions()
        texts = map(get_row_texts, sheet.rows, formula_sheet.rows, strict=True)
        if rows := _collect_nonempty_rows(texts, MAX_SHEET_CELLS, path):
            sheets[sheet.title] = rows
    if len(sheets) != 1:
        raise InputError(f"{path} must have one sheet with data, and has {list(sheets)}")
    [rows] = sheets.values()
    return _pad_rows(rows)


def _get_cell_text(cell: Any, formula_cell: Any) -> str:
    # Writers such as pandas store a text that starts with "=" as a formula without a value.
    if cell.value is None and cell.data_type != "str" and isinstance(formula_cell.value, str):
        return unescape(formula_cell.value)
    if cell.value is None or isinstance(cell.value, str):
        return unescape(cell.value or "")
    if isinstance(cell.value, bool) or _PLAIN_FORMAT.fullmatch(cell.number_format):
        return as_text(cell.value)
    text = FormattedCell(as_text(cell.value))
    text.address = cell.coordinate
    return text


def _pad_rows(rows: list[Row], width: int = 0) -> list[Row]:
    width = width or max(map(len, rows), default=0)
    return [row if len(row) == width else row[:width] + [""] * (width - len(row)) for row in rows]


def _parse_json_table(text: str, by_line: bool, path: Path) -> pd.DataFrame:
    # JSON Lines are often named .json, and a list .jsonl.
    if re.match(r"\s*\{" if by_line else r"\s*\{.*\}\s*\n\{", text):
        lines = enumerate(io.StringIO(text, newline=None), start=1)
        rows = [parse_json(line, f"{path}, line {n},") for n, line in lines if line.strip()]
    else:
        rows = parse_json(text, path)
    if isinstance(rows, dict):
        lists = [value for value in rows.values() if isinstance(value, list)]
        lists = [value for value in lists if value and isinstance(value[0], dict)]
        if "eval" in rows and "samples" in rows:  # a log of Inspect
            lists = [rows["samples"]]
        rows = lists[0] if len(lists) == 1 else None
    if not isinstance(rows, list) or not all(isinstance(row, dict) for row in rows):
        raise InputError(f"{path} must hold one list of objects, an object a row")
    _check_cell_count(len(rows), len(set().union(*rows)), MAX_CELLS, path)
    return pd.DataFrame(rows, dtype=object)


def _parse_delimited_table(text: str, is_header: IsHeader, path: Path) -> pd.DataFrame:
    csv.field_size_limit(MAX_DECOMPRESSED_BYTES)
    text = re.sub(r"\Asep=.\r?\n", "", text)  # a spreadsheet's hint, not a row
    separator = _detect_separator(text[: 1 << 20], is_header)
    # Spaces after a separator are padding only if the header has them too.
    header = next((row for row in _split_rows(text, separator) if sum(map(bool, row)) > 1), [])
    padded = any(cell.startswith(" ") for cell in header[1:])
    quoting = csv.QUOTE_NONE if separator == "\t" and _is_unquoted(text) else csv.QUOTE_MINIMAL
    rows = _split_rows(text, separator, skipinitialspace=padded, quoting=quoting, strict=True)
    try:
        table = _build_table(_collect_nonempty_rows(rows, MAX_CELLS, path), is_header, path)
    except csv.Error as error:
        raise InputError(f"{path} has an unbalanced quotation mark: {error}") from None
    table.attrs["decimal_comma"] = separator == ";"
    return table


def _split_rows(text: str, separator: str, **dialect: Any) -> Iterable[Row]:
    return csv.reader(io.StringIO(text, newline=""), delimiter=separator, **dialect)


def _detect_separator(text: str, is_header: IsHeader) -> str:
    """Return the separator that gives the most rows equal width and leaves the fewest unsplit."""

    def score_separator(separator: str) -> tuple[int, ...]:
        widths = Counter(map(len, _split_rows(text, separator, skipinitialspace=True)))
        rows, width = max(((n, width) for width, n in widths.items() if width > 1), default=(0, 0))
        # A wrong separator may find more rows, in the lines of quoted cells.
        is_rectangular = widths.keys() - {0} == {width}
        return rows > 0, is_rectangular, rows - widths[1], width

    separator = max(",;\t|", key=score_separator)
    first, *later = list(islice(_split_rows(text, separator), 10)) or [[]]
    if is_header and len(first) == 1 and is_header(first) and not any(map(is_header, later)):
        return "\x1f"  # there is one column, so that its commas and bars are text
    return separator


def _is_unquoted(text: str) -> bool:
    """Return whether each line is a complete TSV row that quote handling would corrupt."""
    widths = [len(row) for row in _split_rows(text, "\t", quoting=csv.QUOTE_NONE) if row]
    try:
        as_quoted = [len(row) for row in _split_rows(text, "\t", strict=True) if row]
    except csv.Error:
        as_quoted = []
    return len(set(widths)) == 1 and as_quoted != widths


def _build_table(rows: list[Row], is_header: IsHeader, path: Path) -> pd.DataFrame:
    def count_nonempty(row: Row) -> int:
        return sum(bool(cell.strip()) for cell in row)

    modal_count = Counter(map(count_nonempty, rows[:200])).most_common(1)[0][0] if rows else 0
    while (
        rows
        and count_nonempty(rows[0]) < min(modal_count, 3)
        and count_nonempty(rows[0]) <= max(1, modal_count // 2)
    ):
        if len(rows[0]) == 2 and not rows[0][0]:
            break  # pandas leaves the name of its index empty
        rows.pop(0)  # a title above the header
    if not rows or (is_header and not is_header(rows[0])):
        return pd.DataFrame(_pad_rows(rows), dtype=object)
    header, *body = rows
    for number, row in enumerate(body, start=1):
        if count_nonempty(row[len(header) :]):
            raise InputError(
                f"{path}: row {number} has {len(row)} cells, and the header {len(header)}"
            )
    cells = _pad_rows(body, len(header))
    table = pd.DataFrame(cells, columns=[name.strip() for name in header], dtype=object)
    return table.loc[:, table.columns != ""]
