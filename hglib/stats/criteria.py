"""The paper's criteria, which compare the stacks with each single block."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from hglib.stats.bootstrap import Bootstrap, compute_simultaneous_margins


@dataclass(frozen=True)
class Criterion:
    passed: bool
    threshold: float
    limiting: str  # the comparison that decides
    bound: float  # and its lower bound
    bounds: dict[str, float]  # for each comparison
    simultaneous: dict[str, float]  # bounds that hold for all at once; they decide nothing


def _compare_with_blocks(
    boot: Bootstrap, stack: str, blocks: Sequence[str], threshold: float
) -> Criterion:
    intervals = [boot.difference(stack, block) for block in blocks]
    bounds = {
        block: interval.lower_bound for block, interval in zip(blocks, intervals, strict=True)
    }
    estimates = np.array([interval.estimate for interval in intervals])
    draws = np.array([boot.draws[stack] - boot.draws[block] for block in blocks])
    joint_bounds = estimates - compute_simultaneous_margins(draws - estimates[:, None])
    limiting = min(bounds, key=bounds.__getitem__)
    simultaneous = dict(zip(blocks, joint_bounds.tolist(), strict=True))
    return Criterion(
        bounds[limiting] > threshold, threshold, limiting, bounds[limiting], bounds, simultaneous
    )


def evaluate_criteria(
    boot: Bootstrap, blocks: Sequence[str], tolerance: float
) -> dict[str, Criterion]:
    m1b = _compare_with_blocks(boot, "baseline", blocks, -tolerance)
    low = boot.difference("fused", "baseline").low
    passed = m1b.passed and low > tolerance
    limiting = "gain" if m1b.passed else "M1b"
    return {
        "M1b": m1b,
        "iv-a": _compare_with_blocks(boot, "fused", blocks, 0.0),
        "iv-b": Criterion(passed, tolerance, limiting, low, {"gain": low}, {}),
    }


@dataclass(frozen=True)
class ConstructCheck:
    """Triggered where the output's text says little more than its identity or format does."""

    triggered: bool
    upper_bounds: dict[str, float]  # of B3 minus B1, and minus B2


def check_construct(boot: Bootstrap, tolerance: float) -> ConstructCheck | None:
    if not {"B1", "B2", "B3"} <= boot.auroc.keys():
        return None
    bounds = {block: boot.difference("B3", block).upper_bound for block in ("B1", "B2")}
    return ConstructCheck(min(bounds.values()) < tolerance, bounds)
