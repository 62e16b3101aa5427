"""Reducers turn a response's token states or attention into the array that a detector stores."""

import time
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from hglib.config.generation import GenerationConfig
from hglib.extract import AttentionSummary, ModelInfo, Response
from hglib.features import extras
from hglib.features.array_cache import ArrayCache, compute_key
from hglib.labels.labeled_run import LabeledRun


class Internals(NamedTuple):
    states: np.ndarray  # (1 + response tokens, width), from the prompt's last token on
    attention: AttentionSummary | None


class TokenizedResponse(NamedTuple):
    id: str
    key: str  # of the model and the token ids
    prompt_ids: np.ndarray
    response_ids: np.ndarray
    logprobs: np.ndarray
    # Each record's start and end among the response's tokens; None if the response is the record.
    part_spans: list[tuple[int, int]] | None = None

    @property
    def token_count(self) -> int:
        return len(self.prompt_ids) + len(self.response_ids)

    @property
    def record_spans(self) -> list[tuple[int, int]]:
        return self.part_spans or [(0, len(self.response_ids))]


@dataclass(frozen=True)
class Reducer:
    """Reduces each response's internals to the array that is stored for it."""

    name: str  # its directory under `extras/`
    depth: float | None = None  # of the states that it reads; with None it reads the attention

    def get_key(self, response: TokenizedResponse) -> str:
        return response.key

    def reduce(self, response: TokenizedResponse, internals: Internals) -> np.ndarray:
        """`internals.states` are those at `depth`, and empty without one."""
        raise NotImplementedError

    def open_cache(self, run: LabeledRun) -> ArrayCache:
        return extras.open_cache(run.folder, self.name)

    def list_missing(
        self, run: LabeledRun, responses: Sequence[TokenizedResponse]
    ) -> list[TokenizedResponse]:
        entries = self.open_cache(run).entries
        by_key = {self.get_key(response): response for response in responses}
        return [response for key, response in by_key.items() if key not in entries]

    def read_arrays(
        self, run: LabeledRun, responses: Sequence[TokenizedResponse]
    ) -> list[np.ndarray]:
        return self.open_cache(run).read_arrays([self.get_key(response) for response in responses])


Reductions = dict[Reducer, list[TokenizedResponse]]  # the responses that each one needs


def compute_response_key(
    settings: GenerationConfig, model: ModelInfo, prompt_ids: np.ndarray, response_ids: np.ndarray
) -> str:
    source = [model["revision"], model["dtype"], settings.float32_tail]
    return compute_key(source, prompt_ids, response_ids)


def list_responses(run: LabeledRun, rows: pd.DataFrame) -> list[TokenizedResponse]:
    """Return one response for each of `rows`, which are from `generations` or `records`."""
    get_key = partial(compute_response_key, run.metadata.settings, run.metadata.model)
    columns = rows[["id", "prompt_token_ids", "response_token_ids", "token_logprobs"]]
    return [
        TokenizedResponse(name, get_key(prompt, response), prompt, response, logprobs)
        for name, prompt, response, logprobs in columns.itertuples(index=False)
    ]


def list_token_spans(run: LabeledRun) -> list[tuple[int, int]]:
    """Return each record's start and end among its response's tokens: all, or a part's own."""
    if run.arm.unit == "response":
        return [(0, len(token_ids)) for token_ids in run.records["response_token_ids"]]
    return list_part_spans(run.records["answer_positions"])


def list_part_spans(positions_by_part: Iterable[Sequence[int]]) -> list[tuple[int, int]]:
    return [(int(positions[0]), int(positions[-1]) + 1) for positions in positions_by_part]


def list_record_responses(run: LabeledRun) -> list[TokenizedResponse]:
    """Return the responses that have records. Their `record_spans` follow `run.records`."""
    is_first = ~run.records.duplicated(["id", "sample"]).to_numpy()
    responses = list_responses(run, run.records[is_first])
    if run.arm.unit == "response":
        return responses
    spans, starts = list_token_spans(run), np.flatnonzero(is_first)
    return [
        response._replace(part_spans=spans[start:end])
        for response, start, end in zip(responses, starts, [*starts[1:], None], strict=True)
    ]


class SegmentWriter:
    """Collects the reductions of one batch, and stores them as one segment for each reducer."""

    def __init__(self, run_directory: Path, depths: Sequence[float]) -> None:
        self.run_directory, self.depths = run_directory, depths
        self.arrays: dict[Reducer, dict[str, np.ndarray]] = defaultdict(dict)
        self.start_time = time.perf_counter()

    def reduce(self, reducer: Reducer, tokenized: TokenizedResponse, response: Response) -> None:
        states = np.empty(0)
        if reducer.depth is not None:
            index = self.depths.index(reducer.depth)
            states = np.vstack([response.prompt_states[index], response.states[:, index]])
        values = reducer.reduce(tokenized, Internals(states, response.attention))
        self.arrays[reducer][reducer.get_key(tokenized)] = values

    def write(self) -> None:
        seconds = time.perf_counter() - self.start_time
        for reducer, arrays in self.arrays.items():
            extras.open_cache(self.run_directory, reducer.name).write_segment(arrays, seconds)
