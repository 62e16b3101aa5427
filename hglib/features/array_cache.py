"""Arrays on disk under content keys. They outlive any change in a run's set of records.

A segment is two immutable files: a `.npy` file with the concatenated arrays, which can be
memory-mapped, and an index with their keys. The index is written last, and commits the segment.
"""

import io
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from hglib import store
from hglib.errors import CorruptFileError, InputError


class Segment(NamedTuple):
    path: Path
    checksum: str
    row_count: int


class Entry(NamedTuple):
    segment: Segment
    start: int
    end: int
    seconds: float  # its share of the time that computing the segment took


def compute_key(*parts: Any) -> str:
    return store.compute_digest(*parts)[:32]


@dataclass(frozen=True)
class ArrayCache:
    directory: Path

    @cached_property
    def entries(self) -> dict[str, Entry]:
        """The entries by key, at first access. Truncated segments and other files are ignored."""
        entries = {}
        for index_path in sorted(self.directory.glob("*.safetensors")):
            path = index_path.with_suffix(".npy")
            try:
                arrays, header = store.read_arrays(index_path)
                if path.stat().st_size != header["bytes"]:
                    continue
            except CorruptFileError, InputError, FileNotFoundError, KeyError:
                continue
            offsets, keys = arrays["offsets"].tolist(), header["keys"]
            segment = Segment(path, header["values"], offsets[-1])
            for key, start, end in zip(keys, offsets, offsets[1:], strict=False):
                entries[key] = Entry(segment, start, end, header["seconds"] / len(keys))
        return entries

    def write_segment(self, arrays: Mapping[str, np.ndarray], seconds: float) -> None:
        """Store arrays that differ only in their first dimension. Workers may call it at once."""
        buffer = io.BytesIO()
        np.save(buffer, np.concatenate(list(arrays.values())))
        path = self.directory / f"{compute_key(list(arrays))}.npy"
        store.write_atomically(path, buffer.getvalue())
        store.write_arrays(
            path.with_suffix(".safetensors"),
            {"offsets": np.cumsum([0, *map(len, arrays.values())])},
            keys=list(arrays),
            values=store.compute_file_digest(path),
            bytes=buffer.tell(),
            seconds=seconds,
        )
        vars(self).pop("entries", None)

    def list_verified_segments(self, keys: Iterable[str]) -> list[Segment]:
        """Return the distinct segments that hold `keys`, checked against their checksums."""
        try:
            segments = list(dict.fromkeys(self.entries[key].segment for key in keys))
        except KeyError:
            raise CorruptFileError(
                f"{self.directory} is incomplete; run the same command again to resume it"
            ) from None
        for segment in segments:
            if store.compute_file_digest(segment.path) != segment.checksum:
                raise CorruptFileError(
                    f"{segment.path} is damaged; delete it, and run the same command again"
                )
        return segments

    def read_arrays(self, keys: Sequence[str]) -> list[np.ndarray]:
        values = {segment: np.load(segment.path) for segment in self.list_verified_segments(keys)}
        entries = (self.entries[key] for key in keys)
        return [values[entry.segment][entry.start : entry.end] for entry in entries]

    def sum_seconds(self, keys: Iterable[str]) -> float:
        return sum(self.entries[key].seconds for key in self.entries.keys() & keys)

    def map_cached[T](
        self, compute: Callable[[list[T]], Any], inputs: Sequence[T], model: str
    ) -> tuple[np.ndarray, float]:
        """Return `compute(inputs)`, one row each, and its seconds. Only new inputs are computed."""
        keys = [compute_key(model, value) for value in inputs]
        pairs = zip(keys, inputs, strict=True)
        if missing := {key: value for key, value in pairs if key not in self.entries}:
            start_time = time.perf_counter()
            rows = np.asarray(compute(list(missing.values())))[:, None]
            seconds = time.perf_counter() - start_time
            self.write_segment(dict(zip(missing, rows, strict=True)), seconds)
        return np.array([row for [row] in self.read_arrays(keys)]), self.sum_seconds(keys)
