"""EigenScore: the spread of a prompt's samples in the model's state space (Chen et al. 2024)."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from hglib.errors import InputError
from hglib.features.base import Signal
from hglib.features.reducers import (
    Internals,
    Reducer,
    Reductions,
    TokenizedResponse,
    list_responses,
)
from hglib.labels.labeled_run import LabeledRun
from hglib.tasks.prompts import Prompts

REGULARIZATION = 1e-3


@dataclass(frozen=True)
class _LastState(Reducer):
    def reduce(self, response: TokenizedResponse, internals: Internals) -> np.ndarray:
        return internals.states[-1:].astype(np.float32)


class EigenScore(Signal):
    name = "eigenscore"
    title = "EigenScore"
    description = "the spread of a prompt's sampled responses in the model's hidden states"
    side = "states"
    direction = 1
    cost = "samples, 1 replay"
    is_published = True
    requirement = "equally many samples or supplied responses for each prompt, and at least 2"

    def check_inputs(self, prompts: Prompts) -> None:
        """Under "all", a run without samples only lacks this detector."""
        counts = [prompts.arm.samples]
        if prompts.responses is not None:
            counts = prompts.responses["id"].value_counts().tolist()
        if self.name in prompts.arm.detectors and not _are_comparable(counts):
            raise InputError(f"detectors: {self.name} needs {self.requirement}")

    def is_available(self, run: LabeledRun) -> bool:
        if not self.is_requested(run.arm):
            return False
        return _are_comparable(_select_samples(run)["id"].value_counts().tolist())

    def plan_reductions(self, run: LabeledRun) -> Reductions:
        """The state is the input of the middle layer: transformers' `hidden_states[L // 2]`."""
        layer_count = run.metadata.model["blocks"]
        depth = max(layer_count // 2 - 0.5, 0) / layer_count
        return {_LastState(self.name, depth): list_responses(run, _select_samples(run))}

    def load_values(self, run: LabeledRun) -> np.ndarray:
        [(reducer, samples)] = self.plan_reductions(run).items()
        states_by_id = defaultdict(list)
        for sample, [state] in zip(samples, reducer.read_arrays(run, samples), strict=True):
            states_by_id[sample.id].append(state)
        scores = {name: compute_eigenscore(states) for name, states in states_by_id.items()}
        return run.records["id"].map(scores).to_numpy(float)[:, None]


def compute_eigenscore(states: ArrayLike) -> float:
    """Return the mean log eigenvalue of Z J Zᵀ + αI, for Z = `states` of (samples, width)."""
    centered = np.array(states, dtype=float)
    centered -= centered.mean(axis=1, keepdims=True)
    eigenvalues = np.linalg.eigvalsh(centered @ centered.T).clip(min=0)
    return np.log(eigenvalues + REGULARIZATION).mean()


def _are_comparable(sample_counts: list[int]) -> bool:
    """The score depends on the number of samples, so it cannot rank prompts with unequal ones."""
    return len(set(sample_counts)) == 1 and sample_counts[0] >= 2


def _select_samples(run: LabeledRun) -> pd.DataFrame:
    """Return the records' prompts' responses, except for a generated run's greedy one."""
    rows = run.generations[run.generations["id"].isin(run.records["id"])]
    return rows if run.metadata.replayed else rows[rows["sample"] > 0]
