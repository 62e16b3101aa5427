"""User-supplied outer folds, from a scikit-learn splitter or from (train, test) pairs."""

from collections.abc import Iterable
from itertools import islice
from typing import Any

import numpy as np

from hglib.data.arrays import as_array
from hglib.errors import InputError

MAX_FOLDS = 250  # each costs a score for every record and candidate

MaskPair = tuple[np.ndarray, np.ndarray]  # training and test masks


def accepts_groups(splitter: Any) -> bool:
    """Return whether `split` accepts groups; other splitters warn when they are passed."""
    routing = getattr(splitter, "get_metadata_routing", None)
    return routing is not None and bool(routing().consumes("split", ["groups"]))


def parse_splits(splits: Any, y: np.ndarray, groups: Any) -> list[list[MaskPair]]:
    """Partition the folds into repetitions, each of which tests every record once."""
    if hasattr(splits, "get_n_splits"):
        splits = splits.split(np.zeros(len(y)), y, groups if accepts_groups(splits) else None)
    if isinstance(splits, str) or not isinstance(splits, Iterable):
        raise InputError(
            "splits must be hg.folds(...), a scikit-learn splitter or (train, test) pairs; for a "
            "number of folds use outer_folds"
        )
    pairs = list(islice(splits, MAX_FOLDS + 1))
    if len(pairs) > MAX_FOLDS:
        raise InputError(f"splits has more than the limit of {MAX_FOLDS} folds")
    repetitions: list[list[MaskPair]] = []
    current: list[MaskPair] = []
    tested = np.zeros(len(y), dtype=bool)
    for fold_number, pair in enumerate(pairs, start=1):
        if not hasattr(pair, "__len__") or len(pair) != 2:
            raise InputError(f"splits: fold {fold_number} is not a (train, test) pair")
        train, test = (_to_mask(rows, len(y), fold_number) for rows in pair)
        if (train & test).any():
            raise InputError(f"splits: fold {fold_number} trains on records that it tests")
        if (tested & test).any():
            break
        current.append((train, test))
        tested |= test
        if tested.all():
            repetitions.append(current)
            current, tested = [], np.zeros_like(tested)
    if current or not repetitions:
        raise InputError(
            f"splits leaves {(~tested).sum():,} of {len(y):,} records untested; its test folds "
            "must hold every record once before any comes again"
        )
    return repetitions


def _to_mask(rows: Any, record_count: int, fold_number: int) -> np.ndarray:
    rows = as_array(rows)
    if rows.dtype == bool and rows.shape == (record_count,):
        return rows
    is_indices = rows.ndim == 1 and (rows.dtype.kind in "iu" or not rows.size)
    if not is_indices or ((rows < 0) | (rows >= record_count)).any():
        raise InputError(
            f"splits: fold {fold_number} needs row numbers below {record_count:,}, or a mask"
        )
    return np.isin(np.arange(record_count), rows)
