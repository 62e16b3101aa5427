"""A detector's `source`: how its training responses were generated and parsed."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from hglib.config.arm import ArmConfig
from hglib.config.generation import GenerationConfig
from hglib.errors import InputError
from hglib.runs.origin import has_supplied_labels
from hglib.runs.run import Run
from hglib.tasks.identifiers import get_family
from hglib.tasks.registry import TASKS

# Never read from a detector's file: one would run its author's code, one names their hardware.
LOCAL_SETTINGS = {"trust_remote_code", "device"}
PROMPT_SETTINGS = {"template", "reply_prefix", "max_description", "match", "unit"}


def describe_source(run: Run) -> dict[str, Any]:
    settings = run.metadata.pinned_settings.replace(positions=())
    source = {
        "task": run.task,
        "settings": settings.model_dump(mode="json", exclude=LOCAL_SETTINGS),
        **run.arm.model_dump(include=PROMPT_SETTINGS),
        "match": run.metadata.match or "auto",
        # The parser's flags that follow from labels and keys, which new responses lack.
        "parser_flags": {"label_supplied": has_supplied_labels(run)},
    }
    keys = run.generations.get("key", ())
    if run.task_definition.is_multiple_choice:
        source["parser_flags"]["multiple_answers"] = any(len(key) > 1 for key in keys)
    if run.task_definition.answers_are_identifiers:
        identifiers = {*run.records["answers"].explode(), *keys}
        source["families"] = sorted(set(map(get_family, identifiers)))
    if (counts := count_responses(run)).median() > 1:
        source["min_response_count"] = int(counts[counts > 1].min())
    return source


def count_responses(run: Run) -> pd.Series:
    """Return, for each record, the number of responses over which its agreement is computed."""
    key = "prompt" if run.task_definition.records_are_parts else "id"
    return run.records[key].map(run.generations[key].value_counts())


def resolve_task(source: Mapping[str, Any], task: str | None) -> str:
    """Return the built-in task, or the user's file: a detector never names code to run."""
    if not source:
        raise InputError("this detector was not made by `hglib export`; use its predict_proba")
    if task is None and source["task"] not in TASKS:
        raise InputError(
            f"the detector is for the task {source['task']!r}; give its .py file as `task`"
        )
    return task or source["task"]


def get_arm_settings(source: Mapping[str, Any], task: str) -> dict[str, Any]:
    """Return the settings that reproduce the training run, and none that runs code or a request."""
    settings = GenerationConfig.parse(**source["settings"]).model_dump(exclude=LOCAL_SETTINGS)
    settings |= {name: source[name] for name in (*PROMPT_SETTINGS, "positions") if name in source}
    return settings | {"task": task, "ask_again": False}  # a detector does not use it


def build_arm(source: Mapping[str, Any], task: str) -> ArmConfig:
    return ArmConfig.parse(**get_arm_settings(source, task))
