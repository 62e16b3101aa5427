import numpy as np
import pandas as pd
import pytest

import hglib as hg
from hglib.tasks.registry import load_task
from hglib.tasks.writer_features import compute_writer_features

TOKENS = ["Lisbon", "?", "It", " is", " Lis", "bon", "."]
LOGPROBS = [-9.0, -1.0, -0.5, -0.5, -2.0, -4.0, -0.5]


def make_record(text="It is Lisbon.", **fields):
    start = text.rindex("Lisbon")
    record = {"id": "q", "sample": 0, "text": text, "mention_spans": [(start, start + 6)]}
    return record | {"writer_logprobs": LOGPROBS, "writer_tokens": TOKENS} | fields


@pytest.mark.parametrize("text", ["It is Lisbon.", "<think>Lisbon?</think>It is Lisbon."])
def test_answer_tokens_are_located_in_the_writers_text(text):
    tops = [[logprob, logprob - index] for index, logprob in enumerate(LOGPROBS)]
    records = pd.DataFrame([make_record(text, writer_top_logprobs=tops)])
    features = compute_writer_features(records).iloc[0]
    assert (features["answer_logprob"], features["answer_min_logprob"]) == (-3, -4)
    assert (features["answer_tokens"], features["answer_margin"]) == (2, 4)
    assert features["mean_logprob"] == np.mean(LOGPROBS)


def test_missing_tokens_and_missing_logprobs():
    rows = [make_record(writer_tokens=[]), make_record(id="r", writer_logprobs=[])]
    features = compute_writer_features(pd.DataFrame(rows))
    assert list(features["answer_logprob"]) == [np.mean(LOGPROBS), 0]
    assert list(features["has_mean_logprob"]) == [True, False]


@pytest.mark.parametrize("task", ["short", "choice", "recall", "long"])
def test_b4_uses_no_score_of_the_reader(task):
    records = pd.DataFrame([make_record(prompt="Capital?")])  # it has no `token_logprobs`
    assert load_task(task).compute_score_features(records, records)["answer_logprob"][0] == -3


def test_logprobs_of_a_log_reach_b4_and_survive_a_replay_of_the_run(tmp_path):
    row = {"question": "Q?", "answer": "Lisbon", "response": "Lisbon", "logprobs": [-0.25, -0.75]}
    source = pd.DataFrame([row])
    for name in ("first", "second"):
        run = hg.collect(tmp_path / name, model="simulated/x", task="short", responses=source)
        block = hg.run_blocks(run)["B4"]
        assert block.values[0, block.names.index("mean_logprob")] == -0.5
        source = tmp_path / name / "generations.parquet"
