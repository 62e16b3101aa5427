"""L2 logistic regression for many training sets at once, with one row each.

It minimises C Σ loss + |w|²/2 by L-BFGS with an exact line search. One step for all problems is one
product with X and one with Xᵀ. Rows never mix: no problem sees another's data.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from hglib.fit.solvers.bfgs import History
from hglib.tensors import Product

# The objective is 1-strongly convex, so |gradient| bounds the distance to the true weights.
TOLERANCE = 0.01  # that distance, over |w|
ROUNDING = 1e-6  # a gradient below this share of C × |residuals| is float32's noise
MAX_STEPS = 1000


class Space(NamedTuple):
    """A parametrisation of the weights, with one row per problem."""

    size: int
    forward: Product  # weights -> scores, each by its own problem's X
    gradient: Callable[[Tensor, Tensor], Tensor]  # weights, residuals -> weights + Xᵀ residuals
    metric: Product = lambda weights: weights  # the inner product of a and b is a · metric(b)

    def dot(self, a: Tensor, b: Tensor) -> Tensor:
        return _sum_rows(a * self.metric(b))

    def norm(self, a: Tensor) -> Tensor:
        return self.dot(a, a).abs().sqrt()


class Solution(NamedTuple):
    weights: Tensor  # in the space's coordinates
    intercept: Tensor
    scores: Tensor  # (problems, records): decision values, also of records outside training
    converged: Tensor


def _sum_rows(a: Tensor) -> Tensor:
    return a.sum(dim=1, keepdim=True)


class _Loss:
    """The scores, and the loss's two derivatives at them.

    All updates are in place: with many records, allocation takes longer than the arithmetic.
    """

    def __init__(self, y: Tensor, train: Tensor) -> None:
        self.y, self.train = y, train
        self.scores, self.residuals, self.curvature, self.scratch = train.new_zeros(4, *train.shape)
        self.intercept = train.new_zeros(len(train), 1)
        self.shift_intercept((self.dot(train, y) / _sum_rows(train)).logit())

    def dot(self, a: Tensor, b: Tensor) -> Tensor:
        return _sum_rows(torch.mul(a, b, out=self.scratch))

    def center_residuals(self) -> Tensor:
        """Return the residuals at the optimal intercept, so features need no centring."""
        shift = -self.residual_sum / self.curvature_sum
        return torch.addcmul(self.residuals, self.curvature, shift, out=self.scratch)

    def shift_intercept(self, offset: Tensor) -> None:
        """Add `offset` to the intercept, and recompute the derivatives."""
        self.intercept += offset
        probability = torch.sigmoid(self.scores.add_(offset), out=self.residuals)
        torch.addcmul(probability, probability, probability, value=-1, out=self.curvature).clamp_(
            min=1e-9
        ).mul_(self.train)
        probability.sub_(self.y).mul_(self.train)
        self.residual_sum, self.curvature_sum = _sum_rows(self.residuals), _sum_rows(self.curvature)


def solve_path(
    space: Space, y: Tensor, train: Tensor, c_grid: Sequence[float], max_steps: int = MAX_STEPS
) -> Iterator[Solution]:
    """Yield the solution for each C, overwriting the previous one. The intercept is unpenalised.

    `train` has one row per problem, with 1 for its training records.
    """
    loss = _Loss(y, train)
    weights = train.new_zeros(len(train), space.size)
    gradient = space.gradient(weights, loss.center_residuals().mul_(c_grid[0]))
    history = History(weights, space.metric, record_count=len(y))
    for c, previous_c in zip(c_grid, [c_grid[0], *c_grid], strict=False):
        history.rescale_c(c / previous_c)
        gradient = weights.lerp(gradient, c / previous_c)
        active_mask = torch.ones_like(loss.intercept, dtype=torch.bool)
        for _ in range(max_steps):
            noise = ROUNDING * c * loss.residuals.norm(dim=1, keepdim=True)
            active_mask &= space.norm(gradient) > TOLERANCE * space.norm(weights) + noise
            if not active_mask.any():
                break
            direction = history.compute_direction(gradient)
            penalty = space.dot(weights, direction) / c, space.norm(direction) ** 2 / c
            weights += direction.mul_(
                _line_search(loss, space.forward(direction), *penalty, active_mask)
            )
            previous_gradient, gradient = (
                gradient,
                space.gradient(weights, loss.center_residuals().mul_(c)),
            )
            history.append(direction, torch.sub(gradient, previous_gradient, out=previous_gradient))
        yield Solution(weights, loss.intercept, loss.scores, ~active_mask[:, 0])


def _line_search(
    loss: _Loss,
    change: Tensor,
    penalty_slope: Tensor,
    penalty_curvature: Tensor,
    active_mask: Tensor,
) -> Tensor:
    """Add to the scores the best multiple of `change`, and return that step.

    It is Newton's method on the step and the intercept together, and needs no product with X.
    """
    step = torch.zeros_like(penalty_slope)
    max_abs_change = (
        torch.mul(change, loss.train, out=loss.scratch).abs_().amax(dim=1, keepdim=True)
    )
    for _ in range(30):
        mean = loss.dot(loss.curvature, change) / loss.curvature_sum
        slope = loss.dot(loss.residuals, change) + penalty_slope + step * penalty_curvature
        squared_deviation = torch.sub(change, mean, out=loss.scratch).square_()
        curvature = loss.dot(squared_deviation, loss.curvature) + penalty_curvature
        increment = ((mean * loss.residual_sum - slope) / curvature).where(
            active_mask & (curvature > 0), 0
        )
        shift = (-loss.residual_sum / loss.curvature_sum - mean * increment).where(active_mask, 0)
        # Damp large moves, over which the curvature may change; this factor is always safe.
        max_move = (increment.abs() * max_abs_change + shift.abs()).clamp(min=1e-3)
        damping = torch.where(max_move < 0.5, 1, max_move.log1p() / max_move)
        step += damping * increment
        loss.scores.addcmul_(change, damping * increment)
        loss.shift_intercept(damping * shift)
        active_mask = active_mask & (max_move > 0.2) & (increment.abs() > 0.02 * step.abs())
        if not active_mask.any():
            break
    return step
