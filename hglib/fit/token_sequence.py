"""A block with a vector for every token of every record, read a few records at a time."""

import copy
import mmap
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal, get_args

import numpy as np
import pandas as pd
from numpy.lib.array_utils import byte_bounds
lazy import torch

from hglib import store
from hglib.data.arrays import as_array, index_of
from hglib.errors import InputError, format_unknown_name

TokenLearner = Literal["attention", "mean", "max"]
BFLOAT16_BITS = np.dtype(np.uint16)  # NumPy has no bfloat16, so its bit patterns are stored
MAX_PAGE_SIZE = 1 << 21  # one page fault may map an aligned range of this many bytes


def encode_bfloat16(states: Any) -> np.ndarray:
    """Round to bfloat16, which has float32's range, and return the bit patterns."""
    return torch.as_tensor(states).detach().to("cpu", torch.bfloat16).view(torch.uint16).numpy()


@dataclass(frozen=True, eq=False)
class TokenArrays:
    """The records' (tokens, width) arrays. Each is converted to float32 when it is accessed."""

    segments: Sequence[np.ndarray]
    spans: np.ndarray  # (records, 3): the segment's index, and the start and end row in it

    def __len__(self) -> int:
        return len(self.spans)

    def __getitem__(self, record: int) -> np.ndarray:
        return self.read([record])

    def __iter__(self) -> Iterator[np.ndarray]:
        return (self[record] for record in range(len(self)))

    def read(self, records: Any, out: np.ndarray | None = None) -> np.ndarray:
        """Concatenate the tokens of `records`, in the leading rows of `out` if it is given."""
        spans = self.spans[records]
        count = (spans[:, 2] - spans[:, 1]).sum()
        tokens = np.empty((count, self.segments[0].shape[1]), "f4") if out is None else out[:count]
        offset = 0
        for index, start, end in spans.tolist():
            source, target = self.segments[index][start:end], tokens[offset : offset + end - start]
            if source.dtype == BFLOAT16_BITS:
                np.left_shift(source, 16, out=target.view(np.uint32), dtype=np.uint32)
            else:
                target[:] = source
            _release_pages(source)
            offset += end - start
        return tokens


def _release_pages(array: np.ndarray) -> None:
    """Unmap the pages of a read-only memory map, which would otherwise stay resident."""
    owner: Any = array
    while isinstance(owner, np.ndarray):
        owner = owner.base
    if isinstance(owner, mmap.mmap) and memoryview(owner).readonly:
        origin = np.frombuffer(owner, np.uint8).ctypes.data
        start, end = (address - origin for address in byte_bounds(array))
        start -= start % MAX_PAGE_SIZE
        owner.madvise(mmap.MADV_DONTNEED, start, end - start + MAX_PAGE_SIZE)


class TokenSequence:
    """A vector for every token of every record: hidden states, or per-token output statistics.

    Args:
        arrays: One (tokens, width) array or tensor per record, or (tokens,) for a width of 1.
            Arrays are not copied, so slices of a memory-mapped file stay on disk.
        learner: "attention" learns which tokens to pool, with a tuned L2 penalty. "mean" and "max"
            pool each feature, for the default linear probe.
        heads: The number of attention heads. The fitting time is proportional to it.

    >>> tokens = TokenSequence([np.zeros((3, 8)), np.ones((5, 8))], learner="mean")
    >>> tokens, tokens.values[1].shape
    (<TokenSequence: 2 records, 8 tokens × 8, read by mean pooling>, (5, 8))
    """

    values: TokenArrays

    def __init__(self, arrays: Any, learner: TokenLearner = "attention", *, heads: int = 1) -> None:
        if learner not in get_args(TokenLearner):
            raise InputError(format_unknown_name("learner", learner, get_args(TokenLearner)))
        if not isinstance(heads, int) or heads < 1:
            raise InputError(f"heads must be a positive integer, not {heads!r}")
        self.learner, self.heads, self.index = learner, heads, index_of(arrays)
        self.origin: Mapping[str, Any] | None = None
        self._storage_digest: str | None = None
        if isinstance(arrays, TokenSequence):
            self.index, self.origin = arrays.index, arrays.origin
            self._storage_digest, arrays = arrays._storage_digest, arrays.values
        self.values = arrays if isinstance(arrays, TokenArrays) else _wrap_arrays(arrays)

    @staticmethod
    def from_flat(
        values: np.ndarray | Path | Sequence[np.ndarray | Path],
        starts: Any,
        ends: Any,
        learner: TokenLearner = "attention",
        *,
        digest: str | None = None,
        origin: Mapping[str, Any] | None = None,
    ) -> TokenSequence:
        """Wrap flat storage without reading it. Record i is `values[starts[i]:ends[i]]`.

        Args:
            values: (tokens, width), or the path of such a `.npy` file, which is memory-mapped; or a
                list of these shards, whose rows are numbered consecutively. uint16 is read as the
                bit patterns of bfloat16.
            starts, ends: Row offsets. Records may overlap, but each lies within one shard.
            learner: As for `TokenSequence`.
            digest: Identifies the contents of `values` in cache keys; by default they are hashed.
            origin: The states' model and layer.
        """
        shards = [values] if isinstance(values, np.ndarray | str | Path) else values
        segments = [part if isinstance(part, np.ndarray) else _map_file(part) for part in shards]
        _check_widths(segments, "shard")
        starts, ends = as_array(starts, np.int64), as_array(ends, np.int64)
        if starts.ndim != 1 or starts.shape != ends.shape or not starts.size:
            raise InputError(f"starts has the shape {starts.shape}, and ends {ends.shape}")
        offsets = np.cumsum([0, *map(len, segments)])
        indices = offsets[:-1].searchsorted(starts, "right") - 1
        if (invalid := (starts < 0) | (ends <= starts) | (ends > offsets[indices + 1])).any():
            record = invalid.argmax()
            raise InputError(
                f"record {record} spans rows {starts[record]} to {ends[record]} of {offsets[-1]}; "
                "it needs at least one token, and all of them within one shard"
            )
        spans = np.column_stack([indices, starts - offsets[indices], ends - offsets[indices]])
        block = TokenSequence(TokenArrays(segments, spans), learner)
        block._storage_digest, block.origin = digest, origin
        return block

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, rows: Any) -> TokenSequence:
        rows = rows if isinstance(rows, slice) else np.atleast_1d(rows)
        selected = copy.copy(self)
        selected.values, selected.index = replace(self.values, spans=self.values.spans[rows]), None
        return selected

    def __repr__(self) -> str:
        return (
            f"<TokenSequence: {len(self):,} records, {self.lengths.sum():,} tokens × "
            f"{self.width:,}, read by {self.learner} pooling>"
        )

    @property
    def lengths(self) -> np.ndarray:
        """Each record's token count."""
        return self.values.spans[:, 2] - self.values.spans[:, 1]

    @property
    def width(self) -> int:
        return self.values.segments[0].shape[1]

    @property
    def digest(self) -> str:
        if self._storage_digest:
            return store.compute_digest("tokens", self._storage_digest, self.values.spans)
        return store.compute_digest("tokens", [*map(store.compute_digest, self.values)])

    def pool(self, reduction: str = "mean") -> np.ndarray:
        """Return (records, width): each feature's "mean", "max" or "min" over a record's tokens."""
        reducers: dict[str, Any] = {"mean": np.mean, "max": np.max, "min": np.min}
        if reduction not in reducers:
            raise InputError(format_unknown_name("reduction", reduction, reducers))
        return np.array([reducers[reduction](tokens, axis=0) for tokens in self.values])

    def summarize(self) -> np.ndarray:
        """Return fixed-width features, for the learners that cannot read a sequence."""
        rows = [
            np.concatenate([x.mean(0), x.max(0), x.min(0), x[0], x[-1], [np.log(len(x))]])
            for x in self.values
        ]
        return np.array(rows, dtype=np.float32)


def _wrap_arrays(arrays: Any) -> TokenArrays:
    if isinstance(arrays, str | Mapping) or not hasattr(arrays, "__iter__"):
        raise InputError(f"TokenSequence needs an array per record, not a {type(arrays).__name__}")
    if isinstance(arrays, np.ndarray | torch.Tensor | pd.DataFrame) and arrays.ndim == 2:
        raise InputError(
            f"a two-dimensional array, {tuple(arrays.shape)}, does not show where records end; "
            "pass a list with an array per record, or use TokenSequence.from_flat"
        )
    segments = [_to_segment(array, record) for record, array in enumerate(arrays)]
    _check_widths(segments, "record")
    spans = np.array([(index, 0, len(segment)) for index, segment in enumerate(segments)])
    wrapped = TokenArrays(segments, spans)
    for record, tokens in enumerate(wrapped):
        if not len(tokens):
            raise InputError(f"record {record} of the TokenSequence has 0 tokens")
        if not np.isfinite(tokens).all():
            raise InputError(f"TokenSequence holds NaN or infinity, first in record {record}")
    return wrapped


def _to_segment(values: Any, record: int) -> np.ndarray:
    """Return one record's array. Floats of 16 bits stay so, and share their memory."""
    if isinstance(values, torch.Tensor) and values.dtype == torch.bfloat16:
        array = encode_bfloat16(values)
    else:
        try:
            array = np.asarray(values.detach().cpu() if hasattr(values, "detach") else values)
            array = array if array.dtype.kind == "f" else array.astype(np.float32)
        except (TypeError, ValueError) as error:
            raise InputError(f"TokenSequence needs numbers in record {record}: {error}") from None
    return array[:, None] if array.ndim == 1 else array


def _check_widths(segments: Sequence[np.ndarray], noun: str) -> None:
    if not segments:
        raise InputError(f"TokenSequence needs at least one {noun}")
    for index, segment in enumerate(segments):
        if segment.ndim != 2 or not segment.shape[1] or segment.shape[1] != segments[0].shape[1]:
            first = f", and {noun} 0 has {segments[0].shape}" if index else ""
            raise InputError(
                f"TokenSequence needs arrays of the shape (tokens, width), all of one width; "
                f"{noun} {index} has the shape {segment.shape}{first}"
            )


def _map_file(path: str | Path) -> np.ndarray:
    """As `np.load` with `mmap_mode`, but without keeping a file descriptor for each shard."""
    layout = np.load(path, mmap_mode="r")
    with Path(path).open("rb") as file:
        mapping = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ, trackfd=False)
    return np.ndarray(layout.shape, layout.dtype, mapping, layout.offset, layout.strides)
