from dataclasses import replace

import numpy as np
import pytest
from sklearn.metrics import average_precision_score, roc_auc_score, roc_curve

import hglib as hg
from hglib.fit import columns

OPTIONS = {"repetitions": 1, "outer_folds": 3, "n_boot": 300}
RNG = np.random.default_rng(0)
GROUPS, Y = np.arange(480) // 2, RNG.random(480) < 0.3
OUTPUT, HIDDEN, JUDGE, NOISE = RNG.normal(size=(4, 480)) + np.outer([1, 2, 1.5, 0], Y)
BASELINE = {"logprob": hg.Dense(OUTPUT)}


def compare(blocks, y=Y, **options):
    return hg.compare_detectors(y, blocks, baseline=BASELINE, groups=GROUPS, **OPTIONS | options)


@pytest.fixture(scope="module")
def board():
    return compare({
        "hidden": hg.Score(-HIDDEN),
        "reversed": hg.DetectorBlock(hg.Score(HIDDEN), higher_means_error=False, cost="1 replay"),
        "judge": hg.DetectorBlock(hg.Score(JUDGE), side="output", higher_means_error=True),
        "copy of the judge": hg.Score(JUDGE),
        "missing": hg.DetectorBlock(hg.NotEstimable("it needs 5 samples")),
    })  # fmt: skip


def test_metrics_equal_plain_ones(board):
    row, (false_alarms, caught, _) = board.to_frame().loc["judge"], roc_curve(Y, JUDGE)
    assert row["AUROC"] == pytest.approx(roc_auc_score(Y, JUDGE))
    assert row["AUPRC"] == pytest.approx(average_precision_score(Y, JUDGE))
    for rate in (1, 5):
        assert row[f"TPR at {rate}%"] == pytest.approx(np.interp(rate / 100, false_alarms, caught))
    area, best = (
        np.mean(np.cumsum(~Y[np.argsort(scores)]) / np.arange(1, 481)) for scores in (JUDGE, Y)
    )
    assert row["PRR"] == pytest.approx((area - np.mean(~Y)) / (best - np.mean(~Y)))


def test_only_a_declared_direction_shows_a_score_below_chance(board):
    aurocs = board.to_frame()["AUROC"]
    assert aurocs["hidden"] == pytest.approx(roc_auc_score(Y, HIDDEN))
    assert aurocs["reversed"] == pytest.approx(1 - aurocs["hidden"])
    assert aurocs.dropna().is_monotonic_decreasing


def test_differences_are_paired(board):
    differences = board.compare("judge")
    np.testing.assert_allclose(differences.loc["copy of the judge"], 0, atol=1e-12)
    boot = hg.grouped_bootstrap(Y, {"a": HIDDEN, "b": JUDGE}, groups=GROUPS, n_boot=300)
    expected = boot.difference("a", "b").cells("Difference")
    assert differences.loc["hidden", "AUROC"].to_dict() == pytest.approx(expected)


def test_output_side_detectors_join_the_strong_baseline(board):
    frame = board.to_frame()
    assert frame.loc["copy of the judge", "Verdict"] != "adds"
    assert frame.loc["judge", "Verdict"] == ""
    options = {"groups": GROUPS, "strong": {"judge": hg.Score(JUDGE)}, **OPTIONS}
    expected = hg.conditional_gain(Y, BASELINE, hg.Score(-HIDDEN), **options)
    assert board.entries["hidden"].strict.gain.interval == expected.strict_gain
    assert frame.loc["hidden", "Verdict"] == expected.verdict == "adds"
    assert frame.loc["baseline", "AUROC"] == pytest.approx(expected.auroc["baseline"])
    assert frame.loc["hidden", "Holm p"] == pytest.approx(3 * expected.strict_gain.p)


def test_a_detector_that_is_not_estimable_keeps_its_row(board):
    row = board.to_frame().iloc[-1]
    assert (row.name, row["Verdict"]) == ("missing", "not estimable")
    assert "missing: not estimable: it needs 5 samples" in board.to_latex()


def test_a_leaking_detector_is_not_estimable_and_the_others_are():
    y, questions = np.arange(480) % 2, RNG.normal(size=(240, 300)).repeat(2, axis=0)
    blocks = {"leak": hg.Dense(questions), "noise": hg.Score(NOISE)}
    options = OPTIONS | {"controls": False, "reference": "leak"}
    board = hg.compare_detectors(y, blocks, baseline=BASELINE, **options)
    frame = board.to_frame()
    assert "`groups`" in frame.loc["leak", "Note"]
    assert frame.loc["noise", "AUROC"] == pytest.approx(0.5, abs=0.1)
    assert board.reference == "baseline"


def test_no_column_is_fitted_twice(monkeypatch):
    fitted, fit_and_select = [], columns.fit_and_select

    def record_fit(data, y, folds, learner, tuning):
        fitted.append((data.digest, learner.name))
        return fit_and_select(data, y, folds, learner, tuning)

    monkeypatch.setattr(columns, "fit_and_select", record_fit)
    compare({"hidden": hg.Score(HIDDEN), "noise": hg.Score(NOISE)})
    assert len(fitted) == len(set(fitted)) > 3


def test_test_labels_change_no_score():
    is_test, blocks = GROUPS >= 160, {"mine": hg.Dense(HIDDEN)}
    first, second = (
        compare(blocks, y, test_mask=is_test, controls=False) for y in (Y, Y ^ is_test)
    )
    assert first.n == 160
    np.testing.assert_array_equal(first.entries["mine"].scores, second.entries["mine"].scores)


def test_the_figure_and_the_table_show_every_row(board):
    left, right = board.plot().axes
    assert [label.get_text() for label in left.get_yticklabels()] == list(board.entries)
    assert right.get_yticklabels()[0].get_text() == "adds"
    assert [row[0] for row in board.to_table().cells] == list(board.entries)
    assert board.to_latex().isascii()
    assert f"cannot fall below {board.to_frame()['Holm p'].min():.3f}" in board.to_latex()


def test_the_caption_states_a_shared_note_once(board):
    entries = {name: replace(entry, notes=["a note"]) for name, entry in board.entries.items()}
    caption = replace(board, entries=entries).to_table().caption
    assert caption.endswith(f"groups. {', '.join(entries)}: a note.")


@pytest.mark.parametrize(
    ("blocks", "options", "message"),
    [
        ({}, {}, "blocks must map names"),
        ({"baseline": hg.Score(NOISE)}, {}, "other than 'baseline'"),
        ({"mine": NOISE}, {}, "'mine' is a ndarray"),
        ({"mine": hg.Score(NOISE[1:])}, {}, "'mine' has length 479"),
        ({"mine": hg.Score(NOISE)}, {"reference": "mien"}, "did you mean 'mine'"),
    ],
)
def test_invalid_arguments_are_refused(blocks, options, message):
    with pytest.raises(hg.InputError, match=message):
        compare(blocks, **options)
