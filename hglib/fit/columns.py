"""Columns, which are a block's cross-fitted scores; their cache; and their stacks."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from hglib import store
from hglib.config.protocol import AnalysisConfig, Tuning
from hglib.data.arrays import as_labels
from hglib.errors import CorruptFileError, InputError
from hglib.fit.blocks import Block, check_blocks
from hglib.fit.crossfit import Learner, SelectedFits, fit_and_select
from hglib.fit.folds import INNER_LEVELS, Folds, add_inner_folds, stack_train_masks
from hglib.fit.learners import make_learner
from hglib.fit.linear import fit_meta_learner
from hglib.fit.preprocessing import preprocess_block

FIT_VERSION = 5  # increment when a learner changes, so that saved scores are not reused


@dataclass(frozen=True, repr=False)
class Column:
    """A block's cross-fitted scores. Each array has one row per outer fold."""

    scores: np.ndarray  # training records: from the inner folds; test records: from the refit
    bagged: np.ndarray  # the same, but test records get the inner fits' mean: one scale for all
    fits: np.ndarray  # every record's score from the refit, then from each inner fit
    chosen: np.ndarray  # the candidate of each of those fits
    converged: np.ndarray  # whether each converged
    constant: np.ndarray  # whether the block had no usable feature
    candidates: Sequence[str]
    folds: Folds

    @staticmethod
    def from_fits(selected: SelectedFits, candidates: Sequence[str], folds: Folds) -> Column:
        scores, bagged = np.zeros((2, len(folds), len(folds.y)), dtype=np.float32)
        for index, (fold, fits) in enumerate(zip(folds, selected.fits, strict=True)):
            for part, fit in zip(fold.walk(1), fits, strict=True):
                scores[index, part.test] = fit[part.test]
            bagged[index] = np.where(fold.test, fits[1:].mean(axis=0), scores[index])
        return Column(scores, bagged, *selected, candidates, folds)

    @property
    def held_out(self) -> np.ndarray:
        """(repetitions, records): each record's score from a learner that never saw its group."""
        return self.folds.held_out(self.scores)

    def __repr__(self) -> str:
        chosen = pd.Series(self.candidates)[self.chosen[:, 0]].value_counts(sort=False)
        choices = ", ".join(f"{name} ({count})" for name, count in chosen.items())
        return f"<Column over {len(self.folds)} folds; chosen: {choices}>"


@dataclass(frozen=True)
class Cache:
    """Stores columns under a hash of their data, labels, folds and learner, so none is refitted.

    Args:
        folder: The directory of saved columns; None keeps them in memory only.
        write: If False, the directory is read-only and new columns stay in memory.

    >>> cache = Cache()  # then pass cache=cache to each call
    """

    folder: str | Path | None = None
    write: bool = True
    _memory: dict[str, SelectedFits] = field(default_factory=dict, init=False, repr=False)

    def _get_path(self, key: str) -> Path:
        return Path(self.folder or "").expanduser() / f"{key}.safetensors"

    def get(self, key: str) -> SelectedFits | None:
        if key not in self._memory and self.folder:
            try:
                self._memory[key] = SelectedFits(**store.read_arrays(self._get_path(key))[0])
            except CorruptFileError:
                return None
        return self._memory.get(key)

    def put(self, key: str, selected: SelectedFits, learner: str, persistent: bool = True) -> None:
        if self.get(key) is None:
            self._memory[key] = selected
            if self.folder and self.write and persistent:
                store.write_arrays(self._get_path(key), selected._asdict(), learner=learner)


def as_cache(cache: str | Path | Cache | None) -> Cache:
    return cache if isinstance(cache, Cache) else Cache(cache)


def cross_fit(
    block: Block, y: Any, folds: Folds, *, cache: str | Path | Cache | None = None, **protocol: Any
) -> Column:
    """Score every record by one block, with learners that never saw the record's group.

    In each outer fold the inner folds choose the learner's setting and score the training
    records, for the stack to learn from; a refit on all of them scores the test records. Outlying
    rows of a `Dense` block are clipped first, unless it has a scikit-learn learner.

    Args:
        block: A `Dense`, `Text`, `Category`, `Score` or `Statements`.
        y: 1 for an error, 0 for a correct answer.
        folds: From `folds`.
        cache: A directory or a `Cache`.
        **protocol: `tuning="shared"`, `c_grid`, `min_df`, `max_features`, …

    >>> import hglib as hg
    >>> y = [0, 1] * 30
    >>> cross_fit(hg.Text(["sure", "perhaps"] * 30), y, hg.folds(y)).held_out.shape
    (3, 60)
    """
    config = AnalysisConfig.parse(**protocol)
    check_blocks({"block": block}, "block", y=y)
    _check_folds(y, folds)
    block = preprocess_block(block)[0]
    learner = make_learner(block, folds.groups, config)
    return fit_column(block, learner, folds, config, as_cache(cache))


def fit_column(
    data: Any, learner: Learner, folds: Folds, config: AnalysisConfig, cache: Cache
) -> Column:
    """`cross_fit` for any data with a `digest`, and any learner of it."""
    folds, digest = add_inner_folds(folds, config), data.digest

    def compute_key(tuning: Tuning) -> str:
        masks = [
            (part.train, part.test) for fold in folds for part in fold.walk(INNER_LEVELS[tuning])
        ]
        task = store.compute_digest(FIT_VERSION, folds.y, np.packbits(masks), config.seed)
        return store.compute_digest(task, digest, learner.name, learner.candidates, tuning)

    selected = cache.get(compute_key(config.tuning))
    if selected is None:
        by_tuning = fit_and_select(data, folds.y, list(folds), learner, config.tuning)
        for tuning, fits in by_tuning.items():
            cache.put(compute_key(tuning), fits, learner.name, learner.persistent)
        selected = by_tuning[config.tuning]
    return Column.from_fits(selected, learner.candidates, folds)


def stack(
    columns: Sequence[Column], y: Any, folds: Folds, *, by_fold: bool = False, **protocol: Any
) -> np.ndarray:
    """Combine columns by logistic regression into held-out log-odds, (repetitions, records).

    Args:
        columns: From `cross_fit`, with the same labels and folds.
        y: 1 for an error, 0 for a correct answer.
        folds: From `folds`.
        by_fold: Return (outer folds, records) instead: each fold's stack on its training records
            too, for choosing a threshold or a layer without the test records.
        **protocol: `meta_c=1`.

    >>> import hglib as hg
    >>> y = [0, 1] * 30
    >>> folds = hg.folds(y)
    >>> stack([cross_fit(hg.Dense(range(60)), y, folds)], y, folds).shape
    (3, 60)
    """
    _check_folds(y, folds)
    columns = list(columns)
    if not columns or not all(isinstance(column, Column) for column in columns):
        raise InputError("stack needs a list of columns, each from hg.cross_fit")
    if any(column.folds.digest != folds.digest for column in columns):
        raise InputError("a column was fitted on other folds or labels, so it is not held out")
    values = np.stack([column.scores for column in columns], axis=1)
    config = AnalysisConfig.parse(**protocol)
    scores = fit_meta_learner(values, folds.y, stack_train_masks(folds), config)
    return scores if by_fold else folds.held_out(scores)


def _check_folds(y: Any, folds: Any) -> None:
    if not isinstance(folds, Folds):
        raise InputError("folds must come from hg.folds, which also takes a splitter as `splits`")
    if not np.array_equal(as_labels(y), folds.y):
        raise InputError("these folds were made for other labels; use hg.folds(y, splits=folds)")
