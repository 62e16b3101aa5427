"""A threshold for a false positive rate, by conformal risk control over groups."""

import math
from numbers import Real
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from hglib.errors import InputError, NotEstimable


class HeldOutScores(NamedTuple):
    """Each training record's score from a detector that was fitted without the record's group."""

    log_odds: np.ndarray
    labels: np.ndarray
    groups: np.ndarray


def compute_threshold(held_out: HeldOutScores, false_positive_rate: float) -> float:
    """Return the lowest probability that bounds the expected rate, per group and per record.

    A new group is exchangeable with the held-out ones, so the bound holds if the rate would be met
    even after adding one more group whose correct records are all flagged.
    """
    if not isinstance(rate := false_positive_rate, Real) or not 0 < rate < 1:
        raise InputError(f"false_positive_rate must be between 0 and 1, not {rate!r}")
    is_correct = ~held_out.labels
    order = np.argsort(-held_out.log_odds[is_correct])
    log_odds, groups = held_out.log_odds[is_correct][order], held_out.groups[is_correct][order]
    group_sizes = np.bincount(groups)
    # The rates with the first 0, 1, 2 … records flagged, and all of that further group.
    group_rates = np.cumsum([1, *(1 / group_sizes[groups])]) / (np.count_nonzero(group_sizes) + 1)
    record_rates = (group_sizes.max() + np.arange(len(groups) + 1)) / (
        group_sizes.max() + len(groups)
    )
    rates = np.maximum(group_rates, record_rates).round(12)
    if rates[0] > rate:
        raise NotEstimable(
            f"too few held-out records for false_positive_rate={rate:g}: {len(groups):,} correct "
            f"ones in {np.count_nonzero(group_sizes):,} groups support no rate below "
            f"{math.ceil(rates[0] * 1e4) / 1e4:g}"
        )
    highest_unflagged = log_odds[min(np.count_nonzero(rates <= rate), len(groups)) - 1]
    return math.nextafter(expit(float(highest_unflagged)), math.inf)  # valid for both > and >=
