"""Model passes that an arm's `analyses` need: path B, standalone statements, and the cost."""

import time
from collections.abc import Sequence
from contextlib import suppress
from functools import partial

import numpy as np
import pandas as pd

from hglib import store
from hglib.config.generation import GenerationConfig
from hglib.errors import CorruptFileError, NotEstimable
from hglib.executor import shards
from hglib.executor.passes import ModelPass, get_backend
from hglib.executor.runner import Runner
from hglib.extract import Request, SuppliedResponse
from hglib.features import extras
from hglib.labels.labeled_run import LabeledRun
from hglib.progress import track_progress
from hglib.tasks import Item, Mentions
from hglib.tasks.identifiers import get_family

STATEMENT = "The {family} catalog contains an entry with the identifier"


def run_analysis_passes(run: LabeledRun, main_pass: ModelPass, runner: Runner) -> None:
    analyses = run.arm.analyses
    if "statements" in analyses and run.task_definition.answers_are_identifiers:
        extras.run_auxiliary_pass(_build_statement_pass(run, main_pass), runner)
    if "decisions" in analyses and not run.metadata.replayed:
        _ensure_cost(run, main_pass, runner)
    if "path_b" in analyses:
        extras.run_auxiliary_pass(_build_float32_tail_pass(run, main_pass), runner)


def _build_float32_tail_pass(run: LabeledRun, main_pass: ModelPass) -> ModelPass:
    """Path B replays the records' tokens through a float32 last layer, norm and head."""
    originals = {request.id: request for request in main_pass.requests}
    requests = [
        originals[prompt_id].with_stored_tokens(
            rows["prompt_token_ids"].iloc[0],
            rows["prefix"].iloc[0],
            zip(rows["response_token_ids"], rows["cut"], strict=True),
        )
        for prompt_id, rows in run.records.groupby("id", sort=False)
    ]
    settings = main_pass.settings.replace(float32_tail=True, depths=())
    return extras.derive_pass(run, main_pass, "path_b", settings=settings, requests=requests)


def load_float32_tail_records(run: LabeledRun) -> pd.DataFrame:
    """Return the run's records, with path B's token statistics."""
    rows = shards.read_rows(extras.get_pass_directory(run, "path_b")).set_index(["id", "sample"])
    rows = rows.loc[list(zip(run.records["id"], run.records.groupby("id").cumcount(), strict=True))]
    statistics = ("token_logprobs", "token_entropies", "token_ranks", "watched_logprobs")
    return run.records.assign(**{name: rows[name].to_numpy() for name in statistics})


def _build_statement_pass(run: LabeledRun, main_pass: ModelPass) -> ModelPass:
    requests = [
        Request(
            identifier,
            STATEMENT.format(family=get_family(identifier)),
            supplied=(SuppliedResponse(f" {identifier}."),),
        )
        for identifier in sorted(set(run.records["answers"].explode()))
    ]
    settings = main_pass.settings.replace(prompt_format="plain", system=None, stop=())
    changes = {"settings": settings, "requests": requests, "parse": _parse_last_character}
    return extras.derive_pass(run, main_pass, "statements", **changes)


def _parse_last_character(text: str, item: Item, cut: bool) -> Mentions:
    return [(text, (len(text) - 1, len(text)))]


def load_statement_states(run: LabeledRun, identifiers: Sequence[str], depth: float) -> np.ndarray:
    """Return the last token's state of the statement that each identifier exists."""
    directory = extras.get_pass_directory(run, "statements")
    mention_rows = shards.read_rows(directory).set_index("id")["first_mention"]
    return shards.read_states(directory, depth)[mention_rows[list(identifiers)]]


def _ensure_cost(run: LabeledRun, main_pass: ModelPass, runner: Runner) -> None:
    """A cost per question stays valid while the run grows. Format 2 stored it with no source."""
    shard_ids = run.metadata.shard_ids  # sorted by length, so the middle one is typical
    measure = partial(_measure_cost, main_pass, shard_ids[(len(shard_ids) - 1) // 2])
    with suppress(CorruptFileError, NotEstimable):
        if not extras.read_array(run, "cost").source:
            return
    source = store.compute_digest(main_pass.settings.model_dump(exclude_defaults=True), run.task)
    extras.ensure_array(
        run, "cost", source, lambda: (next(iter(runner([measure]))), 0.0), depends_on_records=False
    )


def _measure_cost(main_pass: ModelPass, prompt_ids: list[str]) -> np.ndarray:
    """Return seconds per question: the greedy response alone, with states, and with samples."""
    requests = [request for request in main_pass.requests if request.id in prompt_ids]

    def measure_seconds(settings: GenerationConfig) -> float:
        start_time = time.perf_counter()
        list(get_backend(settings).generate_responses(settings, requests, main_pass.watch))
        return (time.perf_counter() - start_time) / len(requests)

    with_states = main_pass.settings.replace(samples=0)
    variants = [with_states.replace(depths=()), with_states, main_pass.settings.replace(depths=())]
    # The minimum of two trials: the first may load the model, and either may be disturbed.
    seconds = [
        measure_seconds(settings) for settings in track_progress(2 * variants, "cost timing")
    ]
    return np.reshape(seconds, (2, -1)).min(axis=0)
