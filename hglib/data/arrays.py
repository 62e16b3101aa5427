"""Validation of user-supplied labels, groups and other vectors."""

from collections.abc import Mapping
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from hglib.errors import InputError


def as_array(values: Any, dtype: Any = None) -> np.ndarray:
    """Convert a list, an array, a pandas object or a tensor to an ndarray."""
    if hasattr(values, "detach"):
        values = values.detach().cpu()
        values = (values.float() if values.is_floating_point() else values).numpy()
    return np.asarray(values, dtype=dtype)


def as_vector(values: Any, name: str) -> np.ndarray:
    vector = as_array(values, object)
    if vector.ndim == 2 and vector.shape[1] == 1:
        vector = vector[:, 0]
    if vector.ndim != 1:
        raise InputError(f"{name} needs one value a record, and has the shape {vector.shape}")
    if (missing := np.flatnonzero(pd.isna(vector))).size:
        raise InputError(f"{name} has {missing.size} missing values (NaN), first at {missing[0]}")
    return vector


def as_labels(y: Any) -> np.ndarray:
    labels = as_vector(y, "y")
    if (invalid := np.flatnonzero((labels != 0) & (labels != 1))).size:
        raise InputError(f"y must be 1 for an error and 0 otherwise, not {labels[invalid[0]]!r}")
    return labels.astype(bool)


def as_groups(groups: Any, record_count: int) -> np.ndarray:
    """Return group codes in order of first appearance, independent of the group names."""
    if groups is None:
        return np.arange(record_count)
    codes = pd.factorize(as_vector(groups, "groups"))[0]
    check_length("groups", len(codes), record_count)
    return codes


def check_length(name: str, length: int, record_count: int) -> None:
    if length != record_count:
        raise InputError(f"{name} has length {length}, and there are {record_count} records")


def index_of(values: Any) -> pd.Index | None:
    return values.index if isinstance(values, pd.Series | pd.DataFrame) else None


def check_indexes(indexes: Mapping[str, pd.Index | None]) -> None:
    """Reject unequal pandas indexes, because rows are aligned by position."""
    present = [(name, index) for name, index in indexes.items() if index is not None]
    for (first, first_index), (second, second_index) in pairwise(present):
        if len(first_index) == len(second_index) and not first_index.equals(second_index):
            raise InputError(
                f"{first} and {second} have different pandas indexes, so their rows may not be "
                "the same records; align them, or pass .to_numpy() if they are in order"
            )
