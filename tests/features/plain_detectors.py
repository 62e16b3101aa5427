"""The detectors' definitions in plain loops, on a forward pass with `output_attentions`."""

import math

import numpy as np
import torch


@torch.no_grad()
def run_forward(network, record):
    """Return the attention as (layers, heads, T, T), and `hidden_states` as (L + 1, T, width)."""
    ids = torch.tensor([[*record.prompt_token_ids, *record.response_token_ids]])
    output = network(ids, output_attentions=True, output_hidden_states=True, use_cache=False)
    attentions = [weights for weights in output.attentions if weights is not None]
    return torch.cat(attentions).double().numpy(), torch.cat(output.hidden_states).double().numpy()


def compute_lookback(attention, prompt_length, positions):
    ratios = []
    for t in positions:
        context = attention[:, :, t, :prompt_length].mean(axis=-1)
        generated = attention[:, :, t, prompt_length : t + 1].mean(axis=-1)
        ratios.append(context / (context + generated))
    return np.mean(ratios, axis=0).ravel()


def compute_attention_score(attention, positions):
    return sum(np.log(np.diag(head)[positions]).mean() for head in attention[len(attention) // 2])


def compute_laplacian_eigenvalues(attention, positions, count=10):
    features = []
    for head in attention.reshape(-1, *attention.shape[2:]):
        values = sorted(head[:, i].sum() / (len(head) - i) - head[i, i] for i in positions)[::-1]
        features += (values + values[-1:] * count)[:count]
    return features


def compute_rauq(attention, positions, probabilities, alpha=0.2):
    scores, layer_count = [], len(attention)
    for layer in attention[layer_count // 3 : math.ceil(layer_count / 3 * 2) + 1]:
        head = max(layer, key=lambda weights: sum(weights[t, t - 1] for t in positions[1:]))
        confidences = [probabilities[0]]
        for t, probability in zip(positions[1:], probabilities[1:], strict=True):
            confidences.append(alpha * probability + (1 - alpha) * head[t, t - 1] * confidences[-1])
        scores.append(1 - np.log(confidences).mean())
    return max(scores)


def compute_eigenscore(states):
    states, (sample_count, width) = np.array(states), np.shape(states)
    centering = np.eye(width) - 1 / width
    covariance = states @ centering @ states.T + 0.001 * np.eye(sample_count)
    return np.linalg.slogdet(covariance)[1] / sample_count
