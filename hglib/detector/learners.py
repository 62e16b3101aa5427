"""One block's learner, refitted as plain weights and applied to new records."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from hglib.config.protocol import AnalysisConfig
from hglib.fit.blocks import Block, Dense, Text
from hglib.fit.linear import Linear, apply_linear, fit_linear
from hglib.fit.solvers.attention import PENALTIES, AttentionWeights, apply_attention, fit_attention
from hglib.fit.solvers.ngrams import count_ngrams
from hglib.fit.token_sequence import TokenSequence

Weights = Linear | AttentionWeights


def pool_tokens(block: Block) -> Block:
    """Return the pooled tokens of the learners "mean" and "max", and any other block as it is."""
    if isinstance(block, TokenSequence) and block.learner != "attention":
        return Dense(block.pool(block.learner))
    return block


def shrink_c_grid(c_grid: Sequence[float], config: AnalysisConfig) -> list[float]:
    """C weighs a sum over records. Shrinking it keeps a refit on the scale of the cross-fits."""
    return [c * (1 - 1 / config.outer_folds) for c in sorted(c_grid)]


def fit_weights(block: Block, y: np.ndarray, candidate: int, config: AnalysisConfig) -> Weights:
    """Refit, on all records, the candidate that `cross_fit` chose."""
    if isinstance(block := pool_tokens(block), TokenSequence):
        return fit_attention(block, y, PENALTIES[candidate], config)
    model = fit_linear(block, y, shrink_c_grid(config.c_grid, config)[candidate], config, clip=True)
    if isinstance(block, Text):  # `max_features` leaves most n-grams of a large corpus unused
        return _select_ngrams(model, np.flatnonzero(model.scale[:-1, 0]))
    return model


def apply_weights(
    weights: Weights, block: Block, vocabularies: Sequence[pd.Index] = ()
) -> np.ndarray:
    """Return the log-odds. `vocabularies` index a text model's word and character n-grams."""
    block = pool_tokens(block)
    if isinstance(weights, AttentionWeights):
        assert isinstance(block, TokenSequence)
        return apply_attention(weights, block)
    if isinstance(block, Text):
        # The time then follows the texts' length, and not the size of the vocabulary.
        ngrams = count_ngrams(pd.unique(block.values), block.whole_words).names
        words, characters = map(_find_rows, vocabularies, ngrams, strict=True)
        weights = _select_ngrams(
            weights, np.concatenate([words, len(vocabularies[0]) + characters])
        )
    return apply_linear(weights, block)


def _find_rows(vocabulary: pd.Index, ngrams: list[str]) -> np.ndarray:
    rows = vocabulary.get_indexer(pd.Index(ngrams, object))
    return rows[rows >= 0]


def _select_ngrams(model: Linear, rows: np.ndarray) -> Linear:
    """`rows` number the word n-grams and then the character n-grams. An empty last one stays."""
    words, characters = model.features
    features = [
        [words[row] for row in rows[rows < len(words)].tolist()],
        [characters[row - len(words)] for row in rows[rows >= len(words)].tolist()],
    ]
    rows = np.append(rows, -1)
    return model._replace(features=features, scale=model.scale[rows], weights=model.weights[rows])
