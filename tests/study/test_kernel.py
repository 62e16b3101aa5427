import os
import signal

import nbformat
import psutil
import pytest

from tests.study.helpers import keep_choice_arm


@pytest.mark.skipif(os.name != "posix", reason="it sends a signal")
def test_an_interrupt_kills_the_kernel(hglib, simulated, tmp_path, monkeypatch):
    assert hglib("init", tmp_path)[1].startswith(f"Kept your {simulated}")
    path = tmp_path / "notebooks/04_e1_paths.ipynb"
    notebook = nbformat.read(path, 4)
    notebook.cells[2].source = (
        f"import os, time; open({str(tmp_path / 'pid')!r}, 'w').write(str(os.getpid()))\n"
        f"os.kill(os.getppid(), 2); time.sleep(60); open({str(tmp_path / 'end')!r}, 'w')"
    )
    nbformat.write(notebook, path)
    keep_choice_arm(simulated, 'notebooks = "notebooks"', arm_settings="limit = 5")
    monkeypatch.setattr("hglib.study.scheduler.MAX_KERNEL_COUNT", 1)
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)  # background jobs ignore it
    status, _ = hglib("run", simulated, "--out", tmp_path / "out")
    signal.signal(signal.SIGINT, handler)
    assert status != 0 and not psutil.pid_exists(int((tmp_path / "pid").read_text()))
    assert not (tmp_path / "end").exists()
