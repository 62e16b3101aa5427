"""The functions that a notebook starts with."""

import io
import tempfile
import warnings
from contextlib import redirect_stderr
from functools import cache
from pathlib import Path

import matplotlib.style
import pandas as pd

from hglib.config.study import StudyConfig
from hglib.errors import InputError
from hglib.report.style import STYLE
from hglib.runs import example, simulate
from hglib.study.arm_dataset import ArmDataset
from hglib.study.provenance import check_injected_parameters
from hglib.study.study_file import load_study_source
from hglib.study.study_results import StudyResults
from hglib.study.workspace import Workspace, open_workspace
lazy from hglib.study.pipeline import run_study


def start_notebook() -> None:
    """Refuse a misspelt `papermill -p`, and set the style of figures and tables.

    >>> start_notebook()
    >>> pd.get_option("display.precision")
    4
    """
    check_injected_parameters()
    matplotlib.style.use(STYLE)
    # Both are harmless: seaborn lays out its own grids, and text progress bars suffice.
    warnings.filterwarnings("ignore", "The figure layout has changed|IProgress not found")
    # Without the first, a `$` in a model's text would be read as mathematics.
    pd.set_option("display.html.use_mathjax", False, "display.max_colwidth", 200)
    pd.set_option("display.precision", 4)


def open_arm(
    study: str | Path | None = None,
    arm: str | None = None,
    *,
    task: str | None = None,
    save: bool = False,
) -> ArmDataset:
    """One arm of a study, with its `.labels`, `.groups`, `.blocks`, `.states` and `.protocol`.

    Args:
        study: Its directory. None opens `runs/quick` if that has been run; otherwise the recorded
            example, or, where `task` or `arm` is given, a simulated study.
        arm: As "model/task". None takes the first on `task`, or on multiple choice.
        task: See `arm`.
        save: Whether `.save` and `.cache` write to the study.

    >>> list(open_arm().blocks)
    ['B1', 'B2', 'B3', 'B4', 'B5']
    """
    start_notebook()
    if save not in (True, False):
        raise InputError(f"save must be True or False, not {save!r}")
    if save and not study:
        raise InputError("save=True needs `study`, the study's directory")
    directory = study or _find_quick_study()
    if directory or task or arm:
        workspace = open_workspace(directory or _run_simulated_study().name)
    else:
        run = example.open_example()
        workspace = Workspace(run.folder, StudyConfig.parse(arms=[run.arm]), runs={run.arm.id: run})
    config = workspace.get_arm(arm, task or "choice")
    return ArmDataset(workspace.get_owner(config), config, save)


def open_study(study: str | Path | None = None) -> StudyResults:
    """All that a study's notebooks have saved, over its arms.

    Args:
        study: Its directory. None opens `runs/quick` if that has been run, or a simulated study.

    >>> open_study().results("path-A")  # doctest: +ELLIPSIS
    No study was named...
    {}
    """
    start_notebook()
    return StudyResults(open_workspace(study or _find_quick_study() or _run_simulated_study().name))


def _find_quick_study() -> Path | None:
    candidates = (Path("runs/quick"), Path("../runs/quick"))
    return next((path for path in candidates if (path / "report.html").exists()), None)


@cache
def _run_simulated_study() -> tempfile.TemporaryDirectory[str]:
    print("No study was named and runs/quick has not been run: this shows SIMULATED data.")
    temporary_directory = tempfile.TemporaryDirectory(prefix="hglib-simulated-")
    directory = Path(temporary_directory.name)
    with redirect_stderr(io.StringIO()):  # it takes seconds, and its progress is of no interest
        run_study(
            load_study_source(simulate.write_study(directory)),
            directory,
            analyse=False,
            log=lambda _: None,
        )
    return temporary_directory
