"""The area under the ROC curve: how often an error outscores a correct answer. Ties count half."""

from typing import Any

import numpy as np

from hglib.data.arrays import as_array, as_labels, check_length
from hglib.errors import NotEstimable


def auroc(y: Any, scores: Any) -> float:
    """How often an error outscores a correct answer; the mean over repetitions, if there are any.

    Args:
        y: 1 for an error, 0 for a correct answer.
        scores: (records,) or (repetitions, records).

    >>> auroc([0, 0, 1, 1], [0.1, 0.4, 0.4, 0.9])
    0.875
    """
    y, scores = as_labels(y), np.atleast_2d(as_array(scores, float))
    check_length("scores", scores.shape[1], len(y))
    if y.all() or not y.any():
        raise NotEstimable("y has only one class")
    return float(compute_row_aurocs(y, scores).mean())


def compute_row_aurocs(y: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Return the AUROC of each row of `scores`; `y` is True for an error."""
    aurocs = []
    for row in np.atleast_2d(scores):
        correct, errors = np.sort(row[~y]), np.sort(row[y])
        doubled_wins = correct.searchsorted(errors, "left") + correct.searchsorted(errors, "right")
        aurocs.append(doubled_wins.sum() / (2 * len(correct) * len(errors)))
    return np.array(aurocs)


def compute_stratified_auroc(y: np.ndarray, scores: np.ndarray, strata: np.ndarray) -> float:
    """Return the AUROC over pairs from one stratum; both arrays are (repetitions, records)."""
    aurocs = []
    for row, row_strata in zip(scores, strata, strict=True):
        masks = (row_strata == stratum for stratum in np.unique(row_strata))
        pairs = [(mask, y[mask].sum() * (~y[mask]).sum()) for mask in masks]
        wins = sum(
            count * compute_row_aurocs(y[mask], row[mask])[0] for mask, count in pairs if count
        )
        aurocs.append(wins / max(1, sum(count for _, count in pairs)))
    return float(np.mean(aurocs))
