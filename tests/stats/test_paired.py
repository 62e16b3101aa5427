"""Paired analyses of results."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

import hglib as hg

QUICK = {"repetitions": 1, "n_boot": 1000}


def test_two_results_are_compared_on_the_same_resamples(small, result, cache):
    narrow = hg.Dense(small["added"].values[:, :3])
    other = hg.conditional_gain(**small | {"added": narrow}, cache=cache, **QUICK)
    change = hg.compare(result, other)
    scores = {"a": result.scores["fused"], "b": other.scores["fused"]}
    fused = hg.grouped_bootstrap(small["y"], scores, groups=small["groups"], n_boot=1000)
    # The baselines are the same, so the gains differ as the fused stacks do.
    assert vars(change.gain) == pytest.approx(vars(fused.difference("a", "b")))
    assert change.baseline.low == change.baseline.high == 0
    relabelled = hg.conditional_gain(**small | {"y": ~small["y"]}, controls=False, **QUICK)
    with pytest.raises(hg.InputError, match="same records"):
        hg.compare(result, relabelled)


def test_subgroups_and_examples(small, result):
    y, kind = small["y"], np.where(small["groups"] < 3, "few", "many")
    table, many = result.by(kind), kind == "many"
    aurocs = [roc_auc_score(y[many], result.scores[k][0, many]) for k in ("fused", "baseline")]
    assert table.loc["many", "ΔH"] == pytest.approx(aurocs[0] - aurocs[1])
    assert table.loc["few", "Note"].startswith("not estimable")
    shown = result.examples(pd.DataFrame({"error": y}), n=300)
    change = shown["with_states"] - shown["without_states"]
    assert shown["error"].all() and change["caught"].min() > 0 > change["lost"].max()
    pooled = result.auroc["strong_fused"] - result.auroc["strong"]
    assert change.sum() / y.sum() == pytest.approx(pooled, abs=1e-4)
