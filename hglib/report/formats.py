"""A DataFrame as CSV, LaTeX or Markdown. Whatever a cell holds stays text in every format."""

import re
import unicodedata
from typing import Any

import pandas as pd

_LATEX_ESCAPES = {
    **{character: "\\" + character for character in "&%$#_{}"},
    "\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}",
    "<": "$<$", ">": "$>$", "|": "$|$", "[": "{[}", "]": "{]}", "*": "{*}",
    "Δ": r"$\Delta$", "−": "$-$", "×": r"$\times$", "±": r"$\pm$", "√": r"$\surd$",
    "–": "--", "—": "---", "…": r"\ldots{}", "’": "'", "“": "``", "”": "''", "§": r"\S{}",
}  # fmt: skip


def to_csv(frame: pd.DataFrame) -> str:
    """Keep full precision, and prefix a quote to text that a spreadsheet would evaluate."""

    def escape_formula(cell: Any) -> Any:
        return re.sub(r"\A(?=\s*[=+@-]|[\t\r])", "'", cell) if isinstance(cell, str) else cell

    cells = [[escape_formula(cell) for cell in row] for row in frame.itertuples(index=False)]
    columns = [escape_formula(name) for name in frame.columns]
    return pd.DataFrame(cells, columns=columns, dtype=object).to_csv(
        index=False, lineterminator="\n"
    )


def escape_latex(text: str) -> str:
    def escape_character(character: str) -> str:
        if character in _LATEX_ESCAPES:
            return _LATEX_ESCAPES[character]
        is_latin = character <= "ÿ" and unicodedata.normalize("NFD", character)[0].isascii()
        return (
            character
            if is_latin and character.isprintable()
            else f"{{[}}U+{ord(character):04X}{{]}}"
        )

    return "".join(map(escape_character, " ".join(text.split())))


def get_numeric_mask(frame: pd.DataFrame) -> list[bool]:
    return [not any(isinstance(cell, str) for cell in column) for _, column in frame.items()]


def typeset_minus_signs(sentence: str) -> str:
    """Replace the hyphen of each four-decimal number by the minus sign that tables use."""
    return re.sub(r"(?<=[ (])-(?=\d\.\d{4}\b)", "−", sentence)


def format_cells(frame: pd.DataFrame) -> pd.DataFrame:
    """Format counts as integers, and other numbers to four decimals."""
    columns = [_format_column(column.tolist()) for _, column in frame.items()]
    return pd.DataFrame(
        zip(*columns, strict=True), columns=[*map(str, frame.columns)], dtype=object
    )


def _format_column(cells: list[Any]) -> list[str]:
    numbers = [cell for cell in cells if not isinstance(cell, str) and not pd.isna(cell)]
    # A gain of exactly 0, or an AUROC or p of 1, is no count.
    is_fraction = all(abs(n) <= 1 for n in numbers) and any(isinstance(n, float) for n in numbers)
    is_count = not is_fraction and all(float(number).is_integer() for number in numbers)

    def format_cell(cell: Any) -> str:
        if isinstance(cell, str):
            return " ".join(cell.split())
        if pd.isna(cell):
            return "–"
        return format(cell, "z,.0f" if is_count else "z.4f").replace("-", "−")

    return [format_cell(cell) for cell in cells]


def to_latex(frame: pd.DataFrame, caption: str, label: str) -> str:
    """A float that needs the packages booktabs and graphicx; it shrinks only if too wide."""
    cells, column_format = format_cells(frame), ""
    for numeric, (_, column) in zip(get_numeric_mask(frame), cells.items(), strict=True):
        column_format += "r" if numeric else "l" if column.str.len().max() <= 36 else "p{6cm}"
    # pandas' own escaping leaves characters that pdflatex cannot typeset.
    escaped = cells.map(escape_latex).rename(columns=escape_latex)
    return "\n".join([
        r"\begin{table}\centering\small",
        rf"\caption{{{escape_latex(caption)}}}\label{{tab:{label}}}",
        r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
        escaped.to_latex(index=False, column_format=column_format).strip() + "}",
        r"\end{table}",
        "",
    ])  # fmt: skip


def escape_markdown(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|#$&~]", r"\\\g<0>", " ".join(text.split()))


def to_markdown(frame: pd.DataFrame, caption: str) -> str:
    escaped = format_cells(frame).map(escape_markdown).rename(columns=escape_markdown)
    alignments = ["right" if numeric else "left" for numeric in get_numeric_mask(frame)]
    table = escaped.to_markdown(index=False, disable_numparse=True, colalign=alignments)
    return f"{escape_markdown(caption)}\n\n{table}\n"
