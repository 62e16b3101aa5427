"""The rows of a `signals` file stay with their responses."""

import numpy as np
import pandas as pd
import pytest

import hglib as hg
from hglib.runs.blocks import build_signal_blocks

QUESTIONS = pd.DataFrame({"question": [f"Which {n}?" for n in range(10)], "answer": "T1000"})
SCORES = pd.DataFrame({"id": range(10), "s": np.arange(10.0)})
SHUFFLED = QUESTIONS.sample(frac=1, random_state=0).reset_index(drop=True)


@pytest.fixture
def collect(tmp_path):
    def collect_with_scores(scores=SCORES, name="run", **settings):
        defaults = {"model": "simulated/a", "task": "short", "questions": QUESTIONS, "samples": 0}
        if scores is not None:
            scores.to_csv(tmp_path / "scores.csv", index=False)
            defaults["signals"] = str(tmp_path / "scores.csv")
        return hg.collect(tmp_path / name, **defaults | settings)

    return collect_with_scores


def assert_joined(run):
    """Each question's score is its own number."""
    expected = run.records["question"].str.extract(r"(\d+)")[0].astype(float)
    assert list(build_signal_blocks(run)["signals"].values[:, 0]) == list(expected)


def test_reordering_and_a_limit_move_no_row(collect):
    collect()
    for settings in [{"limit": 4}, {"questions": SHUFFLED, "limit": 4}, {"questions": SHUFFLED}]:
        assert_joined(collect(**settings))
    assert_joined(collect(SCORES.assign(added=1), questions=SHUFFLED))
    assert_joined(collect(SCORES, questions=pd.concat([QUESTIONS[3:], QUESTIONS[:3]])))


def test_a_file_may_follow_the_new_ids(collect):
    collect()
    numbers = SHUFFLED["question"].str.extract(r"(\d+)")[0].astype(float)
    assert_joined(collect(SCORES.assign(s=numbers), questions=SHUFFLED))


def test_an_edit_after_reordering_needs_the_texts(collect):
    collect()
    run = collect(questions=SHUFFLED)
    edited = SCORES.assign(s=SCORES["s"] + 1)
    with pytest.raises(hg.InputError, match="both the file and the questions' ids have changed"):
        collect(edited, questions=SHUFFLED)
    run = collect(edited.assign(text=run.records["text"]), questions=SHUFFLED)
    assert list(build_signal_blocks(run)["signals"].values[:, 0]) == list(edited["s"])


def test_a_text_column_is_checked(collect):
    texts = collect(None).records["text"]
    assert_joined(collect(SCORES.assign(text=texts)))
    with pytest.raises(hg.InputError, match=r"the id '2' and the sample 0 has the text 'Other'"):
        collect(SCORES.assign(text=texts.where(texts.index != 2, "Other")))


@pytest.mark.parametrize(
    ("settings", "message"),
    [({"overwrite": True}, "first joined to another response"), ({"name": "other"}, "in .*run;")],
)
def test_a_file_for_another_model_is_refused(collect, settings, message):
    collect()
    with pytest.raises(hg.InputError, match=message):
        collect(model="simulated/b", **settings)
    assert len(collect(SCORES.assign(s=SCORES["s"] + 0.5), model="simulated/b", **settings).records)


def test_a_row_may_name_a_supplied_response_by_its_own_id(collect):
    responses = pd.DataFrame({"id": [*"abc"], "question": "Q", "answer": "x", "response": [*"xyz"]})
    scores = pd.DataFrame({"id": [*"cab"], "s": [2, 0, 1]})
    run = collect(scores, questions=None, responses=responses)
    assert list(build_signal_blocks(run)["signals"].values[:, 0]) == [0, 1, 2]


def test_two_models_that_read_the_same_responses_share_a_file(collect):
    responses = QUESTIONS.assign(response="T1000")
    for model in "ab":
        settings = {"model": f"simulated/{model}", "questions": None, "responses": responses}
        assert_joined(collect(name=model, **settings))
