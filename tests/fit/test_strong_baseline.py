"""Placebos must not add over the strong baseline."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import hglib as hg
from tests import simulated_studies

QUICK = {"repetitions": 1, "n_boot": 500}


def make_states(rng, cause, width=32):
    """States that hold `cause`, and noise."""
    return hg.Dense(
        np.outer(cause, rng.normal(size=width)) + rng.normal(size=(len(cause), width)) / 2
    )


@pytest.mark.parametrize(
    "family", ["deep", *simulated_studies.KNOW_THE_RISK, "wide risk", "encoder risk"]
)
def test_placebos_pass_the_papers_test_but_do_not_add(family):
    result = hg.conditional_gain(**simulated_studies.study(family, 1, 0.3), seed=1, **QUICK)
    assert result.gain.low > 0 and result.verdict != "adds"


def test_a_hidden_cause_adds_and_noise_is_negligible():
    for family, expected in (("signal", "adds"), ("noise", "negligible")):
        study = simulated_studies.study(family, 1, 0.3)
        assert hg.conditional_gain(**study, seed=1, **QUICK).verdict == expected


def test_a_finished_score_of_the_outputs_does_not_add():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(1200, 6))
    risk = x[:, 0] + 1.5 * x[:, 1] * x[:, 2] - 1
    y = rng.random(1200) < expit(risk)
    result = hg.conditional_gain(y, {"x": hg.Dense(x)}, hg.Score(risk), **QUICK)
    assert result.gain.low > 0.03 and result.verdict != "adds"


def test_the_logarithm_of_a_heavy_tailed_output_does_not_add():
    rng = np.random.default_rng(0)
    logarithm, other = rng.normal(size=(2, 1000))
    y = rng.random(1000) < expit(1.5 * logarithm + other - 1)
    baseline = {"scores": hg.Dense(np.column_stack([np.exp(4 * logarithm), other]))}
    result = hg.conditional_gain(y, baseline, make_states(rng, logarithm), **QUICK)
    assert result.gain.low > 0.03 and result.verdict != "adds"


def test_a_one_character_cue_in_text_without_spaces_does_not_add():
    rng = np.random.default_rng(0)
    characters, cue = rng.integers(0x4E10, 0x5100, (1000, 30)), rng.random(1000) < 0.3
    characters[cue, rng.integers(30, size=cue.sum())] = ord("不")
    y = rng.random(1000) < expit(2.5 * cue - 1.5)
    baseline = {"response": hg.Text(["".join(map(chr, row)) for row in characters])}
    result = hg.conditional_gain(y, baseline, make_states(rng, cue), **QUICK)
    assert result.gain.low > 0.03 and result.verdict != "adds"


def test_real_states_add_and_placebos_do_not(recorded, tmp_path):
    y, baseline, states = recorded
    rng = np.random.default_rng(1)
    dense = np.hstack(
        [baseline["B2"].values, baseline["B4"].values, pd.get_dummies(baseline["B1"].values)]
    )
    dense = (dense - dense.mean(axis=0)) / dense.std(axis=0) / 4
    projected = dense @ rng.normal(size=(dense.shape[1], 512))
    added = {
        "real": states,
        "network": hg.placebo(baseline.values(), 256, seed=1),
        "relu": hg.Dense(np.maximum(projected + rng.normal(size=512), 0)),
        "fourier": hg.Dense(np.cos(projected + rng.uniform(0, 7, 512))),
        "products": hg.Dense((dense[:, :, None] * dense[:, None]).reshape(len(y), -1)),
    }
    results = {
        name: hg.conditional_gain(y, baseline, block, cache=tmp_path, n_boot=2000)
        for name, block in added.items()
    }
    assert [name for name, item in results.items() if item.verdict == "adds"] == ["real"]
    assert results["relu"].gain.low > 0  # it does pass the paper's test
