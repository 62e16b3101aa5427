import threading
from types import SimpleNamespace

import pytest

from hglib.study import plan, scheduler
from hglib.study.pipeline import run_study
from hglib.study.study_file import load_study_source
from tests.study.helpers import keep_choice_arm


def test_two_steps_run_at_once_and_none_before_its_dependencies(simulated, monkeypatch):
    steps = plan.build_plan(load_study_source(simulated).config)
    finished, busy_kernels, barrier = [], set(), threading.Barrier(2, timeout=30)

    def run_step(workspace, step, kernel):
        assert all(other in finished for other in steps if step.depends_on(other))
        assert id(kernel) not in busy_kernels
        busy_kernels.add(id(kernel))
        if step in steps[:2]:
            barrier.wait()
        busy_kernels.remove(id(kernel))
        finished.append(step)

    monkeypatch.setattr(scheduler, "_run_step", run_step)
    names = [step.name for step, _ in scheduler.run_on_kernels(None, steps, kernel_count=2)]
    assert sorted(names) == sorted(step.name for step in steps) and names[-1] == "15_report"
    assert names.index("04_e1_paths.alpha.recall.A") < names.index("09_grouping.alpha.recall")


@pytest.mark.parametrize(("cores", "gigabytes", "expected"), [(8, 8, 2), (1, 8, 1), (8, 2, 1)])
def test_the_kernel_count_fits_cores_and_memory(
    simulated, tmp_path, monkeypatch, cores, gigabytes, expected
):
    source = load_study_source(keep_choice_arm(simulated, arm_settings="limit = 5"))
    workspace = run_study(source, tmp_path / "out", analyse=False)
    monkeypatch.setattr("torch.get_num_threads", lambda: cores)
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(available=gigabytes * 1e9))
    assert scheduler.choose_kernel_count(workspace) == expected
