"""The strong baseline's flexible columns: trees and random features of the output-side blocks.

A stack of linear learners cannot use interactions, so any nonlinear function of the outputs gains
over it. These columns take that gain first, and leave the added block only its own information.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.preprocessing import normalize

from hglib.config.protocol import AnalysisConfig
from hglib.fit.blocks import Block, Dense
from hglib.fit.columns import Cache, Column, fit_column
from hglib.fit.crossfit import Learner
from hglib.fit.encodings import (
    MAX_LEVELS,
    Outputs,
    is_narrow,
    join_numeric_blocks,
    summarize_tokens,
)
from hglib.fit.folds import Folds
from hglib.fit.linear import make_l2_learner
from hglib.fit.per_set import make_per_set_learner
from hglib.fit.preprocessing import standardize
from hglib.fit.solvers.trees import make_tree_fitter
from hglib.progress import track_progress
from hglib.tensors import Product, make_dense_products, make_sparse_product, to_tensor

RANDOM_FEATURE_COUNT = 512
TREES: dict[str, Any] = {"depths": [4], "trees": [40], "rate": 0.12}
TREES |= {"min_child_weight": 2, "subsample": 0.6}
# Exact splits, so that a rule such as "numbers above 1425 do not exist" is learnt sharply.
EXACT_TREES: dict[str, Any] = {"depths": [5], "trees": [20], "rate": 0.5}
EXACT_TREES |= {"min_child_weight": 0.5, "tree_method": "exact"}


def fit_flexible_columns(
    baseline: Mapping[str, Block],
    strong: Mapping[str, Block],
    folds: Folds,
    config: AnalysisConfig,
    cache: Cache,
) -> list[Column]:
    """Fit trees and random ReLU features to the labels."""
    device, l2 = config.device, make_l2_learner(config)

    def join(outputs: Outputs, train: np.ndarray) -> Dense:
        return Dense(join_numeric_blocks(outputs.blocks, train))

    def encode_narrow(outputs: Outputs, train: np.ndarray) -> Dense:
        values = join(outputs, train).values
        product = make_dense_products(to_tensor(values, device))[0]
        return _compute_random_features(product, values.shape[1], config)

    def encode_wide(block: Dense, train: np.ndarray) -> Dense:
        if sparse.issparse(block.values):
            product = make_sparse_product(sparse.csr_array(normalize(block.values)), device)
        else:
            product = make_dense_products(to_tensor(standardize(block.values, train), device))[0]
        return _compute_random_features(product, block.values.shape[1], config)

    # The names hold every setting, because they are part of the cache key.
    name = f"{RANDOM_FEATURE_COUNT} random features"
    narrow_features = l2._replace(name=f"{name}, {MAX_LEVELS}", prepare=encode_narrow)
    wide_features = l2._replace(name=f"{name} of a wide block", prepare=encode_wide)
    fit_trees = make_tree_fitter(**TREES, device=device, seed=config.seed)
    trees = make_per_set_learner(f"trees, {MAX_LEVELS}", [str(TREES)], fit_trees)
    fit_exact_trees = make_tree_fitter(**EXACT_TREES, device=device)
    exact_trees = make_per_set_learner("exact trees", [str(EXACT_TREES)], fit_exact_trees)

    jobs: list[tuple[Any, Learner]] = []
    blocks = {name: summarize_tokens(block) for name, block in {**baseline, **strong}.items()}
    for block_name, block in blocks.items():
        if isinstance(block, Dense) and not is_narrow(block):
            jobs.append((block, wide_features))
        elif isinstance(block, Dense) and block_name in strong:
            jobs.append((block, exact_trees))
    if narrow_blocks := [block for block in blocks.values() if is_narrow(block)]:
        narrow = Outputs(narrow_blocks, config)
        jobs += [(narrow, trees._replace(prepare=join)), (narrow, narrow_features)]
    return [
        fit_column(*job, folds, config, cache) for job in track_progress(jobs, "strong baseline")
    ]


def _compute_random_features(product: Product, width: int, config: AnalysisConfig) -> Dense:
    """Return random ReLU features of a matrix whose rows have about unit length."""
    rng = np.random.default_rng([config.seed, 1])
    weights = rng.standard_normal((width, RANDOM_FEATURE_COUNT), dtype=np.float32)
    # Small offsets put the kinks among the records; large ones leave most features linear.
    offsets = 0.3 * rng.standard_normal(RANDOM_FEATURE_COUNT, dtype=np.float32)
    projected = product(to_tensor(weights, config.device))
    return Dense(projected.add_(to_tensor(offsets, config.device)).relu_())
