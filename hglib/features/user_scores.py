"""A user's scores for a run's responses, from the file that an arm names as `signals`."""

from typing import Any

import numpy as np
import pandas as pd

from hglib import store
from hglib.config.arm import ArmConfig
from hglib.data.cells import as_numbers, as_text, find_column, get_column
from hglib.data.roles import COLUMN_NAMES
from hglib.data.tables import read_table
from hglib.errors import InputError
from hglib.executor.passes import ModelPass
from hglib.executor.runner import Runner
from hglib.features import extras
from hglib.features.base import ArraySignal, Cost
from hglib.features.score_join import RowId, ScoreRow, join_scores
from hglib.labels.labeled_run import LabeledRun
from hglib.tasks.prompts import Prompts

_TEXT = "text"  # the column that checks the join


class UserScores(ArraySignal):
    name = setting = "signals"
    title = "own scores"
    description = "the scores in the file that the arm names as `signals`"
    cost = "unknown"

    def check_inputs(self, prompts: Prompts) -> None:
        if prompts.responses is None:
            ids = prompts.items["id"].repeat(1 + prompts.arm.samples)
            _read_scores(prompts.arm, ids.to_frame())
        else:
            _read_scores(prompts.arm, prompts.responses)

    def compute_values(self, run: LabeledRun) -> tuple[np.ndarray, float]:
        """The records of one response share its scores."""
        rows = _read_scores(run.arm, run.generations)
        try:
            scores = join_scores(run, rows)
        except InputError as error:
            raise InputError(f"signals, {run.arm.signals}: {error}") from None
        response_ids = list(zip(run.records["id"], run.records["sample"], strict=True))
        if missing := [row_id for row_id in dict.fromkeys(response_ids) if row_id not in scores]:
            raise InputError(
                f"signals, {run.arm.signals}: no row for {len(missing):,} of the analysed "
                f"responses, first the id {missing[0][0]!r} with the sample {missing[0][1]}. Add "
                "them and run again; the responses are kept"
            )
        return np.array([list(scores[row_id].values()) for row_id in response_ids]), 0.0

    def extract(self, run: LabeledRun, main_pass: ModelPass, runner: Runner) -> None:
        scores, _ = self.compute_values(run)
        extras.ensure_array(run, self.name, store.compute_digest(scores), lambda: (scores, 0.0))

    def read_cost(self, run: LabeledRun) -> Cost:
        """Only the user knows it."""
        return Cost()

    def get_version(self, run: LabeledRun) -> list[Any]:
        return [self.name, extras.read_array(run, self.name).source]


def _read_scores(arm: ArmConfig, responses: pd.DataFrame) -> dict[RowId, ScoreRow]:
    """Return the file's rows. `responses` has each response's `id`, in the order of its samples."""
    table = read_table(arm.signals, encoding=arm.encoding)
    try:
        return _resolve_rows(_index_by_response(table), responses, has_limit=arm.limit is not None)
    except InputError as error:
        raise InputError(f"signals, {arm.signals}: {error}") from None


def _resolve_rows(
    scores: pd.DataFrame, responses: pd.DataFrame, *, has_limit: bool
) -> dict[RowId, ScoreRow]:
    """A row may also name a response by the id that it was supplied with, its `response_id`."""
    run_ids = list(zip(responses["id"], responses.groupby("id").cumcount(), strict=True))
    supplied_ids = ((name, 0) for name in responses.get("response_id", ()))
    aliases = dict(zip(supplied_ids, run_ids, strict=False)) | {key: key for key in run_ids}
    texts = scores.pop(_TEXT).tolist() if _TEXT in scores else [None] * len(scores)
    rows = {}
    cells = zip(scores.index, scores.to_dict("records"), texts, strict=True)
    for row_number, ((name, sample), values, text) in enumerate(cells, start=1):
        is_outside_limit = has_limit and (name, 0) not in aliases
        if (name, sample) not in aliases and not is_outside_limit:
            raise InputError(
                f"row {row_number}: the run has no response with the id {name!r} and the sample "
                f"{sample:g}. Samples count from 0, and ids look like {run_ids[0][0]!r}"
            )
        row_id = aliases.get((name, sample), (name, int(sample)))
        if row_id in rows:
            raise InputError(f"row {row_number} names the response of an earlier row")
        rows[row_id] = ScoreRow(values, text)
    return rows


def _index_by_response(table: pd.DataFrame) -> pd.DataFrame:
    ids, sample_column = get_column(table, "id"), find_column(table, "sample")
    samples = np.zeros(len(table)) if sample_column is None else as_numbers(table[sample_column])
    index = pd.MultiIndex.from_arrays([ids.map(as_text), samples])
    if index.has_duplicates:
        row = int(index.duplicated().argmax())
        prompt_id, sample = index[row]
        raise InputError(f"row {row + 1} repeats the id {prompt_id!r} with the sample {sample:g}")
    if label := find_column(table, *COLUMN_NAMES["error"], *COLUMN_NAMES["correct"], "label"):
        raise InputError(f"the column {label!r} looks like the label; remove or rename it")
    text_column = find_column(table, _TEXT)
    names = [name for name in table.columns if name not in (ids.name, sample_column, text_column)]
    if not names:
        raise InputError("it has no column of scores beside `id`, `sample` and `text`")
    scores = pd.DataFrame({name: as_numbers(get_column(table, name)) for name in names}, index)
    if text_column is not None:
        scores[_TEXT] = [as_text(cell) for cell in table[text_column]]
    return scores
