"""Tables, plots and sections of a report. Tables also display in a notebook."""

import base64
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import jinja2
import pandas as pd
from matplotlib.figure import Figure

from hglib.errors import InputError
from hglib.report import formats
from hglib.report.style import render_figure

TEMPLATES = jinja2.Environment(loader=jinja2.PackageLoader("hglib.report", "."), autoescape=True)


def check_name(name: str) -> None:
    if not re.fullmatch(r"\w[\w.-]*", name):
        raise InputError(f"name {name!r} is used as a file name: use letters, digits, _, . and -")


def to_data_uri(media_type: str, content: bytes) -> str:
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"


def _format_heading(name: str) -> str:
    """Return "Table 3. " for "table_03_main", or "" if the name has no number."""
    match = re.match(r"(table|figure)_(\d+)", name)
    return f"{match[1].title()} {int(match[2])}. " if match else ""


@dataclass
class Table:
    """A table for a report.

    Args:
        name: Of its files.
        caption: What it shows.
        frame: A DataFrame, or its rows. A named index becomes columns.
        notebooks: The executed notebooks to link to; a study's report fills it in.
        quotes_data: Whether it holds text of a data set. Such a table appears in `report.html`
            only, so that the Markdown report and `tables/` can be published.

    >>> Table("gains", "The gain by layer.", [{"Layer": 3, "Gain": 0.0251}]).cells
    [['3', '0.0251']]
    """

    name: str
    caption: str
    frame: Any
    notebooks: Sequence[str] = ()
    quotes_data: bool = False

    def __post_init__(self) -> None:
        check_name(self.name)
        frame = pd.DataFrame(self.frame)
        frame = frame.reset_index(drop=not any(frame.index.names))
        names = [name for name in frame.columns if name not in ("Verdict", "Note")]
        # A verdict goes before the numbers, where a narrow screen shows it.
        numeric = formats.get_numeric_mask(frame[names])
        names.insert(numeric.index(True) if any(numeric) else len(names), "Verdict")
        self.frame = frame.filter([*names, "Note"])

    def __bool__(self) -> bool:
        return not self.frame.empty

    @property
    def heading(self) -> str:
        return _format_heading(self.name)

    @property
    def cells(self) -> list[list[str]]:
        return formats.format_cells(self.frame).to_numpy().tolist()

    @property
    def numeric_mask(self) -> list[bool]:
        return formats.get_numeric_mask(self.frame)

    def to_latex(self, caption: str | None = None) -> str:
        return formats.to_latex(self.frame, caption or self.caption, self.name)

    def _repr_html_(self) -> str:
        return TEMPLATES.get_template("table.html").render(table=self)


@dataclass(repr=False)
class Plot:
    """A figure for a report.

    Args:
        name: Of its files.
        caption: What it shows.
        figure: From matplotlib; or its files' bytes by suffix, "png" and "pdf".
        notebooks: As for `Table`.

    >>> Plot("empty", "Nothing yet.", Figure()).files["pdf"][:4]
    b'%PDF'
    """

    name: str
    caption: str
    figure: Figure | dict[str, bytes]
    notebooks: Sequence[str] = ()

    def __post_init__(self) -> None:
        check_name(self.name)

    @property
    def heading(self) -> str:
        return _format_heading(self.name)

    @cached_property
    def files(self) -> dict[str, bytes]:
        if isinstance(self.figure, dict):
            return self.figure
        return {suffix: render_figure(self.figure, suffix) for suffix in ("png", "pdf")}

    @property
    def data_uri(self) -> str:
        return to_data_uri("image/png", self.files["png"])

    def __repr__(self) -> str:
        return f"<Plot {self.name}>"


Part = str | Table | Plot


class Section(NamedTuple):
    """A report omits a section that has no table or plot."""

    title: str
    parts: Sequence[Part | None]

    @property
    def exhibits(self) -> list[Table | Plot]:
        return [part for part in self.parts if part and not isinstance(part, str)]
