"""Executing a plan's steps, on local kernels or a cluster, and skipping the finished ones."""

import time
from collections.abc import Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import psutil
lazy import torch

from hglib import outputs
from hglib.errors import NotEstimable
from hglib.executor.runner import Runner
from hglib.study import plan, receipts
from hglib.study.plan import Step
from hglib.study.workspace import Workspace, open_workspace
lazy from hglib.study.kernel import REPORT_MODULES, Kernel

MAX_KERNEL_COUNT = 2
# A kernel's peak memory: its libraries and solvers, and copies of the largest arm's states.
KERNEL_BASE_BYTES = 1.5e9
STATE_COPY_COUNT = 8


def get_pending_steps(workspace: Workspace) -> list[Step]:
    """Return the unfinished steps, the longest kinds first, so that the kernels end together."""
    *arm_steps, report = plan.build_plan(workspace.study)
    steps = [step for step in arm_steps if not receipts.is_finished(workspace, step)]
    # An edited report may read files that no receipt covers.
    if (
        steps
        or plan.is_edited(workspace.study, report)
        or not receipts.is_finished(workspace, report)
    ):
        steps.append(report)
    return sorted(steps, key=lambda step: (not step.is_main, not step.is_optional))


def choose_kernel_count(workspace: Workspace) -> int:
    """Use as many kernels as the cores and the available memory allow."""
    runs = map(workspace.get_run, workspace.study.arms)
    state_bytes = max(
        4 * len(run.records) * run.metadata.model["width"] * len(run.depths) * len(run.positions)
        for run in runs
    )
    kernel_bytes = KERNEL_BASE_BYTES + STATE_COPY_COUNT * state_bytes
    memory_limit = int(psutil.virtual_memory().available // kernel_bytes)
    return max(1, min(MAX_KERNEL_COUNT, torch.get_num_threads(), memory_limit))


def run_on_kernels(
    workspace: Workspace, steps: Sequence[Step], kernel_count: int
) -> Iterator[tuple[Step, float]]:
    """Yield each step as it finishes, with its seconds.

    The order affects no result: a column is a deterministic function of its cache key, and is
    written atomically. `Step.depends_on` only avoids fitting the main columns twice.
    """
    pending, running = list(steps), dict[Future[float], tuple[Step, Kernel]]()
    thread_count = max(1, torch.get_num_threads() // kernel_count)
    # On an error the kernels are killed first, which releases the executor's threads.
    with ThreadPoolExecutor(kernel_count) as executor, ExitStack() as stack:
        idle_kernels = [stack.enter_context(Kernel(thread_count)) for _ in range(kernel_count)]
        while pending or running:
            unfinished = [*pending, *(step for step, _ in running.values())]
            ready = [step for step in pending if not any(map(step.depends_on, unfinished))]
            for step in ready[: len(idle_kernels)]:
                pending.remove(step)
                kernel = idle_kernels.pop()
                running[executor.submit(_run_step, workspace, step, kernel)] = step, kernel
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                step, kernel = running.pop(future)
                idle_kernels.append(kernel)
                yield step, future.result()


def run_report(workspace: Workspace) -> float:
    """Run the report's step alone, and return its seconds. Neither process imports PyTorch."""
    with Kernel(modules=REPORT_MODULES) as kernel:
        return _run_step(workspace, plan.REPORT_STEP, kernel)


def run_on_cluster(workspace: Workspace, steps: Sequence[Step], runner: Runner) -> Iterator[Step]:
    """Run each arm's mandatory steps as one task, then each optional step as its own."""
    mandatory_batches = [
        [step for step in steps if step.arm == arm and not step.is_optional]
        for arm in workspace.study.arms
    ]
    directory = workspace.directory.resolve()
    for batches in (mandatory_batches, [[step] for step in steps if step.is_optional]):
        for batch in runner([partial(_run_batch, directory, batch) for batch in batches if batch]):
            yield from batch


def _run_batch(directory: Path, steps: list[Step]) -> list[Step]:
    workspace = open_workspace(directory)
    with Kernel() as kernel:
        for step in steps:
            _run_step(workspace, step, kernel)
    return steps


def _run_step(workspace: Workspace, step: Step, kernel: Kernel) -> float:
    start_time, directory, arm = time.perf_counter(), workspace.directory, step.arm
    source = plan.find_notebook(workspace.study, step.notebook)
    output_name = plan.get_output_name(step)
    parameters = plan.get_parameters(workspace.study, step, directory.resolve())
    result_paths = {name: workspace.get_result_path(arm, name) for name in step.result_names if arm}
    old_inodes = {path: path.stat().st_ino for path in result_paths.values() if path.exists()}
    try:
        with outputs.replace_outputs(directory, [output_name]):
            kernel.execute(source, directory / output_name, parameters)
    except NotEstimable as error:
        # It is the outcome of every result that was not saved; a saved one has a new inode.
        for name, path in result_paths.items():
            if arm and (not path.exists() or old_inodes.get(path) == path.stat().st_ino):
                workspace.save_analysis(arm, name, [error], origin=None)
    if plan.is_edited(workspace.study, step):
        kernel.shut_down()  # an edited notebook may have changed the modules that it imported
    receipts.write_receipt(workspace, step)
    return time.perf_counter() - start_time
