"""Which stored responses a pass can reuse, and what each of them still needs.

A response is identified by its model, its prompt's tokens and its sampling, never by its id. So it
survives a new order, new ids, and any other change that leaves those equal.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import Any, Literal, NamedTuple

from hglib import store
from hglib.config.generation import GenerationConfig
from hglib.executor import rows, shards
from hglib.executor.manifest import GenerationSpec, Manifest
from hglib.executor.passes import ModelPass, get_backend
from hglib.executor.shards import TOO_LONG, Row
from hglib.extract import Request

Action = Literal["keep", "copy", "replay"]
_PARSED_COLUMNS = ("id", "sample", "prefix", "text", "cut", "excluded", "answers", "mention_spans")


class RequestedResponse(NamedTuple):
    request: Request
    sample: int
    prefix: str
    token_count: int
    prompt_digest: str
    fingerprint: str


class StoredResponse(NamedTuple):
    shard_number: int
    shard_digest: str
    row_index: int
    spec: GenerationSpec
    row: Row  # only the `_PARSED_COLUMNS`
    watched_count: int
    prompt_digest: str
    fingerprint: str


class Reuse(NamedTuple):
    shard_number: int
    row_index: int
    action: Action


ReuseById = dict[str, list[Reuse | None]]  # for each response; None where none is stored


def _compute_fingerprint(
    spec: GenerationSpec, prompt_digest: str, sample: int, ending: Any, supplied: Any
) -> str:
    """Return a digest of everything that determines a response."""
    settings = spec.settings
    inputs = [spec.model["revision"], spec.model["dtype"], settings.float32_tail, prompt_digest]
    if supplied is not None:
        return store.compute_digest([inputs, supplied])
    sampling = [settings.temperature, settings.top_p, settings.seed] if sample else []
    return store.compute_digest([inputs, sample, sampling, ending])


def list_requested_responses(
    model_pass: ModelPass, spec: GenerationSpec
) -> list[RequestedResponse]:
    settings, requests = model_pass.settings, model_pass.requests
    ending = settings.max_new_tokens, settings.stop
    encoded_requests = get_backend(settings).encode_requests(spec.pinned_settings, requests)
    requested = []
    for request, encoded in zip(requests, encoded_requests, strict=True):
        samples = request.get_sample_indices(settings)
        if encoded is None:
            requested += [RequestedResponse(request, i, "", 1, "", TOO_LONG) for i in samples]
            continue
        prompt_digest = store.compute_digest(encoded.prompt)
        for sample in samples:
            supplied = (encoded.supplied[sample], encoded.cut[sample]) if encoded.supplied else None
            fingerprint = _compute_fingerprint(spec, prompt_digest, sample, ending, supplied)
            requested.append(
                RequestedResponse(
                    request, sample, encoded.prefix, encoded.length, prompt_digest, fingerprint
                )
            )
    return requested


def list_stored_responses(
    model_pass: ModelPass, manifest: Manifest | None, shard_numbers: Iterable[int]
) -> list[StoredResponse]:
    """Read the valid shards: first those that the manifest lists, then the newest others."""
    stored, listed = [], dict(manifest.files) if manifest else {}
    for number in sorted(shard_numbers, key=lambda number: (number not in listed, -number)):
        shard = shards.find_shard(model_pass.directory, number, listed.get(number))
        spec = shard and (shard.spec or (manifest.format_1_spec if manifest else None))
        if not (shard and spec):
            continue
        for row_index, row in enumerate(shard.read_table().to_pylist()):
            prompt_digest = store.compute_digest(row["prompt_token_ids"])
            stored.append(
                StoredResponse(
                    number,
                    shard.digest,
                    row_index,
                    spec,
                    {name: row[name] for name in _PARSED_COLUMNS},
                    len(row["watched_logprobs"]),
                    prompt_digest,
                    _compute_row_fingerprint(row, prompt_digest, spec, model_pass),
                )
            )
    return stored


def _compute_row_fingerprint(
    row: Row, prompt_digest: str, spec: GenerationSpec, model_pass: ModelPass
) -> str:
    if row["excluded"] == TOO_LONG:
        return TOO_LONG
    is_replay = model_pass.is_replay if spec.replayed is None else spec.replayed
    supplied = (row["response_token_ids"], row["cut"]) if is_replay else None
    ending = _get_equivalent_ending(row, spec.settings, model_pass.settings)
    return _compute_fingerprint(spec, prompt_digest, row["sample"], ending, supplied)


def _get_equivalent_ending(
    row: Row, stored: GenerationConfig, current: GenerationConfig
) -> tuple[int, tuple[str, ...]]:
    """Return the current token limit and stop strings, where they would end `row` identically."""
    fits_limit = not row["cut"] and len(row["response_token_ids"]) < current.max_new_tokens
    has_stop = any(stop in row["text"] for stop in current.stop)
    fits_stops = set(stored.stop) <= set(current.stop) and not has_stop
    return (current if fits_limit else stored).max_new_tokens, (
        current if fits_stops else stored
    ).stop


def match_responses(
    model_pass: ModelPass, requested: Sequence[RequestedResponse], stored: Sequence[StoredResponse]
) -> tuple[ReuseById, list[StoredResponse]]:
    """Return the reuse of each requested response, and the stored ones that nothing requests."""
    pools: dict[str, dict[tuple[str, int], StoredResponse]] = defaultdict(dict)
    for entry in stored:
        pools[entry.fingerprint].setdefault((entry.row["id"], entry.row["sample"]), entry)
    # Two questions may have one prompt. Each first gets its own samples, and never the other's.
    matches = [
        pools[response.fingerprint].pop((response.request.id, response.sample), None)
        for response in requested
    ]
    reuse: ReuseById = defaultdict(list)
    for response, match in zip(requested, matches, strict=True):
        if match is None and (pool := pools[response.fingerprint]):
            match = pool.pop(next(iter(pool)))
        reuse[response.request.id].append(
            match
            and Reuse(
                match.shard_number, match.row_index, _choose_action(model_pass, response, match)
            )
        )
    pools.pop(TOO_LONG, None)
    return dict(reuse), [response for pool in pools.values() for response in pool.values()]


def _choose_action(
    model_pass: ModelPass, requested: RequestedResponse, stored: StoredResponse
) -> Action:
    row, stored_settings, settings = stored.row, stored.spec.settings, model_pass.settings
    parsed = rows.reparse_row(row, requested.request, model_pass.parse)
    if parsed is None or row["prefix"] != requested.prefix:
        return "replay"
    has_depths = set(settings.depths) <= set(stored_settings.depths)
    has_states = has_depths and set(settings.positions) <= set(stored_settings.positions)
    watch = list(model_pass.watch)
    has_watched = stored.watched_count == len(watch) and stored.spec.watch in (None, watch)
    if parsed["answers"] and not (has_states and has_watched):
        return "replay"
    is_unchanged = row == {**row, **parsed, "id": requested.request.id, "sample": requested.sample}
    return "keep" if is_unchanged and has_states else "copy"


def find_intact_shards(
    reuse: ReuseById, stored: Sequence[StoredResponse]
) -> dict[tuple[int, str], list[str]]:
    """Return the prompt ids of the shards that need no change, by shard number and digest."""
    kept_counts: Counter[int] = Counter()
    for entries in reuse.values():
        numbers = {e.shard_number if e and e.action == "keep" else None for e in entries}
        if len(numbers) == 1 and (number := numbers.pop()) is not None:
            kept_counts[number] += len(entries)
    ids_by_file = defaultdict(list)
    for response in stored:
        ids_by_file[response.shard_number, response.shard_digest].append(response.row["id"])
    return {
        file: list(dict.fromkeys(ids))
        for file, ids in sorted(ids_by_file.items())
        if kept_counts[file[0]] == len(ids)
    }
