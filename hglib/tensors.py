"""Device selection, and the matrix products that dominate fits and resamples."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
import torch
from scipy import sparse
from torch import Tensor
from torch.backends.cpu import get_cpu_capability

from hglib.errors import InputError

# On AMD processors, PyTorch's default float32 product runs at half the speed of oneDNN's.
_USE_ONEDNN = torch.backends.mkldnn.is_available() and "AVX" in get_cpu_capability()
MIN_ONEDNN_WIDTH = 129  # oneDNN is no faster on narrower matrices

type Device = str | torch.device  # a string is a value of the protocol's `device`
Product = Callable[[Tensor], Tensor]


def resolve_device(device: Device) -> torch.device:
    """Return the device that a name stands for; "auto" is a GPU if one is available."""
    if isinstance(device, torch.device):
        return device
    if device == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    resolved = torch.device(device)
    if resolved.type == "cuda" and (resolved.index or 0) >= (count := torch.cuda.device_count()):
        raise InputError(f"device {device!r} is not available: PyTorch finds {count} CUDA devices")
    return resolved


def to_tensor(values: Any, device: Device, dtype: torch.dtype | None = torch.float32) -> Tensor:
    array = np.require(values, requirements=["C", "W"])
    return torch.from_numpy(array).to(resolve_device(device), dtype)


def dot_rows(left: Tensor, right: Tensor) -> Tensor:
    """Return `left @ right.T`, in float32 and without a gradient."""
    if left.is_cpu and _USE_ONEDNN:
        return torch.ops.mkldnn._linear_pointwise(left, right, None, "none", [], "")
    return left @ right.T


def make_dense_products(matrix: Tensor) -> tuple[Product, Product]:
    """Return functions for `matrix @ columns` and `matrix.T @ columns`."""
    if matrix.shape[1] < MIN_ONEDNN_WIDTH:
        return lambda columns: matrix @ columns, lambda columns: (columns.T @ matrix).T
    # oneDNN would otherwise transpose the matrix in every call, a third of the product's time.
    get_transposed = cache(lambda: matrix.T.contiguous() if matrix.is_cpu else matrix.T)
    return (
        lambda columns: dot_rows(matrix, columns.T),
        lambda columns: dot_rows(get_transposed(), columns.T),
    )


def make_sparse_product(matrix: sparse.csr_array, device: Device) -> Product:
    """Return `matrix @ columns` as an embedding bag, two to five times as fast as `sparse.mm`."""
    indices = to_tensor(matrix.indices, device, None)
    offsets = to_tensor(matrix.indptr, device, indices.dtype)
    weights = to_tensor(matrix.data, device)

    def multiply(columns: Tensor) -> Tensor:
        return torch.nn.functional.embedding_bag(
            indices,
            columns.contiguous(),
            offsets,
            mode="sum",
            per_sample_weights=weights,
            include_last_offset=True,
        )

    return multiply


def make_scatter_sum(
    targets: np.ndarray, sources: np.ndarray, shape: tuple[int, int], device: Device
) -> Product:
    """Return the product that adds row `sources[i]` into row `targets[i]`, for every i."""
    matrix = sparse.csr_array((np.ones(len(targets), "f4"), (targets, sources)), shape)
    return make_sparse_product(matrix, device)
