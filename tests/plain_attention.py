"""The attention probe in plain PyTorch, one fit at a time, and answers with one marked token."""

import numpy as np
import torch
from torch.nn.utils.rnn import pad_sequence

import hglib as hg
from hglib.fit.solvers import attention


def pad_tokens(block):
    """Return (records, tokens, width), and the mask of the real tokens."""
    tokens = pad_sequence([torch.from_numpy(array) for array in block.values], batch_first=True)
    return tokens, torch.arange(tokens.shape[1]) < torch.from_numpy(block.lengths)[:, None]


def standardize_tokens(tokens, mask, train):
    """Return the tokens standardised on the training records, and the positions."""
    std, mean = torch.std_mean(tokens[mask & torch.from_numpy(train)[:, None]], 0, correction=0)
    return (tokens - mean).div_(std), torch.arange(mask.shape[1]) / mask[train].sum(1).mean(
        dtype=torch.float32
    )


def fit_plain_attention(x, positions, mask, y, train, penalty, head_count=1, seed=0):
    """Return every record's log-odds. The minibatches and the initial values are hglib's."""
    width, labels = x.shape[2], torch.from_numpy(y).float()
    noise = np.random.default_rng([seed, 10]).standard_normal((head_count, width))
    values = torch.tensor(0.01 * noise / width**0.5, dtype=torch.float32, requires_grad=True)
    queries = torch.zeros(head_count, width, requires_grad=True)
    slopes = torch.zeros(head_count, requires_grad=True)
    biases = (labels[train].mean().logit() / head_count).repeat(head_count).requires_grad_()

    def compute_log_odds(rows):
        logits, token_values = (x[rows] @ torch.cat([queries, values]).T).chunk(2, dim=2)
        logits = logits + positions[:, None] * slopes
        weights = logits.masked_fill(~mask[rows, :, None], -torch.inf).softmax(dim=1)
        return (weights * (token_values + biases)).sum(dim=(1, 2))

    groups = [
        {"params": [queries, values], "lr": attention.LEARNING_RATE / width**0.5},
        {"params": [slopes]},
        {"params": [biases], "weight_decay": 0},
    ]
    optimizer = torch.optim.Adam(groups, attention.LEARNING_RATE, weight_decay=penalty)
    batches, step_count = attention.generate_batches(len(y), seed)
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, step_count)
    for batch in batches:
        rows = torch.from_numpy(batch[train[batch]])
        loss = torch.nn.functional.binary_cross_entropy_with_logits(
            compute_log_odds(rows), labels[rows], reduction="sum"
        )
        optimizer.zero_grad()
        (loss / (len(batch) * train.mean())).backward()
        optimizer.step()
        schedule.step()
    with torch.no_grad():
        return compute_log_odds(slice(None)).numpy()


def simulate_answers(kind, seed=0, record_count=1200, width=32, mean_length=100):
    """Return the arguments of `conditional_gain` for answers in which one token is marked.

    The marked token's state holds: with "signal", what no output shows; with "repeat", its own
    log-probability, which predicts the error; with "noise", nothing, and it is not marked.
    """
    rng = np.random.default_rng([seed, 25])
    y = rng.random(record_count) < 0.3
    marker, direction = np.linalg.qr(rng.normal(size=(width, 2))).Q.T
    states, statistics = [], []
    for is_error in y:
        length = rng.integers(mean_length // 5, 9 * mean_length // 5 + 1)
        x, marked = rng.standard_normal((length, width), "f4"), rng.integers(length)
        logprobs = -rng.exponential(0.5, length)
        logprobs[marked] = -abs(3.5 + 1.2 * is_error + rng.normal())
        if kind == "signal":
            x[marked] += 6 * marker + 3 * (is_error - 0.5) * direction
        elif kind == "repeat":
            x[marked] += 6 * marker + 3 * (logprobs[marked] + 4) * direction
        states.append(x)
        statistics.append(np.column_stack([logprobs, rng.exponential(0.5, length) - logprobs / 4]))
    return {
        "y": y,
        "baseline": {"mean logprob": hg.Dense([rows[:, 0].mean() for rows in statistics])},
        "added": hg.TokenSequence(states),
        "strong": {"token statistics": hg.TokenSequence(statistics)},
    }
