"""Sharing the cores changes no result, and leaves PyTorch's own setting as it was."""

import time

import numpy as np
import pytest
import torch

import hglib as hg
from hglib.threads import map_on_threads, torch_threads


def test_any_number_of_cores_gives_the_same_scores(small):
    def analyse(core_count):
        with torch_threads(core_count):
            result = hg.conditional_gain(**small, n_boot=500, controls=False)
            assert torch.get_num_threads() == core_count
        return result

    serial, parallel = analyse(1), analyse(2)
    assert serial.gain == parallel.gain
    np.testing.assert_array_equal(serial.scores["fused"], parallel.scores["fused"])


def test_each_task_gets_its_share_of_the_cores():
    with torch_threads(6):
        thread_counts = map_on_threads(
            lambda index: (index, torch.get_num_threads()), range(9), 9, "test", max_workers=3
        )
    assert thread_counts == [(index, 2) for index in range(9)]


def test_a_failure_cancels_pending_tasks():
    started = []

    def divide(index):
        started.append(index)
        time.sleep(0.01)
        return 1 / index

    with torch_threads(2), pytest.raises(ZeroDivisionError):
        map_on_threads(divide, range(1000), 1000, "test")
    assert len(started) < 10
