"""A batch of prompts, each prefilled once, and the key-value cache of their responses.

A cache row holds one prompt and `lane_count` of its responses, interleaved. The attention mask
separates the lanes, so the prompt's keys and values are stored and read once for all of them.
With one lane per row this is ordinary decoding, which every architecture supports.
"""

import copy
import inspect
from collections.abc import Sequence
from itertools import takewhile

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from transformers.cache_utils import DynamicCache, DynamicLayer

from hglib.extract.kv_cache import PreallocatedCacheLayer
from hglib.extract.model import CACHE_ARGUMENTS, Model, record_states

PADDING, PROMPT = -2, -1  # owners of cache slots; a response's slots hold its lane index
MAX_LANE_COUNT = 16
MAX_LANE_LENGTH = 64  # longer responses get a row each, so that each can be dropped when it ends
RESERVED_STEP_COUNT = 48  # decoding steps per cache allocation
CPU_CHUNK_TOKENS, GPU_CHUNK_TOKENS = 512, 16384  # per forward pass; on a CPU, more is no faster


def split_into_chunks(lengths: Sequence[int], device: torch.device) -> list[slice]:
    """Group consecutive sequences into forward passes. Sorted `lengths` minimise the padding."""
    max_tokens = CPU_CHUNK_TOKENS if device.type == "cpu" else GPU_CHUNK_TOKENS
    chunks, start = [], 0
    for end in range(1, len(lengths)):
        if (end + 1 - start) * max(lengths[start : end + 1]) > max_tokens:
            chunks.append(slice(start, end))
            start = end
    return [*chunks, slice(start, len(lengths))]


def count_shared_tokens(prompts: list[list[int]]) -> int:
    """Return the length of the prompts' common prefix, excluding any prompt's last token."""
    columns = zip(*(prompt[:-1] for prompt in prompts), strict=False)
    return len([*takewhile(lambda ids: len(set(ids)) == 1, columns)])


class Batch:
    """Prefills the prompts. `logits` then predicts the first token of each response."""

    def __init__(
        self,
        model: Model,
        prompts: list[list[int]],
        responses_per_prompt: int,
        max_response_length: int,
        layer_indices: Sequence[int],
    ) -> None:
        self.model, self.device, self.layer_indices = model, model.device, layer_indices
        self.forward_parameters = inspect.signature(model.network.forward).parameters
        packed_length = max(map(len, prompts)) + responses_per_prompt * max_response_length
        can_pack = packed_length <= model.max_packed_length
        is_short = max_response_length <= MAX_LANE_LENGTH and responses_per_prompt <= MAX_LANE_COUNT
        self.lane_count = responses_per_prompt if can_pack and is_short else 1
        self.cache = DynamicCache(config=model.network.config)
        self.cache.layers = [
            PreallocatedCacheLayer() if type(layer) is DynamicLayer else layer
            for layer in self.cache.layers
        ]
        is_attention = [isinstance(layer, DynamicLayer) for layer in self.cache.layers]
        self.has_attention = any(is_attention)
        # Some recurrent layers reset their state when they get several tokens in one call.
        self.max_step_count = max_response_length if all(is_attention) else 1
        self.slot_owners = torch.empty(1, 0, dtype=torch.long, device=self.device)
        self.next_positions = torch.zeros(1, 1, dtype=torch.long, device=self.device)

        # A common prefix, such as a system message, is computed once for the whole batch.
        shared_count = count_shared_tokens(prompts) if can_pack else 0
        if shared_count:
            self._prefill([prompts[0][:shared_count]])
        suffixes = [prompt[shared_count:] for prompt in prompts]
        preallocated = [
            layer for layer in self.cache.layers if isinstance(layer, PreallocatedCacheLayer)
        ]
        reserved_step_count = min(max_response_length, RESERVED_STEP_COUNT)
        for layer in preallocated:
            layer.reserved_token_count = self.lane_count * reserved_step_count
        chunks = split_into_chunks([len(suffix) for suffix in suffixes], self.device)
        if len(chunks) > 1 and can_pack and len(preallocated) == len(self.cache.layers):
            logits, self.prompt_states = self._prefill_chunks([suffixes[chunk] for chunk in chunks])
        else:
            logits, self.prompt_states = self._prefill(suffixes)
        if responses_per_prompt > self.lane_count:
            rows = torch.arange(len(prompts), device=self.device)
            self.select_rows(rows.repeat_interleave(responses_per_prompt))
        self.logits = logits.repeat_interleave(responses_per_prompt, dim=0)

    def select_rows(self, rows: Tensor) -> None:
        """Keep only these cache rows; a repeated index copies its row."""
        self.cache.reorder_cache(rows)
        self.slot_owners, self.next_positions = self.slot_owners[rows], self.next_positions[rows]

    def append_tokens(self, tokens: Tensor) -> tuple[Tensor, Tensor]:
        """Append (responses, steps) tokens; return their logits and states."""
        row_count, step_count = len(self.slot_owners), tokens.shape[1]
        lanes = torch.arange(self.lane_count, device=self.device).repeat_interleave(step_count)
        offsets = torch.arange(step_count, device=self.device).repeat(self.lane_count)
        positions = self.next_positions + offsets
        self.next_positions = self.next_positions + step_count
        owners = lanes.expand(row_count, -1)
        logits, states = self._forward(tokens.reshape(row_count, -1), owners, positions)
        return logits.reshape(*tokens.shape, -1), states.view(*tokens.shape, *states.shape[2:])

    def _prefill_chunks(self, chunks: list[list[list[int]]]) -> tuple[Tensor, Tensor]:
        """Like `_prefill`, with one forward pass per chunk; their caches are then concatenated."""
        parts, outputs = [], []
        for prompts in chunks:
            part = copy.copy(self)
            part.cache = copy.deepcopy(self.cache)
            for layer in part.cache.layers:
                layer.reserved_token_count = 0  # only the concatenated cache grows
            outputs.append(part._prefill(prompts))
            parts.append(part)
        for layer in self.cache.layers:
            layer.concatenate([part.cache.layers.pop(0) for part in parts])
        owners = [row for part in parts for row in part.slot_owners]
        self.slot_owners = pad_sequence(owners, batch_first=True, padding_value=PADDING)
        self.next_positions = torch.cat([part.next_positions for part in parts])
        logits, states = zip(*outputs, strict=True)
        return torch.cat(logits), torch.cat(states)

    def _prefill(self, prompts: list[list[int]]) -> tuple[Tensor, Tensor]:
        """Give each prompt a cache row; return the logits and states at their last tokens."""
        self.select_rows(torch.zeros(len(prompts), dtype=torch.long, device=self.device))
        width = max(map(len, prompts))
        padded_prompts = [[-1] * (width - len(prompt)) + prompt for prompt in prompts]
        tokens = torch.tensor(padded_prompts, device=self.device)
        is_token = tokens >= 0  # not by pad_token_id, which may occur inside a prompt
        positions = self.next_positions + is_token.cumsum(dim=1) - 1
        self.next_positions = positions[:, -1:] + 1
        owners = torch.where(is_token, PROMPT, PADDING)
        logits, states = self._forward(tokens.clamp(min=0), owners, positions, last_count=1)
        return logits[:, -1], states[:, -1]

    def _forward(
        self, tokens: Tensor, owners: Tensor, positions: Tensor, last_count: int = 0
    ) -> tuple[Tensor, Tensor]:
        """Return the logits and states of the last `last_count` tokens, or of all if it is 0."""
        self.slot_owners = torch.cat([self.slot_owners, owners], dim=1)
        accepted = self.forward_parameters
        optional_arguments = {
            # The positions of padding and of finished lanes may be out of range.
            "position_ids": positions.clamp(0, self.model.context_length - 1),
            "logits_to_keep": last_count,
            next(name for name in CACHE_ARGUMENTS if name in accepted): self.cache,
        }
        with record_states(self.model, self.layer_indices, slice(-last_count, None)) as get_states:
            logits = self.model.network(
                input_ids=tokens,
                attention_mask=self._build_mask(owners),
                use_cache=True,
                **{name: value for name, value in optional_arguments.items() if name in accepted},
            ).logits
        return logits.to(self.device), get_states(tokens[:, -last_count:])

    def _build_mask(self, query_owners: Tensor) -> Tensor:
        if not self.has_attention:
            return (query_owners != PADDING).long()  # a recurrent model masks only its input
        if self.lane_count == 1:
            return (self.slot_owners != PADDING).long()
        slots = torch.arange(self.slot_owners.shape[1], device=self.device)
        key_owners = self.slot_owners[:, None, :]
        is_causal = slots <= slots[-query_owners.shape[1] :, None]
        is_visible = ((key_owners == PROMPT) | (key_owners == query_owners[:, :, None])) & is_causal
        dtype = self.model.dtype
        return torch.where(is_visible, 0.0, torch.finfo(dtype).min).to(dtype)[:, None]
