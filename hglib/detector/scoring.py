"""A detector's scores for a run, and collecting such a run for new questions."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
from scipy.special import expit

from hglib.detector.model import Detector
from hglib.detector.signatures import check_signature, has_agreement
from hglib.detector.source import count_responses, get_arm_settings, resolve_task
from hglib.errors import InputError
from hglib.fit.blocks import Block, Dense
from hglib.labels.labeled_run import GENERATIONS_FILE, SAMPLE_EXCLUSION
from hglib.runs.blocks import run_blocks
from hglib.runs.collect import collect_with_defaults
from hglib.runs.origin import describe_arm, match_template
from hglib.runs.run import Run
from hglib.tasks import KEY_FIELDS
from hglib.tasks.prompts import Prompts

RESPONSE_COLUMNS = ["id", "sample", "text", "excluded"]  # of a table of scores


def score_records(detector: Detector, run: Run) -> np.ndarray:
    """Return each record's probability, by the stack for its own prompt's number of responses."""
    if detector.source and detector.source["task"] != run.task:
        raise InputError(f"the detector is for the task {detector.source['task']}, not {run.task}")
    probabilities = np.empty(len(run.records))
    if not len(run.records):
        return probabilities
    depth = detector.source["settings"]["depths"][0] if detector.source else run.depths[0]
    blocks = run_blocks(run, depth) | _load_other_states(detector, run)
    if len(detector.stacks) == 1 or not has_agreement(blocks):
        return detector.predict_proba(blocks)
    has_samples = count_responses(run).to_numpy() >= detector.source.get("min_response_count", 2)
    for value in np.unique(has_samples):
        selected = {name: block[has_samples == value] for name, block in blocks.items()}
        log_odds = detector.get_stack(value).compute_log_odds(selected)
        probabilities[has_samples == value] = expit(log_odds)
    return probabilities


def _load_other_states(detector: Detector, run: Run) -> dict[str, Block]:
    blocks: dict[str, Block] = {}
    for name, depth in detector.source.get("depths", {}).items():
        if position := detector.expects.get(name, {}).get("position"):
            is_tokens = position == "tokens"
            blocks[name] = (
                run.load_token_states(depth) if is_tokens else Dense(run.states(depth, position))
            )
    return blocks


def score_run(detector: Detector, run: Run) -> pd.DataFrame:
    """Return each record's error probability, and why any other analysed response has none."""
    offsets = run.records.filter(["start", "end"]).astype("Int64")  # of a long answer's parts
    scored = run.records[RESPONSE_COLUMNS].join(offsets)
    scored["error_probability"] = score_records(detector, run)
    excluded = run.generations[RESPONSE_COLUMNS].dropna(subset="excluded")
    excluded = excluded[~excluded["excluded"].astype(str).str.startswith(SAMPLE_EXCLUSION)]
    return run.generations[["id", "sample"]].merge(pd.concat([scored, excluded]))


def collect_for_detector(
    detector: Detector, out: Path, task: str | None = None, **arguments: Any
) -> Run:
    """Answer new questions with the settings of the detector's own run. The run has no labels."""
    defaults = get_arm_settings(detector.source, resolve_task(detector.source, task))
    if _has_labels(out):
        raise InputError(
            f"{out} holds a labelled run, which scoring would rewrite; choose another directory, "
            "or score that run with --run"
        )

    def adapt_prompts(prompts: Prompts) -> Prompts:
        if "stop" not in arguments:  # labels in a file of responses would clear it
            prompts = replace(prompts, arm=prompts.arm.replace(stop=defaults["stop"]))
        _check_prompts(detector, prompts)
        return _drop_labels(prompts, detector.source.get("parser_flags", {}))

    return collect_with_defaults(out, defaults, adapt_prompts, **arguments)


def _has_labels(directory: Path) -> bool:
    """The table decides, since the manifest of an interrupted run lists no labels."""
    try:
        return "error" in pq.read_schema(directory / GENERATIONS_FILE).names
    except OSError, ValueError:
        return False


def _check_prompts(detector: Detector, prompts: Prompts) -> None:
    """Raise before the model runs, as far as the settings show a mismatch."""
    expected, arm = detector.expects["H"], prompts.arm
    actual = describe_arm(arm, replayed=prompts.responses is not None)
    actual["template"] = match_template(
        arm.template or prompts.task.template, prompts.items["prompt"]
    )
    if expected.get("template") and actual["template"] is None:
        raise InputError(
            f"the prompts do not follow the detector's template, {expected['template']!r}; name "
            "their column `question` to have it applied"
        )
    check_signature(expected, actual, "the new data")


def _drop_labels(prompts: Prompts, parser_flags: dict[str, bool]) -> Prompts:
    """Responses are parsed as in training, whether or not these come with keys and labels."""
    shared = {name: value for name, value in prompts.shared.items() if name not in KEY_FIELDS}
    supplied = prompts.responses
    if supplied is not None:
        supplied = supplied.drop(columns=["error", "error_marks"], errors="ignore")
    items = prompts.items.drop(columns=[*KEY_FIELDS], errors="ignore")
    return replace(prompts, items=items, shared=shared | parser_flags, responses=supplied)
