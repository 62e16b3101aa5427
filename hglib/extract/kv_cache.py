"""One layer's key-value cache, in preallocated buffers."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor
from transformers.cache_utils import DynamicLayer


class PreallocatedCacheLayer(DynamicLayer):
    """Grows by `reserved_token_count` tokens at a time; DynamicLayer copies itself at each step."""

    keys: Tensor
    values: Tensor
    buffers: Sequence[Tensor] = ()  # `keys` and `values` are views of these
    reserved_token_count = 0

    def update(self, keys: Tensor, values: Tensor, *_: Any, **__: Any) -> tuple[Tensor, Tensor]:
        if not self.is_initialized:
            self.lazy_initialization(keys, values)
            self.keys, self.values = keys[:, :, :0], values[:, :, :0]
        start, end = self.keys.shape[2], self.keys.shape[2] + keys.shape[2]
        is_view = self.buffers and self.buffers[0].data_ptr() == self.keys.data_ptr()
        if not is_view or end > self.buffers[0].shape[2]:
            cached = (self.keys, self.values)
            self._allocate_buffers(cached, len(keys), end)
            self.buffers[0][:, :, :start], self.buffers[1][:, :, :start] = cached
        self.buffers[0][:, :, start:end], self.buffers[1][:, :, start:end] = keys, values
        self.keys, self.values = (buffer[:, :, :end] for buffer in self.buffers)
        return self.keys, self.values

    def concatenate(self, parts: Sequence[PreallocatedCacheLayer]) -> None:
        """Replace the contents with the rows of `parts`, padded on the right with zeros."""
        first, max_length = parts[0], max(part.keys.shape[2] for part in parts)
        row_counts = [len(part.keys) for part in parts]
        self.lazy_initialization(first.keys, first.values)
        self._allocate_buffers((first.keys, first.values), sum(row_counts), max_length)
        self.keys, self.values = (buffer[:, :, :max_length] for buffer in self.buffers)
        views = zip(parts, self.keys.split(row_counts), self.values.split(row_counts), strict=True)
        for part, keys, values in views:
            length = part.keys.shape[2]
            keys[:, :, :length], values[:, :, :length] = part.keys, part.values
            keys[:, :, length:], values[:, :, length:] = 0, 0

    def reorder_cache(self, rows: Tensor) -> None:
        super().reorder_cache(rows)
        self.buffers = ()

    def _allocate_buffers(self, like: Sequence[Tensor], row_count: int, token_count: int) -> None:
        length = token_count + self.reserved_token_count
        self.buffers = [
            tensor.new_empty(row_count, tensor.shape[1], length, tensor.shape[3]) for tensor in like
        ]
