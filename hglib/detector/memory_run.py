"""A run of supplied responses that is never written, built by the steps of `collect`."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from hglib.executor import rows, shards
from hglib.executor.manifest import Manifest
from hglib.extract import ModelInfo, Response
from hglib.features.reducers import list_token_spans
from hglib.fit.token_sequence import TokenSequence, encode_bfloat16
from hglib.labels.generations import build_generations
from hglib.runs.main_pass import build_main_pass
from hglib.runs.run import DEFAULT_DEPTH, Run
from hglib.tasks.prompts import Prompts

_NO_DIRECTORY = Path(os.devnull)  # so that no file of the working directory is read as the run's


@dataclass(frozen=True, repr=False)
class MemoryRun(Run):
    responses: dict[tuple[str, int], tuple[shards.Row, Response]]  # by id and sample

    @property
    def origin(self) -> dict[str, Any]:
        """Empty, since a scorer checks its model once, and applies the detector's own settings."""
        return {}

    def read_mention_states(self, pairs: Sequence[tuple[str, float]]) -> Iterator[np.ndarray]:
        pooled = [
            rows.pool_states(response, row, self.metadata.settings)
            for row, response in self.responses.values()
            if row["answers"]
        ]
        for position, depth in pairs:
            index = self.depths.index(depth)
            yield np.concatenate([states[position][:, index] for states in pooled])

    def load_token_states(self, depth: float = DEFAULT_DEPTH) -> TokenSequence:
        """They are rounded as stored ones are."""
        keys = zip(self.records["id"], self.records["sample"], strict=True)
        arrays = [
            encode_bfloat16(self.responses[key][1].states[start:end, self.depths.index(depth)])
            for key, (start, end) in zip(keys, list_token_spans(self), strict=True)
        ]
        ends = np.cumsum([*map(len, arrays)])
        return TokenSequence.from_flat(np.concatenate(arrays), [0, *ends[:-1]], ends)


def collect_in_memory(prompts: Prompts, model: ModelInfo) -> MemoryRun:
    model_pass = build_main_pass(prompts, _NO_DIRECTORY).with_model_info(model)
    requests = model_pass.requests
    identities: list[shards.Row] = [
        {"id": request.id, "sample": sample}
        for request in requests
        for sample in range(len(request.supplied))
    ]
    outputs = zip(identities, rows.generate_rows(model_pass, requests), strict=True)
    results = [(row | identity, response) for identity, (row, response) in outputs]
    table = shards.concatenate_rows(
        [pa.Table.from_pylist([row for row, _ in results], shards.SCHEMA)]
    )
    fields = {"settings": model_pass.settings, "model": model, "replayed": True, "arm": prompts.arm}
    no_files = {"key": "", "shards": [], "files": [], "versions": {}}
    return MemoryRun(
        _NO_DIRECTORY,
        Manifest.model_validate(fields | no_files),
        build_generations(table, prompts),
        responses={
            (row["id"], row["sample"]): (row, response) for row, response in results if response
        },
    )
