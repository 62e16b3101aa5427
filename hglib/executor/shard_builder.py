"""Building one shard: each of its responses is copied, replayed or generated."""

import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import product
from typing import NamedTuple

import numpy as np

from hglib.executor import rows, shards
from hglib.executor.manifest import GenerationSpec, read_manifest
from hglib.executor.passes import ModelPass, get_backend
from hglib.executor.reuse import Action, ReuseById
from hglib.executor.shards import Row, States
from hglib.extract import Request, Response

ResponseId = tuple[str, int]  # the prompt's id, and the sample index
StatesByDepth = dict[tuple[str, float], np.ndarray]  # by position and depth: (mentions, width)

_MENTION_COLUMNS = ("mention_spans", "mention_positions", "watched_logprobs", "top_logprobs")
_TOKEN_COLUMNS = ("token_logprobs", "token_entropies", "token_ranks")


class ShardRecord(NamedTuple):
    row: Row
    states: StatesByDepth
    watch: list[str]  # the words of its `watched_logprobs`
    seconds: float = 0.0  # spent on it in an earlier shard


def build_shard(
    model_pass: ModelPass, number: int, digest: str, spec: GenerationSpec, reuse: ReuseById
) -> None:
    start_time = time.perf_counter()
    stored = _read_stored_records(model_pass, reuse)
    model_pass, spec = _include_stored_states(model_pass, spec, stored.values())
    make_observer, computed = model_pass.make_observer, {}
    observer = make_observer(model_pass.settings, spec.model) if make_observer else None
    work = _list_model_requests(model_pass, reuse, stored)
    for response_id, record, response in _run_model(model_pass, work):
        computed[response_id] = record
        if observer and response and response_id not in stored:
            observer.add(record.row, response)
    if observer:
        observer.write()
    records = []
    for request in model_pass.requests:
        for sample in request.get_sample_indices(model_pass.settings):
            old, new = stored.get((request.id, sample)), computed.get((request.id, sample))
            if old is None:
                record = computed[request.id, sample]
            else:
                record = (
                    _merge_replay(old, new) if new else _reparse_record(old, request, model_pass)
                )
            records.append(record._replace(row={**record.row, "id": request.id, "sample": sample}))
    depths, positions = spec.settings.depths, spec.settings.positions
    states: States = {position: _stack_states(records, position, depths) for position in positions}
    seconds = time.perf_counter() - start_time + sum(record.seconds for record in records)
    shard_rows = [record.row for record in records]
    shards.write_shard(model_pass.directory, number, digest, spec, shard_rows, states, seconds)


def _include_stored_states(
    model_pass: ModelPass, spec: GenerationSpec, stored: Iterable[ShardRecord]
) -> tuple[ModelPass, GenerationSpec]:
    """Add the depths and positions that `stored` has, so that replacing its shard loses none."""
    pairs = {pair for record in stored for pair in record.states}
    if pairs <= set(product(spec.settings.positions, spec.settings.depths)):
        return model_pass, spec
    additions = {
        "positions": [*spec.settings.positions, *(position for position, _ in pairs)],
        "depths": sorted({*spec.settings.depths, *(depth for _, depth in pairs)}),
    }
    settings = model_pass.settings.replace(**additions)
    model = {**spec.model, "layers": get_backend(settings).describe_model(settings)["layers"]}
    spec = spec.model_copy(update={"settings": spec.settings.replace(**additions), "model": model})
    return replace(model_pass, settings=settings), spec


def _split_by_depth(states: States, depths: Sequence[float]) -> StatesByDepth:
    return {
        (position, depth): array[:, index]
        for position, array in states.items()
        for index, depth in enumerate(depths if len(array) else ())
    }


def _stack_states(
    records: Sequence[ShardRecord], position: str, depths: Sequence[float]
) -> np.ndarray:
    """Return (mentions, depths, width)."""
    parts = [
        np.stack([record.states[position, depth] for depth in depths], axis=1)
        for record in records
        if depths and record.row["answers"]
    ]
    return np.concatenate(parts) if parts else np.empty(0, np.float32)


def _read_stored_records(model_pass: ModelPass, reuse: ReuseById) -> dict[ResponseId, ShardRecord]:
    ids_by_shard: dict[int, dict[int, ResponseId]] = defaultdict(dict)
    for name, entries in reuse.items():
        for sample, entry in enumerate(entries):
            if entry:
                ids_by_shard[entry.shard_number][entry.row_index] = name, sample
    records = {}
    for number, ids_by_row in ids_by_shard.items():
        shard = shards.read_shard(model_pass.directory, number)
        spec = shard.spec or read_manifest(model_pass.directory).format_1_spec
        assert spec is not None  # the planner reuses no shard without one
        watch = list(model_pass.watch) if spec.watch is None else spec.watch
        shard_rows, first_mention = shard.read_table().to_pylist(), 0
        for row_index, row in enumerate(shard_rows):
            mentions = slice(first_mention, first_mention + len(row["answers"]))
            first_mention = mentions.stop
            if row_index in ids_by_row:
                states = {position: array[mentions] for position, array in shard.states.items()}
                records[ids_by_row[row_index]] = ShardRecord(
                    row,
                    _split_by_depth(states, spec.settings.depths),
                    watch,
                    shard.seconds / len(shard_rows),
                )
    return records


def _list_model_requests(
    model_pass: ModelPass, reuse: ReuseById, stored: Mapping[ResponseId, ShardRecord]
) -> Iterator[tuple[Request, tuple[int, ...]]]:
    """Yield the requests that need the model, each with the sample indices of its responses."""
    required = set(product(model_pass.settings.positions, model_pass.settings.depths))

    def needs_replay(record: ShardRecord, action: Action) -> bool:
        lacks_states = bool(record.row["answers"]) and not required <= record.states.keys()
        return action == "replay" or lacks_states

    for request in model_pass.requests:
        entries = list(enumerate(reuse[request.id]))
        missing = tuple(sample for sample, entry in entries if entry is None)
        to_replay = tuple(
            sample
            for sample, entry in entries
            if entry and needs_replay(stored[request.id, sample], entry.action)
        )
        if missing and request.supplied:
            supplied = tuple(request.supplied[sample] for sample in missing)
            yield replace(request, supplied=supplied), missing
        elif missing:
            yield replace(request, samples=missing), missing
        if to_replay:
            stored_rows = [stored[request.id, sample].row for sample in to_replay]
            prompt_ids, prefix = stored_rows[0]["prompt_token_ids"], stored_rows[0]["prefix"]
            responses = [(row["response_token_ids"], row["cut"]) for row in stored_rows]
            yield request.with_stored_tokens(prompt_ids, prefix, responses), to_replay


def _run_model(
    model_pass: ModelPass, work: Iterator[tuple[Request, tuple[int, ...]]]
) -> Iterator[tuple[ResponseId, ShardRecord, Response | None]]:
    settings, watch = model_pass.settings, list(model_pass.watch)
    batches = defaultdict(list)  # one for replays, and one for each count of new responses
    for request, samples in work:
        batches[len(request.samples)].append((request, samples))
    for batch in batches.values():
        results = rows.generate_rows(model_pass, [request for request, _ in batch])
        response_ids = [(request.id, sample) for request, samples in batch for sample in samples]
        for response_id, (row, response) in zip(response_ids, results, strict=True):
            states = rows.pool_states(response, row, settings) if response else {}
            states_by_depth = _split_by_depth(states, settings.depths)
            yield (
                response_id,
                ShardRecord(row, states_by_depth, watch if response else []),
                response,
            )


def _reparse_record(old: ShardRecord, request: Request, model_pass: ModelPass) -> ShardRecord:
    row = {**old.row, **(rows.reparse_row(old.row, request, model_pass.parse) or {})}
    if not row["answers"]:
        row |= {name: [] for name in _MENTION_COLUMNS}
    return old._replace(row=row)


def _merge_replay(old: ShardRecord, new: ShardRecord) -> ShardRecord:
    """A replay rounds differently, so the stored values that are still valid take precedence."""
    row = {**new.row, **{name: old.row[name] for name in _TOKEN_COLUMNS}}
    if old.row["mention_positions"] != row["mention_positions"]:
        return new._replace(row=row, seconds=old.seconds)
    if old.row.get("top_logprobs"):
        row["top_logprobs"] = old.row["top_logprobs"]
    if old.watch == new.watch and len(old.row["watched_logprobs"]) == len(new.watch):
        row["watched_logprobs"] = old.row["watched_logprobs"]
    return ShardRecord(row, {**new.states, **old.states}, new.watch, old.seconds)
