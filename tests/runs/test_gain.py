"""One pipeline from a run to its result."""

import json

import numpy as np
import pytest

import hglib as hg
from hglib import store

PROTOCOL = {"outer_folds": 3, "inner_folds": 2, "repetitions": 1, "n_boot": 200, "seed": 4}


@pytest.fixture
def run(simulated, tmp_path):
    """A run with P(True), in a study whose protocol is not the default."""
    questions = simulated.parent / "simulated-questions.json"
    settings = {"model": "simulated/a", "task": "choice", "samples": 1, "p_true": True}
    study = {"arms": [{**settings, "questions": [str(questions)]}], "protocol": PROTOCOL}
    store.write_json(tmp_path / "study/study.json", {"study": study})
    return hg.collect(tmp_path / "study/runs/a/choice", questions=questions, limit=150, **settings)


def test_the_command_and_python_agree_and_use_the_protocol_of_the_study(run, hglib, tmp_path):
    result = hg.compute_run_gain(run)
    assert PROTOCOL.items() <= result.protocol.items()
    assert {"p_true", "ask_again", "top_logprobs"} <= result.described.keys()
    status, printed = hglib("gain", run.folder, "--out", tmp_path / "out")
    assert status == 0, printed
    stored = json.loads((tmp_path / "out/result.json").read_bytes())
    stored = stored.get("result", stored)
    assert stored["gain"] == vars(result.gain)
    assert stored["strict_gain"] == vars(result.strict_gain)


def test_a_record_mask_selects_from_every_input(run):
    mask = np.arange(150) % 5 > 0
    blocks = {name: block[mask] for name, block in hg.run_blocks(run).items()}
    states, groups = blocks.pop("H"), run.records["group"].to_numpy()[mask]
    options = {"controls": False, **PROTOCOL}
    expected = hg.conditional_gain(run.labels[mask], blocks, states, groups=groups, **options)
    assert hg.compute_run_gain(run, record_mask=mask, controls=False).gain == expected.gain


def test_a_key_without_effect_is_refused(run):
    with pytest.raises(hg.InputError, match="`min_stratum`: no effect on a gain"):
        hg.compute_run_gain(run, min_stratum=3)


def test_the_verdict_reads_every_depth_of_the_run_but_not_of_a_stand_in(simulated, tmp_path):
    questions = simulated.parent / "simulated-questions.json"
    settings = {"model": "simulated/a", "task": "choice", "samples": 0, "ask_again": False}
    run = hg.collect(tmp_path / "run", questions=questions, depths=[0.0, 0.7], **settings)
    protocol = PROTOCOL | {"depth": 0.0}  # the planted signal peaks at 0.7, and is absent here
    result = hg.compute_run_gain(run, **protocol)
    assert result.gain.low < 0 and result.verdict == "adds"
    shuffled = hg.Dense(run.states(0.0)[::-1])
    assert hg.compute_run_gain(run, added=shuffled, **protocol).verdict != "adds"
