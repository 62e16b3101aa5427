import threading
import time

import numpy as np
import pandas as pd
import psutil
import pytest

import hglib as hg
from hglib.study.pipeline import run_study
from hglib.study.study_file import StudySource, load_study_source
from tests.study.helpers import keep_choice_arm


def test_a_cluster_gives_the_local_results_when_a_worker_is_killed(
    simulated, tiny, any_text_task, tmp_path
):
    distributed = pytest.importorskip("distributed")
    study = load_study_source(keep_choice_arm(simulated)).config
    arm = study.arms[0].replace(
        model=tiny(), task=any_text_task, p_true=False, batch_size=4, limit=120, max_new_tokens=8
    )
    source, directory = StudySource(study.replace(arms=[arm])), tmp_path / "cluster"
    options = {
        "n_workers": 2,
        "threads_per_worker": 1,
        "host": "127.0.0.1",
        "dashboard_address": None,
    }
    with distributed.LocalCluster(**options, scheduler_kwargs={"dashboard": False}) as cluster:
        worker, shard_counts = psutil.Process(cluster.workers[0].pid), []

        def kill_midway():
            deadline = time.monotonic() + 120
            while (
                len(shards := list(directory.rglob("shards/*.safetensors"))) < 5
                and time.monotonic() < deadline
            ):
                time.sleep(0.01)
            worker.kill()
            shard_counts.append(len(shards))

        threading.Thread(target=kill_midway, daemon=True).start()
        remote = run_study(source, directory, scheduler_address=cluster.scheduler_address)
    assert 5 <= shard_counts[0] < 30
    local = run_study(source, tmp_path / "local", analyse=False)
    pd.testing.assert_frame_equal(remote.get_run(arm).generations, local.get_run(arm).generations)
    np.testing.assert_array_equal(remote.get_run(arm).states(), local.get_run(arm).states())
    expected = hg.compute_run_gain(local.get_run(arm), controls=False)
    assert remote.load_analyses(arm)["path-A"].result.gain == expected.gain
