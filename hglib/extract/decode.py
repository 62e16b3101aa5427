"""The decoding loop: it samples or replays tokens, and records their statistics and states.

A GPU idles while the host reads from it. So the host tracks the responses itself, and reads only
each step's tokens; all other values stay on the device until the batch has finished.
"""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from hglib.config.generation import GenerationConfig
from hglib.errors import HglibError
from hglib.extract import traces
from hglib.extract.batch import Batch
from hglib.extract.traces import NO_TOKEN, Trace

# (next-token logits, the response index of each of their rows, step) -> (responses, steps) ids
TokenSelector = Callable[[Tensor, np.ndarray, int], np.ndarray]


def decode_batch(
    batch: Batch, select_tokens: TokenSelector, watched_ids: list[list[int]]
) -> list[Trace]:
    """Extend every response until it ends. A token's state is the one at its own position."""
    response_count, device = len(batch.logits), batch.device
    response_indices, logits = np.arange(response_count), batch.logits
    padded_watched_ids = traces.pad_token_ids(watched_ids).to(device)
    owners: list[np.ndarray] = []  # the response index of each traced token
    chunks: list[Trace] = []
    step = 0
    while True:
        selected = select_tokens(logits, response_indices, step)
        active_rows = (selected[:, 0] != NO_TOKEN).reshape(-1, batch.lane_count).any(axis=1)
        if not active_rows.any() and chunks:
            break
        if 0 < active_rows.sum() <= 0.9 * len(active_rows):  # dropping rows copies the cache
            batch.select_rows(copy_to_device(np.flatnonzero(active_rows), device))
            kept = np.flatnonzero(active_rows.repeat(batch.lane_count))
            selected, response_indices = selected[kept], response_indices[kept]
            logits = logits[copy_to_device(kept, device)]

        tokens = copy_to_device(selected.clip(min=0), device)
        next_logits, states = batch.append_tokens(tokens)
        predictions = torch.cat([logits[:, None], next_logits[:, :-1]], dim=1)
        coordinates = np.argwhere(selected != NO_TOKEN)
        for chunk in copy_to_device(coordinates, device).split(traces.get_chunk_size(logits)):
            index = chunk.unbind(dim=1)
            chunks.append(
                traces.compute_trace(
                    tokens[index], predictions[index], padded_watched_ids, states[index]
                )
            )
        owners.append(response_indices[coordinates[:, 0]])
        logits, step = next_logits[:, -1], step + tokens.shape[1]

    token_owners = np.concatenate(owners)
    order = copy_to_device(token_owners.argsort(stable=True), device)
    trace = traces.concatenate_traces(chunks)
    chunks.clear()
    lengths = np.bincount(token_owners, minlength=response_count).tolist()
    return traces.split_trace(Trace(*(column[order] for column in trace)), lengths)


def copy_to_device(values: np.ndarray, device: torch.device) -> Tensor:
    """Copy without synchronising with a CUDA device. On MPS that is unsafe for a temporary."""
    return torch.from_numpy(values).to(device, non_blocking=device.type == "cuda")


def make_replayer(responses: Sequence[Sequence[int]], max_step_count: int) -> TokenSelector:
    """Select the tokens of `responses`, in as many steps at once as MAX_LOGIT_COUNT allows."""
    tokens = traces.pad_token_ids(responses, extra_width=1).numpy()

    def select_tokens(logits: Tensor, response_indices: np.ndarray, step: int) -> np.ndarray:
        limits = (traces.MAX_LOGIT_COUNT // logits.numel(), tokens.shape[1] - 1 - step)
        return tokens[response_indices, step : step + max(1, min(max_step_count, *limits))]

    return select_tokens


def make_sampler(
    generators: Sequence[np.random.Generator | None],
    settings: GenerationConfig,
    end_token_ids: list[int],
    stop_checkers: Sequence[Callable[[int], bool]],
) -> TokenSelector:
    """Sample each response from its own generator, whatever its batch; None decodes greedily."""
    is_sampled = np.array([generator is not None for generator in generators])
    end_tokens = np.array(end_token_ids)
    last_tokens = np.zeros(len(generators), dtype=np.int64)

    def select_tokens(logits: Tensor, response_indices: np.ndarray, step: int) -> np.ndarray:
        if step >= settings.max_new_tokens:
            return np.full((len(response_indices), 1), NO_TOKEN)
        if step and stop_checkers:  # overlaps with the device's forward pass on those tokens
            for index in np.flatnonzero(last_tokens != NO_TOKEN).tolist():
                if stop_checkers[index](int(last_tokens[index])):
                    last_tokens[index] = NO_TOKEN
        is_active = last_tokens[response_indices] != NO_TOKEN
        max_logits, greedy_tokens = logits.max(dim=1)
        tokens = greedy_tokens.masked_fill(~max_logits.isfinite(), NO_TOKEN).cpu().numpy()
        if (tokens[is_active] == NO_TOKEN).any():
            raise HglibError(traces.NOT_FINITE_MESSAGE)
        if len(rows := np.flatnonzero(is_active & is_sampled[response_indices])):
            scaled = logits[copy_to_device(rows, logits.device)].float().div_(settings.temperature)
            row_generators = [*filter(None, (generators[i] for i in response_indices[rows]))]
            tokens[rows] = sample_nucleus(scaled.softmax(dim=1), settings.top_p, row_generators)
        continues = is_active & ~np.isin(tokens, end_tokens)
        last_tokens[response_indices] = np.where(continues, tokens, NO_TOKEN)
        return last_tokens[response_indices, None]

    return select_tokens


def sample_nucleus(
    probs: Tensor, top_p: float, generators: Sequence[np.random.Generator]
) -> np.ndarray:
    """Top-p sampling by rejection, which needs no sort: redraw tokens outside the nucleus."""
    tokens, rows = np.empty(len(probs), dtype=np.int64), np.arange(len(probs))
    while len(rows):
        cumulative = probs.cumsum(dim=1)
        uniform = np.array([[1 - generators[row].random()] for row in rows.tolist()], np.float32)
        thresholds = copy_to_device(uniform, probs.device) * cumulative[:, -1:]
        drawn = torch.searchsorted(cumulative, thresholds)
        is_rejected = torch.where(probs > probs.gather(1, drawn), probs, 0).sum(dim=1) >= top_p
        tokens[rows] = drawn[:, 0].masked_fill(is_rejected, NO_TOKEN).cpu().numpy()
        rejected = np.flatnonzero(tokens[rows] == NO_TOKEN)
        rows, probs = rows[rejected], probs[copy_to_device(rejected, probs.device)]
    return tokens
