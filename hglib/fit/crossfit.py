"""Fitting every training set inside the folds, and selecting a candidate on the inner folds."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from hglib.config.protocol import Tuning
from hglib.errors import NotEstimable
from hglib.fit.folds import INNER_LEVELS, Fold, stack_train_masks
from hglib.stats.auroc import compute_row_aurocs
from hglib.threads import map_on_threads

MAX_PREPARED_FOLDS = 4  # concurrent outer folds, when each holds a transformed copy of the data


class Fits(NamedTuple):
    scores: np.ndarray  # (training sets, candidates, records)
    converged: np.ndarray  # (training sets, candidates)
    constant: np.ndarray  # (training sets,): no usable feature

    @staticmethod
    def allocate(set_count: int, candidate_count: int, record_count: int) -> Fits:
        scores = np.zeros((set_count, candidate_count, record_count), dtype=np.float32)
        return Fits(scores, np.ones(scores.shape[:2], dtype=bool), np.zeros(set_count, dtype=bool))


FitSets = Callable[[np.ndarray], Fits]  # takes training masks, (training sets, records)
# (outer fold, cross-fitted scores as (candidates, records)) -> each candidate's merit
Criterion = Callable[[Fold, np.ndarray], np.ndarray]


class Learner(NamedTuple):
    name: str  # with `candidates`, it identifies the learner in cache keys
    candidates: Sequence[str]  # hyperparameter values; the first, which is simplest, wins a tie
    load: Callable[[Any, np.ndarray], FitSets]  # (data, y): does the work that all fits share
    prepare: Callable[[Any, np.ndarray], Any] | None = None  # (data, an outer fold's training mask)
    persistent: bool = True  # False if `name` is not stable between processes
    # (data, y, training masks, a candidate for each), for candidates that share little work
    refit: Callable[[Any, np.ndarray, np.ndarray, Sequence[int]], Fits] | None = None
    criterion: Criterion | None = None


class SelectedFits(NamedTuple):
    """The arrays of a `Column`."""

    fits: np.ndarray
    chosen: np.ndarray
    converged: np.ndarray
    constant: np.ndarray

    @staticmethod
    def from_single_candidate(fits: np.ndarray) -> SelectedFits:
        chosen = np.zeros(fits.shape[:2], dtype=int)
        return SelectedFits(fits, chosen, chosen == 0, np.zeros(len(fits), dtype=bool))


def fit_and_select(
    data: Any, y: np.ndarray, folds: Sequence[Fold], learner: Learner, tuning: Tuning
) -> dict[Tuning, SelectedFits]:
    """Fit every training set inside `folds`. The paper's tuning also yields the shared one."""
    tunings: set[Tuning] = {"shared", tuning}

    def fit_batch(batch: Sequence[Fold]) -> list[dict[Tuning, SelectedFits]]:
        prepared = learner.prepare(data, batch[0].train) if learner.prepare else data
        fit_sets, fitted = learner.load(prepared, y), dict[Fold, Fits]()
        # Each level is solved separately, so that a deeper one cannot change the others' rounding.
        for levels in range(1, INNER_LEVELS[tuning] + 1):
            pending = [part for fold in batch for part in fold.walk(levels) if part not in fitted]
            pending = [part for part in pending if not (learner.refit and part in batch)]
            fitted |= _index_by_fold(pending, fit_sets(stack_train_masks(pending)))
        best = [_choose_candidate(fold, y, fitted, learner.criterion) for fold in batch]
        if learner.refit:
            refits = learner.refit(prepared, y, stack_train_masks(batch), best)
            fitted |= _index_by_fold(batch, refits)
        return [
            {name: _select_fits(fold, candidate, y, fitted, name) for name in tunings}
            for fold, candidate in zip(batch, best, strict=True)
        ]

    batches = [[fold] for fold in folds] if learner.prepare else [folds]
    outputs = map_on_threads(fit_batch, batches, len(batches), "outer folds", MAX_PREPARED_FOLDS)
    rows = [row for batch in outputs for row in batch]
    return {
        name: SelectedFits(*map(np.array, zip(*(row[name] for row in rows), strict=True)))
        for name in tunings
    }


def _index_by_fold(folds: Sequence[Fold], fits: Fits) -> dict[Fold, Fits]:
    return {fold: Fits(*(array[index] for array in fits)) for index, fold in enumerate(folds)}


def _select_fits(
    fold: Fold, best: int, y: np.ndarray, fitted: dict[Fold, Fits], tuning: Tuning
) -> SelectedFits:
    """Under the paper's tuning each inner fit chooses its own candidate; otherwise it is `best`."""
    chosen = {fold: best}
    for part in fold.inner:
        chosen[part] = _choose_candidate(part, y, fitted) if tuning == "paper" else best
    return SelectedFits(
        fits=np.array([fitted[part].scores[index] for part, index in chosen.items()]),
        chosen=np.array([*chosen.values()]),
        converged=np.array([fitted[part].converged[index] for part, index in chosen.items()]),
        constant=fitted[fold].constant,
    )


def _choose_candidate(
    fold: Fold, y: np.ndarray, fitted: dict[Fold, Fits], criterion: Criterion | None = None
) -> int:
    """Return the best candidate, by default by mean AUROC over the inner folds."""
    if criterion:
        scores = np.sum([fitted[part].scores * part.test for part in fold.inner], axis=0)
        return int(criterion(fold, scores).argmax())
    usable = [part for part in fold.inner if 0 < y[part.test].sum() < part.test.sum()]
    if not usable:
        raise NotEstimable("too few errors: no inner fold holds both classes")
    aurocs = [
        compute_row_aurocs(y[part.test], fitted[part].scores[:, part.test]) for part in usable
    ]
    return int(np.mean(aurocs, axis=0).round(12).argmax())  # rounding keeps exact ties tied
