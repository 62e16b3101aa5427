"""A run that grows or changes keeps its responses, and computes only what is new."""

import json
import shutil
from collections import Counter
from pathlib import Path

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import settings as hypothesis_settings
from hypothesis import strategies as st

import hglib as hg
from hglib import tasks
from hglib.config import arm
from hglib.extract import simulated
from hglib.runs.blocks import build_signal_blocks
from hglib.runs.simulate import write_study

STORED = Path(__file__).parents[1] / "stored/format-1/runs/alpha/choice"
STORED_COLUMNS = ["text", "response_token_ids", "token_logprobs", "token_entropies", "token_ranks"]


def make_questions(numbers):
    rows = [{"id": f"q{n}", "question": f"Why {n}?", "options": [*"wxyz"]} for n in numbers]
    return pd.DataFrame(rows).assign(key="A")


def collect(out, source=20, **settings):
    source = make_questions(range(source)) if isinstance(source, int) else source
    defaults = {"model": "simulated/a", "task": "choice", "samples": 1, "batch_size": 8}
    defaults["ask_again"] = False  # only the main pass is counted
    return hg.collect(out, questions=source, **defaults | settings)


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def serialize_run(run):
    return run.generations.drop(columns="mention_rows").to_json()


@pytest.fixture
def count_work(monkeypatch):
    """Return how many responses the model has generated and replayed since it was last called."""
    counts_since, original = Counter(), simulated.generate_responses

    def generate_and_count(settings, requests, watch):
        for request in requests:
            counts_since["replayed" if request.supplied else "generated"] += len(
                request.get_sample_indices(settings)
            )
        return original(settings, requests, watch)

    def pop_counts():
        counts = dict(counts_since)
        counts_since.clear()
        return counts

    monkeypatch.setattr(simulated, "generate_responses", generate_and_count)
    return pop_counts


def test_from_100_to_120_questions_generates_20(tmp_path, count_work, capsys):
    first = collect(tmp_path, 100, samples=0)
    before, _ = read_files(tmp_path / "shards"), count_work()
    grown = collect(tmp_path, 120, samples=0)
    assert count_work() == {"generated": 20}
    assert "100 responses kept, 20 to generate" in capsys.readouterr().err
    assert before.items() < read_files(tmp_path / "shards").items()
    assert grown.states()[:100].tobytes() == first.states().tobytes()
    assert grown.digest != first.digest


WITH_EDIT = make_questions(range(20)).replace({"question": {"Why 3?": "Why three?"}})
WITH_DUPLICATE = pd.concat(
    [make_questions(range(20)), make_questions([3]).assign(id="again")], ignore_index=True
)


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({"depths": [0.3, 0.7]}, {"replayed": 40}),
        ({"positions": ["prompt", "mean"]}, {"replayed": 40}),
        ({"samples": 3}, {"generated": 40}),
        ({"samples": 0}, {}),
        ({"source": WITH_EDIT}, {"generated": 2}),
        ({"source": WITH_DUPLICATE}, {"generated": 2}),
        ({"source": make_questions(range(19, -1, -1))}, {}),
        ({"source": 12}, {}),
        ({"temperature": 1.0, "overwrite": True}, {"generated": 20}),
    ],
)
def test_a_change_computes_only_what_is_new(tmp_path, count_work, change, expected):
    first, _ = collect(tmp_path / "run"), count_work()
    changed = collect(tmp_path / "run", **change)
    assert count_work() == expected
    assert changed.manifest["key"] != first.manifest["key"]
    fresh = collect(tmp_path / "fresh", **change)
    assert serialize_run(changed) == serialize_run(fresh)
    for depth in fresh.depths:
        for position in fresh.positions:
            assert (changed.states(depth, position) == fresh.states(depth, position)).all()


@pytest.mark.parametrize(
    "change",
    [
        {"batch_size": 3},
        {"dtype": "float32"},
        {"device": "cpu"},
        {"source": make_questions(range(20)).assign(note="unused")},
    ],
)
def test_what_changes_no_response_keeps_the_digest(tmp_path, count_work, change):
    first, _ = collect(tmp_path), count_work()
    assert collect(tmp_path, **change).digest == first.digest
    assert count_work() == {}


def test_a_question_put_first_shifts_the_ids_and_keeps_the_responses(tmp_path, count_work):
    first, _ = collect(tmp_path, make_questions(range(1, 9)).drop(columns="id")), count_work()
    grown = collect(tmp_path, make_questions(range(9)).drop(columns="id"))
    assert count_work() == {"generated": 2}
    kept = grown.generations[2:].reset_index()
    assert kept[STORED_COLUMNS].to_json() == first.generations[STORED_COLUMNS].to_json()


def test_responses_set_aside_come_back_unless_overwritten(tmp_path, count_work):
    first, _ = collect(tmp_path), count_work()
    collect(tmp_path, 5)
    assert serialize_run(collect(tmp_path)) == serialize_run(first)
    assert count_work() == {}
    collect(tmp_path, 5, overwrite=True)
    collect(tmp_path)
    assert count_work() == {"generated": 30}


@hypothesis_settings(max_examples=8)
@given(
    st.lists(
        st.tuples(
            st.sets(st.integers(1, 9)),
            st.integers(0, 2),
            st.sampled_from([[0.7], [0.3, 0.7], [0.7, 0.1]]),
        ),
        min_size=2,
        max_size=3,
    )
)
def test_any_path_ends_where_a_fresh_run_does(tmp_path_factory, steps):
    directory = tmp_path_factory.mktemp("path")
    for numbers, samples, depths in steps:
        settings = {"source": make_questions([0, *numbers]), "samples": samples, "depths": depths}
        grown = collect(directory / "grown", **settings, batch_size=3)
    fresh = collect(directory / "fresh", **settings)
    assert serialize_run(grown) == serialize_run(fresh)
    assert all((grown.states(depth) == fresh.states(depth)).all() for depth in depths)


def test_growth_that_is_interrupted_and_then_changed_loses_nothing(
    tmp_path, count_work, monkeypatch
):
    collect(tmp_path)
    generate_and_count = simulated.generate_responses

    def generate_once(*arguments):
        monkeypatch.setattr(simulated, "generate_responses", None)
        return generate_and_count(*arguments)

    monkeypatch.setattr(simulated, "generate_responses", generate_once)
    with pytest.raises(TypeError):
        collect(tmp_path, samples=2)
    monkeypatch.setattr(simulated, "generate_responses", generate_and_count)
    collect(tmp_path, samples=2, batch_size=4)
    assert count_work() == {"generated": 60}


def test_a_new_parser_replays_only_where_it_finds_other_spans(tmp_path, count_work):
    def collect_with_parser(body, error="False"):
        path = tmp_path / str(len(list(tmp_path.iterdir()))) / "own.py"
        path.parent.mkdir()
        path.write_text(
            f"TEMPLATE = '{{question}}'\ndef parse(text, item, cut): return {body}\n"
            f"def is_error(answer, item): return {error}\n"
        )
        return collect(tmp_path / "run", task=str(path), samples=0)

    last = "(len(text) - 1, len(text))"
    first, _ = collect_with_parser(f"[(text[-1], {last})]"), count_work()
    states, long_count = first.states(), first.records["text"].str.startswith("The").sum()
    relabelled = collect_with_parser(f"[(text[-1], {last})]", error="True")
    assert relabelled.labels.all() and relabelled.manifest["key"] == first.manifest["key"]
    renamed = collect_with_parser(f"[(text[-1].lower(), {last})]")
    assert renamed.records["answers"][0][0].islower() and (renamed.states() == states).all()
    assert count_work() == {}
    moved = collect_with_parser(f"[('x', (0, 3) if text.startswith('The') else {last})]")
    assert count_work() == {"replayed": long_count} and 0 < long_count < 20
    assert (moved.records["answer_positions"].map(len) == 3).sum() == long_count
    assert collect_with_parser("'none'").records.empty and count_work() == {}


@pytest.fixture
def repeat_format_1(tmp_path):
    """Repeat the command that made the stored run, on a copy of it."""
    write_study(tmp_path, prompts=20)
    directory = shutil.copytree(STORED, tmp_path / "run")
    source = tmp_path / "simulated-questions.json"
    original_settings = {
        "model": "simulated/alpha",
        "task": "choice",
        "samples": 1,
        "batch_size": 32,
    }
    original_settings["ask_again"] = False
    return lambda **changes: hg.collect(directory, questions=source, **original_settings | changes)


def test_format_1_keeps_its_digest_under_new_defaults_and_parsers(
    repeat_format_1, count_work, monkeypatch
):
    monkeypatch.setitem(arm.TASK_DEFAULTS, "choice", {"max_new_tokens": 99, "stop": [" is"]})
    monkeypatch.setattr(tasks, "PARSER_VERSION", 99)
    stored = hg.open_run(STORED)
    for overwrite in (False, True):
        run = repeat_format_1(overwrite=overwrite)
        assert (run.manifest["key"], run.digest) == (stored.manifest["key"], stored.digest)
    assert count_work() == {} and run.manifest["arm"]["max_new_tokens"] == 16
    assert set(read_files(run.folder / "shards").values()) == set(
        read_files(STORED / "shards").values()
    )
    with pytest.raises(hg.HglibError, match="other stop"):
        repeat_format_1(stop=[" is"])


def test_format_1_grows(repeat_format_1, count_work):
    stored = hg.open_run(STORED)
    grown = repeat_format_1(samples=2)
    assert count_work() == {"generated": 60}
    assert grown.records[STORED_COLUMNS].to_json() == stored.records[STORED_COLUMNS].to_json()
    assert "top_logprobs" not in build_signal_blocks(grown)
    deeper = repeat_format_1(samples=2, depths=[0.2, 0.7], positions="last")
    assert count_work() == {"replayed": 180}
    assert (deeper.states() == stored.states()).all()
    assert build_signal_blocks(deeper)["top_logprobs"].values.shape == (60, 20)


def test_an_unfinished_format_1_run_resumes(repeat_format_1, tmp_path, count_work):
    path = tmp_path / "run/manifest.json"
    manifest = json.loads(path.read_bytes())
    path.write_text(json.dumps(dict(list(manifest.items())[:9])))  # up to its shards
    for name in ("generations.parquet", "shards/00001.safetensors"):
        (tmp_path / "run" / name).unlink()
    assert list(repeat_format_1().labels) == list(hg.open_run(STORED).labels)
    assert count_work() == {"generated": 56}


def test_a_damaged_format_1_manifest_names_the_remedy(repeat_format_1, tmp_path):
    (tmp_path / "run/manifest.json").write_text("{")
    with pytest.raises(hg.HglibError, match=r"Restore it.*--overwrite"):
        repeat_format_1()
    assert list(repeat_format_1(overwrite=True).labels) == list(hg.open_run(STORED).labels)


@pytest.mark.parametrize(
    "damage",
    [
        lambda text: text[:200],
        lambda text: text.replace('"revision": "simulated/a"', '"revision": 7'),
        lambda text: text.replace('"top_p"', '"top_q"'),
    ],
)
def test_a_damaged_manifest_is_rebuilt_from_the_shards(tmp_path, count_work, damage):
    first, _ = collect(tmp_path), count_work()
    path = tmp_path / "manifest.json"
    path.write_text(damage(path.read_text()))
    with pytest.raises(hg.HglibError, match="run the same command again"):
        hg.open_run(tmp_path)
    with pytest.raises(hg.HglibError, match="other top_p"):
        collect(tmp_path, top_p=0.5)
    assert collect(tmp_path).digest == first.digest and count_work() == {}


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("manifest.json", '{"mine": 1}'),
        ("manifest.json", '{"format": 1}'),
        ("manifest.json", "mine"),
        ("generations.parquet", "mine"),
        ("shards/00000.parquet", "mine"),
    ],
)
def test_a_file_that_hglib_did_not_write_is_never_replaced(tmp_path, name, content):
    (tmp_path / "shards").mkdir()
    (tmp_path / name).write_text(content)
    with pytest.raises(hg.HglibError, match=rf"{name}.*another directory"):
        collect(tmp_path, overwrite=True)
    assert (tmp_path / name).read_text() == content


def test_a_run_never_replaces_its_own_input(tmp_path):
    own_output = collect(tmp_path).folder / "generations.parquet"
    before = own_output.read_bytes()
    with pytest.raises(hg.InputError, match="its own input"):
        hg.collect(
            tmp_path, model="simulated/b", task="choice", responses=own_output, overwrite=True
        )
    assert own_output.read_bytes() == before


def test_states_that_are_no_longer_requested_are_kept(tmp_path, count_work):
    first = collect(tmp_path, depths=[0.3, 0.7], positions="last")
    expected, _ = first.states(0.3, "last"), count_work()
    assert collect(tmp_path, depths=[0.7]).depths == [0.7] and count_work() == {}
    collect(tmp_path, depths=[0.5])
    assert count_work() == {"replayed": 40}
    restored = collect(tmp_path, depths=[0.3, 0.5, 0.7], positions="last")
    assert count_work() == {} and (restored.states(0.3, "last") == expected).all()


def test_a_trial_keeps_the_auxiliary_passes_of_other_records(tmp_path, count_work):
    signals = {"ask_again": True, "p_true": True, "reader": "simulated/b"}
    collect(tmp_path, **signals), count_work()
    collect(tmp_path, **signals, limit=4)
    collect(tmp_path, **signals)
    assert count_work() == {}


def test_removing_one_of_two_equal_prompts_keeps_its_responses(tmp_path, count_work):
    first, _ = collect(tmp_path, WITH_DUPLICATE), count_work()
    collect(tmp_path)
    assert serialize_run(collect(tmp_path, WITH_DUPLICATE)) == serialize_run(first)
    assert count_work() == {}


def test_overwrite_says_how_many_responses_it_discards(tmp_path, capsys):
    collect(tmp_path)
    with pytest.raises(hg.HglibError, match="discard 20 of them; the 20 that the change does not"):
        collect(tmp_path, temperature=1.0)
    collect(tmp_path, temperature=1.0, overwrite=True)
    assert "20 responses kept, 20 to discard, 20 to generate" in capsys.readouterr().err


def test_limit_draws_the_same_questions_in_any_order_without_ids(tmp_path, count_work):
    table = make_questions(range(20)).drop(columns="id")
    first, _ = collect(tmp_path, table, limit=5), count_work()
    reordered = collect(tmp_path, table[::-1], limit=5)
    assert set(reordered.records["question"]) == set(first.records["question"])
    assert count_work() == {}
