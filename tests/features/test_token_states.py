"""The position "tokens", `depths="all"`, and the position "answer_last"."""

import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import hglib as hg
from hglib.errors import CorruptFileError
from hglib.extract import get_layer_index, simulated
from hglib.features import array_cache, replay
from hglib.runs.depths import list_layer_depths

ANSWERS = hg.long_answers(12)


def collect(directory, responses=ANSWERS, **settings):
    defaults = {"model": "simulated/a", "unit": "sentence", "positions": "tokens"}
    return hg.collect(directory, task="long", responses=responses, **defaults | settings)


def set_free_bytes(monkeypatch, count):
    usage = shutil.disk_usage(".")._replace(free=count)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: usage)


def test_token_states_give_the_pooled_positions(tmp_path):
    run = collect(tmp_path, positions=["tokens", "last", "answer_last"])
    tokens = run.load_token_states()
    assert list(tokens.lengths) == list(run.records["text"].str.len())
    np.testing.assert_allclose(tokens.pool("mean"), run.states(), atol=0.01)
    answer_last_states = run.states(position="answer_last")
    np.testing.assert_allclose(
        [states[-1] for states in tokens.values], answer_last_states, rtol=2**-8
    )
    assert (
        len(np.unique(run.states(position="last"), axis=0))
        == len(ANSWERS)
        < len(answer_last_states)
    )
    assert not any(segment.flags.owndata for segment in tokens.values.segments)
    with pytest.raises(hg.InputError, match="load_token_states"):
        run.states(position="tokens")


def test_states_beyond_the_range_of_float16_are_kept(tmp_path, monkeypatch):
    build_response = simulated._build_response

    def scale_states(*arguments):
        response = build_response(*arguments)
        return replace(response, states=1e7 * response.states)

    monkeypatch.setattr(simulated, "_build_response", scale_states)
    run = collect(tmp_path)
    np.testing.assert_allclose(run.load_token_states().pool() / 1e7, run.states() / 1e7, atol=0.01)


def test_an_existing_run_gets_them_by_replay_and_keeps_its_digest(tmp_path, capsys):
    before = collect(tmp_path, positions=[])
    with pytest.raises(hg.InputError, match='"tokens" among its `positions`'):
        before.load_token_states()
    after = collect(tmp_path)
    assert after.digest == before.digest and hg.open_run(tmp_path).has_token_states
    size = sum(np.load(path).nbytes for path in tmp_path.glob("extras/token_states/*/*.npy"))
    assert size == 2 * simulated.WIDTH * ANSWERS["response"].str.len().sum()
    assert f"token states need {size / 1000:.1f}kB of disk" in capsys.readouterr().err


def test_no_response_is_replayed_twice(tmp_path, replayed_texts, monkeypatch):
    monkeypatch.setattr(replay, "CPU_JOB_TOKENS", 400)
    write_segment, calls = array_cache.ArrayCache.write_segment, []

    def interrupt_after_first(cache, *arguments):
        write_segment(cache, *arguments)
        calls.append(cache)
        if len(calls) == 1:
            raise KeyboardInterrupt

    monkeypatch.setattr(array_cache.ArrayCache, "write_segment", interrupt_after_first)
    collect(tmp_path / "run", ANSWERS[:8], positions=[])  # so that the token states need a replay
    with pytest.raises(KeyboardInterrupt):
        collect(tmp_path / "run", ANSWERS[:8])
    with pytest.raises(CorruptFileError, match="resume"):
        hg.open_run(tmp_path / "run").load_token_states()
    for changes in [{}, {"limit": 4}, {"positions": []}, {"unit": "word"}, {}]:
        run = collect(tmp_path / "run", **changes)
    assert sorted(replayed_texts) == sorted(ANSWERS["response"])
    expected = collect(tmp_path / "fresh").load_token_states()
    for pair in zip(run.load_token_states().values, expected.values, strict=True):
        np.testing.assert_array_equal(*pair)


def test_damage_is_found_and_other_files_stay(tmp_path):
    expected = collect(tmp_path).load_token_states().pool()
    [path] = tmp_path.glob("extras/token_states/*/*.npy")
    strays = [path.with_name("mine.npy"), path.with_name("mine.safetensors")]
    for stray in strays:
        stray.write_text("mine")
    content = path.read_bytes()
    path.write_bytes(content[:-9])
    np.testing.assert_array_equal(collect(tmp_path).load_token_states().pool(), expected)
    path.write_bytes(content[:-1] + bytes([content[-1] ^ 1]))
    with pytest.raises(CorruptFileError, match=f"{path.name} is damaged"):
        hg.open_run(tmp_path).load_token_states()
    assert [stray.read_text() for stray in strays] == ["mine", "mine"]


def test_too_little_disk_is_refused_before_any_work(tmp_path, monkeypatch):
    questions = pd.DataFrame({"question": [*"abc"], "answer": "x"})
    settings = {"model": "simulated/a", "task": "short", "questions": questions}
    set_free_bytes(monkeypatch, 20_000)
    with pytest.raises(hg.HglibError, match=r"at most 24.6kB of disk, and 20.0kB are free"):
        hg.collect(tmp_path, positions="tokens", **settings)
    assert not (tmp_path / "shards").exists()
    hg.collect(tmp_path, **settings)  # the responses are far shorter than their limit
    assert len(hg.collect(tmp_path, positions="tokens", **settings).load_token_states()) == 3
    set_free_bytes(monkeypatch, 0)
    hg.collect(tmp_path, positions="tokens", **settings)  # nothing is missing


def test_the_disk_is_checked_for_replaced_responses(tmp_path, monkeypatch):
    collect(tmp_path, ANSWERS[:2])
    set_free_bytes(monkeypatch, 10)
    with pytest.raises(hg.HglibError, match="token states need"):
        collect(tmp_path, ANSWERS[:2].assign(response="Other.", error_spans=""))


@given(st.integers(1, 200))
def test_each_layer_gets_one_depth(layer_count):
    depths = list_layer_depths(layer_count)
    assert [get_layer_index(depth, layer_count) for depth in depths] == list(range(layer_count))
    assert 0.7 in depths


def test_all_depths_hold_every_layer(tmp_path):
    expected = collect(tmp_path, ANSWERS[:3]).states()
    run = collect(tmp_path, ANSWERS[:3], depths="all")
    assert run.metadata.model["layers"] == list(range(simulated.LAYER_COUNT))
    np.testing.assert_array_equal(run.states(0.75), expected)
    assert run.load_token_states(1.0).origin["layer"] == simulated.LAYER_COUNT - 1
