"""Standardisation, and the corrections for outlying rows and duplicate records."""

import copy
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.preprocessing import StandardScaler

from hglib.data.groups import components
from hglib.fit.blocks import Block, Dense, Statements
from hglib.fit.token_sequence import TokenSequence

OUTLIER_FACTOR = 10  # times the radius that holds 95% of the rows
MIN_DISTINCT_RECORDS = 50  # with fewer, equal records are coincidences and not duplicates


def standardize(values: Any, train: np.ndarray) -> np.ndarray:
    """Scale features to unit variance on the `train` rows, then rows to about unit length."""
    values = values.toarray() if sparse.issparse(values) else values
    scaled = StandardScaler().fit(values[train]).transform(values)
    return scaled.astype(np.float32) / np.float32(np.sqrt(values.shape[1]))


def clip_outliers(
    block: Dense, center: np.ndarray | None = None, radius: float | None = None
) -> tuple[Dense, int, float]:
    """Move rows beyond `OUTLIER_FACTOR` × `radius` from `center` in to `radius`.

    Such rows would dominate every feature's variance. `center` and `radius` default to the
    block's own. Returns the block, the number of clipped rows, and the radius.
    """
    values = block.values
    if sparse.issparse(values):
        distances = np.sqrt(values.power(2).sum(axis=1))
    else:
        center = block.compute_center() if center is None else np.asarray(center, values.dtype)
        chunks = np.array_split(values, 1 + len(block) // 512)
        distances = np.concatenate([np.linalg.norm(rows - center, axis=1) for rows in chunks])
    radius = float(np.percentile(distances, 95)) if radius is None else radius
    is_outlier = (distances > OUTLIER_FACTOR * radius) & (radius > 0)
    if not is_outlier.any():
        return block, 0, radius
    factors = np.divide(radius, distances, out=np.ones_like(distances), where=is_outlier)[:, None]
    clipped = copy.copy(block)
    if sparse.issparse(values):
        clipped.values = sparse.csr_array(values.multiply(factors), dtype=np.float32)
    else:
        clipped.values = np.where(is_outlier[:, None], center + (values - center) * factors, values)
    return clipped, int(is_outlier.sum()), radius


def preprocess_block[B: Block](block: B) -> tuple[B | Dense, int]:
    """Return the block as hglib's learners read it, and the number of clipped rows."""
    if isinstance(block, TokenSequence) and block.learner != "attention":
        return clip_outliers(Dense(block.pool(block.learner)))[:2]
    if isinstance(block, Dense) and (block.learner is None or isinstance(block.learner, str)):
        return clip_outliers(block)[:2]
    return block, 0


def merge_duplicate_groups(groups: np.ndarray, blocks: Sequence[Block]) -> np.ndarray:
    """Merge the groups of records that are equal in every block; a probe would memorise them."""
    codes = np.zeros(len(groups), dtype=np.int64)
    for block in blocks:
        if not isinstance(block, Statements):
            values = block.pool() if isinstance(block, TokenSequence) else block.values
            codes = pd.factorize(codes * len(groups) + _factorize_rows(values))[0]
        if codes.max() == len(groups) - 1:
            return groups
    if codes.max() < MIN_DISTINCT_RECORDS:
        return groups
    return components(
        [[("group", group), ("row", code)] for group, code in zip(groups, codes, strict=True)]
    )


def _factorize_rows(values: Any) -> np.ndarray:
    """Return one integer code for each distinct row."""
    if sparse.issparse(values):
        values = np.array([hash((row.indices.tobytes(), row.data.tobytes())) for row in values])
    elif values.ndim == 2:
        values = np.array([hash(row.tobytes()) for row in values])
    return pd.factorize(values)[0]
