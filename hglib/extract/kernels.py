"""Faster kernels for linear layers and attention, with the same results up to rounding."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import torch
import transformers
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import sdpa_mask

from hglib.tensors import MIN_ONEDNN_WIDTH, dot_rows

GROUPED_ATTENTION = "hglib_grouped_sdpa"  # the name under which transformers knows it
MAX_GROUPED_QUERY_LENGTH = 16  # query tokens per row, as in a decoding step

# Excludes cuDNN, which builds a plan per shape; a growing cache has a new shape at every step.
_SDPA_BACKENDS = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]


class PackedLinear(nn.Module):
    """A linear layer stored in oneDNN's layout, which saves a conversion at each call."""

    def __init__(self, linear: nn.Linear) -> None:
        super().__init__()
        self.packed = torch.ops.mkldnn._reorder_linear_weight(linear.weight.detach())
        self.bias = linear.bias

    @property
    def weight(self) -> Tensor:
        """For the few architectures that read the weight directly."""
        return self.packed.to_dense()

    def forward(self, inputs: Tensor) -> Tensor:
        return torch.ops.mkldnn._linear_pointwise(inputs, self.packed, self.bias, "none", [], "")


class OneDnnLinear(nn.Linear):
    """A float32 linear layer on oneDNN, which on AMD processors is faster than PyTorch's MKL."""

    def forward(self, inputs: Tensor) -> Tensor:
        outputs = dot_rows(inputs, self.weight.detach())
        return outputs if self.bias is None else outputs.add_(self.bias)


def use_onednn(network: nn.Module) -> None:
    """Switch the float32 linear layers of a network on a CPU to oneDNN; no weight is copied."""
    for module in network.modules():
        if type(module) is not nn.Linear or module.weight.dtype != torch.float32:
            continue
        if min(module.weight.shape) >= MIN_ONEDNN_WIDTH:
            module.__class__ = OneDnnLinear


def pack_weights(layers: nn.ModuleList) -> None:
    """Replace the bfloat16 linear layers. Requires a CPU with bfloat16 instructions."""
    for name in [name for name, module in layers.named_modules() if type(module) is nn.Linear]:
        linear: Any = layers.get_submodule(name)
        if linear.weight.dtype == torch.bfloat16:
            layers.set_submodule(name, PackedLinear(linear))


def _compute_grouped_attention(
    module: nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    **options: Any,
) -> tuple[Tensor, None]:
    """Fold the query heads that share a key head into the query axis.

    With a mask and several query tokens, transformers copies the cache for each of those heads.
    """
    row_count, head_count, query_length, head_dim = query.shape
    group_size = head_count // key.shape[1]
    if (
        group_size == 1
        or query_length > MAX_GROUPED_QUERY_LENGTH
        or attention_mask is None
        or attention_mask.shape[1:3] != (1, query_length)
        or any(options.get(name) is not None for name in ("position_bias", "softcap"))
    ):
        return sdpa_attention_forward(module, query, key, value, attention_mask, **options)
    output = nn.functional.scaled_dot_product_attention(
        query.reshape(row_count, -1, group_size * query_length, head_dim),
        key,
        value,
        attention_mask.repeat(1, 1, group_size, 1),
        scale=options.get("scaling"),
    )
    output = output.reshape(row_count, head_count, query_length, -1)
    return output.transpose(1, 2).contiguous(), None


transformers.AttentionInterface.register(GROUPED_ATTENTION, _compute_grouped_attention)
transformers.AttentionMaskInterface.register(GROUPED_ATTENTION, sdpa_mask)


@contextmanager
def use_attention(network: Any, implementation: str) -> Iterator[None]:
    """Select a registered attention function for this network only, and restore it on exit."""
    config = network.config.get_text_config()
    original, config._attn_implementation = config._attn_implementation, implementation
    try:
        yield
    finally:
        config._attn_implementation = original


@contextmanager
def use_grouped_attention(network: Any, *, enabled: bool) -> Iterator[None]:
    is_grouped = enabled and network.config.get_text_config()._attn_implementation == "sdpa"
    attention = use_attention(network, GROUPED_ATTENTION) if is_grouped else nullcontext()
    with attention, sdpa_kernel(_SDPA_BACKENDS):
        yield
