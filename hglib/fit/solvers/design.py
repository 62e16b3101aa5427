"""A block as one matrix that all of its fits share.

A training set's vocabulary, idf, standardisation and row norms only rescale that matrix's columns
and rows. Each scale is computed from the training set's own records alone.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import torch
from scipy import sparse
from torch import Tensor

from hglib.config.protocol import AnalysisConfig
from hglib.fit.blocks import Block, Category, Dense, Text
from hglib.fit.solvers.tfidf import Gram, TfIdf
from hglib.tensors import (
    Device,
    Product,
    make_dense_products,
    make_scatter_sum,
    make_sparse_product,
    to_tensor,
)


@dataclass(frozen=True)
class Design:
    """Every tensor has one column per training set."""

    features: Any  # center, levels or vocabularies; `build_design` encodes new records by them
    column_scale: Product  # training mask (records) -> scale (features); 0 for one that is unused
    products: Callable[[Tensor], tuple[Product, Product]]  # column scale -> X @ · and Xᵀ @ ·
    gram: Callable[[Tensor], Gram] | None = None  # from the same; only where X is very wide


def build_design(
    block: Block, config: AnalysisConfig, features: Any = None, joint_norm: bool = False
) -> Design:
    """`joint_norm` gives all n-grams unit length together only, as in format 1's detectors."""
    if isinstance(block, Dense) and sparse.issparse(block.values):
        return _build_sparse(block.values, config.device)
    if isinstance(block, Dense):
        return _build_dense(block, features, config.device)
    if isinstance(block, Text):
        return _build_text(block, config, features, joint_norm)
    assert isinstance(block, Category)
    return _build_category(block, features, config.device)


def join_designs(first: Design, second: Design, second_width: int) -> Design:
    """Concatenate two dense designs' features without copying either matrix."""

    def make_products(scale: Tensor) -> tuple[Product, Product]:
        first_forward, first_backward = first.products(scale[:-second_width])
        second_forward, second_backward = second.products(scale[-second_width:])

        def forward(weights: Tensor) -> Tensor:
            scores = first_forward(weights[:-second_width])
            return scores.add_(second_forward(weights[-second_width:]))

        return forward, lambda rows: torch.cat([first_backward(rows), second_backward(rows)])

    def compute_scale(train: Tensor) -> Tensor:
        return torch.cat([first.column_scale(train), second.column_scale(train)])

    return Design(None, compute_scale, make_products)


def compute_inverse_std(total: Tensor, squares: Tensor, size: Tensor) -> Tensor:
    """Return 1 / standard deviation from float64 sums, or 0 for a constant feature."""
    mean_square = squares / size
    variance = mean_square - (total / size) ** 2
    return variance.rsqrt().where(variance > 1e-12 * mean_square, 0).float()


def _build_dense(block: Dense, center: Any, device: Device) -> Design:
    # The intercept absorbs any centre. One near the values keeps float32 from losing digits.
    if center is None:
        center = block.compute_center()
    matrix = to_tensor(block.values - np.asarray(center, dtype=block.values.dtype), device)

    def compute_scale(train: Tensor) -> Tensor:
        total = squares = train.new_zeros((), dtype=torch.float64)
        for rows, weights in zip(matrix.split(512), train.split(512), strict=True):
            rows, weights = rows.double(), weights.T.contiguous().double()
            total, squares = total + weights @ rows, squares + weights @ rows.square_()
        return compute_inverse_std(total.T, squares.T, train.sum(dim=0)) / matrix.shape[1] ** 0.5

    products = make_dense_products(matrix)
    return Design(center, compute_scale, lambda _: products)


def _build_sparse(matrix: sparse.csr_array, device: Device) -> Design:
    """As `_build_dense`, without centring, which would destroy the sparsity."""
    by_feature = matrix.T.tocsr()
    in_float64 = by_feature.astype(float)

    def compute_scale(train: Tensor) -> Tensor:
        weights = train.cpu().numpy()
        total, squares = (
            to_tensor(part @ weights, device, torch.float64)
            for part in (in_float64, in_float64.power(2))
        )
        return compute_inverse_std(total, squares, train.sum(dim=0)) / matrix.shape[1] ** 0.5

    products = make_sparse_product(matrix, device), make_sparse_product(by_feature, device)
    return Design(None, compute_scale, lambda _: products)


def _build_category(block: Category, levels: Any, device: Device) -> Design:
    levels = sorted(set(block.values)) if levels is None else levels
    codes = pd.Index(levels).get_indexer(block.values)
    rows = np.flatnonzero(codes >= 0)
    scatter = make_scatter_sum(rows, codes[rows], (len(block), len(levels)), device)
    gather = make_scatter_sum(codes[rows], rows, (len(levels), len(block)), device)

    def compute_scale(train: Tensor) -> Tensor:
        counts = gather(train).double()
        return (
            compute_inverse_std(counts, counts, train.sum(dim=0)) / (counts > 0).sum(dim=0).sqrt()
        )

    return Design(levels, compute_scale, lambda _: (scatter, gather))


def _build_text(block: Text, config: AnalysisConfig, vocabularies: Any, joint_norm: bool) -> Design:
    tf_idf = TfIdf(block, config, vocabularies, joint_norm)
    is_wide = sum(tf_idf.sizes) > 2 * len(block)
    return Design(
        tf_idf.names,
        tf_idf.compute_idf,
        tf_idf.make_products,
        tf_idf.make_gram if is_wide else None,
    )
