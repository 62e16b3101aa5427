"""Checks on the kernel's input history: a misspelt parameter, and an edited notebook."""

import ast
import json
from itertools import dropwhile
from pathlib import Path

from IPython import get_ipython

from hglib import store
from hglib.config.analyses import find_analysis
from hglib.errors import InputError, format_unknown_name
from hglib.study.plan import NOTEBOOKS
from hglib.study.saved_analysis import Origin

INJECTED_CELL_HEADER = "# Parameters"  # the first line of the cell that papermill adds


def check_injected_parameters() -> None:
    """Refuse a parameter that the notebook does not declare, about which papermill only warns."""
    declared_names: set[str] = set()
    for cell in _get_executed_cells():
        if cell.startswith(INJECTED_CELL_HEADER) and declared_names:
            for name in sorted(_get_assigned_names(cell) - declared_names):
                raise InputError(format_unknown_name("parameter", name, sorted(declared_names)))
        declared_names |= _get_assigned_names(cell)


def get_origin(result_name: str) -> Origin:
    """A notebook is unedited if, parameters aside, its executed cells are a prefix of hglib's."""
    cells, analysis, edited = _get_executed_cells(), find_analysis(result_name), True
    if analysis and cells:
        # Importing nbformat takes over a second.
        notebook = json.loads((NOTEBOOKS / f"{analysis.notebook}.ipynb").read_bytes())
        parameter_cell, *shipped_cells = (
            "".join(cell["source"]).strip()
            for cell in notebook["cells"]
            if cell["cell_type"] == "code"
        )
        parameters = _get_assigned_names(parameter_cell)
        cells = list(dropwhile(lambda cell: set() < _get_assigned_names(cell) <= parameters, cells))
        edited = cells != shipped_cells[: len(cells)]
    name = get_ipython().user_ns.get("__session__") if cells else None
    if name is None and analysis and not edited:
        name = analysis.notebook
    notebook_name = Path(name).name.removesuffix(".ipynb") if name else None
    return Origin(notebook_name, store.compute_digest(cells), edited)


def _get_executed_cells() -> list[str]:
    shell = get_ipython()
    cells = shell.history_manager.input_hist_raw if shell else []
    return [cell.strip() for cell in cells if cell.strip()]


def _get_assigned_names(cell: str) -> set[str]:
    """Return the names that `cell` assigns, if it consists of assignments of literals only."""
    names = set()
    try:
        for statement in ast.parse(cell).body:
            if not isinstance(statement, ast.Assign):
                return set()
            ast.literal_eval(statement.value)
            names |= {ast.unparse(target) for target in statement.targets}
    except SyntaxError, ValueError:
        return set()
    return names
