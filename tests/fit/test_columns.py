"""Cross-fitting, the cache and stacks."""

import numpy as np
import pytest

import hglib as hg
from hglib.config.protocol import AnalysisConfig
from hglib.fit.encodings import Outputs
from hglib.fit.strong_baseline import fit_flexible_columns
from hglib.fit.student import fit_student
from tests import plain

CONFIG = AnalysisConfig(repetitions=1, device="cpu")
QUICK = {"repetitions": 1, "n_boot": 1000}


@pytest.fixture
def untied_blocks(small):
    """In one fold, letters 0 and 2 have equal error rates: only rounding would order them."""
    letters = small["baseline"]["letter"].values
    return small["baseline"] | {"letter": hg.Category(np.where(letters == "2", "3", letters))}


@pytest.mark.parametrize("name", ["letter", "scores", "response"])
@pytest.mark.parametrize("tuning", ["shared", "paper"])
def test_a_column_matches_scikit_learn(small, untied_blocks, name, tuning, monkeypatch):
    monkeypatch.setattr("hglib.fit.solvers.logistic.TOLERANCE", 1e-4)  # tiny folds all but tie on C
    y, block = small["y"], untied_blocks[name]
    folds = hg.folds(y, groups=small["groups"], repetitions=1, tuning=tuning)
    actual = hg.cross_fit(block, y, folds, tuning=tuning)
    expected = plain.fit_column(
        block, y, folds.repetitions[0][0], tuning, tie_breaker=actual.chosen[0]
    )
    np.testing.assert_allclose(
        actual.scores[0],
        expected,
        atol=0.02 * expected.std() + 1e-3,
    )


@pytest.mark.parametrize("tuning", ["shared", "paper"])
def test_a_test_fold_changes_nothing_that_was_fitted_for_it(small, untied_blocks, tuning):
    y, groups, protocol = small["y"], small["groups"], CONFIG.replace(tuning=tuning)
    splits = hg.folds(y, groups=groups, **dict(protocol))
    fold = splits.repetitions[0][0]
    kept = fold.train | (np.cumsum(fold.test) <= 5)  # a few test records stay, to read the refit by

    def fit_columns(y, blocks):
        folds = hg.folds(y, groups=groups, splits=splits)
        probe = hg.cross_fit(hg.Score(small["added"].values[:, 0]), y, folds)
        columns = [hg.cross_fit(block, y, folds, tuning=tuning) for block in blocks.values()]
        columns += fit_flexible_columns(blocks, {}, folds, CONFIG, hg.Cache())
        columns.append(fit_student(Outputs([*blocks.values()], CONFIG), probe, CONFIG, hg.Cache()))
        rows = [*(item.scores[0] for item in columns), hg.stack(columns, y, folds, by_fold=True)[0]]
        return np.array(rows)[:, kept], [column.chosen[0] for column in columns]

    blocks = {name: untied_blocks[name] for name in ("letter", "scores", "response")}
    changed = {
        "letter": hg.Category(np.where(kept, blocks["letter"].values, "new")),
        "scores": hg.Dense(np.where(kept[:, None], blocks["scores"].values, 1e3)),
        "response": hg.Text(np.where(kept, blocks["response"].values, "aaa entirely new words")),
    }
    (scores, chosen), (changed_scores, changed_chosen) = (
        fit_columns(y, blocks),
        fit_columns(y ^ fold.test, changed),
    )
    np.testing.assert_array_equal(chosen, changed_chosen)
    np.testing.assert_allclose(scores, changed_scores, atol=0.01)  # the solver's tolerance


def test_saved_scores_are_reused_unless_damaged_or_different(small, tmp_path, monkeypatch):
    def fit_column(y=small["y"]):
        folds = hg.folds(y, groups=small["groups"], repetitions=1)
        return hg.cross_fit(small["added"], y, folds, cache=tmp_path)

    first = fit_column()
    [path] = tmp_path.iterdir()
    path.write_bytes(path.read_bytes()[:-4] + b"oops")
    np.testing.assert_array_equal(fit_column().scores, first.scores)
    monkeypatch.setattr("hglib.fit.columns.fit_and_select", None)
    np.testing.assert_array_equal(fit_column().scores, first.scores)
    with pytest.raises(TypeError):
        fit_column(~small["y"])


@pytest.mark.parametrize("tuning", ["shared", "paper"])
def test_the_steps_give_exactly_the_calls_numbers(small, folds, tuning):
    y, blocks = small["y"], [*small["baseline"].values(), small["added"]]
    columns = [hg.cross_fit(block, y, folds, tuning=tuning) for block in blocks]
    scores = {"fused": hg.stack(columns, y, folds), "without": hg.stack(columns[:-1], y, folds)}
    boot = hg.grouped_bootstrap(y, scores, groups=small["groups"], n_boot=1000)
    expected = hg.conditional_gain(**small, tuning=tuning, controls=False, **QUICK)
    assert boot.difference("fused", "without") == expected.gain


def test_columns_of_other_folds_or_labels_cannot_be_stacked(small, folds):
    y = small["y"]
    foreign = hg.cross_fit(small["added"], y, hg.folds(y, groups=small["groups"], seed=1))
    with pytest.raises(hg.InputError, match="other folds"):
        hg.stack([foreign], y, folds)
    with pytest.raises(hg.InputError, match="other labels"):
        hg.cross_fit(small["added"], ~y, folds)
