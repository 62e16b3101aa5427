"""The protocol's learner: L2 logistic regression on a block, or on other learners' scores."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from hglib.config.protocol import AnalysisConfig
from hglib.fit.blocks import Block, Dense
from hglib.fit.crossfit import Fits, FitSets, Learner
from hglib.fit.preprocessing import clip_outliers
from hglib.fit.solvers.design import Design, build_design, compute_inverse_std, join_designs
from hglib.fit.solvers.logistic import MAX_STEPS, Space, solve_path
from hglib.fit.solvers.tfidf import Gram
from hglib.tensors import Device, to_tensor
from hglib.threads import map_on_threads, torch_threads

BATCH_SIZE = 32  # training sets that are solved together


def make_l2_learner(
    config: AnalysisConfig,
    c_grid: Sequence[float] | None = None,
    max_steps: int = MAX_STEPS,
    joined: Dense | None = None,
) -> Learner:
    """`max_steps` limits the iterations for each C. `joined` is appended to a dense block."""
    grid = sorted(c_grid or config.c_grid)

    def load(block: Block, y: np.ndarray) -> FitSets:
        design = _build_joined_design(block, joined, config)
        return partial(_fit_sets, design, y, grid, max_steps, config.device)

    name = f"l2 {config.min_df} {config.max_features}"
    name += f" in {max_steps} steps" if max_steps != MAX_STEPS else ""
    name += f" with {joined.digest}" if joined else ""
    return Learner(name, [f"C={c:g}" for c in grid], load)


def _build_joined_design(block: Block, joined: Dense | None, config: AnalysisConfig) -> Design:
    design = build_design(block, config)
    if joined is None:
        return design
    return join_designs(design, build_design(joined, config), joined.values.shape[1])


def _fit_sets(
    design: Design,
    y: np.ndarray,
    c_grid: Sequence[float],
    max_steps: int,
    device: Device,
    train_masks: np.ndarray,
) -> Fits:
    fits = Fits.allocate(len(train_masks), len(c_grid), len(y))

    def solve_batch(indices: np.ndarray) -> None:
        scale = design.column_scale(to_tensor(train_masks[indices].T, device))
        fits.constant[indices] = (scale.amax(dim=0) == 0).cpu().numpy()
        if design.gram:
            space = _make_dual_space(design.gram(scale))
        else:
            space = _make_primal_space(design, scale)
        train = to_tensor(train_masks[indices], device)
        path = solve_path(space, to_tensor(y, device), train, c_grid, max_steps)
        for candidate, solution in enumerate(path):
            fits.scores[indices, candidate] = solution.scores.cpu().numpy()
            fits.converged[indices, candidate] = solution.converged.cpu().numpy()

    # Sets of similar size need similar numbers of iterations, so few wait for the slowest.
    order = np.argsort(train_masks.sum(axis=1), kind="stable")
    batches = np.split(order, range(BATCH_SIZE, len(order), BATCH_SIZE))
    map_on_threads(solve_batch, batches, len(batches), "batches of fits")
    return fits


def _make_primal_space(design: Design, scale: Tensor) -> Space:
    """Represent weights by one coefficient for each scaled feature."""
    forward, backward = design.products(scale)

    def compute_scores(weights: Tensor) -> Tensor:
        return _transpose(forward(_transpose(weights).mul_(scale)))

    def compute_gradient(weights: Tensor, residuals: Tensor) -> Tensor:
        return _transpose(backward(_transpose(residuals)).mul_(scale)).add_(weights)

    return Space(len(scale), compute_scores, compute_gradient)


def _make_dual_space(gram: Gram) -> Space:
    """Represent weights as a combination of X's rows: the coefficients, then the rows' scores.

    That is far smaller than a weight for each n-gram, and coefficients · scores is the inner
    product.
    """
    row_count = int(gram.row_indices.max()) + 1

    def compute_gradient(weights: Tensor, residuals: Tensor) -> Tensor:
        # Sum before multiplying: adding the stored scores would accumulate rounding, and diverge.
        coefficients = gram.gather(_transpose(residuals)).add_(_transpose(weights[:, :row_count]))
        return _transpose(torch.cat([coefficients, gram.product(coefficients)]))

    return Space(
        size=2 * row_count,
        forward=lambda weights: weights[:, row_count:].index_select(1, gram.row_indices),
        gradient=compute_gradient,
        metric=lambda weights: weights.roll(row_count, dims=-1).div_(2),
    )


def _transpose(matrix: Tensor) -> Tensor:
    """Return a contiguous transpose; arithmetic on a transposed view is many times slower."""
    return matrix.T.clone(memory_format=torch.contiguous_format)


class Linear(NamedTuple):
    """One fitted learner, as plain data."""

    features: Any  # see `Design.features`
    scale: np.ndarray
    weights: np.ndarray
    intercept: float
    joint_norm: bool = False
    clip_radius: float | None = None  # for `clip_outliers`; None leaves rows as they are


def fit_linear(
    block: Block, y: np.ndarray, c: float, config: AnalysisConfig, clip: bool = False
) -> Linear:
    """Fit on all records. `clip` treats outliers as `cross_fit` does, also when scoring."""
    center = radius = None
    if clip and isinstance(block, Dense):
        center = block.compute_center()
        block, _, radius = clip_outliers(block, center)
    model = _fit_design(build_design(block, config, center), y, [c], MAX_STEPS, config.device)
    return model._replace(clip_radius=radius)


def fit_linear_path(
    block: Dense,
    y: np.ndarray,
    config: AnalysisConfig,
    c_path: Sequence[float],
    max_steps: int,
    joined: Dense | None,
) -> Linear:
    """Fit the last C as `make_l2_learner` does. The model reads `block` and `joined` as one."""
    design = _build_joined_design(block, joined, config)
    center = np.concatenate([part.compute_center() for part in (block, joined) if part])
    return _fit_design(design, y, c_path, max_steps, config.device)._replace(features=center)


def _fit_design(
    design: Design, y: np.ndarray, c_path: Sequence[float], max_steps: int, device: Device
) -> Linear:
    train = to_tensor([[1] * len(y)], device)
    scale = design.column_scale(train.T)
    space = _make_primal_space(design, scale)
    *_, solution = solve_path(space, to_tensor(y, device), train, c_path, max_steps)
    weights, intercept = (scale * solution.weights.T).cpu().numpy(), float(solution.intercept)
    return Linear(design.features, scale.cpu().numpy(), weights, intercept)


def apply_linear(model: Linear, block: Block) -> np.ndarray:
    """Return the decision values. This is one product, so it runs on the CPU."""
    if model.clip_radius is not None and isinstance(block, Dense):
        block = clip_outliers(block, model.features, model.clip_radius)[0]
    design = build_design(block, AnalysisConfig(device="cpu"), model.features, model.joint_norm)
    forward, _ = design.products(to_tensor(model.scale, "cpu"))
    return forward(to_tensor(model.weights, "cpu"))[:, 0].numpy() + model.intercept


@torch_threads(1)
def fit_meta_learner(
    columns: np.ndarray, y: np.ndarray, train_masks: np.ndarray, config: AnalysisConfig
) -> np.ndarray:
    """Fit on each fold's standardised (columns, records), and return (folds, records) of scores."""
    values = to_tensor(columns, config.device, torch.float64)
    train = to_tensor(train_masks, config.device)[:, None]
    size = train.sum(dim=2, keepdim=True)
    total, squares = ((power * train).sum(dim=2, keepdim=True) for power in (values, values**2))
    rows = (values - total / size).float() * compute_inverse_std(total, squares, size)

    space = Space(
        size=rows.shape[1],
        forward=lambda weights: (weights[:, None] @ rows)[:, 0],
        gradient=lambda weights, residuals: weights + (residuals[:, None] @ rows.mT)[:, 0],
    )
    solution = next(solve_path(space, to_tensor(y, config.device), train[:, 0], [config.meta_c]))
    return solution.scores.cpu().numpy()
