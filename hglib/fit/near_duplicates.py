"""Finding records with nearly the same states, and keeping them out of each other's training.

A probe memorises one record of such a pair and recognises the other, which is no detection.
"""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import torch
from scipy import sparse
from scipy.cluster.hierarchy import DisjointSet
from sklearn.preprocessing import normalize

from hglib.config.protocol import AnalysisConfig
from hglib.errors import NotEstimable
from hglib.fit.blocks import Block, Dense
from hglib.fit.folds import Fold, Folds, folds
from hglib.fit.preprocessing import clip_outliers
from hglib.fit.projections import project_randomly
from hglib.fit.token_sequence import TokenSequence
from hglib.tensors import dot_rows, to_tensor

PROJECTED_WIDTH = 128
MAX_DISTANCE = 0.1  # 1 − cosine, of standardised states
NEIGHBOR_COUNT = 16  # also the most groups that are merged into one
MAX_CHANCE_NEIGHBORS = 0.005  # expected so close to a record, given the local density
MIN_AFFECTED_SHARE = 0.02  # of the records; fewer cannot move a verdict, and are not worth a refit
CHUNK_SIZE = 256


def find_near_duplicates(
    blocks: Iterable[Block], groups: np.ndarray, config: AnalysisConfig
) -> np.ndarray:
    """Return (pairs, 2) of records in different groups, each block's closest pairs first."""
    found = [np.empty((0, 2), dtype=np.int64)]
    for block in blocks:
        block = Dense(block.pool()) if isinstance(block, TokenSequence) else block
        if not isinstance(block, Dense):
            continue
        pairs = _find_isolated_pairs(clip_outliers(block)[0], groups, config)
        if len(np.unique(pairs)) >= MIN_AFFECTED_SHARE * len(groups):
            found.append(pairs)
    return np.concatenate(found)


def _find_isolated_pairs(block: Dense, groups: np.ndarray, config: AnalysisConfig) -> np.ndarray:
    """Return close pairs that the local density does not explain.

    In a cluster, or in few dimensions, a high cosine is common. The number of chance neighbours
    within a distance follows a power law, which is fitted to the 16th and 32nd neighbours.
    """
    rows = to_tensor(normalize(project_randomly(block, PROJECTED_WIDTH, config)[0]), config.device)
    codes = to_tensor(groups, config.device, torch.long)
    count = min(NEIGHBOR_COUNT, (len(groups) - int(np.bincount(groups).max())) // 2)
    candidates = []
    for indices in torch.arange(len(rows), device=rows.device).split(CHUNK_SIZE):
        cosines = dot_rows(rows[indices], rows).masked_fill_(codes[indices, None] == codes, -1)
        has_neighbor = cosines.amax(dim=1) > 1 - MAX_DISTANCE
        candidates.append((indices[has_neighbor], *cosines[has_neighbor].topk(2 * count)))
    records, similarities, neighbors = (
        torch.cat(part).cpu().numpy() for part in zip(*candidates, strict=True)
    )
    if not records.size or not count:
        return np.empty((0, 2), dtype=np.int64)
    distances = (1 - similarities).clip(min=1e-6)  # float32 resolves no less
    inner_radius, outer_radius = distances[:, [count - 1]], distances[:, [-1]]
    inverse_exponent = np.median(np.log2(outer_radius / inner_radius))
    limit = inner_radius * min(0.5, (MAX_CHANCE_NEIGHBORS / count) ** inverse_exponent)
    row, rank = np.nonzero(distances < limit.clip(max=MAX_DISTANCE))
    order = np.argsort(distances[row, rank], kind="stable")
    return np.column_stack([records[row], neighbors[row, rank]])[order]


def separate_near_duplicates(design: Folds, pairs: np.ndarray, config: AnalysisConfig) -> Folds:
    """Return folds in which no training record has a near-duplicate among the test records.

    The pairs' groups are merged, up to a size that stops a chain from collapsing them. Pairs that
    remain, or all of them in a user's folds, lose their training record.
    """
    try:
        if not design.is_user_supplied:
            design = folds(design.y, groups=_merge_groups(design.groups, pairs), **dict(config))
        shape = (len(design.y),) * 2
        links = sparse.csr_array((np.ones(len(pairs)), tuple(pairs.T)), shape)
        links = links + links.T
        repetitions = [
            [_purge_fold(fold, fold.train | fold.test, links, design.y) for fold in repetition]
            for repetition in design.repetitions
        ]
    except NotEstimable as error:
        raise NotEstimable(
            f"{error} once near-duplicate records are separated; pass `groups` that keep them "
            "together"
        ) from None
    return replace(design, repetitions=repetitions)


def _merge_groups(groups: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    merged = DisjointSet(range(groups.max() + 1))
    for first, second in groups[pairs].tolist():
        if merged.subset_size(first) + merged.subset_size(second) <= NEIGHBOR_COUNT:
            merged.merge(first, second)
    return np.array([merged[group] for group in groups.tolist()])


def _purge_fold(fold: Fold, available: np.ndarray, links: sparse.csr_array, y: np.ndarray) -> Fold:
    test = fold.test & available
    train = fold.train & available & (links @ test == 0)
    if y[train].all() or not y[train].any():
        raise NotEstimable("a training set has one class")
    return Fold(train, test, [_purge_fold(part, train, links, y) for part in fold.inner])
