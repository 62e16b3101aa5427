"""`hglib export` and `hglib score`."""

import re
import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import hglib as hg


@pytest.fixture
def score(hglib, tmp_path):
    """Runs `hglib score` on a table; returns the scores, or the message of a refusal."""

    def run_score(detector, option, table, *arguments):
        table.to_parquet(tmp_path / "new.parquet")
        arguments = (option, tmp_path / "new.parquet", "--out", tmp_path / "out", *arguments)
        code, printed = hglib("score", detector, *arguments)
        return printed if code else pd.read_csv(tmp_path / "out/scores.csv")

    return run_score


def test_export_says_what_each_stack_costs_and_detects(hglib, choice_run, tmp_path):
    code, printed = hglib("export", choice_run.folder, "--out", tmp_path)
    stack = r"\s+Held-out AUROC: 0\.[89].*\s+Catches \d.* at 5% false alarms\s+Costs"
    assert code == 0
    assert re.search(rf"With samples{stack} 4 responses.*\sWithout samples{stack} 1 resp", printed)


def test_new_questions_score_as_in_the_run(score, choice_detector, choice_run, questions, tmp_path):
    expected = hg.load_detector(choice_detector).predict_proba(hg.run_blocks(choice_run))[:20]
    for table in (questions[:20], questions[:20].drop(columns="key")):
        scores = score(choice_detector, "--questions", table)
        np.testing.assert_allclose(scores["error_probability"], expected, atol=1e-5)
    assert not (tmp_path / "out/extras").exists()


def test_a_score_depends_only_on_its_own_prompts_responses(
    score, choice_detector, choice_run, questions
):
    table = choice_run.generations[["id", "question", "options", "text"]]
    table = table.rename(columns={"text": "response"})[:12].drop([5, 6, 7, 11])  # 4, 1 and 3
    scores = score(choice_detector, "--responses", table).query("sample == 0")
    detector, blocks = hg.load_detector(choice_detector), hg.run_blocks(choice_run)
    with_samples, without = (stack.compute_log_odds(blocks) for stack in detector.stacks)
    expected = 1 / (1 + np.exp(-np.array([with_samples[0], without[1], without[2]])))
    np.testing.assert_allclose(scores["error_probability"], expected, atol=1e-5)


def test_a_detector_of_sentences_scores_sentences(score, sentence_detector):
    table = pd.DataFrame({"prompt": ["P", "Q"], "response": ["", "It is T1000. Or T1001."]})
    scores = score(sentence_detector, "--responses", table)
    assert list(scores["text"][1:]) == ["It is T1000.", "Or T1001."]
    assert list(scores["error_probability"].notna()) == [False, True, True]
    assert list(scores["start"][1:]) == [0, 13]


def test_other_conditions_are_refused_before_the_model_runs(
    score, choice_detector, sentence_detector, questions, tmp_path
):
    printed = score(sentence_detector, "--responses", hg.long_answers(2), "--set", "unit=word")
    assert "unit is 'word', not 'sentence'" in printed
    printed = score(choice_detector, "--questions", questions, "--set", "temperature=2")
    assert "temperature is 2.0, not 0.7" in printed
    own_prompts = questions.assign(prompt="Be creative!", response="A")
    assert "do not follow the detector's template" in score(
        choice_detector, "--responses", own_prompts
    )
    assert not (tmp_path / "out").exists()


def test_a_labelled_run_is_never_rewritten(score, sentence_detector, sentence_run, tmp_path):
    directory = shutil.copytree(sentence_run.folder, tmp_path / "out")
    before = {path: path.read_bytes() for path in directory.rglob("*.*")}
    table = hg.long_answers(40).drop(columns="error_spans")
    assert "holds a labelled run" in score(sentence_detector, "--responses", table, "--overwrite")
    assert {path: path.read_bytes() for path in directory.rglob("*.*")} == before


def test_a_users_scores_are_not_lost(score, sentence_detector, tmp_path):
    path, table = tmp_path / "out/scores.csv", hg.long_answers(2)
    path.parent.mkdir()
    path.write_text("mine")
    assert "not written by hglib" in score(sentence_detector, "--responses", table)
    path.unlink()
    score(sentence_detector, "--responses", table).assign(note="checked").to_csv(path, index=False)
    edited = path.read_bytes()
    score(sentence_detector, "--responses", table)
    assert [copy.read_bytes() for copy in path.parent.glob("edited/*/*")] == [edited]


@pytest.mark.parametrize("extra", [{"judge": "theirs.py:run"}, {"overwrite": True}])
def test_a_detectors_file_can_only_say_how_to_generate(
    score, choice_detector, questions, tmp_path, extra
):
    detector = hg.load_detector(choice_detector)
    source = detector.source | {"settings": detector.source["settings"] | extra}
    replace(detector, source=source).save(tmp_path / "detector")
    printed = score(tmp_path / "detector", "--questions", questions)
    assert f"unknown key {next(iter(extra))!r}" in printed
