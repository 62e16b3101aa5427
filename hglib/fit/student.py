"""The student: a regression of a probe's scores on the outputs alone.

A model may have computed its risk of error from what it outputs. A probe then reads that risk from
the states, while the baseline must learn it from noisy labels, and loses. The probe's scores are a
far easier target than the labels, and their student needs no states for a new record.
"""

import numpy as np
import torch
import xgboost
from scipy import sparse
from torch import Tensor

from hglib import store
from hglib.config.protocol import AnalysisConfig
from hglib.fit.columns import FIT_VERSION, Cache, Column
from hglib.fit.crossfit import SelectedFits
from hglib.fit.encodings import LEADING_COMPONENTS, Outputs, join_numeric_blocks
from hglib.tensors import dot_rows, to_tensor
from hglib.threads import map_on_threads

MAX_RAW_WIDTH = 256  # a wider block enters by its principal components only
RIDGE_PRODUCTS, RIDGE_TOKENS = 128, 256  # the ridge's features of each kind
INITIAL_PENALTY = 100.0
# Each kind of feature is multiplied by its factor, which weakens the initial penalty on it.
CONSTANT_FACTOR, NUMBER_FACTOR, WIDE_FACTOR, PRODUCT_FACTOR, TOKEN_FACTOR = 30, 3, 1, 0.5, 2
TREE_COUNT, TREE_TERMS, TREE_TOKENS = 25, 10, 16
TREE_PARAMETERS = {"max_depth": 3, "eta": 0.5, "min_child_weight": 4, "max_bin": 128, "nthread": 1}


def fit_student(outputs: Outputs, probe: Column, config: AnalysisConfig, cache: Cache) -> Column:
    """Fit a student to each of the probe's fits, on that fit's training records."""
    inputs = (FIT_VERSION, outputs.digest, probe.folds.digest, config.seed, probe.fits)
    key = store.compute_digest("student with wide blocks", *inputs)
    selected = cache.get(key)
    if selected is None:
        selected = SelectedFits.from_single_candidate(_fit_folds(outputs, probe, config))
        cache.put(key, selected, "student")
    return Column.from_fits(selected, ["student"], probe.folds)


def _fit_folds(outputs: Outputs, probe: Column, config: AnalysisConfig) -> np.ndarray:
    folds, all_records = list(probe.folds), np.ones(len(probe.folds.y), dtype=bool)
    raw_blocks = [block for block in outputs.wide if block.values.shape[1] <= MAX_RAW_WIDTH]
    raw = to_tensor(join_numeric_blocks(raw_blocks, all_records, unit_rows=False), config.device)
    minor_components = [
        to_tensor(components[:, LEADING_COMPONENTS:], config.device)
        for block, components in zip(outputs.wide, outputs.components, strict=True)
        if block not in raw_blocks
    ]
    token_counts = outputs.token_counts

    def fit_fold(index: int) -> np.ndarray:
        fold = folds[index]
        numbers = to_tensor(outputs.join_numbers(fold.train), config.device)
        tokens = to_tensor(_select_tokens(token_counts, fold.train), config.device)
        constant = numbers.new_full((len(numbers), 1), CONSTANT_FACTOR)
        wide = WIDE_FACTOR * torch.cat([raw, *minor_components], dim=1)
        linear = torch.cat([constant, NUMBER_FACTOR * numbers, wide, TOKEN_FACTOR * tokens], dim=1)
        factors = torch.cat([numbers, raw], dim=1)
        tree_inputs = torch.cat([numbers, tokens[:, :TREE_TOKENS]], dim=1)
        scores = np.zeros_like(probe.fits[index])
        for row, part, target in zip(scores, fold.walk(1), probe.fits[index], strict=True):
            mean, std = target[part.train].mean(), target[part.train].std()
            row[:] = mean
            if std > 0:
                train = to_tensor(part.train, config.device, torch.bool)
                standardized = to_tensor((target - mean) / std, config.device)[train]
                products = PRODUCT_FACTOR * _select_products(factors, standardized, train)
                features = torch.cat([linear, products], dim=1)
                row += std * _regress(features, tree_inputs, standardized, train)
        return scores

    return np.array(map_on_threads(fit_fold, range(len(folds)), len(folds), "students"))


def _select_tokens(counts: sparse.csr_array, train: np.ndarray) -> np.ndarray:
    """Return the counts of the tokens that occur in closest to half of the training records."""
    frequency = np.bincount(counts[train].indices, minlength=counts.shape[1])
    best = np.argsort(-frequency * (train.sum() - frequency), kind="stable")[:RIDGE_TOKENS]
    return counts[:, best].toarray()


def _select_products(factors: Tensor, target: Tensor, train: Tensor) -> Tensor:
    """Return the pairwise products that correlate most with what a linear fit leaves."""
    left, right = torch.triu_indices(factors.shape[1], factors.shape[1], device=factors.device)
    if len(left) > RIDGE_PRODUCTS:
        x = factors[train].T.contiguous()
        system = dot_rows(x, x) + 10 * torch.eye(len(x), device=x.device)
        residuals = target - torch.linalg.solve(system, x @ target) @ x
        covariances = dot_rows(x * (residuals - residuals.mean()), x)
        strength = covariances.square() / dot_rows(x.square(), x.square()).clamp(min=1e-6)
        best = strength[left, right].topk(RIDGE_PRODUCTS).indices
        left, right = left[best], right[best]
    return factors[:, left] * factors[:, right]


def _regress(features: Tensor, tree_inputs: Tensor, target: Tensor, train: Tensor) -> np.ndarray:
    """Fit a ridge, trees on its residuals, and the ridge again; predict for every record."""
    x = features[train].T.contiguous()
    gram = dot_rows(x, x).double()
    initial_system = torch.linalg.lu_factor(gram + INITIAL_PENALTY * torch.eye(len(x)).to(gram))

    def solve_ridge(values: Tensor) -> Tensor:
        """Solve twice. The second solve penalises a feature more if its first weight was small."""
        moments = (x @ values).double()
        initial = torch.linalg.lu_solve(*initial_system, moments[:, None])[:, 0]
        noise = (initial.float() @ x - values).square().mean().clamp(min=1e-4)
        penalties = torch.diag(2 * noise / (initial**2 + 1e-6))
        return torch.linalg.solve(gram + penalties, moments).float()

    weights = solve_ridge(target)
    # Trees are poor at finding interactions, so they also get the ridge's largest terms.
    terms = (weights.abs() * x.std(dim=1)).argsort(descending=True)[:TREE_TERMS]
    inputs = torch.cat([tree_inputs, features[:, terms]], dim=1)
    residuals = target - weights @ x
    examples = xgboost.DMatrix(inputs[train].cpu().numpy(), residuals.cpu().numpy(), nthread=1)
    trees = xgboost.train(TREE_PARAMETERS, examples, TREE_COUNT)
    nonlinear = to_tensor(trees.inplace_predict(inputs.cpu().numpy()), features.device)
    return (nonlinear + features @ solve_ridge(target - nonlinear[train])).cpu().numpy()
