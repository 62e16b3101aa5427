"""The attention probe, for many training sets and penalties at once.

A record's log-odds are c + Σ_h Σ_t softmax_t(q_h·x_t + b_h·t) v_h·x_t. Adam minimises the mean log
loss plus an L2 penalty. All fits share the minibatches, and each ignores the records outside its
training set, so one step for all of them is two products with the tokens. Fits never mix.
"""

import math
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import chain, count, islice
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from hglib.config.protocol import AnalysisConfig
from hglib.errors import InputError
from hglib.fit.crossfit import Fits, Learner
from hglib.fit.solvers.design import compute_inverse_std
from hglib.fit.token_sequence import TokenSequence
from hglib.progress import track_progress
from hglib.tensors import Device, to_tensor

PENALTIES = (0.1, 0.03, 0.003)  # on the weights of standardised features
LEARNING_RATE = 0.1  # over √width; it decays linearly to 0
BATCH_SIZE = 64  # records
MIN_EPOCHS, MIN_STEPS = 4, 200
CHUNK_TOKENS = 2048  # read and multiplied at once, which bounds the memory
MAX_SETS = 64  # training sets that are fitted together


class AttentionWeights(NamedTuple):
    """One fitted probe, as plain arrays. It reads x_t = token t − `center`, from t = 0."""

    center: np.ndarray  # (width,)
    queries: np.ndarray  # (heads, width)
    position_slopes: np.ndarray  # (heads,)
    values: np.ndarray  # (heads, width)
    intercept: np.ndarray  # ()


class _Chunk(NamedTuple):
    """A few whole records."""

    records: np.ndarray
    tokens: Tensor  # (tokens, width), centred
    positions: Tensor  # (tokens,)
    owners: Tensor  # (tokens,): indices into `records`
    offsets: Tensor  # (records,): each one's first token

    def reduce(self, by_token: Tensor, mode: str = "sum") -> Tensor:
        """Reduce (tokens, columns) to (records, columns)."""
        indices = torch.arange(len(by_token), device=by_token.device)
        return embedding_bag(indices, by_token, self.offsets, mode=mode)

    def expand(self, by_record: Tensor) -> Tensor:
        return by_record.index_select(0, self.owners)


class _Reader:
    """Reads chunks into one buffer, so each is valid until the next is read."""

    def __init__(self, block: TokenSequence, center: np.ndarray, device: Device) -> None:
        self.block, self.center, self.device, self.lengths = block, center, device, block.lengths
        self.buffer = np.empty((CHUNK_TOKENS + self.lengths.max(), block.width), dtype=np.float32)

    def generate_chunks(self, records: np.ndarray | None = None) -> Iterator[_Chunk]:
        records = np.arange(len(self.block)) if records is None else records
        chunk_indices = (self.lengths[records].cumsum() - 1) // CHUNK_TOKENS
        for part in np.split(records, np.flatnonzero(np.diff(chunk_indices)) + 1):
            tokens = self.block.values.read(part, self.buffer)
            tokens -= self.center
            lengths = self.lengths[part]
            owners, offsets = np.repeat(np.arange(len(part)), lengths), lengths.cumsum() - lengths
            positions = np.arange(len(owners)) - offsets[owners]
            yield _Chunk(
                part,
                *(to_tensor(array, self.device) for array in (tokens, positions)),
                *(to_tensor(array, self.device, torch.long) for array in (owners, offsets)),
            )


class _Heads(NamedTuple):
    """Every head of every fit, as one row each. The same shapes hold their gradients."""

    queries: Tensor  # (heads, width)
    slopes: Tensor  # (heads,)
    values: Tensor  # (heads, width)
    biases: Tensor  # (heads,)

    def attend(self, chunk: _Chunk) -> tuple[Tensor, Tensor, Tensor]:
        """Return the attention and the values as (tokens, heads), and their pooled products."""
        logits = (chunk.tokens @ self.queries.T).addr_(chunk.positions, self.slopes)
        logits -= chunk.expand(chunk.reduce(logits, "max"))
        attention = logits.clamp_(min=-40).exp_()  # denormal numbers would slow every product
        attention /= chunk.expand(chunk.reduce(attention))
        values = chunk.tokens @ self.values.T
        return attention, values, chunk.reduce(attention * values)


def make_attention_learner(head_count: int, config: AnalysisConfig) -> Learner:
    def fit_sets(block: TokenSequence, y: np.ndarray, train_masks: np.ndarray) -> Fits:
        fits = Fits.allocate(len(train_masks), len(PENALTIES), len(y))
        reader = _Reader(block, _compute_center(block), config.device)
        for start in range(0, len(train_masks), MAX_SETS):
            sets = slice(start, start + MAX_SETS)
            heads = _train_heads(reader, y, train_masks[sets], PENALTIES, config.seed)
            fits.scores[sets] = _score_records(reader, heads, head_count).reshape(
                -1, len(PENALTIES), len(y)
            )
            fits.constant[sets] = ~np.ptp(fits.scores[sets], axis=2).any(axis=1)
        return fits

    name = f"attention {head_count} {LEARNING_RATE} {BATCH_SIZE} {MIN_EPOCHS} {MIN_STEPS}"
    candidates = [f"penalty={penalty:g}" for penalty in PENALTIES]
    return Learner(name, candidates, lambda block, y: partial(fit_sets, block, y))


def fit_attention(
    block: TokenSequence, y: np.ndarray, penalty: float, config: AnalysisConfig
) -> AttentionWeights:
    """Fit one probe on all records."""
    reader = _Reader(block, _compute_center(block), config.device)
    heads = _train_heads(reader, y, np.ones((1, len(y)), dtype=bool), [penalty], config.seed)
    queries, slopes, values, biases = (part.cpu().numpy() for part in heads)
    return AttentionWeights(reader.center, queries, slopes, values, np.asarray(biases.sum()))


def apply_attention(weights: AttentionWeights, block: TokenSequence) -> np.ndarray:
    """Return the log-odds. This is one pass, so it runs on the CPU."""
    head_count, width = weights.queries.shape
    if block.width != width:
        raise InputError(f"the attention probe needs tokens of width {width}, not {block.width}")
    parts = weights.queries, weights.position_slopes, weights.values, np.zeros(head_count)
    heads = _Heads(*(to_tensor(part, "cpu") for part in parts))
    reader = _Reader(block, weights.center, "cpu")
    return _score_records(reader, heads, head_count)[0] + weights.intercept


def _compute_center(block: TokenSequence) -> np.ndarray:
    """The biases absorb any centre. One near the values keeps float32 from losing digits."""
    return np.median(block[:: max(1, len(block) // 32)].pool(), axis=0)


def _score_records(reader: _Reader, heads: _Heads, head_count: int) -> np.ndarray:
    """Return (fits, records) of log-odds."""
    pooled = (
        torch.cat([heads.attend(chunk)[2] for chunk in reader.generate_chunks()]) + heads.biases
    )
    return pooled.unflatten(1, (-1, head_count)).sum(dim=2).T.cpu().numpy()


def _compute_moments(reader: _Reader, train: Tensor) -> tuple[Tensor, Tensor]:
    """Return each feature's mean and inverse standard deviation over each set's tokens."""
    train = train.double()
    total = squares = train.new_zeros(())
    for chunk in reader.generate_chunks():
        masks = train[:, chunk.records]
        total = total + masks @ chunk.reduce(chunk.tokens).double()
        squares = squares + masks @ chunk.reduce(chunk.tokens.square_()).double()
    if not torch.isfinite(squares).all():
        raise InputError("the TokenSequence holds NaN, infinity, or values above 1e18")
    size = train @ to_tensor(reader.lengths[:, None], train.device, torch.float64)
    return (total / size).float(), compute_inverse_std(total, squares, size)


def generate_batches(record_count: int, seed: int) -> tuple[Iterator[np.ndarray], int]:
    """Return the minibatches of all epochs, and their number."""
    rng, batch_count = np.random.default_rng([seed, 11]), math.ceil(record_count / BATCH_SIZE)
    step_count = max(MIN_STEPS, MIN_EPOCHS * batch_count)
    epochs = (np.array_split(rng.permutation(record_count), batch_count) for _ in count())
    return islice(chain.from_iterable(epochs), step_count), step_count


def _train_heads(
    reader: _Reader, y: np.ndarray, train_masks: np.ndarray, penalties: Sequence[float], seed: int
) -> _Heads:
    """Return the heads in the order (training set, penalty, head), in the tokens' own units."""
    device, width, head_count = reader.device, reader.block.width, reader.block.heads
    train, labels = to_tensor(train_masks, device), to_tensor(y, device)

    def repeat_by_head(by_set: Tensor) -> Tensor:
        return by_set.repeat_interleave(len(penalties) * head_count, dim=0)

    mean, scale = map(repeat_by_head, _compute_moments(reader, train))
    size = train.sum(dim=1)
    position_scale = repeat_by_head(size / (train @ to_tensor(reader.lengths, device)))
    penalty = to_tensor(np.tile(np.repeat(penalties, head_count), len(train)), device)
    # With these weights a minibatch's sum estimates the mean over the training set.
    record_weights = (train * (len(y) / size[:, None])).T.contiguous()

    # Random values tell the heads apart. Zero queries start each as the mean over tokens.
    noise = np.random.default_rng([seed, 10]).standard_normal((head_count, width))
    values = to_tensor(0.01 * noise / width**0.5, device).repeat(len(train) * len(penalties), 1)
    biases = repeat_by_head((train @ labels / size).logit() / head_count)
    parameters = _Heads(torch.zeros_like(values), torch.zeros_like(biases), values, biases)

    def unstandardize() -> _Heads:
        queries, values = parameters.queries * scale, parameters.values * scale
        biases = parameters.biases - (values * mean).sum(dim=1)
        return _Heads(queries, parameters.slopes * position_scale, values, biases)

    rates = [LEARNING_RATE / width**0.5, LEARNING_RATE] * 2
    groups = [{"params": [part], "lr": rate} for part, rate in zip(parameters, rates, strict=True)]
    optimizer = torch.optim.Adam(groups, fused=True)
    batches, step_count = generate_batches(len(y), seed)
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, step_count)
    for batch in track_progress(batches, "attention steps", step_count):
        heads, gradient = unstandardize(), _Heads(*map(torch.zeros_like, parameters))
        for chunk in reader.generate_chunks(batch):
            weights = record_weights[chunk.records].repeat_interleave(len(penalties), dim=1)
            _accumulate_gradient(gradient, heads, chunk, labels, weights / len(batch))
        gradient.values.addcmul_(mean, gradient.biases[:, None], value=-1)
        parameters.queries.grad = gradient.queries * scale + penalty[:, None] * parameters.queries
        parameters.slopes.grad = gradient.slopes * position_scale + penalty * parameters.slopes
        parameters.values.grad = gradient.values * scale + penalty[:, None] * parameters.values
        parameters.biases.grad = gradient.biases
        optimizer.step()
        schedule.step()
    return unstandardize()


def _accumulate_gradient(
    gradient: _Heads, heads: _Heads, chunk: _Chunk, labels: Tensor, weights: Tensor
) -> None:
    """Add the gradient of the chunk's log loss; `weights` is (records, fits)."""
    attention, values, pooled = heads.attend(chunk)
    by_fit = (pooled + heads.biases).unflatten(1, (weights.shape[1], -1))
    residuals = (by_fit.sum(dim=2).sigmoid() - labels[chunk.records, None]) * weights
    residuals = residuals[..., None].expand_as(by_fit).flatten(1)
    value_gradient = attention.mul_(chunk.expand(residuals))
    logit_gradient = values.sub_(chunk.expand(pooled)).mul_(value_gradient)
    gradient.queries.addmm_(logit_gradient.T, chunk.tokens)
    gradient.slopes.addmv_(logit_gradient.T, chunk.positions)
    gradient.values.addmm_(value_gradient.T, chunk.tokens)
    gradient.biases.add_(residuals.sum(dim=0))
