"""Where the writer's log-probabilities are B4, the reader's are a further signal."""

import pandas as pd

from hglib.config.arm import ArmConfig
from hglib.features.base import Signal
from hglib.labels.labeled_run import LabeledRun
from hglib.tasks import drop_secret_columns
from hglib.tasks.writer_features import has_writer_logprobs


class ReaderLogprobs(Signal):
    name = "reader_logprobs"
    title = "the reader's token probabilities"
    description = "the token probabilities of the model that replayed the responses"
    requirement = "responses with their writer's log-probabilities"

    def is_requested(self, arm: ArmConfig) -> bool:
        return bool(arm.responses or arm.generator) or self.name in arm.detectors

    def is_applicable(self, run: LabeledRun) -> bool:
        return has_writer_logprobs(run.generations)

    def is_available(self, run: LabeledRun) -> bool:
        return self.is_applicable(run)

    def load_values(self, run: LabeledRun) -> pd.DataFrame:
        return run.task_definition.compute_reader_features(drop_secret_columns(run.records))
