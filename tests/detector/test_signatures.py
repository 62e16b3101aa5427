"""A detector refuses what it was not fitted on."""

import numpy as np
import pytest

import hglib as hg
from hglib.detector.signatures import find_mismatch

OTHER_CONDITIONS = {
    "model is 'b', not 'a'": {"model": "simulated/b"},
    "template is 'Pick": {"template": "Pick one. {question}\n{options}"},
    "temperature is 1.5, not 0.7": {"temperature": 1.5},
    "top_p is 0.5": {"top_p": 0.5},
    "system is 'Be brief.'": {"system": "Be brief."},
    "reply_prefix is 'Answer:'": {"reply_prefix": "Answer:"},
    "prompt_format is 'plain'": {"prompt_format": "plain"},
    "max_new_tokens is 99": {"max_new_tokens": 99},
}


@pytest.mark.parametrize(("cause", "changes"), OTHER_CONDITIONS.items())
def test_a_run_under_other_conditions_is_refused(choice_detector, collect_choice, cause, changes):
    blocks = hg.run_blocks(collect_choice(limit=4, **changes))
    with pytest.raises(hg.InputError, match=cause):
        hg.load_detector(choice_detector).predict_proba(blocks)


def test_other_states_and_missing_blocks_are_refused(choice_detector, choice_run):
    detector, blocks = hg.load_detector(choice_detector), hg.run_blocks(choice_run)
    others = {"layer is 4, not 7": choice_run.states(0.4), "width is 8": np.ones((180, 8))}
    for cause, states in others.items():
        with pytest.raises(hg.InputError, match=cause):
            detector.predict_proba({**blocks, "H": hg.Dense(states)})
    with pytest.raises(hg.InputError, match="'B2' is missing"):
        detector.predict_proba({"B1": blocks["B1"]})


def test_a_detector_of_sentences_refuses_words(sentence_detector, collect_long):
    blocks = hg.run_blocks(collect_long(hg.long_answers(2), "word"))
    with pytest.raises(hg.InputError, match="unit is 'word', not 'sentence'"):
        hg.load_detector(sentence_detector).predict_proba(blocks)


def test_a_checksum_identifies_a_model_under_another_name():
    expected = {"model": "a", "revision": "1", "checksum": "x"}
    assert find_mismatch(expected, {"model": "b", "revision": "2", "checksum": "x"}) is None
    assert "revision" in find_mismatch(expected, {"model": "a", "revision": "2", "checksum": "y"})
