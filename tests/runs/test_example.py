"""The recording that ships with the package."""

import pytest

import hglib as hg
from hglib.runs import example


def collect_recording(directory, **changes):
    settings = example.read_arm().model_dump(exclude_defaults=True, exclude={"stop"})
    return hg.collect(directory, **settings | changes)


def test_it_is_restored_as_an_ordinary_run(tmp_path):
    digest = collect_recording(tmp_path).digest
    run, arrays = hg.open_run(tmp_path), hg.example_data()
    assert run.arm.recorded and run.digest == digest == collect_recording(tmp_path).digest
    assert (run.states() == arrays.states).all() and len(run.generations) == 1800
    assert len(run.pooled(run.rows_with_states, 0.7)) == 300


def test_other_settings_are_refused(tmp_path):
    with pytest.raises(hg.InputError, match="`recorded` needs limit = 300"):
        collect_recording(tmp_path, limit=50)
