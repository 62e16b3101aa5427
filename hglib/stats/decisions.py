"""Operating metrics of a score: errors caught, accuracy when abstaining, and calibration."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import digamma, expit

from hglib.config.protocol import AnalysisConfig
from hglib.data.arrays import as_groups, as_labels
from hglib.stats.bootstrap import Interval, generate_resamples

MAX_RESAMPLES = 2000  # these metrics cost far more per resample than AUROC does
CHUNK_SIZE = 8  # resamples; the metrics' many temporary arrays then stay in the processor's cache


def generate_weights(
    y: np.ndarray, groups: np.ndarray, config: AnalysisConfig
) -> Iterator[np.ndarray]:
    """Yield the records' counts, as (resamples, records), of the resamples with both classes."""
    resample_count = min(config.n_boot, MAX_RESAMPLES)
    for counts in generate_resamples(groups.max() + 1, resample_count, config.seed):
        weights = counts.T[:, groups].astype(float)
        weights = weights[(weights @ y > 0) & (weights @ ~y > 0)]
        for start in range(0, len(weights), CHUNK_SIZE):
            yield weights[start : start + CHUNK_SIZE]


def compute_metrics(
    y: np.ndarray, log_odds: np.ndarray, flags: Mapping[float, np.ndarray], weights: np.ndarray
) -> dict[str, np.ndarray]:
    """Return each metric for each row of `weights`, the records' counts in one resample."""
    errors, correct = weights @ y, weights @ ~y
    total, values = errors + correct, {}

    # One column for each distinct score, in ascending order.
    order = np.argsort(log_odds, kind="stable")
    starts = np.unique(log_odds[order], return_index=True)[1]
    size, right = (np.add.reduceat((weights * part)[:, order], starts, axis=1) for part in (1, ~y))
    below, right_below = size.cumsum(axis=1) - size, right.cumsum(axis=1) - right
    right_above = correct[:, None] - right_below - right
    for rate in flags:
        # The ROC curve at this rate. The ties at the threshold are flagged in proportion.
        budget = rate * correct[:, None] - right_above
        flagged_share = np.where(right > 0, (budget / right.clip(min=1)).clip(0, 1), budget > -1e-9)
        values[f"caught at {100 * rate:g}%"] = ((size - right) * flagged_share).sum(axis=1) / errors
    for rate, flagged in flags.items():
        values[f"caught at the {100 * rate:g}% threshold"] = weights @ (flagged & y) / errors
        values[f"false alarms at the {100 * rate:g}% threshold"] = (
            weights @ (flagged & ~y) / correct
        )

    flagged, caught = total[:, None] - below, errors[:, None] - (below - right_below)
    precision = caught / flagged.clip(min=1)
    values["average precision"] = ((size - right) * precision).sum(axis=1) / errors

    # The mean over k of the accuracy of the k most trusted answers, with ties in random order.
    harmonic = digamma(np.arange(1, total.max() + 2))
    share = right / size.clip(min=1)
    spans = harmonic[(below + size).astype(int)] - harmonic[below.astype(int)]
    area = (right + (right_below - share * below) * spans).sum(axis=1) / total
    chance = correct / total
    best = chance * (1 + harmonic[total.astype(int)] - harmonic[correct.astype(int)])
    values["accuracy-coverage area"] = area
    values["prediction-rejection ratio"] = (area - chance) / (best - chance)
    values["Brier score"] = weights @ (expit(log_odds) - y) ** 2 / total
    return values


def compare_decisions(
    y: Any,
    log_odds: Mapping[str, np.ndarray],
    flags: Mapping[str, Mapping[float, np.ndarray]],
    *,
    groups: Any = None,
    **protocol: Any,
) -> pd.DataFrame:
    """Tabulate two detectors' metrics, and the second minus the first with a paired interval.

    "caught at 5%" compares the two at the same false-alarm rate, on each resample's ROC curve. The
    "threshold" rows follow `flags`, whose rates on the test records may differ between the two.

    Args:
        y: 1 for an error, 0 for a correct answer.
        log_odds: The two detectors' held-out scores by name, as (repetitions, records).
        flags: For each of them and each false-alarm rate, which records it flags, likewise.
        groups: The units that are resampled.
        **protocol: `seed`, and `n_boot`, of which at most 2,000 are drawn.

    >>> y = np.array([False, True] * 20)
    >>> log_odds = {"blind": np.zeros((1, 40)), "sharp": 9.0 * y[None]}
    >>> flags = {name: {0.05: scores > 0} for name, scores in log_odds.items()}
    >>> compare_decisions(y, log_odds, flags).loc["caught at 5%", "Difference"].round(2).item()
    0.95
    """
    config, y = AnalysisConfig.parse(**protocol), as_labels(y)
    groups, (first, second) = as_groups(groups, len(y)), log_odds

    def average_metrics(name: str, weights: np.ndarray) -> dict[str, np.ndarray]:
        by_repetition = [
            compute_metrics(
                y, scores, {rate: rows[repetition] for rate, rows in flags[name].items()}, weights
            )
            for repetition, scores in enumerate(np.asarray(log_odds[name], dtype=float))
        ]
        return {
            key: np.mean([values[key] for values in by_repetition], axis=0)
            for key in by_repetition[0]
        }

    differences = defaultdict(list)
    for weights in generate_weights(y, groups, config):
        before, after = average_metrics(first, weights), average_metrics(second, weights)
        for key in before:
            differences[key].append(after[key] - before[key])
    estimates = {name: average_metrics(name, np.ones((1, len(y)))) for name in log_odds}
    table = pd.DataFrame(estimates).map(np.ndarray.item)
    intervals = [
        Interval.of(change, np.concatenate(differences[key])).cells("Difference")
        for key, change in (table[second] - table[first]).items()
    ]
    return table.join(pd.DataFrame(intervals, index=table.index)).rename_axis("Metric")
