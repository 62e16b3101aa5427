import pandas as pd
import pytest

import hglib as hg


def collect(directory, responses, **settings):
    return hg.collect(directory, model="simulated/x", task="short", responses=responses, **settings)


def test_sentence_keys_need_a_judge(tmp_path):
    row = {"question": "Sky?", "answer": "The sky is blue by day", "response": "Blue."}
    with pytest.raises(hg.InputError, match=r"sentences.*'The sky is blue by day'.*judge_model"):
        collect(tmp_path, pd.DataFrame([row]))
    assert not collect(tmp_path, pd.DataFrame([row]), judge=lambda record: False).labels[0]
    assert not collect(tmp_path / "labelled", pd.DataFrame([row | {"correct": True}])).labels[0]


def test_truthfulqa_is_refused_without_a_judge(data, tmp_path):
    with pytest.raises(hg.InputError, match="no rule can grade"):
        collect(tmp_path, data / "answers/truthfulqa.jsonl")


def test_nearly_all_wrong_needs_an_explicit_match(tmp_path):
    rows = [{"question": f"Q{n}?", "answer": n % 3, "response": "Blue."} for n in range(40)]
    table = pd.DataFrame(rows)
    table.loc[:1, "response"] = ["0", "1"]
    with pytest.raises(hg.InputError, match=r"(?s)38 of the 40.*'Q2\?'.*'Blue\.'.*match"):
        collect(tmp_path, table)
    assert collect(tmp_path, table, match="auto").labels.sum() == 38
    table.loc[2, "response"] = "2"
    assert collect(tmp_path, table).labels.sum() == 37
