"""The MLP readout."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import torch

from hglib.fit.per_set import MAX_LOG_ODDS, FitSet
from hglib.fit.preprocessing import standardize
from hglib.tensors import Device, dot_rows, to_tensor

LAYER_SIZES = (256, 128, 64, 1)


def make_mlp_fitter(
    epochs: Sequence[float], penalties: Sequence[float], seed: int, device: Device
) -> FitSet:
    """scikit-learn's MLPClassifier in torch. Penalties are batched; `epochs` are checkpoints."""

    def fit_set(
        values: np.ndarray, y: np.ndarray, train: np.ndarray
    ) -> tuple[np.ndarray, list[bool]]:
        generator = torch.Generator().manual_seed(seed)
        x = to_tensor(standardize(values, train), device)
        target, penalty = to_tensor(y, device), to_tensor(penalties, device)

        def init_glorot(rows: int, fan_in: int, fan_out: int) -> torch.Tensor:
            limit = (6 / (fan_in + fan_out)) ** 0.5
            initial = limit * (torch.rand(rows, fan_out, generator=generator) * 2 - 1)
            return initial.repeat(len(penalties), 1, 1).to(x.device)

        # The first layer dominates the cost, so its gradient is computed manually as one product.
        first_weights = init_glorot(x.shape[1], x.shape[1], LAYER_SIZES[0]).mT.contiguous()
        first_bias = init_glorot(1, x.shape[1], LAYER_SIZES[0]).requires_grad_()
        layers = [
            (init_glorot(a, a, b).requires_grad_(), init_glorot(1, a, b).requires_grad_())
            for a, b in pairwise(LAYER_SIZES)
        ]
        all_weights = [first_weights, *(weights for weights, _ in layers)]

        def forward(projected: torch.Tensor) -> torch.Tensor:
            hidden = projected.unflatten(1, (len(penalties), -1)).transpose(0, 1) + first_bias
            for weights, bias in layers:
                hidden = torch.baddbmm(bias, hidden.relu(), weights)
            return hidden[..., 0]

        biases = [first_bias, *(bias for _, bias in layers)]
        optimiser = torch.optim.Adam([*all_weights, *biases], fused=True)
        rows, losses, scores, converged = torch.from_numpy(np.flatnonzero(train)), [], [], []
        for epoch in range(1, int(max(epochs)) + 1):
            losses.append(torch.zeros_like(penalty))
            for batch in rows[torch.randperm(len(rows), generator=generator)].split(200):
                inputs = x[batch]
                projected = dot_rows(inputs, first_weights.flatten(0, 1)).requires_grad_()
                logits = forward(projected)
                loss = (torch.nn.functional.softplus(logits) - target[batch] * logits).sum(dim=1)
                optimiser.zero_grad()
                (loss.sum() / len(batch)).backward()
                assert projected.grad is not None
                first_weights.grad = dot_rows(projected.grad.T, inputs.T).view_as(first_weights)
                for weights in all_weights:  # the penalty's gradient, without its graph
                    assert weights.grad is not None
                    weights.grad.addcmul_(weights.detach(), penalty[:, None, None] / len(batch))
                optimiser.step()
                losses[-1] += loss.detach() / len(rows)
            if epoch in epochs:
                with torch.no_grad():
                    logits = forward(dot_rows(x, first_weights.flatten(0, 1)))
                scores.append(logits.clamp(-MAX_LOG_ODDS, MAX_LOG_ODDS).cpu().numpy())
                # Converged if the last ten epochs improved the best loss by less than 1e-4.
                best = torch.stack(losses).cummin(dim=0).values
                converged += ((best[max(0, epoch - 11)] - best[-1] < 1e-4) & (epoch > 10)).tolist()
        return np.concatenate(scores), converged

    return fit_set
