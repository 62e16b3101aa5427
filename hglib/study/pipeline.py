"""A whole study: preflight checks, extraction, then the notebooks."""

import sys
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from pathlib import Path

from hglib import outputs, store
from hglib.executor.runner import Runner
from hglib.report.page import list_report_files
from hglib.runs.collect import collect_arm
from hglib.study import cluster, plan, preflight, scheduler
from hglib.study.study_file import StudySource, copy_study_file
from hglib.study.workspace import Workspace, get_run_directory

Log = Callable[[str], None]


def run_study(
    source: StudySource,
    directory: Path,
    *,
    data_directory: Path | None = None,
    overwrite: bool = False,
    scheduler_address: str | None = None,
    analyse: bool = True,
    log: Log = print,
) -> Workspace:
    """Run or resume a study in `directory`."""
    study = source.config
    with ExitStack() as stack:
        stack.enter_context(store.lock_directory(directory))
        runner = stack.enter_context(cluster.open_runner(scheduler_address))
        preflight.check_study(study, directory)
        pending_prompts = [
            preflight.check_arm(source, arm, directory, data_directory, overwrite, runner)
            for arm in study.arms
            if overwrite or not preflight.is_self_contained(source, directory, arm)
        ]
        preflight.check_defaults(source, pending_prompts)
        for arm in study.arms:
            stack.enter_context(store.lock_directory(get_run_directory(directory, arm)))
        workspace = Workspace(directory, study)
        workspace.write_settings()
        if source.file:
            copy_study_file(source.file, directory)
        for prompts in pending_prompts:
            arm = workspace.get_arm(prompts.arm.id)
            receipt_path = preflight.get_receipt_path(directory, arm)
            receipt_path.unlink(missing_ok=True)
            run_directory = get_run_directory(directory, arm)
            run = collect_arm(prompts, run_directory, overwrite=overwrite, runner=runner)
            receipt = {"arm": arm.model_dump(mode="json"), "run": run.metadata.digest}
            store.write_json(receipt_path, receipt)
            log(f"{arm.id}: {len(run.records):,} records of {len(run.generations):,} responses")
        if model_module := sys.modules.get("hglib.extract.model"):
            model_module.unload_model()  # the kernels need the memory
        if analyse:
            _run_notebooks(workspace, runner if scheduler_address else None, log)
    return workspace


def report_joined_study(workspace: Workspace) -> None:
    """Write the report of a study whose arms have been analysed in its member studies."""
    with store.lock_directory(workspace.directory):
        preflight.check_study(workspace.study, workspace.directory)
        workspace.write_settings()
        _back_up_edits(workspace.directory, [plan.REPORT_STEP])
        scheduler.run_report(workspace)


def _back_up_edits(directory: Path, steps: Sequence[plan.Step]) -> None:
    """The kernels would do this too, but the user does not see what they print."""
    notebook_names = preflight.list_executed_notebooks(
        directory, [*map(plan.get_output_name, steps)]
    )
    names = [*notebook_names, *list_report_files(directory)]
    outputs.back_up_edits(directory, names, legacy_names=names)


def _run_notebooks(workspace: Workspace, cluster_runner: Runner | None, log: Log) -> None:
    steps = scheduler.get_pending_steps(workspace)
    if not steps:
        log("Nothing has changed since the report was written.")
        return
    _back_up_edits(workspace.directory, steps)
    if cluster_runner:
        for step in scheduler.run_on_cluster(workspace, steps, cluster_runner):
            log(f"[cluster] {step.name}")
        steps = [plan.REPORT_STEP]
    finished: Iterable[tuple[plan.Step, float]]
    if steps == [plan.REPORT_STEP]:
        finished = [(plan.REPORT_STEP, scheduler.run_report(workspace))]
    else:
        kernel_count = scheduler.choose_kernel_count(workspace)
        finished = scheduler.run_on_kernels(workspace, steps, kernel_count)
    for count, (step, seconds) in enumerate(finished, start=1):
        log(f"[{count}/{len(steps)}] {step.name} ({seconds:.0f} s)")
