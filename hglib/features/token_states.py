"""The position "tokens": every record's token states, in bfloat16, at each of a run's depths."""

import shutil
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path

import numpy as np
import pandas as pd
from tqdm import tqdm

from hglib import store
from hglib.config.arm import ArmConfig
from hglib.errors import HglibError
from hglib.executor.manifest import find_manifest
from hglib.executor.passes import ModelPass, get_backend
from hglib.extract import ModelInfo, get_layer_index
from hglib.features.reducers import Internals, Reducer, TokenizedResponse, list_record_responses
from hglib.fit.token_sequence import BFLOAT16_BITS, TokenSequence, encode_bfloat16
from hglib.labels.labeled_run import GENERATIONS_FILE, LabeledRun, has_valid_generations
from hglib.tasks.prompts import Prompts

PROBE_NAME = "attention_probe"  # the detector that implies the position


@dataclass(frozen=True)
class TokenStates(Reducer):
    def reduce(self, response: TokenizedResponse, internals: Internals) -> np.ndarray:
        return encode_bfloat16(internals.states[1:])


def is_requested(arm: ArmConfig) -> bool:
    return "tokens" in arm.positions or not {PROBE_NAME, "all"}.isdisjoint(arm.detectors)


def _make_reducer(layer: int, depth: float | None = None) -> TokenStates:
    return TokenStates(f"token_states/layer-{layer}", depth)


def list_reducers(depths: Sequence[float], model: ModelInfo) -> list[Reducer]:
    """Two depths on one layer share their states."""
    depths_by_layer = {get_layer_index(depth, model["blocks"]): depth for depth in depths}
    return [_make_reducer(layer, depth) for layer, depth in depths_by_layer.items()]


def load_token_states(run: LabeledRun, layer: int) -> TokenSequence:
    """Map the files of `layer`, after one streaming pass that verifies their checksums."""
    responses, cache = list_record_responses(run), _make_reducer(layer).open_cache(run)
    segments = cache.list_verified_segments(response.key for response in responses)
    first_rows = accumulate((segment.row_count for segment in segments), initial=0)
    segment_offsets, spans = dict(zip(segments, first_rows, strict=False)), []
    for response in responses:
        entry = cache.entries[response.key]
        spans.append(np.add(response.record_spans, segment_offsets[entry.segment] + entry.start))
    starts, ends = np.concatenate(spans).T
    digest = store.compute_digest([segment.checksum for segment in segments])
    paths = [segment.path for segment in segments]
    return TokenSequence.from_flat(paths, starts, ends, digest=digest)


def check_disk_space(prompts: Prompts, main_pass: ModelPass) -> None:
    """Print the disk space that the missing token states need, and raise if it is not free."""
    if is_requested(prompts.arm):
        byte_count, is_exact = estimate_disk_bytes(prompts, main_pass)
        if byte_count:
            print(_require_free_bytes(main_pass.directory, byte_count, is_exact), file=sys.stderr)


def check_remaining_disk_space(run: LabeledRun) -> None:
    """Repeat the check once the responses are stored, which may have replaced others."""
    if is_requested(run.arm) and len(run.records):
        byte_count = _count_missing_bytes(run, list_record_responses(run), run.metadata.model)
        _require_free_bytes(run.folder, byte_count, is_exact=True)


def _require_free_bytes(directory: Path, byte_count: int, is_exact: bool) -> str:
    """Return a line with the required and the free space, or raise with it."""
    directory = directory.resolve()
    existing_path = next(path for path in (directory, *directory.parents) if path.exists())
    free_bytes = shutil.disk_usage(existing_path).free
    required, free = (tqdm.format_sizeof(count, "B") for count in (byte_count, free_bytes))
    bound = "" if is_exact else "at most "
    message = f"{directory.name}: token states need {bound}{required} of disk, and {free} are free"
    if byte_count > free_bytes:
        hint = "" if is_exact else ', or collect without "tokens" first, to know the exact size'
        raise HglibError(f"{message}. Use fewer `depths` or a `limit`{hint}")
    return message


def estimate_disk_bytes(prompts: Prompts, main_pass: ModelPass) -> tuple[int, bool]:
    """Return the size of the missing token states, and whether it is exact.

    A response that is not yet in the run counts with its largest possible length.
    """
    settings, run = main_pass.settings, _find_previous_run(main_pass)
    if run and run.metadata.settings.depths == settings.depths:
        model = run.metadata.model
    else:
        model = get_backend(settings).describe_model(settings.replace(device="auto"))
    new_requests, stored = main_pass.requests, []
    if run:
        items, generations = prompts.items, run.generations
        new_ids = set(items["id"][~items["prompt"].isin(generations["prompt"])])
        old_ids = set(generations["id"][generations["prompt"].isin(items["prompt"])])
        new_requests = [request for request in new_requests if request.id in new_ids]
        stored = [response for response in list_record_responses(run) if response.id in old_ids]
    if main_pass.is_replay:  # a known prompt may come with other responses
        new_token_count = _count_new_supplied_tokens(main_pass, run)
    else:
        response_count = 1 + settings.samples if prompts.task.samples_are_records else 1
        new_token_count = len(new_requests) * response_count * settings.max_new_tokens
    byte_count = new_token_count * len(set(model["layers"])) * _get_state_bytes(model)
    if run:
        byte_count += _count_missing_bytes(run, stored, model)
    return byte_count, new_token_count == 0


def _count_new_supplied_tokens(main_pass: ModelPass, run: LabeledRun | None) -> int:
    stored = set()
    if run:
        columns = run.generations[["prompt_token_ids", "response_token_ids"]].map(tuple)
        stored = set(columns.itertuples(index=False, name=None))
    settings = main_pass.settings
    encoded = filter(None, get_backend(settings).encode_requests(settings, main_pass.requests))
    return sum(
        len(ids)
        for request in encoded
        for ids in request.supplied
        if (tuple(request.prompt), tuple(ids)) not in stored
    )


def _count_missing_bytes(
    run: LabeledRun, responses: list[TokenizedResponse], model: ModelInfo
) -> int:
    return _get_state_bytes(model) * sum(
        len(response.response_ids)
        for layer in set(model["layers"])
        for response in _make_reducer(layer).list_missing(run, responses)
    )


def _get_state_bytes(model: ModelInfo) -> int:
    return model["width"] * BFLOAT16_BITS.itemsize


def _find_previous_run(main_pass: ModelPass) -> LabeledRun | None:
    directory, manifest = main_pass.directory, find_manifest(main_pass.directory)
    if not (manifest and has_valid_generations(directory, manifest)):
        return None
    if manifest.settings.model != main_pass.settings.model:
        return None
    return LabeledRun(directory, manifest, pd.read_parquet(directory / GENERATIONS_FILE))
