"""A run that is killed, damaged or changed."""

import errno
import json
import shutil
import subprocess
import sys
import time

import numpy as np
import pandas as pd
import pytest

import hglib as hg
from hglib import store
from hglib.executor import planner


@pytest.fixture
def settings(simulated):
    questions = str(simulated.parent / "simulated-questions.json")
    return {"model": "simulated/a", "task": "choice", "questions": questions, "limit": 48}


def get_mtimes(directory):
    return {path.name: path.stat().st_mtime_ns for path in (directory / "shards").glob("0*")}


def assert_same(a, b):
    pd.testing.assert_frame_equal(*(run.generations.drop(columns="mention_rows") for run in (a, b)))
    np.testing.assert_array_equal(a.states(), b.states())


def test_a_killed_run_resumes_to_the_same_numbers(tiny, any_text_task, tmp_path):
    questions = tmp_path / "q.csv"
    pd.DataFrame(
        {"question": [f"Why {'so ' * (n % 7)}{n}?" for n in range(60)], "answer": "a"}
    ).to_csv(questions)
    model, out = tiny(), tmp_path / "killed"
    options = {"model": model, "task": any_text_task, "questions": questions, "dtype": "8bit"}
    command = [
        sys.executable,
        "-m",
        "hglib",
        "extract",
        f"--out={out}",
        "--set=batch_size=2",
        "--set=max_new_tokens=6",
    ]
    with subprocess.Popen(
        [*command, *(f"--{key}={value}" for key, value in options.items())]
    ) as process:
        while len(get_mtimes(out)) < 9 and process.poll() is None:
            time.sleep(0.002)
        process.kill()
    finished = {name: time for name, time in get_mtimes(out).items() if name < "00004"}
    with pytest.raises(hg.InputError, match="unfinished"):
        hg.open_run(out)
    resumed, uninterrupted = (
        hg.collect(directory, **options, batch_size=2, max_new_tokens=6)
        for directory in (out, tmp_path / "whole")
    )
    assert_same(resumed, uninterrupted)
    self_check = resumed.manifest["self_check"]
    assert 0 <= self_check["state_error"] <= self_check["tolerance"]
    assert len(finished) == 8 and finished.items() <= get_mtimes(out).items()


@pytest.mark.parametrize(
    "name", ["shards/00001.parquet", "shards/00001.safetensors", "generations.parquet"]
)
@pytest.mark.parametrize(
    "damage", [lambda b: b[: len(b) // 2], lambda b: b[:-30] + bytes([b[-30] ^ 1]) + b[-29:]]
)
def test_a_damaged_file_is_named_and_then_redone(settings, tmp_path, name, damage):
    reference = hg.collect(tmp_path / "whole", **settings)
    out = shutil.copytree(reference.folder, tmp_path / "copy")
    (out / name).write_bytes(damage((out / name).read_bytes()))
    with pytest.raises(hg.HglibError, match=name):
        hg.open_run(out).states()
    assert_same(hg.collect(out, **settings), reference)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"model": "simulated/b"}, "model"),
        ({"template": "{question}?"}, "prompts"),
        ({"top_p": 0.5}, "top_p"),
        ({"reply_prefix": "So"}, "prompts"),
        ({"max_new_tokens": 4}, "max_new_tokens"),
    ],
)
def test_stale_shards_are_neither_reused_nor_overwritten_by_default(
    settings, tmp_path, change, cause
):
    out = hg.collect(tmp_path / "run", **settings).folder
    before = get_mtimes(out)
    with pytest.raises(hg.HglibError, match=f"other {cause}.*--overwrite"):
        hg.collect(out, **settings | change)
    assert get_mtimes(out) == before
    fresh = hg.collect(tmp_path / "fresh", **settings | change)
    assert_same(hg.collect(out, **settings | change, overwrite=True), fresh)


def test_other_weights_in_the_same_directory_are_stale(tiny, any_text_task, tmp_path):
    model = tiny()
    options = {
        "task": any_text_task,
        "questions": pd.DataFrame({"question": ["Q"]}),
        "max_new_tokens": 3,
    }
    hg.collect(tmp_path / "run", model=model, **options)
    shutil.copy(f"{tiny(seed=1)}/model.safetensors", tmp_path / "other")
    shutil.move(tmp_path / "other", f"{model}/model.safetensors")
    with pytest.raises(hg.HglibError, match="the model's files"):
        hg.collect(tmp_path / "run", model=model, **options)


def test_new_keys_and_judges_relabel_without_the_model(settings, tmp_path):
    first = hg.collect(tmp_path / "run", **settings)
    before = get_mtimes(first.folder)
    questions = hg.read_questions(settings["questions"]).assign(key="A")
    again = hg.collect(first.folder, **settings | {"questions": questions})
    assert list(again.labels) == [answers[0] != "A" for answers in again.records["answers"]]
    (tmp_path / "judge.py").write_text("def is_c(record):\n    return record['answer'] == 'C'\n")
    for judge in (f"{tmp_path}/judge.py:is_c", lambda record: record["text"].endswith("C")):
        judged = hg.collect(first.folder, **settings, judge=judge)
        assert list(judged.labels) == [answers[0] == "C" for answers in judged.records["answers"]]
    assert get_mtimes(first.folder) == before
    assert len({first.digest, again.digest, judged.digest}) == 3


def test_a_full_disk_loses_no_finished_shard(settings, tmp_path, monkeypatch):
    def fail_with_full_disk(_):
        if len(get_mtimes(tmp_path / "run")) >= 3:
            raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr("os.fsync", fail_with_full_disk)
        with pytest.raises(hg.HglibError, match=r"00001\.safetensors: No space left"):
            hg.collect(tmp_path / "run", **settings)
    assert not list(tmp_path.rglob("*.partial"))
    assert_same(
        hg.collect(tmp_path / "run", **settings), hg.collect(tmp_path / "whole", **settings)
    )


def test_two_runs_cannot_share_a_directory(settings, tmp_path):
    with (
        store.lock_directory(tmp_path / "run"),
        pytest.raises(hg.HglibError, match="another hglib"),
    ):
        hg.collect(tmp_path / "run", **settings)


def test_the_manifest_records_settings_and_sources(settings, tmp_path):
    run = hg.collect(tmp_path / "run", **settings)
    manifest = json.loads((run.folder / "manifest.json").read_bytes())
    assert manifest["format"] == store.FORMAT and manifest["settings"]["top_p"] == 0.95
    assert set(manifest["versions"]) == set(planner.LIBRARIES)
    assert manifest["sources"] == {
        "simulated-questions.json": store.compute_file_digest(tmp_path / "simulated-questions.json")
    }
