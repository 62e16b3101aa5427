import json
import os

import numpy as np
import pytest

import hglib as hg
from hglib import store
from tests.study.helpers import keep_choice_arm

RUN = "runs/alpha/choice"


@pytest.fixture
def frozen(hglib, simulated, tmp_path):
    keep_choice_arm(simulated, arm_settings="limit = 100\np_true = false\nask_again = false")
    assert hglib("freeze", simulated, "--out", tmp_path / "out")[0] == 0
    return tmp_path / "out"


@pytest.mark.parametrize(
    "read_labels",
    [
        lambda directory: hg.open_run(directory / RUN).labels,
        lambda directory: hg.open_arm(directory).records,
        lambda directory: hg.open_arm(directory).run.labels,
    ],
)
def test_reading_labels_prevents_another_freeze(hglib, simulated, frozen, read_labels):
    hg.open_arm(frozen).prompt_as_read(0)
    assert hglib("freeze", simulated, "--out", frozen)[0] == 0
    read_labels(frozen)
    assert "too late to freeze" in hglib("freeze", simulated, "--out", frozen)[1]


def test_hglib_gain_counts_and_takes_the_studys_protocol(hglib, simulated, frozen, tmp_path):
    assert "holds a study" in hglib("gain", frozen / RUN, "--out", frozen)[1]
    assert hglib("freeze", simulated, "--out", frozen)[0] == 0
    np.save(tmp_path / "noise.npy", np.random.default_rng(0).normal(size=(100, 4)))
    options = ["--added", tmp_path / "noise.npy", "--dense", "cut", "--set=controls=false"]
    assert hglib("gain", frozen / RUN, "--out", tmp_path / "gain", *options)[0] == 0
    result = json.loads((tmp_path / "gain/result.json").read_bytes())
    assert result["blocks"][5:] == ["cut (dense)"] and result["auroc"]["added"] < 0.65
    assert (result["protocol"]["outer_folds"], result["protocol"]["controls"]) == (3, False)
    assert "too late to freeze" in hglib("freeze", simulated, "--out", frozen)[1]


def test_a_read_only_study_can_be_explored(frozen, monkeypatch):
    monkeypatch.setattr(os, "access", lambda path, mode: mode != os.W_OK)  # root ignores modes
    monkeypatch.setattr(store, "write_atomically", None)
    dataset = hg.open_arm(frozen)
    assert hg.compute_run_gain(dataset.run, cache=dataset.cache, controls=False).n == 100


def test_a_studys_lock_covers_its_runs(hglib, simulated, frozen):
    with store.lock_directory(frozen / RUN):
        assert "another hglib process" in hglib("freeze", simulated, "--out", frozen)[1]
