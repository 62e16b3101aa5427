"""A detector's files."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import hglib as hg

FORMAT_2 = Path(__file__).parents[1] / "stored/format-2"


def test_a_saved_detector_is_the_same_detector(tmp_path):
    rng = np.random.default_rng(0)
    y, blocks = rng.random(100) < 0.5, {"said": hg.Text(rng.choice(["sure", "perhaps"], 100))}
    blocks["H"] = hg.Dense(rng.normal(size=(100, 4)) + y[:, None])
    detector = hg.fit_detector(y, blocks)
    detector.save(tmp_path)
    reloaded = hg.load_detector(tmp_path)
    np.testing.assert_array_equal(reloaded.predict_proba(blocks), detector.predict_proba(blocks))
    assert reloaded.get_threshold(0.1) == detector.get_threshold(0.1)


@pytest.mark.parametrize("name", ["weights.safetensors", "detector.json"])
def test_a_users_file_is_never_replaced(choice_detector, tmp_path, name):
    (tmp_path / name).write_text('{"format": 1}')
    with pytest.raises(hg.InputError, match=f"{name} was not written by hglib"):
        hg.load_detector(choice_detector).save(tmp_path)
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {name: '{"format": 1}'}


def test_an_edited_file_is_copied_first(choice_detector, tmp_path):
    detector = hg.load_detector(choice_detector)
    detector.save(tmp_path)
    (tmp_path / "weights.safetensors").write_text("mine")
    detector.save(tmp_path)
    assert [path.read_text() for path in tmp_path.glob("edited/*/*")] == ["mine"]


def test_a_released_detector_keeps_its_conditions_and_can_be_replaced(choice_detector, tmp_path):
    directory = shutil.copytree(FORMAT_2 / "detector", tmp_path / "detector")
    released = hg.load_detector(directory)
    assert (released.expects["H"]["unit"], released.expects["H"]["system"]) == ("response", None)
    with pytest.raises(hg.NotEstimable, match="export it again"):
        released.get_threshold(0.1)
    hg.load_detector(choice_detector).save(directory)
    assert len(hg.load_detector(directory).stacks) == 2
