"""The L-BFGS inverse Hessian approximation, for a batch of problems with one row each."""

import torch
from torch import Tensor
from torch.linalg import solve_triangular

from hglib.tensors import Product

MAX_PAIRS = 96
MAX_HISTORY_PER_RECORD = 8  # stored numbers; more would cost more than the products saved


class History:
    """Past steps, each paired with its change in the gradient.

    They are kept from one C to the next, so a high-curvature direction is found only once.
    At capacity each new pair replaces the last, which amounts to conjugate gradients.
    """

    def __init__(self, weights: Tensor, metric: Product, record_count: int) -> None:
        self.metric = metric
        problem_count, feature_count = weights.shape
        capacity = max(1, min(MAX_PAIRS, MAX_HISTORY_PER_RECORD * record_count // feature_count))
        self.steps, self.changes = weights.new_zeros(2, problem_count, capacity, feature_count)
        self.dots = weights.new_zeros(problem_count, capacity, capacity)  # of steps with changes
        self.scale = weights.new_ones(problem_count, 1, 1)  # the initial inverse Hessian
        # Each problem fills its own slots, so it is independent of the others' iteration counts.
        self.rows = torch.arange(problem_count, device=weights.device)
        self.slots, self.pair_count = torch.zeros_like(self.rows), 0

    def append(self, step: Tensor, change: Tensor) -> None:
        self.pair_count = int(self.slots.max()) + 1
        self.steps[self.rows, self.slots], self.changes[self.rows, self.slots] = step, change
        transformed = self.metric(change)
        dots = _batch_dot(self.steps[:, : self.pair_count], transformed)[..., 0]
        self.dots[self.rows, : self.pair_count, self.slots] = dots
        curvature = dots[self.rows, self.slots][:, None, None]
        self.scale = (curvature / _batch_dot(change[:, None], transformed)).where(
            curvature > 0, self.scale
        )
        self.slots = (self.slots + (curvature[:, 0, 0] > 0)).clamp(max=self.steps.shape[1] - 1)

    def rescale_c(self, ratio: float) -> None:
        """Adapt the pairs to `ratio` times C: a change is its step plus C times the loss's part."""
        self.steps[self.rows, self.slots] = self.changes[self.rows, self.slots] = 0
        steps, changes = self.steps[:, : self.pair_count], self.changes[:, : self.pair_count]
        changes.lerp_(steps, 1 - ratio)
        self.dots[:, : self.pair_count, : self.pair_count] = steps @ self.metric(changes).mT
        self.scale = 1 / (1 + ratio * (1 / self.scale - 1).clamp(min=0))

    def compute_direction(self, gradient: Tensor) -> Tensor:
        """Return the descent direction. Each of L-BFGS's two loops is one triangular solve."""
        steps, changes = self.steps[:, : self.pair_count], self.changes[:, : self.pair_count]
        dots = self.dots[:, : self.pair_count, : self.pair_count].clone()
        curvature = dots.diagonal(dim1=1, dim2=2)
        curvature.masked_fill_(curvature <= 0, 1)  # an empty slot
        first = solve_triangular(dots, _batch_dot(steps, self.metric(gradient)), upper=True)
        direction = torch.baddbmm(gradient[:, None], first.mT, changes, beta=-1).mul_(self.scale)
        right_side = curvature[..., None] * first + _batch_dot(
            changes, self.metric(direction[:, 0])
        )
        second = solve_triangular(dots.mT, right_side, upper=False)
        return direction.baddbmm_(second.mT, steps, alpha=-1)[:, 0]


def _batch_dot(vectors: Tensor, vector: Tensor) -> Tensor:
    return (vector[:, None] @ vectors.mT).mT
