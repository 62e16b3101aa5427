"""A text block's TF-IDF matrix X, for many training sets at once.

The counts are shared. A training set's vocabulary and idf are one scale for each n-gram, and X is
never materialised. Every tensor has one column per training set.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from hglib.config.protocol import AnalysisConfig
from hglib.fit.blocks import Text
from hglib.fit.solvers import ngrams
from hglib.tensors import Product, make_scatter_sum, to_tensor


class Gram(NamedTuple):
    """X Xᵀ over X's distinct rows."""

    row_indices: Tensor  # each record's distinct row
    gather: Product  # sums the records of each row
    product: Product


class _NgramProducts(NamedTuple):
    """Products with the distinct texts' word n-grams, or with their character n-grams."""

    forward: Product  # term frequencies @ ·
    squared: Product  # their squares @ ·
    backward: Product  # term frequenciesᵀ @ ·
    occurrences: Product  # countsᵀ @ ·
    documents: Product  # (counts > 0)ᵀ @ ·


def _make_ngram_products(
    by_text: ngrams.ProductFactory, by_ngram: ngrams.ProductFactory
) -> _NgramProducts:
    def scale_sublinear(counts: np.ndarray) -> np.ndarray:
        return 1 + np.log(counts)

    return _NgramProducts(
        forward=by_text(scale_sublinear),
        squared=by_text(lambda counts: scale_sublinear(counts) ** 2),
        backward=by_ngram(scale_sublinear),
        occurrences=by_ngram(np.asarray),
        documents=by_ngram(np.ones_like),
    )


class TfIdf:
    """Its columns are word n-grams and then character n-grams: the `known` ones, or its own."""

    def __init__(self, block: Text, config: AnalysisConfig, known: Any, joint_norm: bool) -> None:
        text_indices, texts = pd.factorize(block.values)
        counts = ngrams.count_ngrams(texts, block.whole_words, known)
        if known is None:  # what is too rare in all records is too rare in any training set
            counts = ngrams.drop_rare_ngrams(
                counts, np.bincount(text_indices).astype("f4"), config.min_df
            )
        self.config, self.joint_norm = config, joint_norm
        self.names = counts.names
        self.sizes = [len(counts.names[0]), len(counts.names[1]) + 1]
        self.words = _make_ngram_products(*ngrams.make_word_products(counts, config.device))
        self.characters = _make_ngram_products(
            *ngrams.make_character_products(counts, config.device)
        )
        self.text_indices = to_tensor(text_indices, config.device, torch.long)
        self.by_text = make_scatter_sum(
            text_indices, np.arange(len(block)), (len(texts), len(block)), config.device
        )

    def compute_idf(self, train: Tensor) -> Tensor:
        """Return the idf, or 0 for an n-gram outside the training set's vocabulary."""
        copies, scales = self.by_text(train), []
        for kind in (self.words, self.characters):
            documents = kind.documents(copies)
            totals = kind.occurrences(copies).masked_fill_(documents < self.config.min_df, 0)
            idf = documents.log1p_().neg_().add_(1 + train.sum(dim=0).log1p())
            scales.append(idf.mul_(_select_top(totals, self.config.max_features)))
        return torch.cat(scales)

    def make_products(self, idf: Tensor) -> tuple[Product, Product]:
        """X @ · and Xᵀ @ ·. They divide by the rows' lengths, and leave the idf to the caller."""
        word_factor, character_factor = self._compute_inverse_norms(idf.square().split(self.sizes))

        def forward(weights: Tensor) -> Tensor:
            words, characters = weights.split(self.sizes)
            scores = self.words.forward(words).mul_(word_factor)
            scores.addcmul_(self.characters.forward(characters), character_factor)
            return scores[self.text_indices]

        def backward(residuals: Tensor) -> Tensor:
            summed = self.by_text(residuals)
            words = self.words.backward(summed * word_factor)
            return torch.cat([words, self.characters.backward(summed * character_factor)])

        return forward, backward

    def make_gram(self, idf: Tensor) -> Gram:
        squares = idf.square().split(self.sizes)
        kinds = (self.words, self.characters)
        parts = list(zip(kinds, squares, self._compute_inverse_norms(squares), strict=True))

        def multiply(coefficients: Tensor) -> Tensor:
            words, characters = (
                kind.forward(kind.backward(coefficients * factor).mul_(squared_idf)).mul_(factor)
                for kind, squared_idf, factor in parts
            )
            return words.add_(characters)

        return Gram(self.text_indices, self.by_text, multiply)

    def _compute_inverse_norms(self, squared_idf: Sequence[Tensor]) -> Tensor:
        """Return the normalisation factor of each n-gram kind in each text."""
        words, characters = squared_idf
        squares = torch.stack([self.words.squared(words), self.characters.squared(characters)])
        if self.joint_norm:
            squares = squares.sum(dim=0).expand_as(squares)
        else:  # each kind gets unit length, and then so does the joined row
            squares = squares * (squares > 0).sum(dim=0)
        return squares.rsqrt().nan_to_num(posinf=0)


def _select_top(totals: Tensor, max_count: int) -> Tensor:
    """Mask each column's `max_count` largest positive totals; ties go by alphabetical order."""
    if len(totals) <= max_count:
        return totals > 0
    top = np.empty(totals.T.shape, dtype=bool)
    for column, kept in zip(totals.T.contiguous().cpu().numpy(), top, strict=True):
        threshold = max(1, np.sort(column)[-max_count])
        kept[:] = column > threshold
        kept[np.flatnonzero(column == threshold)[: max_count - kept.sum()]] = True
    return to_tensor(top.T, totals.device, torch.bool)
