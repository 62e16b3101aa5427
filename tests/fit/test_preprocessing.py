"""Outlying rows and duplicate records."""

import numpy as np
import pytest
from scipy.special import expit

import hglib as hg
from hglib.config.protocol import AnalysisConfig
from hglib.fit.linear import apply_linear, fit_linear
from tests import simulated_studies

QUICK = {"repetitions": 1, "n_boot": 500}


def test_duplicate_records_are_grouped():
    rng, rows = np.random.default_rng(0), np.tile(np.arange(200), 4)
    output = rng.normal(size=200)
    y = rng.random(200) < expit(output)
    noise = hg.Dense(rng.normal(size=(200, 128))[rows])
    result = hg.conditional_gain(y[rows], {"x": hg.Dense(output[rows])}, noise, **QUICK)
    assert (result.groups, result.verdict != "adds") == (200, True)
    assert "200 of 800 groups" in str(result)


def test_a_few_outlying_rows_do_not_decide():
    study = simulated_studies.study("signal", 0, 0.3, groups=200, hidden_weight=1.5)
    clean = hg.conditional_gain(**study, **QUICK)
    study["added"].values[[5, 50, 500]] *= 1000
    with_outliers = hg.conditional_gain(**study, **QUICK)
    assert clean.verdict == with_outliers.verdict == "adds"
    assert with_outliers.strict_gain.estimate == pytest.approx(clean.strict_gain.estimate, abs=0.01)
    assert "(3 in all) were clipped" in str(with_outliers)


@pytest.mark.parametrize("corrupted", ["added", "scores"])
def test_the_steps_equal_conditional_gain_with_outliers_and_duplicates(small, corrupted):
    rows = np.r_[:300, :30]
    y, blocks = small["y"][rows], {"scores": small["baseline"]["scores"], "added": small["added"]}
    blocks = {name: block[rows] for name, block in blocks.items()}
    baseline = {"scores": blocks["scores"]}
    clean = hg.conditional_gain(y, baseline, blocks["added"], controls=False, **QUICK)
    blocks[corrupted].values[[100, 150, 200]] *= 1000

    folds = hg.folds(y, blocks=blocks.values(), **QUICK)
    columns = [hg.cross_fit(block, y, folds) for block in blocks.values()]
    scores = {"fused": hg.stack(columns, y, folds), "baseline": hg.stack(columns[:1], y, folds)}
    boot = hg.grouped_bootstrap(y, scores, groups=folds.groups, **QUICK)
    result = hg.conditional_gain(y, baseline, blocks["added"], controls=False, **QUICK)
    assert boot.difference("fused", "baseline") == result.gain
    assert result.gain.estimate == pytest.approx(clean.gain.estimate, abs=0.015)
    assert "(3 in all) were clipped" in result.methods() and "300 of 330 groups" in result.methods()


def test_a_linear_model_clips_outliers_when_fitting_and_scoring(small):
    y, values = small["y"], small["added"].values.copy()
    expected = apply_linear(fit_linear(hg.Dense(values), y, 1, AnalysisConfig()), hg.Dense(values))
    values[:3] *= 1000
    model = fit_linear(hg.Dense(values), y, 1, AnalysisConfig(), clip=True)
    scores = apply_linear(model, hg.Dense(values))
    assert np.corrcoef(scores, expected)[0, 1] > 0.98
    np.testing.assert_allclose(apply_linear(model, hg.Dense(values[:2])), scores[:2], atol=1e-4)
