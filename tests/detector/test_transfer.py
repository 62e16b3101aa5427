"""The gain on one run of a stack that was fitted on another."""

import json

import pytest

import hglib as hg
from hglib.config.protocol import AnalysisConfig


def test_shared_questions_are_left_out(hglib, collect_choice, choice_run, questions):
    source = collect_choice(questions=questions[:90], samples=1)
    settings = "--set", "n_boot=500", "--set", "repetitions=1"
    code, printed = hglib("transfer", source.folder, choice_run.folder, *settings)
    transfer = json.loads(printed[printed.index("{\n") : printed.rindex("}") + 1])
    assert (code, transfer["n"], transfer["left_out"], transfer["verdict"]) == (0, 90, 90, "adds")
    assert transfer["blocks"] == ["B1", "B2", "B3", "B4", "B5"]
    assert transfer["gain"]["low"] > 0.05 and transfer["auroc"]["fused"] > 0.85


def test_a_transfer_is_a_result_on_the_target(collect_long):
    answers = hg.long_answers(50)
    source, target = (
        collect_long(part, positions="tokens") for part in (answers[:25], answers[25:])
    )
    result = hg.transfer_gain(source, target, n_boot=200, repetitions=1)
    assert isinstance(result, hg.Result) and result.labels.tolist() == target.labels.tolist()
    assert f"{len(source.records)}" in result.methods() and "attention" in result.readouts[-1]
    assert hg.Result.from_dict(result.to_dict()).gain == result.gain


@pytest.mark.parametrize(
    ("cause", "changes"),
    [
        ("model is 'b'", {"model": "simulated/b"}),
        ("template is", {"template": "{question}\n{options}"}),
        ("temperature is", {"temperature": 1.5}),
    ],
)
def test_other_conditions_are_refused(collect_choice, choice_run, cause, changes):
    with pytest.raises(hg.InputError, match=cause):
        hg.transfer_gain(choice_run, collect_choice(limit=4, **changes))


def test_another_unit_is_refused(sentence_run, collect_long):
    with pytest.raises(hg.InputError, match="unit is 'word', not 'sentence'"):
        hg.transfer_gain(sentence_run, collect_long(hg.long_answers(2), "word"))


def test_a_setting_without_effect_is_refused(hglib, choice_run):
    code, printed = hglib(
        "transfer", choice_run.folder, choice_run.folder, "--set", "min_stratum=9"
    )
    assert code == 1 and "`min_stratum`: no effect on a transfer" in printed
    with pytest.raises(hg.NotEstimable, match="every question"):  # a whole protocol is accepted
        hg.transfer_gain(choice_run, choice_run, **dict(AnalysisConfig(min_stratum=9)))
