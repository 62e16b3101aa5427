"""Low-dimensional summaries of a dense block. They use every record, and no label."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from hglib.config.protocol import AnalysisConfig
from hglib.fit.blocks import Dense
from hglib.fit.solvers.design import build_design
from hglib.tensors import dot_rows, to_tensor

OVERSAMPLING = 16  # further random directions, which make the leading components accurate


class Projection(NamedTuple):
    """An affine map that gives new rows the coordinates that the fitted rows got."""

    center: np.ndarray  # (width,)
    matrix: np.ndarray  # (width, coordinates)
    offset: np.ndarray  # (coordinates,)

    def apply(self, values: np.ndarray) -> np.ndarray:
        return (values - self.center) @ self.matrix + self.offset

    def truncate(self, count: int) -> Projection:
        return Projection(self.center, self.matrix[:, :count], self.offset[:count])


class Components(NamedTuple):
    """A standardised block's leading principal components."""

    scores: np.ndarray  # (records, components), each with unit variance
    singular_values: np.ndarray
    projection: Projection


class _Standardized:
    """Products with a block's standardised matrix X, which is never materialised."""

    def __init__(self, block: Dense, config: AnalysisConfig) -> None:
        design = build_design(block, config)
        self.center = design.features
        self.scale = design.column_scale(to_tensor(np.ones((len(block), 1)), config.device))
        self._forward, self._backward = design.products(self.scale)

    def multiply(self, columns: Tensor) -> tuple[Tensor, Tensor]:
        """Return X @ `columns`, and the mean that centring removed from it."""
        product = self._forward(columns * self.scale)
        mean = product.mean(dim=0)
        return product - mean, mean

    def multiply_transposed(self, centered_columns: Tensor) -> Tensor:
        return self._backward(centered_columns) * self.scale

    def make_projection(self, columns: Tensor, mean: Tensor) -> Projection:
        return Projection(self.center, (columns * self.scale).cpu().numpy(), -mean.cpu().numpy())


def project_randomly(
    block: Dense, width: int, config: AnalysisConfig
) -> tuple[np.ndarray, Projection]:
    """Multiply the standardised rows, of about unit length, by `width` Gaussian directions."""
    matrix, directions = _Standardized(block, config), _draw_directions(block, width, config)
    projected, mean = matrix.multiply(directions)
    return projected.cpu().numpy(), matrix.make_projection(directions, mean)


def compute_components(block: Dense, max_count: int, config: AnalysisConfig) -> Components:
    matrix = _Standardized(block, config)
    directions = _draw_directions(block, min(max_count + OVERSAMPLING, *block.values.shape), config)
    for _ in range(2):  # subspace iterations
        directions = torch.linalg.qr(matrix.multiply_transposed(matrix.multiply(directions)[0])).Q
    projected, mean = matrix.multiply(directions)
    vectors, singular_values, rotation = torch.linalg.svd(projected, full_matrices=False)
    count = min(max_count, int((singular_values > 1e-4 * singular_values[0]).sum()))
    scores = vectors[:, :count] * len(block) ** 0.5
    to_scores = rotation[:count].T * (len(block) ** 0.5 / singular_values[:count])
    projection = matrix.make_projection(directions @ to_scores, mean @ to_scores)
    return Components(scores.cpu().numpy(), singular_values[:count].cpu().numpy(), projection)


def compute_excess_loadings(
    block: Dense, components: Components, config: AnalysisConfig
) -> np.ndarray:
    """Return (width, components): how far each exceeds the variance of the last; not if sparse."""
    centered = to_tensor(block.values - components.projection.center, config.device)
    excess = 1 - components.singular_values[-1] / components.singular_values
    loadings = dot_rows(centered.T, to_tensor(components.scores, config.device).T)
    return loadings.cpu().numpy() * (excess / len(block))


def _draw_directions(block: Dense, count: int, config: AnalysisConfig) -> Tensor:
    rng = np.random.default_rng([config.seed, 8])
    return to_tensor(rng.standard_normal((block.values.shape[1], count), "f4"), config.device)
