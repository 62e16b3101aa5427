"""A stack as plain weights, which scores new records that have no labels."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit

from hglib.detector.learners import Weights, apply_weights
from hglib.detector.readouts import FittedReadout
from hglib.detector.signatures import (
    Signature,
    check_signature,
    drop_agreement,
    get_signature,
    has_agreement,
)
from hglib.detector.thresholds import HeldOutScores, compute_threshold
from hglib.errors import InputError, NotEstimable
from hglib.fit.blocks import Block, Dense, check_blocks
from hglib.fit.linear import Linear, apply_linear
from hglib.tasks.base import AGREEMENT_COLUMNS
lazy from hglib.detector.storage import save_detector


@dataclass(frozen=True, repr=False)
class Stack:
    """A learner for each block, and the meta-learner that combines them."""

    expects: dict[str, Signature]
    learners: dict[str, Weights]
    meta: Linear
    readout: FittedReadout | None = None  # its scores are the meta-learner's last column
    held_out: HeldOutScores | None = None  # None before format 3

    @property
    def needs_samples(self) -> bool:
        return not set(AGREEMENT_COLUMNS).isdisjoint(self.expects.get("B4", {}).get("columns", ()))

    @cached_property
    def _vocabularies(self) -> dict[str, list[pd.Index]]:
        return {
            name: [pd.Index(ngrams, object) for ngrams in weights.features]
            for name, weights in self.learners.items()
            if isinstance(weights, Linear) and self.expects[name]["kind"] == "Text"
        }

    def compute_log_odds(self, blocks: Mapping[str, Block]) -> np.ndarray:
        check_blocks(blocks, "blocks")
        blocks = blocks if self.needs_samples else drop_agreement(blocks)
        for name, expected in self.expects.items():
            if name not in blocks:
                raise InputError(
                    f"the detector needs the blocks {list(self.expects)}: {name!r} is missing"
                )
            check_signature(expected, get_signature(blocks[name]), f"block {name!r}")
        columns = [
            apply_weights(weights, blocks[name], self._vocabularies.get(name, ()))
            for name, weights in self.learners.items()
        ]
        if self.readout:
            columns.append(self.readout.apply(blocks))
        return apply_linear(self.meta, Dense(np.column_stack(columns))).astype(float)


@dataclass(frozen=True, repr=False)
class Detector:
    """What `fit_detector` and `load_detector` return."""

    stacks: list[Stack]  # if the first needs samples, a second one does without them
    source: dict[str, Any] = field(default_factory=dict)  # `hglib export`: how to make such blocks

    @property
    def expects(self) -> dict[str, Signature]:
        """The signatures of the blocks that any stack reads."""
        return self.stacks[-1].expects | self.stacks[0].expects

    def get_stack(self, has_samples: bool) -> Stack:
        return self.stacks[0 if has_samples else -1]

    def log_odds(self, blocks: Mapping[str, Block]) -> np.ndarray:
        check_blocks(blocks, "blocks")
        return self.get_stack(has_agreement(blocks)).compute_log_odds(blocks)

    def predict_proba(self, blocks: Mapping[str, Block]) -> np.ndarray:
        """Return one probability of error per record."""
        return expit(self.log_odds(blocks))

    def get_threshold(self, false_positive_rate: float) -> float:
        """Return the probability above which at most that share of correct records is flagged.

        The bound is on the expected share in new groups like the training groups, with or without
        samples. `NotEstimable` is raised if there were too few groups for that rate.
        """
        if self.stacks[0].held_out is None:
            raise NotEstimable("this detector holds no held-out scores; fit or export it again")
        return max(
            compute_threshold(stack.held_out, false_positive_rate)
            for stack in self.stacks
            if stack.held_out
        )

    def save(self, folder: str | Path) -> None:
        """Write `detector.json` and `weights.safetensors`."""
        save_detector(self, Path(folder).expanduser())

    def __repr__(self) -> str:
        return f"<Detector on {', '.join(self.expects)}>"
