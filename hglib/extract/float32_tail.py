"""Path B: a model's last layer, norm and head in float32, whatever the precision of the rest."""

from typing import Any

import torch
from torch import nn
lazy from transformers.integrations.bitsandbytes import dequantize_bnb_weight


def convert_tail_to_float32(network: Any, last_layer: nn.Module) -> None:
    """Give `last_layer`, and every module called after it, float32 weights and inputs."""
    # This precedes any forward pass, which on a CPU repacks 4-bit weights.
    for name, module in list(last_layer.named_modules()):
        if type(module).__module__.startswith("bitsandbytes"):
            last_layer.set_submodule(name, _dequantize_linear(module))
    called: list[nn.Module] = []
    hooks = [
        module.register_forward_pre_hook(lambda module, _: called.append(module))
        for module in network.modules()
    ]
    with torch.autocast(network.device.type, torch.bfloat16):  # the dtypes are still mixed
        network(torch.zeros(1, 1, dtype=torch.long, device=network.device))
    for hook in hooks:
        hook.remove()
    for module in set(called[called.index(last_layer) :]):
        for name, weight in list(module.named_parameters(recurse=False)):
            # A new parameter, so that an embedding tied to the head keeps its dtype.
            setattr(module, name, nn.Parameter(weight.float()))
        module.register_forward_pre_hook(
            lambda _, args, kwargs: (_cast_to_float32(args), _cast_to_float32(kwargs)),
            with_kwargs=True,
        )


def _dequantize_linear(quantized: Any) -> nn.Linear:
    weight = dequantize_bnb_weight(quantized.weight, getattr(quantized, "state", None))
    linear = nn.Linear(quantized.in_features, quantized.out_features, bias=False, device="meta")
    linear.weight = nn.Parameter(weight.float())
    if quantized.bias is not None:
        linear.bias = nn.Parameter(quantized.bias.float())
    return linear


def _cast_to_float32(value: Any) -> Any:
    if isinstance(value, tuple):
        return tuple(map(_cast_to_float32, value))
    if type(value) is dict:
        return {key: _cast_to_float32(item) for key, item in value.items()}
    return value.float() if torch.is_tensor(value) and value.is_floating_point() else value
