"""Output-side blocks as numeric matrices and token counts, for learners that join blocks."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.special import ndtri
from sklearn.feature_extraction.text import HashingVectorizer

from hglib import store
from hglib.config.protocol import AnalysisConfig
from hglib.fit.blocks import Block, Category, Dense, Score, Text
from hglib.fit.preprocessing import preprocess_block, standardize
from hglib.fit.projections import compute_components
from hglib.fit.token_sequence import TokenSequence

MAX_LEVELS = 32  # of a category, the most frequent
HASH_BUCKETS = 1 << 13  # of hashed words, and of characters
MAX_NARROW_WIDTH = 64  # a wider block would dominate those that it is joined with
LEADING_COMPONENTS = 12  # of a wide block, joined in its place
MAX_COMPONENTS = 192


def summarize_tokens(block: Block) -> Block:
    """Return a token sequence as fixed-width features, and any other block as it is."""
    return Dense(block.summarize()) if isinstance(block, TokenSequence) else block


def is_narrow(block: Block) -> bool:
    if isinstance(block, Dense):
        return block.values.shape[1] <= MAX_NARROW_WIDTH
    return isinstance(block, Category | Score)


class Outputs:
    """All output-side blocks. Each encoding is computed on first use, and from no label."""

    def __init__(self, blocks: Sequence[Block], config: AnalysisConfig) -> None:
        blocks = [summarize_tokens(block) for block in blocks]
        self.blocks, self.config = blocks, config
        self.narrow = [block for block in blocks if is_narrow(block)]
        self.wide = [block for block in blocks if isinstance(block, Dense) and not is_narrow(block)]

    @cached_property
    def digest(self) -> str:
        return store.compute_digest([block.digest for block in self.blocks])

    @cached_property
    def components(self) -> list[np.ndarray]:
        """Each wide block's principal components."""
        return [
            compute_components(preprocess_block(block)[0], MAX_COMPONENTS, self.config).scores
            for block in self.wide
        ]

    @cached_property
    def token_counts(self) -> sparse.csr_array:
        counts = [_count_tokens(block) for block in self.blocks if isinstance(block, Text)]
        return sparse.hstack([sparse.csr_array((len(self.blocks[0]), 1)), *counts], "csr", "f4")

    def join_numbers(self, train: np.ndarray) -> np.ndarray:
        """Return the narrow blocks, and the wide blocks' leading components, at unit variance."""
        leading = [components[:, :LEADING_COMPONENTS] for components in self.components]
        return np.hstack(
            [join_numeric_blocks(self.narrow, train, unit_rows=False), *leading], dtype="f4"
        )


def join_numeric_blocks(
    blocks: Sequence[Block], train: np.ndarray, unit_rows: bool = True
) -> np.ndarray:
    """Concatenate blocks. Numbers are rank-transformed, so heavy tails hide no nonlinearity."""
    parts = [np.empty((len(train), 0))]
    for block in blocks:
        if isinstance(block, Category):
            parts.append(block.values[:, None] == list_frequent_levels(block.values[train]))
        elif isinstance(block, Dense | Score):
            values = block.to_array() if isinstance(block, Dense) else block.values
            parts += [_rank_to_normal(column, train)[:, None] for column in values.T]
    joined = np.hstack(parts, dtype=float)
    if not joined.size:
        return joined
    return standardize(joined, train) * (1 if unit_rows else np.float32(joined.shape[1] ** 0.5))


def list_frequent_levels(values: np.ndarray) -> np.ndarray:
    return pd.Series(values).value_counts().index[:MAX_LEVELS].to_numpy()


def _rank_to_normal(values: np.ndarray, train: np.ndarray) -> np.ndarray:
    levels, counts = np.unique(values[train], return_counts=True)
    return np.interp(values, levels, ndtri((counts.cumsum() - counts / 2) / counts.sum()))


def _count_tokens(block: Text) -> sparse.csr_array:
    """Count words and flag single characters, which the paper's 3- to 5-grams do not cover."""
    text_indices, texts = pd.factorize(block.values)
    pattern = r"\S+" if block.whole_words else r"\w+"
    vectorizer = HashingVectorizer(
        n_features=HASH_BUCKETS, token_pattern=pattern, norm=None, dtype=np.float32
    )
    present = [sorted({ord(character) % HASH_BUCKETS for character in set(text)}) for text in texts]
    offsets = np.cumsum([0, *map(len, present)])
    indices = np.fromiter((code for codes in present for code in codes), np.int32, offsets[-1])
    shape = (len(texts), HASH_BUCKETS)
    characters = sparse.csr_array((np.ones(len(indices), "f4"), indices, offsets), shape)
    words = sparse.csr_array(vectorizer.transform(texts))
    return sparse.hstack([words, characters], "csr")[text_indices]
