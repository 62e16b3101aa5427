"""`conditional_gain` and `hglib gain`."""

import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import safetensors.torch
import torch
from sklearn.metrics import log_loss

import hglib as hg
from tests import plain

QUICK = {"repetitions": 1, "n_boot": 1000}


def test_the_recorded_run_matches_scikit_learn(recorded):
    y, baseline, states = recorded
    splits = hg.folds(y, repetitions=1)
    result = hg.conditional_gain(y, baseline, states, splits=splits, controls=False, n_boot=200)
    for name, scores in plain.held_out_scores(y, baseline, states, splits).items():
        assert result.auroc[name] == pytest.approx(plain.mean_auroc(y, scores), abs=0.003), name


def test_the_result_has_the_public_names(small, result):
    assert result.verdict == "adds"
    assert result.gain.low < result.gain.estimate < result.gain.high
    assert result.scores["fused"].shape == (1, 300)
    assert result.scores.keys() == result.auroc.keys() >= {"baseline", "added", "fused", "letter"}
    assert result.criteria.keys() == {"M1b", "iv-a", "iv-b"}
    fields = json.loads(json.dumps(result.to_dict(), allow_nan=False))
    assert (fields["n"], fields["gain"]["low"]) == (300, result.gain.low)
    repeated = hg.grouped_bootstrap(small["y"], result.scores, groups=small["groups"], n_boot=1000)
    assert repeated.difference("fused", "baseline") == result.gain
    losses = [
        log_loss(small["y"], 1 / (1 + np.exp(-result.scores[k][0]))) for k in ("baseline", "fused")
    ]
    assert result.log_loss_gain.estimate == pytest.approx(losses[0] - losses[1], abs=1e-5)


def test_lists_pandas_and_torch_are_accepted(small, result):
    repeated = hg.conditional_gain(
        pd.Series(small["y"].astype(int), index=range(300, 0, -1)),
        small["baseline"],
        hg.Dense(torch.tensor(small["added"].values, requires_grad=True)),
        groups=[f"prompt {group}" for group in small["groups"]],
        controls=False,
        **QUICK,
    )
    assert repeated.gain.estimate == pytest.approx(result.gain.estimate, abs=1e-3)
    assert repeated.verdict is None and repeated.strict_gain is None


def test_a_blocks_name_changes_no_number(small, result):
    names = ["trees", "re-encoded", "student", "a linear probe", "re-encoded response"]
    renamed = dict(zip(names, small["baseline"].values(), strict=True))
    repeated = hg.conditional_gain(**small | {"baseline": renamed}, **QUICK)
    assert (repeated.gain, repeated.strict_gain) == (result.gain, result.strict_gain)


def test_the_verdict_uses_shared_tuning_under_the_papers(small, result):
    paper = hg.conditional_gain(**small, **QUICK, tuning="paper")
    assert (paper.shared_gain, paper.strict_gain) == (result.gain, result.strict_gain)
    assert paper.gain != paper.shared_gain


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda s: {"y": s["y"][:-1]}, "length 300, and there are 299"),
        (lambda s: {"groups": s["groups"][:-1]}, "groups has length 299"),
        (lambda s: {"y": np.zeros(300)}, "only one class"),
        (lambda s: {"y": s["groups"] < 3}, "too few groups with errors: 3"),
        (lambda s: {"y": np.where(s["y"], 1, np.nan)}, "NaN"),
        (lambda s: {"y": np.where(s["y"], 1, -1)}, "not -1"),
        (lambda s: {"added": hg.Dense([[1.0], [np.nan]])}, "NaN or infinity, first in row 1"),
        (lambda s: {"added": hg.Text(["a", None])}, "missing"),
        (lambda s: {"added": s["added"].values}, "wrap it in hg.Dense"),
        (lambda s: {"baseline": {"fused": s["added"]}}, "cannot be called 'fused'"),
        (lambda s: {"tunning": "paper"}, "did you mean 'tuning'"),
    ],
)
def test_bad_input_names_its_cause(small, change, cause):
    with pytest.raises(hg.InputError, match=cause):
        hg.conditional_gain(**small | change(small))


def test_blocks_without_features_and_leaks_are_named(small):
    baseline = {
        "empty": hg.Text([""] * 300),
        "letters": hg.Text(["A", "B"] * 150),
        "constant": hg.Dense(np.full(300, 0.1)),
        "<b>key</b>": hg.Category(small["y"]),
        "prompt": small["baseline"]["prompt"],
    }
    actual = hg.conditional_gain(small["y"], baseline, small["added"], **QUICK)
    assert actual.constant_blocks == ["empty", "constant"]
    assert actual.leakage.near_label == ["<b>key</b>"]
    assert actual.leakage.repeated_across_groups["prompt"] == 100
    assert actual.leakage.seen_in_training["prompt"] > 0.9
    assert actual.verdict == "negligible"
    assert "<b>" not in actual._repr_html_()


def test_series_whose_indexes_disagree_are_refused(small):
    table = pd.DataFrame({"y": small["y"], "x": small["added"].values[:, 0]})
    with pytest.raises(hg.InputError, match="y and block 'x' have different pandas indexes"):
        hg.conditional_gain(table["y"], {"x": hg.Dense(table["x"].sort_values())}, small["added"])


def test_folds_of_unlike_prevalence_distort_only_the_pooled_figure():
    rng, fold = np.random.default_rng(0), np.arange(1000) % 5
    y = rng.random(1000) < np.array([0.7, 0.1, 0.1, 0.1, 0.1])[fold]
    baseline, noise = {"x": hg.Dense(rng.normal(size=1000))}, hg.Dense(rng.normal(size=(1000, 8)))
    splits = [(fold != n, fold == n) for n in range(5)]
    result = hg.conditional_gain(y, baseline, noise, splits=splits, **QUICK)
    assert result.auroc["baseline"] < 0.3
    assert result.within_auroc["baseline"] == pytest.approx(0.5, abs=0.06)
    assert result.verdict != "adds"


@pytest.fixture
def table(small):
    scores = pd.DataFrame(small["baseline"]["scores"].values, columns=["s 1", "s 2", "s 3"])
    texts = small["baseline"]["response"].values
    return scores.assign(
        Right=np.where(small["y"], "No", "yes"), prompt=small["groups"], said=texts
    )


@pytest.mark.parametrize("kind", ["csv", "tsv", "parquet", "jsonl", "xlsx", "semicolons"])
def test_the_command_gives_the_calls_numbers(hglib, small, table, tmp_path, kind, monkeypatch):
    written = []
    monkeypatch.setattr(
        "hglib.study.gain_command.write_single_report", lambda *a: written.append(a)
    )
    path = tmp_path / f"t.{kind.replace('semicolons', 'csv')}"
    {
        "csv": lambda: table.to_csv(path, index=False),
        "tsv": lambda: table.to_csv(path, sep="\t"),
        "parquet": lambda: table.to_parquet(path),
        "jsonl": lambda: table.to_json(path, orient="records", lines=True, double_precision=15),
        "xlsx": lambda: table.to_excel(path, index=False),
        "semicolons": lambda: path.write_text(
            "\ufeffTitle\r\n\r\n" + table.to_csv(sep=";", decimal=",", index=False), "utf-8"
        ),
    }[kind]()
    safetensors.torch.save_file(
        {"h": torch.tensor(small["added"].values)}, tmp_path / "h.safetensors"
    )
    code, printed = hglib(
        "gain", path, "--label", "right", "--correct", "--group", "Prompt", "--text", "said",
        "--dense", "s_1,S2,s 3", "--added", tmp_path / "h.safetensors", "--out", tmp_path / "out",
        "--set", "repetitions=1", "--set", "n_boot=1000", "--set", "controls=false",
    )  # fmt: skip
    assert code == 0 and f"{small['y'].sum()} of 300 rows are errors" in printed
    baseline = {name: small["baseline"][name] for name in ("response", "scores")}
    expected = hg.conditional_gain(**small | {"baseline": baseline}, controls=False, **QUICK)
    [(card, _)] = written
    assert vars(card.result.gain) == pytest.approx(vars(expected.gain), abs=2e-4)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("--text said --added s*", "pass --correct"),
        ("--correct --text sad --added s*", "did you mean 'said'"),
        ("--correct --text said --added short.npy", "299 rows and the table 300"),
        ("--correct --text said --added pickled.npy", "cannot read an array"),
        ("--correct --dense right --added s1", "cannot also be a feature"),
        ("--correct --dense said --added s1", "row 1: expected a finite number"),
        ("--correct --added s1", "baseline is empty"),
    ],
)
def test_the_command_refuses_bad_input(hglib, table, tmp_path, monkeypatch, arguments, cause):
    monkeypatch.chdir(tmp_path)
    table.to_csv("t.csv", index=False)
    np.save("short.npy", np.ones((299, 2)))
    np.save("pickled.npy", np.array([{}] * 300))
    code, printed = hglib("gain", "t.csv", "--label", "right", "--out", "out", *arguments.split())
    assert code == 1 and cause in printed


def test_importing_loads_nothing_heavy():
    check = "import sys, hglib.cli; print({'torch', 'transformers', 'pandas'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", check], text=True).strip() == "set()"
