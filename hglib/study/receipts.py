"""A step's receipt holds the digests of its inputs and outputs, so that a rerun can skip it."""

from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import Any

from hglib import outputs, store
from hglib.config.arm import ArmConfig
from hglib.errors import CorruptFileError, InputError
from hglib.report.page import list_report_files
from hglib.study import plan
from hglib.study.plan import Step
from hglib.study.workspace import Workspace

REPORT_INPUT_PATTERNS = ("results/*", "unblinded/*", "freeze.json", "notebooks/*.ipynb")


def write_receipt(workspace: Workspace, step: Step) -> None:
    directory = workspace.directory
    if step.arm:
        paths = [workspace.get_result_path(step.arm, name) for name in step.result_names]
        names = [path.relative_to(directory).as_posix() for path in paths]
    else:
        names = list_report_files(directory)
    files = outputs.compute_digests(directory, [plan.get_output_name(step), *names])
    receipt = {"stamp": _compute_input_digest(workspace, step), "files": files}
    store.write_json(_get_receipt_path(directory, step), receipt)


def is_finished(workspace: Workspace, step: Step) -> bool:
    """Return whether the step ran on the same inputs, and its output files are unchanged."""
    directory = workspace.directory
    try:
        receipt = store.read_json(_get_receipt_path(directory, step))
        files = outputs.compute_digests(directory, receipt["files"])
        input_digest = _compute_input_digest(workspace, step)
        return receipt["stamp"] == input_digest and receipt["files"] == files
    except CorruptFileError, InputError, KeyError, FileNotFoundError:
        return False


def _get_receipt_path(directory: Path, step: Step) -> Path:
    return directory / "notebooks" / ".done" / f"{step.name}.json"


def _compute_input_digest(workspace: Workspace, step: Step) -> str:
    """Hash everything that a step's results depend on, including hglib's own code."""
    return store.compute_digest(
        _compute_package_digest(),
        store.compute_file_digest(plan.find_notebook(workspace.study, step.notebook)),
        plan.get_parameters(workspace.study, step, Path()),
        _list_arm_inputs(workspace, step.arm) if step.arm else _list_report_inputs(workspace),
    )


def _list_arm_inputs(workspace: Workspace, arm: ArmConfig) -> list[Any]:
    arms = filter(None, (arm, plan.find_recall_partner(workspace.study, arm)))
    return [*map(workspace.compute_result_digest, arms), sorted(arm.analyses)]


def _list_report_inputs(workspace: Workspace) -> list[Any]:
    """The report shows whatever has been saved, also by notebooks that are not in the plan."""
    directory, arms = workspace.directory, workspace.study.arms
    return [
        workspace.study.model_dump(mode="json"),
        [workspace.compute_result_digest(arm) for arm in arms],
        [workspace.get_run(arm).metadata.model_dump(mode="json") for arm in arms],
        outputs.compute_digests(directory, _list_names(directory, REPORT_INPUT_PATTERNS)),
    ]


def _list_names(directory: Path, patterns: Iterable[str]) -> list[str]:
    paths = (path for pattern in patterns for path in directory.glob(pattern) if path.is_file())
    return [path.relative_to(directory).as_posix() for path in paths]


@cache
def _compute_package_digest() -> str:
    names = _list_names(plan.PACKAGE, ("**/*.py", "**/*.html"))
    return store.compute_digest(outputs.compute_digests(plan.PACKAGE, names))
