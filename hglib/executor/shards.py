"""A shard's two files: one row per response, and the states of their mentions."""

import io
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from hglib import store
from hglib.errors import CorruptFileError, InputError
from hglib.executor.manifest import GenerationSpec, Manifest, read_manifest

TOO_LONG = "prompt too long"
SCHEMA = pa.schema({
    "id": pa.string(),
    "sample": pa.int32(),
    "prefix": pa.string(),
    "text": pa.string(),
    "cut": pa.bool_(),
    "excluded": pa.string(),
    "prompt_token_ids": pa.list_(pa.int32()),
    "response_token_ids": pa.list_(pa.int32()),
    "token_logprobs": pa.list_(pa.float32()),
    "token_entropies": pa.list_(pa.float32()),
    "token_ranks": pa.list_(pa.int32()),
    "answers": pa.list_(pa.string()),
    "mention_spans": pa.list_(pa.list_(pa.int32())),
    "mention_positions": pa.list_(pa.list_(pa.int32())),
    "watched_logprobs": pa.list_(pa.float32()),
    "top_logprobs": pa.list_(pa.float32()),
})  # fmt: skip

Row = dict[str, Any]
States = dict[str, np.ndarray]  # by position: (mentions, depths, width)


class Shard(NamedTuple):
    digest: str
    spec: GenerationSpec | None  # None in format 1
    seconds: float
    states: States
    rows_path: Path

    def read_table(self) -> pa.Table:
        return pq.ParquetFile(self.rows_path).read(use_threads=False)


def _get_paths(directory: Path, number: int) -> tuple[Path, Path]:
    stem = directory / "shards" / f"{number:05}"
    return stem.with_suffix(".parquet"), stem.with_suffix(".safetensors")


def list_shard_numbers(directory: Path) -> list[int]:
    """Return the numbers that a file in `directory` uses, whether or not it is a valid shard."""
    paths = (directory / "shards").glob("[0-9][0-9][0-9][0-9][0-9]*.*")
    return sorted({int(path.stem) for path in paths if path.stem.isdecimal()})


def write_shard(
    directory: Path,
    number: int,
    digest: str,
    spec: GenerationSpec,
    rows: Sequence[Row],
    states: States,
    seconds: float,
) -> None:
    """The states are written last, with the checksum of the rows: they commit the shard."""
    buffer = io.BytesIO()
    pq.write_table(pa.Table.from_pylist(rows, SCHEMA), buffer, compression="zstd")
    rows_path, states_path = _get_paths(directory, number)
    store.write_atomically(rows_path, buffer.getvalue())
    arrays = {"states" if name == "answer" else name: array for name, array in states.items()}
    checksum = store.compute_file_digest(rows_path)
    store.write_arrays(
        states_path, arrays, key=digest, recipe=spec.to_dict(), rows=checksum, seconds=seconds
    )


def read_shard(directory: Path, number: int, digest: str | None = None) -> Shard:
    rows_path, states_path = _get_paths(directory, number)
    try:
        states, header = store.read_arrays(states_path)
        checksum = store.compute_file_digest(rows_path) if rows_path.exists() else None
        if header.get("rows", "") != checksum or digest not in (None, header["key"]):
            raise CorruptFileError(f"{rows_path} is damaged, or belongs to another run")
    except CorruptFileError as error:
        raise CorruptFileError(f"{error}; run the same command again to redo this shard") from None
    states["answer"] = states.pop("states")
    spec = GenerationSpec.model_validate(header["recipe"]) if "recipe" in header else None
    return Shard(header["key"], spec, header["seconds"], states, rows_path)


def find_shard(directory: Path, number: int, digest: str | None = None) -> Shard | None:
    """Return the shard, or None if it is incomplete, corrupt or not hglib's."""
    try:
        return read_shard(directory, number, digest)
    except CorruptFileError, InputError:
        return None


def remove_shard(directory: Path, number: int) -> None:
    for path in _get_paths(directory, number):
        path.unlink(missing_ok=True)


def iter_shards(directory: Path, manifest: Manifest | None = None) -> Iterator[Shard]:
    """Yield the manifest's shards in order, each with its `spec`."""
    manifest = manifest or read_manifest(directory)
    for number, digest in manifest.files:
        shard = read_shard(directory, number, digest)
        yield shard._replace(spec=shard.spec or manifest.format_1_spec)


def read_rows(directory: Path) -> pd.DataFrame:
    """Return one row per response. `first_mention` is its first row in `read_states`."""
    return concatenate_rows([shard.read_table() for shard in iter_shards(directory)])


def concatenate_rows(tables: Sequence[pa.Table]) -> pd.DataFrame:
    rows = pa.concat_tables(tables, promote_options="default").to_pandas()
    mention_counts = rows["answers"].map(len)
    return rows.assign(first_mention=mention_counts.cumsum() - mention_counts)


def read_states(directory: Path, depth: float) -> np.ndarray:
    """Return (mentions, width). A row is the mean over its mention's tokens."""
    [states] = read_state_arrays(directory, [("answer", depth)])
    return states


def read_state_arrays(
    directory: Path, pairs: Sequence[tuple[str, float]], manifest: Manifest | None = None
) -> Iterator[np.ndarray]:
    """Yield (mentions, width) for each (position, depth), after one pass over the shards."""
    parts: list[list[np.ndarray]] = [[] for _ in pairs]
    for shard in iter_shards(directory, manifest):
        if shard.spec and len(shard.states["answer"]):
            for arrays, (position, depth) in zip(parts, pairs, strict=True):
                depth_index = shard.spec.settings.depths.index(depth)
                arrays.append(shard.states[position][:, depth_index].copy())
    while parts:
        arrays = parts.pop(0)  # so that its memory is released
        yield np.concatenate(arrays) if arrays else np.empty((0, 0), dtype=np.float32)


def read_seconds(directory: Path) -> float:
    return sum(shard.seconds for shard in iter_shards(directory))
