"""Running the reducers: within the pass that reads supplied responses, or in one shared replay."""

import sys
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import groupby
from operator import attrgetter
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from tqdm import tqdm

from hglib.config.arm import ArmConfig
from hglib.config.generation import CPU_BATCH_SIZE, GenerationConfig
from hglib.executor.passes import ModelPass, get_backend
from hglib.executor.runner import Runner
from hglib.extract import ModelInfo, Request, Response
from hglib.features.reducers import (
    Reducer,
    Reductions,
    SegmentWriter,
    TokenizedResponse,
    compute_response_key,
    list_part_spans,
)
from hglib.labels.labeled_run import LabeledRun

# A job is what an interruption loses. It holds its output in memory until it ends.
CPU_JOB_TOKENS, GPU_JOB_TOKENS = 1 << 13, 1 << 16
MAX_JOB_STATE_COUNT = 1 << 26


ReducerLister = Callable[[Sequence[float], ModelInfo], list[Reducer]]


def attach_reducers(
    main_pass: ModelPass, arm: ArmConfig, list_reducers: ReducerLister, *, with_attention: bool
) -> ModelPass:
    """Make the pass over supplied responses store their reductions, so that they need no replay."""
    make_observer = partial(_Observer, main_pass.directory.resolve(), arm, list_reducers)
    main_pass = replace(main_pass, make_observer=make_observer)
    if not with_attention:
        return main_pass
    # A batch's attention summaries are in host memory, which a GPU's batch size does not count.
    settings = main_pass.settings.replace(batch_size=arm.batch_size or CPU_BATCH_SIZE)
    requests = [replace(request, with_attention=True) for request in main_pass.requests]
    return replace(main_pass, settings=settings, requests=requests)


class _Observer(SegmentWriter):
    def __init__(
        self,
        run_directory: Path,
        arm: ArmConfig,
        list_reducers: ReducerLister,
        settings: GenerationConfig,
        model: ModelInfo,
    ) -> None:
        super().__init__(run_directory, settings.depths)
        self.reducers = list_reducers(arm.generation.depths, model)
        self.has_parts = arm.unit != "response"
        self.get_key = partial(compute_response_key, settings, model)

    def add(self, row: Mapping[str, Any], response: Response) -> None:
        if not (self.reducers and row["answers"]):
            return
        ids = np.array(response.prompt_token_ids, np.int32), np.array(response.token_ids, np.int32)
        spans = list_part_spans(row["mention_positions"]) if self.has_parts else None
        tokenized = TokenizedResponse("", self.get_key(*ids), *ids, response.logprobs, spans)
        for reducer in self.reducers:
            self.reduce(reducer, tokenized, response)


def run_replay(
    run: LabeledRun, reductions: Reductions, main_pass: ModelPass, runner: Runner
) -> None:
    """Replay each response that lacks any of its `reductions`, once, and store them."""
    pending: dict[str, dict[str, tuple[Reducer, TokenizedResponse]]] = defaultdict(dict)
    for reducer, responses in reductions.items():
        for response in reducer.list_missing(run, responses):
            name = f"{reducer.name}/{reducer.get_key(response)}"
            pending[response.key][name] = reducer, response
    if not pending:
        return
    print(f"{run.folder.name}: {len(pending):,} responses to replay", file=sys.stderr)
    originals = {request.id: request for request in main_pass.requests}
    tasks = [_Task.build(list(outputs.values()), originals) for outputs in pending.values()]
    jobs = [
        partial(_run_job, main_pass.settings, batch, run.folder.resolve())
        for batch in _build_batches(run, tasks)
    ]
    for _ in tqdm(runner(jobs), "replay", len(jobs), unit="batch", mininterval=2):
        pass


class _Task(NamedTuple):
    """One token sequence to replay."""

    request: Request
    outputs: list[tuple[Reducer, TokenizedResponse]]
    depths: tuple[float, ...]
    with_attention: bool
    token_count: int

    @staticmethod
    def build(
        outputs: list[tuple[Reducer, TokenizedResponse]], originals: dict[str, Request]
    ) -> _Task:
        response, depths = outputs[0][1], {reducer.depth for reducer, _ in outputs}
        request = originals[response.id].with_stored_tokens(
            response.prompt_ids, "", [(response.response_ids, False)]
        )
        state_depths = tuple(sorted(depth for depth in depths if depth is not None))
        return _Task(request, outputs, state_depths, None in depths, response.token_count)


def _build_batches(run: LabeledRun, tasks: list[_Task]) -> Iterator[list[_Task]]:
    """Group tasks that need the same internals. The longest run first, and fail first."""
    # Without attention, a prompt's responses share its computation, so they stay together.
    groups: dict[tuple, dict[object, list[_Task]]] = defaultdict(lambda: defaultdict(list))
    for index, task in enumerate(sorted(tasks, key=lambda task: -task.token_count)):
        unit_key = index if task.with_attention else task.request.id
        groups[task.depths, task.with_attention][unit_key].append(task)
    model = run.metadata.model
    max_tokens = CPU_JOB_TOKENS if model["device"] == "cpu" else GPU_JOB_TOKENS
    for (depths, _), units in groups.items():
        batch, token_count, state_count = [], 0, 0
        for unit in units.values():
            batch += unit
            token_count += sum(task.token_count for task in unit)
            response_token_count = sum(len(task.request.supplied[0].content) for task in unit)
            state_count += response_token_count * len(depths) * model["width"]
            if token_count >= max_tokens or state_count >= MAX_JOB_STATE_COUNT:
                yield batch
                batch, token_count, state_count = [], 0, 0
        if batch:
            yield batch


def _run_job(settings: GenerationConfig, tasks: list[_Task], run_directory: Path) -> None:
    depths, with_attention = tasks[0].depths, tasks[0].with_attention
    writer, requests = SegmentWriter(run_directory, depths), []
    for _, group in groupby((task.request for task in tasks), attrgetter("id")):
        first, *others = group  # merged, so that the backend computes their prompt once
        supplied = (*first.supplied, *(request.supplied[0] for request in others))
        requests.append(replace(first, supplied=supplied, with_attention=with_attention))
    results = get_backend(settings).generate_responses(
        settings.replace(depths=depths), requests, ()
    )
    responses = (response for result in results for response in result or ())
    for task, response in zip(tasks, responses, strict=True):
        for reducer, tokenized in task.outputs:
            writer.reduce(reducer, tokenized, response)
    writer.write()
