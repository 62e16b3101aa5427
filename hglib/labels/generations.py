"""A run's table of responses: which are records, and which records are errors."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from hglib import store, tasks
from hglib.config.arm import ArmConfig
from hglib.data.logprobs import WriterLogprobs
from hglib.errors import InputError
from hglib.executor import shards
from hglib.executor.manifest import Manifest, write_manifest
from hglib.labels import earlier_labels, judges, parts
from hglib.labels.judges import Judge
from hglib.labels.labeled_run import (
    SAMPLE_EXCLUSION,
    UNDECIDED,
    add_error_column,
    has_valid_generations,
    write_generations,
)
from hglib.tasks import Item
from hglib.tasks.base import RuleLabel, Task, compare_with_rule
from hglib.tasks.prompts import Prompts

_ITEM_COLUMNS = ("id", "group", "prompt", "question", "options", "key", "accepted")
_CARRIED_COLUMNS = ("response_id", *WriterLogprobs._fields)  # of the supplied responses


class Label(NamedTuple):
    mention_errors: Sequence[bool] = ()
    label_kind: str | None = None
    labelled_by: str | None = None  # "rule", "supplied", "judge", "judge model" or `UNDECIDED`


def label_run(
    prompts: Prompts,
    directory: Path,
    manifest: Manifest,
    judge: Judge | None = None,
    *,
    overwrite: bool = False,
) -> None:
    """Write `generations.parquet` unless it is current, and complete the manifest.

    Without a judge, the labels of an earlier call's judge stay, unless `overwrite` is true or the
    responses now come with labels.
    """
    labels, arm = manifest.labels, prompts.arm
    label_supplied = bool(prompts.shared.get("label_supplied"))
    if judge and arm.judge_model:
        raise InputError("judge_model cannot be combined with judge")
    # A function is compared with the previous one by its verdicts, which are stored.
    inputs_digest = "" if judge else _compute_inputs_digest(prompts)
    is_current = not (judge or overwrite) and labels and labels.inputs_digest == inputs_digest
    if not (is_current and has_valid_generations(directory, manifest)):
        judge = judge or judges.load_judge(arm)
        table = build_generations(shards.read_rows(directory), prompts, judge, directory)
        has_new_labels = label_supplied and not manifest.label_supplied
        if not (judge or arm.judge_model or overwrite or has_new_labels):
            earlier = earlier_labels.read_judged_generations(directory)
            table = table if earlier is None else earlier_labels.keep_judged_labels(table, earlier)
        labels = write_generations(table, directory, manifest, inputs_digest)
    updates = {
        "labels": labels,
        "arm": prompts.arm,
        "template": prompts.arm.template or prompts.task.template,
        "match": prompts.shared.get("match"),
        "label_supplied": label_supplied,
        "sources": prompts.sources,
        "catalogs": prompts.shared.get("catalogs", []),
    }
    write_manifest(directory, manifest.model_copy(update=updates))


def _compute_inputs_digest(prompts: Prompts) -> str:
    """Return a digest of everything that labels depend on, except the responses."""
    supplied = prompts.responses if prompts.responses is not None else pd.DataFrame()
    return store.compute_digest(
        prompts.items.to_dict("records"),
        dict(prompts.shared),
        supplied.filter(["error", "error_marks", "given_text"]).to_dict("list"),
        supplied.filter(["excluded", *_CARRIED_COLUMNS]).to_dict("list"),
        [tasks.PARSER_VERSION, prompts.task.get_code_digest()],
        [judges.identify_judges(prompts.arm), prompts.arm.judge_scope],
    )


def build_generations(
    rows: pd.DataFrame, prompts: Prompts, judge: Judge | None = None, directory: Path | None = None
) -> pd.DataFrame:
    """Join the shards' `rows` to their prompts, and label them.

    Judges store their verdicts in `directory`. Without one, no judge is called.
    """
    task = prompts.task
    table = prompts.items.filter(_ITEM_COLUMNS).merge(rows.sort_values("sample"), on="id")
    supplied = _align_supplied(table, prompts.responses)
    table = table.join(supplied.filter(_CARRIED_COLUMNS))
    table["excluded"] = _list_exclusions(table, supplied, prompts)
    table["answer_positions"] = [
        [position for mention in mentions for position in mention]
        for mentions in table["mention_positions"]
    ]
    mention_ranges = zip(table.pop("first_mention"), table["answers"].map(len), strict=True)
    table["mention_rows"] = [np.arange(first, first + count) for first, count in mention_ranges]
    table = table.join(task.build_custom_columns(table[table["excluded"].isna()]))
    if not (prompts.has_labels or judge):
        return table

    if not task.records_are_parts:
        labels = _label_responses(table, supplied, prompts, judge, directory)
        table = table.join(pd.DataFrame(labels, columns=Label._fields))
    elif judge and directory:
        table = parts.label_by_judge(table, prompts, judge, directory)
    else:
        table = parts.label_by_marks(table, supplied, prompts)
    return add_error_column(table)


def _align_supplied(table: pd.DataFrame, responses: pd.DataFrame | None) -> pd.DataFrame:
    """Return the supplied response of each row of `table`; no columns if there are none."""
    if responses is None:
        return pd.DataFrame(index=table.index)
    numbered = responses.assign(sample=responses.groupby("id").cumcount())
    return table[["id", "sample"]].merge(numbered, how="left", on=["id", "sample"])


def _list_exclusions(table: pd.DataFrame, supplied: pd.DataFrame, prompts: Prompts) -> pd.Series:
    excluded = table["excluded"].replace("", None)
    if "excluded" in supplied:
        excluded = excluded.mask(supplied["excluded"].notna(), supplied["excluded"])
    has_samples = prompts.responses is None or "sample" in prompts.responses
    if prompts.task.samples_are_records or not has_samples:
        return excluded
    as_sample = (SAMPLE_EXCLUSION + ": " + excluded).fillna(SAMPLE_EXCLUSION)
    return excluded.where((table["sample"] == 0) | (excluded == shards.TOO_LONG), as_sample)


def _label_responses(
    table: pd.DataFrame,
    supplied: pd.DataFrame,
    prompts: Prompts,
    judge: Judge | None,
    directory: Path | None,
) -> list[Label]:
    """Return a label for each row of `table`; an empty one if the row is excluded."""
    items = prompts.items.set_index("id", drop=False).to_dict("index")
    responses = table.loc[table["excluded"].isna(), ["id", "text", "cut", "answers"]]
    response_fields = [items[row["id"]] | row for row in responses.to_dict("records")]
    task, records = prompts.task, [{**prompts.shared, **fields} for fields in response_fields]
    if judge and directory:
        verdicts = judges.judge_with_function(judge, response_fields, prompts.shared, directory)
        pairs = zip(verdicts, records, strict=True)
        labels = [_build_external_label(error, "judge", record, task) for error, record in pairs]
    elif "error" in supplied:
        pairs = zip(map(bool, supplied["error"][responses.index]), records, strict=True)
        labels = [_build_external_label(error, "supplied", record, task) for error, record in pairs]
    else:
        labels = [Label(*task.label_by_rule(record), labelled_by="rule") for record in records]
        if prompts.arm.judge_model is not None and "judge_model" in task.settings and directory:
            labels = _apply_judge_model(labels, records, prompts.arm, directory)
    labels_by_row = dict(zip(responses.index, labels, strict=True))
    return [labels_by_row.get(index, Label([])) for index in table.index]


def _apply_judge_model(
    labels: list[Label], records: Sequence[Item], arm: ArmConfig, directory: Path
) -> list[Label]:
    """Return the rule's `labels`, with those in `judge_scope` replaced. A doubtful one stays so."""
    labels = labels.copy()
    indices = [i for i, label in enumerate(labels) if arm.judge_scope in ("all", label.label_kind)]
    verdicts = judges.judge_with_model([records[index] for index in indices], arm, directory)
    for index, verdict in zip(indices, verdicts, strict=True):
        errors, kind, _ = labels[index]
        if verdict is None:
            labels[index] = Label(errors, kind, UNDECIDED)
        else:
            kind = compare_with_rule(RuleLabel(list(errors), str(kind)), verdict)
            labels[index] = Label([verdict], kind, "judge model")
    return labels


def _build_external_label(error: bool, source: str, record: Item, task: Task) -> Label:
    """A label from a file or a judge takes precedence over the rule, and is never doubtful."""
    kind = task.classify_external_label(record, error)
    return Label([error] * len(record["answers"]), "sure" if kind == "doubtful" else kind, source)
