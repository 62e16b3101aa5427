"""An executed notebook as a static page. nbconvert's needs the network and runs its outputs."""

import os
import re
from collections.abc import Sequence
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

import mistune
import nh3
lazy import nbformat

from hglib.report.exhibits import TEMPLATES, Plot, Table

ALLOWED_TAGS = {
    "table", "thead", "tbody", "tr", "th", "td", "figure", "figcaption", "p", "b", "i", "mark",
}  # fmt: skip
OVERWRITTEN_TEXT = re.compile(r"\r[^\r\n]*(?=\r[^\n]|\r?\Z)|\r")  # a progress bar's redraws
STUDY_PARAMETER = re.compile(r'^study = ".*"$', re.MULTILINE)


class ExecutedNotebook(NamedTuple):
    path: Path
    label: str  # the text of links to it: its arm, and its condition if it has one


def render_page(
    notebook: ExecutedNotebook, exhibits: Sequence[Table | Plot], page_directory: Path
) -> str:
    """Give each of `exhibits` an anchor, and a link back, at the cell that made it."""
    cells = [
        cell
        for cell in nbformat.read(notebook.path, as_version=4).cells
        if "papermill-error-cell-tag" not in cell.metadata.get("tags", ())
    ]
    for cell in cells:
        cell.exhibits, cell.outputs = [], _clean_outputs(cell.get("outputs", []))
        if "injected-parameters" in cell.metadata.get("tags", ()):
            cell.source = STUDY_PARAMETER.sub('study = ".."', cell.source)
    for exhibit in exhibits:
        _find_source_cell(cells, exhibit.name).exhibits.append(exhibit)
    return TEMPLATES.get_template("notebook.html").render(
        title=notebook.path.stem,
        label=notebook.label,
        notebook_link=Path(os.path.relpath(notebook.path, page_directory)).as_posix(),
        cells=cells,
        render_markdown=mistune.create_markdown(escape=True, plugins=["table"]),
        sanitize=partial(nh3.clean, tags=ALLOWED_TAGS, attributes={"*": {"colspan", "rowspan"}}),
    )


def _find_source_cell(cells: Sequence[Any], exhibit_name: str) -> Any:
    """Return the cell that constructs the exhibit, or else the first that saves a result."""
    name = re.escape(exhibit_name.partition(".")[0])  # a plot's name ends with its arm
    patterns = (rf"""(Table|Plot|captioned)\(\s*["']{name}["']""", r"\.save\(", "")
    code_cells = [cell for cell in cells if cell.cell_type == "code"]
    return next(
        cell for pattern in patterns for cell in code_cells if re.search(pattern, cell.source)
    )


def _clean_outputs(outputs: Sequence[Any]) -> list[dict[str, str]]:
    """Return each output by media type, without stderr, progress bars and tracebacks."""
    cleaned = []
    visible = (output for output in outputs if output.get("name") != "stderr")
    for output_type, group in groupby(visible, key=lambda output: output.output_type):
        if output_type == "stream":
            text = OVERWRITTEN_TEXT.sub("", "".join(output.text for output in group))
            cleaned += [{"text/plain": text}] if text.strip() else []
        elif output_type == "error":
            cleaned += [{"text/plain": f"Not estimable: {output.evalue}"} for output in group]
        else:
            cleaned += [output.data for output in group]
    return cleaned
