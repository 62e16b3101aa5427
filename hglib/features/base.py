"""The `Signal` interface, and its two ways of storing values."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd

from hglib.config.arm import ArmConfig
from hglib.executor import shards
from hglib.executor.manifest import read_manifest
from hglib.executor.passes import ModelPass
from hglib.executor.runner import Runner
from hglib.extract import ModelInfo
from hglib.features import extras
from hglib.features.reducers import Reducer, Reductions, list_record_responses
from hglib.fit.blocks import Block, Dense
from hglib.labels.labeled_run import LabeledRun
from hglib.tasks.prompts import Prompts


class Cost(NamedTuple):
    seconds: float = 0.0
    generated_tokens: float = 0.0


class Signal:
    """Features of each record, beyond the declared blocks.

    A subclass sets `name` and `title`, and defines `load_values`. Planning, `--dry-run`, the nested
    baselines, the strong baseline, the leaderboard and the report then include it.
    """

    name: str  # of its block, and of its files in `extras/`
    title: str  # in tables
    description = ""  # one plain phrase, with which a report explains it
    side: Literal["output", "states"] = "output"  # output-side signals join the strong baseline
    # Of its first column, which is then its score alone: 1 if larger means error. None is learned.
    direction: Literal[1, -1] | None = None
    cost = "none"  # what it needs beyond the response, in a few words
    setting: str | None = None  # the arm's key that requests it; otherwise `detectors` names it
    caveat: str | None = None  # its name in a report's list of what was not tried
    requirement = ""  # what a run needs for it, other than `setting`
    is_published = False  # `detectors = "all"` names it
    reads_attention = False
    is_free = False  # every run can give it, so the leaderboard has it without a request

    def is_named(self, arm: ArmConfig) -> bool:
        return self.name in arm.detectors or (self.is_published and "all" in arm.detectors)

    def is_requested(self, arm: ArmConfig) -> bool:
        return bool(getattr(arm, self.setting)) if self.setting else self.is_named(arm)

    def list_models(self, arm: ArmConfig) -> list[str]:
        """Return the models that it needs, other than the arm's."""
        return []

    def check_inputs(self, prompts: Prompts) -> None:
        """Raise, before extraction, if one of its models or files is unusable."""

    def is_applicable(self, run: LabeledRun) -> bool:
        """Return whether it could add anything on this run, whether or not it was requested."""
        return True

    def is_available(self, run: LabeledRun) -> bool:
        """Return whether the run holds it, once `extract` has finished."""
        return self.is_requested(run.arm)

    def list_reducers(self, depths: Sequence[float], model: ModelInfo) -> list[Reducer]:
        """Return the reducers that it needs applied to every response that has a record."""
        return []

    def plan_reductions(self, run: LabeledRun) -> Reductions:
        """Return what it needs from the replay that all signals share."""
        reducers = self.list_reducers(run.metadata.settings.depths, run.metadata.model)
        return dict.fromkeys(reducers, list_record_responses(run)) if reducers else {}

    def extract(self, run: LabeledRun, main_pass: ModelPass, runner: Runner) -> None:
        """Compute and store what `load_values` reads, unless the run has it already."""

    def load_values(self, run: LabeledRun) -> np.ndarray | pd.DataFrame:
        """Return one row per record. It loads no model, and reads no label."""
        raise NotImplementedError

    def build_block(self, run: LabeledRun) -> Block:
        return Dense(self.load_values(run))

    def read_cost(self, run: LabeledRun) -> Cost:
        """Return its cost over the whole run. A shared replay counts in full."""
        seconds = (
            reducer.open_cache(run).sum_seconds(map(reducer.get_key, responses))
            for reducer, responses in self.plan_reductions(run).items()
        )
        return Cost(max(seconds, default=0.0))

    def get_version(self, run: LabeledRun) -> list[Any] | None:
        """Return values that change when its features do. Stored results depend on them."""
        return [self.name]


class ArraySignal(Signal):
    """A signal that is computed in one call, and stored as one array."""

    def compute_values(self, run: LabeledRun) -> tuple[np.ndarray, float]:
        """Return the array and its seconds. Model calls go through `extras.open_cache`."""
        raise NotImplementedError

    def extract(self, run: LabeledRun, main_pass: ModelPass, runner: Runner) -> None:
        source = ", ".join(self.list_models(run.arm))
        extras.ensure_array(run, self.name, source, lambda: self.compute_values(run))

    def load_values(self, run: LabeledRun) -> np.ndarray:
        return extras.read_array(run, self.name).values

    def read_cost(self, run: LabeledRun) -> Cost:
        return Cost(extras.read_array(run, self.name).seconds)


class PassSignal(Signal):
    """A signal that needs a resumable pass of a model."""

    def build_pass(self, run: LabeledRun, main_pass: ModelPass) -> ModelPass:
        raise NotImplementedError

    def extract(self, run: LabeledRun, main_pass: ModelPass, runner: Runner) -> None:
        extras.run_auxiliary_pass(self.build_pass(run, main_pass), runner)

    def read_rows(self, run: LabeledRun) -> pd.DataFrame:
        return shards.read_rows(extras.get_pass_directory(run, self.name))

    def read_cost(self, run: LabeledRun) -> Cost:
        directory = extras.get_pass_directory(run, self.name)
        seconds = shards.read_seconds(directory)
        if read_manifest(directory).replayed:
            return Cost(seconds)
        return Cost(seconds, self.read_rows(run)["response_token_ids"].map(len).sum())

    def get_version(self, run: LabeledRun) -> list[Any] | None:
        """A pass that is wholly in format 1 has none, so that its results keep their digests."""
        directory = extras.get_pass_directory(run, self.name)
        manifest = read_manifest(directory)
        if any(shards.read_shard(directory, *file).spec for file in manifest.files):
            return [self.name, manifest.digest]
        return None


def get_answer_texts(
    run: LabeledRun, rows: pd.DataFrame, *, with_reasoning: bool = False
) -> list[str]:
    """Return what each of the run's `rows` says, as another model should read it."""
    marks = run.metadata.model.get("reasoning_marks")
    return run.task_definition.get_answer_texts(rows, with_reasoning=with_reasoning, marks=marks)
