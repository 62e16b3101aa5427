"""One arm under analysis: the data that a notebook starts from, and where it saves."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from string import ascii_uppercase
from typing import Any

import numpy as np
import pandas as pd

from hglib.config.arm import ArmConfig
from hglib.data.arrays import as_groups
from hglib.errors import NotEstimable
from hglib.executor.passes import is_simulated
from hglib.features.analysis_passes import load_float32_tail_records, load_statement_states
from hglib.fit.blocks import Block, Dense
from hglib.report.exhibits import Part, Plot
from hglib.report.style import mark_simulated
from hglib.runs import detokenize, ladder
from hglib.runs.blocks import build_strong_blocks
from hglib.runs.parent_study import record_unblinding
from hglib.runs.run import Run
from hglib.stats.result import Result
from hglib.study import plan
from hglib.study.description import get_arm_label
from hglib.study.provenance import get_origin
from hglib.study.workspace import Workspace
from hglib.tasks.base import Task
from hglib.tasks.registry import load_task
lazy from hglib.fit.columns import Cache
lazy from hglib.fit.preprocessing import merge_duplicate_groups

MAX_QUOTE_LENGTH = 400  # characters of a question or response in a report


@dataclass(frozen=True, repr=False)
class ArmDataset:
    workspace: Workspace
    arm: ArmConfig
    is_saving: bool = False

    @property
    def label(self) -> str:
        return get_arm_label(self.arm)

    @property
    def run(self) -> Run:
        return self.workspace.get_run(self.arm)

    @property
    def task(self) -> Task:
        return self.run.task_definition

    @property
    def protocol(self) -> dict[str, Any]:
        """The study's `[protocol]`, to pass on as `**dataset.protocol`."""
        protocol = dict(self.workspace.study.protocol)
        return protocol | ({"device": self.arm.fit_device} if protocol["device"] == "auto" else {})

    @cached_property
    def cache(self) -> Cache:
        """The study's saved columns. New ones are written only when saving."""
        return Cache(self.workspace.directory / "scores", write=self.is_saving)

    @property
    def records(self) -> pd.DataFrame:
        """They include the labels, so the first access is recorded for the freeze."""
        record_unblinding(self.run)
        if self.run.records.empty:
            raise NotEstimable("every response was excluded")
        return self.run.records

    @property
    def labels(self) -> np.ndarray:
        return self.run.labels

    @cached_property
    def groups(self) -> np.ndarray:
        """Each record's group, with duplicate records merged as in `conditional_gain`."""
        groups = as_groups(self.records["group"], len(self.records))
        return merge_duplicate_groups(groups, [*self.blocks.values(), self.states])

    @property
    def blocks(self) -> dict[str, Block]:
        """B1 to B5."""
        return self.task.build_blocks(self.records, self.run.generations)

    @property
    def float32_scores(self) -> Block:
        """Path B's B4, from the replay with a float32 tail."""
        records = load_float32_tail_records(self.run)
        return self.task.build_blocks(records, self.run.generations)["B4"]

    @cached_property
    def states(self) -> Dense:
        """H, at the protocol's depth."""
        return Dense(self.run.states(self.protocol["depth"]))

    @cached_property
    def strong(self) -> dict[str, Block]:
        """The blocks that only the strong baseline gets."""
        return build_strong_blocks(self.run)

    @property
    def rungs(self) -> dict[str, dict[str, Block]]:
        """Nested baselines: each adds a signal that costs more than all before it."""
        return ladder.build_nested_baselines(self.blocks, self.strong)

    def costs(self) -> pd.DataFrame:
        """The seconds and generated tokens that each signal, and the states, add to a question."""
        return ladder.read_costs(self.run)

    @property
    def paths(self) -> list[str]:
        return plan.get_paths(self.arm)

    @property
    def recall_partner(self) -> ArmDataset | None:
        """For a multiple-choice arm, the same model's recall arm."""
        arm = plan.find_recall_partner(self.workspace.study, self.arm)
        return ArmDataset(self.workspace, arm, self.is_saving) if arm else None

    def all_states(self) -> list[np.ndarray]:
        """At each depth, the states of every response that has any, samples included."""
        return [self.run.pooled(self.run.rows_with_states, depth) for depth in self.run.depths]

    def prompt_as_read(self, row: int) -> str:
        """The prompt of a row of `run.generations`, with the chat template's control tokens."""
        return detokenize.decode_prompt(self.run, row)

    def tokens(self, row: int) -> pd.DataFrame:
        """The response of a row of `run.generations`, token by token."""
        return detokenize.build_token_table(self.run, row)

    def statement_states(self, identifiers: Sequence[str]) -> np.ndarray:
        """The last token's state of the statement that each identifier exists."""
        return load_statement_states(self.run, identifiers, self.protocol["depth"])

    def format_records(self) -> pd.DataFrame:
        """Return each record's question, options, response and key as text, for a reader."""
        record_unblinding(self.run)
        records = self.run.records
        columns: dict[str, Any] = {"Question": records["question"], "Options": None}
        if "options" in records:
            columns["Options"] = records["options"].map(_format_options)
        columns["Response"] = records["text"]
        if "key" in records:
            columns["Key"] = records["key"]
        elif "accepted" in records:
            columns["Key"] = records["accepted"].map(" or ".join, na_action="ignore")
        return pd.DataFrame(columns).map(_truncate, na_action="ignore")

    def require(self, task: str) -> None:
        """Raise `NotEstimable` unless the arm's task is `task`, or derives from it."""
        if not isinstance(self.task, type(load_task(task))):
            raise NotEstimable(f"it applies to the {task} task only")

    def save(self, name: str, *parts: Result | NotEstimable | Part) -> None:
        """Store a result, tables, plots and sentences for the report, if `save` is true."""
        if not self.is_saving:
            return
        for part in parts:
            if isinstance(part, Plot) and is_simulated(self.arm.model):
                assert not isinstance(part.figure, dict)
                mark_simulated(part.figure)
        self.workspace.save_analysis(self.arm, name, parts, get_origin(name))

    def __repr__(self) -> str:
        simulated = ", SIMULATED" if is_simulated(self.arm.model) else ""
        return f"<{self.arm.id}: {len(self.run.records):,} records{simulated}>"


def _format_options(options: Sequence[str]) -> str:
    return " ".join(
        f"{letter}) {text}" for letter, text in zip(ascii_uppercase, options, strict=False)
    )


def _truncate(value: Any) -> str:
    text = str(value)
    return text if len(text) <= MAX_QUOTE_LENGTH else f"{text[:MAX_QUOTE_LENGTH]}…"
