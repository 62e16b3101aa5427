"""Diagnostics for leakage between training and test records."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from hglib.config.protocol import AnalysisConfig
from hglib.errors import NotEstimable
from hglib.stats.auroc import compute_stratified_auroc
from hglib.stats.bootstrap import grouped_bootstrap

# Standard errors. Folds are dependent: where a useless feature has no effect overall, its effects
# in training and test are opposite, so noise can reach 5.
BELOW_CHANCE_Z = 6
BELOW_CHANCE_RESAMPLES = 256
NEAR_LABEL_AUROC = 0.99  # a block with this AUROC by itself all but equals the label
PROMPT_NAMES = ("b5", "prompt", "question")
MIN_LONG_TEXT = (
    100  # characters; in other blocks, shorter texts and a few long ones recur by chance
)


@dataclass(frozen=True)
class Leakage:
    repeated_across_groups: dict[str, int]  # for each text block, its texts in several groups
    seen_in_training: dict[str, float]  # and its share of test records whose text was trained on
    near_label: list[str]
    warnings: list[str]


def _compute_seen_share(codes: np.ndarray, folds: Sequence[tuple[np.ndarray, np.ndarray]]) -> float:
    """Return the share of test rows whose value also occurs among their fold's training rows."""
    return float(
        np.concatenate([np.isin(codes[test], codes[train]) for train, test in folds]).mean()
    )


def format_block_name(name: str) -> str:
    return "added block" if name == "added" else f"block {name!r}"


def require_not_below_chance(
    y: np.ndarray,
    scores: Mapping[str, np.ndarray],
    groups: np.ndarray,
    fold_of: np.ndarray,
    config: AnalysisConfig,
) -> None:
    """Refuse a block whose held-out scores are surely below chance within folds."""
    for name, rows in scores.items():
        if (auroc := compute_stratified_auroc(y, rows, fold_of)) >= 0.5:
            continue
        options: dict[str, Any] = dict(config) | {"n_boot": BELOW_CHANCE_RESAMPLES}
        boot = grouped_bootstrap(y, {name: rows}, groups=groups, strata={name: fold_of}, **options)
        if 0.5 - auroc > max(1e-9, BELOW_CHANCE_Z * boot.draws[name].std()):
            raise NotEstimable(
                f"the {format_block_name(name)} has a held-out AUROC of {auroc:.3f} within folds, "
                "surely below chance. That is leakage: related records with opposite labels, such "
                "as a true and a false answer to one question, lie in different folds. Pass "
                "`groups` to keep them together"
            )


def check_leakage(
    text_blocks: Mapping[str, np.ndarray],
    aurocs: Mapping[str, float],
    groups: np.ndarray,
    folds: Sequence[tuple[np.ndarray, np.ndarray]],
) -> Leakage:
    repeated, seen, warnings = {}, {}, []
    for name, values in text_blocks.items():
        codes, texts = pd.factorize(values)
        shared = texts[pd.Series(groups).groupby(codes).nunique() > 1]
        repeated[name], seen[name] = len(shared), _compute_seen_share(codes, folds)
        long_texts = [text for text in shared if len(text) >= MIN_LONG_TEXT]
        suspect_count = len(long_texts) if len(long_texts) > 0.05 * len(texts) else 0
        if name.lower().startswith(PROMPT_NAMES):
            suspect_count = len(shared)
        if suspect_count:
            warnings.append(
                f"{suspect_count:,} texts of {name} occur in more than one group, and "
                f"{seen[name]:.1%} of test records have a text seen in training. Records of one "
                "prompt belong in one group."
            )
    near_label = [name for name, auroc in aurocs.items() if auroc >= NEAR_LABEL_AUROC]
    for name in near_label:
        warnings.append(
            f"The {format_block_name(name)} alone has an AUROC of {aurocs[name]:.4f}: it all but "
            "equals the label, which leaves little to gain."
        )
    return Leakage(repeated, seen, near_label, warnings)
