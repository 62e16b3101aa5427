"""An upper bound on the gain that could have gone undetected.

A stack gives a weak or undertrained probe no weight, and the gain's interval then collapses on
zero. So a second bound comes from a score test of the probe, given the baseline. A small gain is
proportional to the square of that z-score, at a rate that is found by planting a signal.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import expit
lazy from scipy.optimize import brentq

from hglib.config.protocol import AnalysisConfig
from hglib.stats.auroc import compute_row_aurocs
from hglib.stats.bootstrap import grouped_bootstrap

PLANTED_SIGNALS, PLANTING_RESAMPLES = 8, 256
Z_CRITICAL = 2.326  # one-sided, 99%
# One-sided, 95%, for further probes: "negligible" needs every bound to hold, so each costs power.
Z_ONE_SIDED = 1.645


class Sensitivity(NamedTuple):
    detectable: float  # the least gain that the study had an even chance to find
    possible: float  # the most that a probe could gain if the stack weighed it perfectly


def estimate_sensitivity(
    y: np.ndarray,
    log_odds: np.ndarray,
    probes: Sequence[np.ndarray],
    students: Sequence[np.ndarray],
    groups: np.ndarray,
    margin: float,
    config: AnalysisConfig,
) -> Sensitivity:
    """Bound each probe's gain over `log_odds`. All scores are (repetitions, records)."""
    first_z, *other_z = (
        max(0, run_score_test(y, probe, log_odds, students, groups)) for probe in probes
    )
    upper_z = max([first_z + Z_CRITICAL, *(z + Z_ONE_SIDED for z in other_z)])
    # The planted signal is independent between records. One that a group shares is harder to find.
    independent = estimate_detectable_gain(y, log_odds[0], groups, margin, config)
    design_effect, upper_design_effect = estimate_design_effect(y - expit(log_odds).mean(0), groups)
    possible = upper_design_effect * independent * (upper_z / Z_CRITICAL) ** 2
    return Sensitivity(design_effect * independent, possible)


def estimate_design_effect(residuals: np.ndarray, groups: np.ndarray) -> tuple[float, float]:
    """Return how far clustering multiplies the variance of a sum, and an upper confidence limit.

    The estimate is noisy when a few groups hold most of the errors.
    """
    centered = residuals - residuals.mean()
    squares = np.bincount(groups, centered) ** 2
    if not squares.any():
        return 1.0, 1.0
    excess = max(0.0, float(squares.sum() / (centered @ centered)) - 1)
    relative_error = float(squares.std() / squares.mean()) / len(squares) ** 0.5
    return 1 + excess, 1 + excess * (1 + Z_ONE_SIDED * relative_error)


def estimate_detectable_gain(
    y: np.ndarray, log_odds: np.ndarray, groups: np.ndarray, margin: float, config: AnalysisConfig
) -> float:
    """Return the gain at which a signal that is independent between records has z = 2.326."""
    noise = np.random.default_rng([config.seed, 7]).standard_normal((PLANTED_SIGNALS // 2, len(y)))
    noise = np.concatenate([noise, -noise])  # antithetic draws

    def plant_signal(size: float) -> np.ndarray:
        """Return the log-odds with a signal that errors shift by `size` standard deviations."""
        return log_odds + size * (size * y + noise)

    baseline_auroc = compute_row_aurocs(y, log_odds).item()
    gain = min(margin, (1 - baseline_auroc) / 2)
    if gain <= 0:
        return 0.0

    def compute_excess(size: float) -> float:
        return compute_row_aurocs(y, plant_signal(size)).mean() - baseline_auroc - gain

    planted = {
        str(index): row
        for index, row in enumerate(plant_signal(brentq(compute_excess, 0, 100, xtol=1e-3)))
    }
    boot = grouped_bootstrap(
        y,
        {"baseline": log_odds, **planted},
        groups=groups,
        n_boot=PLANTING_RESAMPLES,
        seed=config.seed,
        device=config.device,
    )
    variance = np.mean([np.var(boot.draws[name] - boot.draws["baseline"]) for name in planted])
    # If gain = rate × z², and z has a variance of 1, then the gain's is 4 × rate × gain.
    return float(variance / (4 * gain) * Z_CRITICAL**2)


def run_score_test(
    y: np.ndarray,
    probe: np.ndarray,
    log_odds: np.ndarray,
    students: Sequence[np.ndarray],
    groups: np.ndarray,
) -> float:
    """Return the group-clustered z of adding the probe to the log-odds and the students."""
    terms = sum(
        compute_score_terms(y, scores[None], offset, covariates)[0]
        for scores, offset, *covariates in zip(probe, log_odds, *students, strict=True)
    )
    group_sums = np.bincount(groups, terms)
    return float(group_sums.sum() / (group_sums.std() * len(group_sums) ** 0.5 or 1))


def compute_score_terms(
    y: np.ndarray, scores: np.ndarray, log_odds: np.ndarray, covariates: Sequence[np.ndarray] = ()
) -> np.ndarray:
    """Return each record's term of the score statistic, for each row of `scores`.

    It is the label's residual, times the part of the score that the log-odds and the covariates do
    not explain.
    """
    probability = expit(log_odds.astype(float))
    known = np.column_stack([np.ones(len(y)), log_odds, *covariates])
    weights = np.sqrt(probability * (1 - probability))[:, None]
    unexplained = scores - (known @ np.linalg.lstsq(known * weights, scores.T * weights)[0]).T
    std = unexplained.std(axis=1, keepdims=True)
    is_signal = std > 1e-5 * np.abs(scores).max(axis=1, keepdims=True)  # else it is rounding
    return np.divide(unexplained, std, out=np.zeros_like(unexplained), where=is_signal) * (
        y - probability
    )
