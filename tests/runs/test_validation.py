"""No setting is ignored, and every input is checked before a model runs."""

import pandas as pd
import pytest

import hglib as hg

QUESTIONS = pd.DataFrame({"question": ["Why?", "How?"], "options": [["x", "y"]] * 2, "key": "A"})
REPLAYED = {"responses": QUESTIONS.assign(response="A"), "questions": None}


def collect(directory, **settings):
    defaults = {"model": "simulated/a", "task": "choice", "questions": QUESTIONS}
    return hg.collect(directory, **defaults | settings)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({**REPLAYED, "samples": 5}, "`samples` has no effect: `responses` are replayed"),
        ({**REPLAYED, "temperature": 0.3}, "`temperature` has no effect"),
        ({**REPLAYED, "max_new_tokens": 9}, "`max_new_tokens` has no effect"),
        ({**REPLAYED, "seed": 3}, "`seed` has no effect"),
        ({"match": "contains"}, '`match` has no effect: it is for the task "short"'),
        ({"judge_model": "simulated/b"}, "`judge_model` has no effect"),
        ({"task": "short", "ask_again": True}, 'it is for the task "choice"'),
        ({"samples": 0, "top_p": 0.5}, "`top_p` has no effect: `samples` is 0"),
        ({"harness_filter": "strict"}, "`harness_filter` has no effect"),
        ({"max_description": 20}, "not come from a catalogue"),
        ({"prompt_format": "plain", "chat_template_kwargs": {"a": 1}}, "`chat_template_kwargs`"),
        ({"detectors": ["eigenscor"]}, "unknown detector 'eigenscor'"),
        ({"judge": "missing.py:judge"}, "no such file: missing.py"),
        ({"signals": "missing.csv"}, "missing.csv"),
    ],
)
def test_a_bad_setting_is_refused_before_anything_is_written(tmp_path, settings, message):
    with pytest.raises(hg.InputError, match=message):
        collect(tmp_path / "run", **settings)
    assert not (tmp_path / "run").exists()


def test_a_value_that_turns_a_feature_off_is_accepted(tmp_path):
    run = collect(tmp_path, **REPLAYED, samples=0, ask_again=False, match="auto", seed=4, limit=1)
    assert len(run.records) == 1
