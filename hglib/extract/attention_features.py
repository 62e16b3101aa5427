"""Reductions of every head's attention, recorded during a forward pass.

The architecture's own eager attention function computes the weights, so its masks, windows,
soft-capping and sinks apply. It gets a few query rows at a time, which are reduced and freed.
"""

import importlib
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

import torch
import transformers
from torch import Tensor, nn
from transformers.masking_utils import eager_mask

from hglib.config.generation import GenerationConfig
from hglib.errors import InputError
from hglib.extract import AttentionSummary, traces
from hglib.extract.checkpoint import open_checkpoint
from hglib.extract.model import Model

SUMMARIZED_ATTENTION = "hglib_summarized_eager"  # the name under which transformers knows it
CPU_WEIGHT_COUNT, GPU_WEIGHT_COUNT = 1 << 19, 1 << 26  # attention weights in memory at once
MIN_QUERY_COUNT = 64  # fewer rows would make the matrix products slow

# Any other tensor argument, such as a sparse attention's indices, may depend on the query row.
_ROW_INDEPENDENT_OPTIONS = {"position_ids", "s_aux"}


@dataclass
class _Recorder:
    eager_attention: Any
    segment_mask: Tensor  # (rows, 1, tokens, 2): whether a token is in the prompt, or the response
    layers: list[Tensor] = field(default_factory=list)  # each (rows, summary fields, heads, tokens)


_recorder: ContextVar[_Recorder] = ContextVar("recorder")


def check_attention(settings: GenerationConfig) -> None:
    _find_eager_attention(open_checkpoint(settings).text_config)


def _find_eager_attention(config: Any) -> Any:
    if any(key.startswith(("index_", "indexer_")) for key in config.to_dict()):
        raise InputError(f"the architecture {config.model_type!r} has indexed sparse attention")
    module_name = type(config).__module__.replace(".configuration_", ".modeling_")
    try:
        return importlib.import_module(module_name).eager_attention_forward
    except ImportError, AttributeError:
        raise InputError(
            f"the architecture {config.model_type!r} has no attention layer that uses "
            "transformers' attention interface"
        ) from None


def summarize_attention(
    model: Model, run_forward: Callable[[], Any], tokens: Tensor, prompt_lengths: Sequence[int]
) -> list[AttentionSummary]:
    """Call `run_forward` on the right-padded `tokens`, and return each row's summary.

    The model's attention implementation must be `SUMMARIZED_ATTENTION`.
    """
    config, is_token = model.network.config.get_text_config(), tokens != traces.NO_TOKEN
    is_prompt = torch.arange(tokens.shape[1]) < torch.tensor(prompt_lengths)[:, None]
    is_prompt = is_prompt.to(tokens.device)
    segment_mask = torch.stack([is_prompt, is_token & ~is_prompt], dim=-1)[:, None].float()
    recorder = _Recorder(_find_eager_attention(config), segment_mask)
    with _recorder.set(recorder):
        run_forward()
    if len({layer.shape for layer in recorder.layers}) != 1:
        raise InputError(
            f"the architecture {config.model_type!r} gives no attention features: they need "
            "attention layers with equal head counts"
        )
    summaries, lengths = torch.stack(recorder.layers, dim=2).cpu().numpy(), is_token.sum(dim=1)
    return [
        AttentionSummary(*summary[..., :length])
        for summary, length in zip(summaries, lengths.tolist(), strict=True)
    ]


def _compute_summarized_attention(
    module: nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor,
    **options: Any,
) -> tuple[Tensor, None]:
    row_count, head_count, length, _ = query.shape
    tensor_options = {name for name, option in options.items() if isinstance(option, Tensor)}
    if key.shape[2] != length or tensor_options - _ROW_INDEPENDENT_OPTIONS:
        raise InputError(
            f"{type(module).__name__} gives no attention features: it has {key.shape[2]} keys for "
            f"{length} tokens, and the tensor arguments {sorted(tensor_options)}"
        )
    recorder = _recorder.get()
    segment_mask = recorder.segment_mask.to(query.device)
    is_token = segment_mask.sum(dim=-1)[:, :, None]
    summary = torch.zeros(row_count, 5, head_count, length, device=query.device)
    to_self, to_previous, to_prompt, to_response, received = summary.unbind(dim=1)
    weight_count = CPU_WEIGHT_COUNT if query.is_cpu else GPU_WEIGHT_COUNT
    query_count = max(MIN_QUERY_COUNT, weight_count // (row_count * head_count * length))
    outputs = []
    for start in range(0, length, query_count):
        end = min(start + query_count, length)  # later keys are masked, so they are omitted
        rows, mask = slice(start, end), attention_mask[:, :, start:end, :end]
        output, weights = recorder.eager_attention(
            module, query[:, :, rows], key[:, :, :end], value[:, :, :end], mask, **options
        )
        outputs.append(output)
        weights = weights.float()
        to_self[..., rows] = weights.diagonal(start, 2, 3)
        to_previous[..., max(start, 1) : end] = weights.diagonal(start - 1, 2, 3)
        segment_sums = weights @ segment_mask[:, :, :end]
        to_prompt[..., rows], to_response[..., rows] = segment_sums.unbind(dim=3)
        received[..., :end] += (is_token[..., rows] @ weights)[:, :, 0]
    recorder.layers.append(summary.to(recorder.segment_mask.device))
    return torch.cat(outputs, dim=1), None


transformers.AttentionInterface.register(SUMMARIZED_ATTENTION, _compute_summarized_attention)
transformers.AttentionMaskInterface.register(SUMMARIZED_ATTENTION, eager_mask)
