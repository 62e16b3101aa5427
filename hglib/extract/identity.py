"""Digests that identify a network in memory by its weights and hooks."""

import inspect
from functools import partial
from typing import Any

import numpy as np
import torch

from hglib import store

CHUNK_SIZE = 1 << 20  # weights converted at once


def compute_checksum(network: Any, tokenizer: Any) -> str:
    """Identify the weights, hooks and tokenizer, on any device, in float32 or bfloat16."""
    sums = {name: _sum_bits(weight) for name, weight in network.named_parameters()}
    adapters = {
        name: module.active_adapters
        for name, module in network.named_modules()
        if getattr(module, "disable_adapters", None) is False  # an enabled layer of PEFT
    }
    vocabulary, template = tokenizer.get_vocab(), tokenizer.chat_template
    return store.compute_digest(sums, adapters, digest_hooks(network), vocabulary, template)


def _sum_bits(weight: torch.Tensor) -> int:
    """An integer sum does not depend on the order of its terms."""
    chunks = weight.data.flatten().split(CHUNK_SIZE)
    return int(sum(chunk.bfloat16().view(torch.int16).sum() for chunk in chunks))


def find_user_hooks(network: Any) -> list[tuple[str, Any]]:
    """Return the forward hooks that the user has registered, each with its module's name."""
    return [
        (name, hook)
        for name, module in network.named_modules()
        for hook in (*module._forward_pre_hooks.values(), *module._forward_hooks.values())
        if not str(getattr(hook, "__module__", None)).startswith(("transformers.", "peft."))
    ]


def digest_hooks(network: Any) -> list[tuple[str, Any]]:
    return [(name, digest_value(hook)) for name, hook in find_user_hooks(network)]


def digest_value(value: Any, max_depth: int = 4) -> Any:
    """Return nested digests of the numbers, strings and bytecode reachable from `value`."""
    if isinstance(value, torch.Tensor):
        return store.compute_digest(
            value.detach().flatten().contiguous().view(torch.uint8).cpu().numpy()
        )
    if isinstance(value, np.ndarray | np.number | str | int | float):
        return store.compute_digest(np.asarray(value).tolist())
    if isinstance(value, dict):
        children = list(value.values())
    elif isinstance(value, list | tuple):
        children = list(value)
    elif isinstance(value, partial):
        children = [value.func, value.args, value.keywords]
    elif inspect.ismethod(value):
        children = [value.__func__, value.__self__]
    elif inspect.isfunction(value):
        code, closure = value.__code__, inspect.getclosurevars(value)
        children = [code.co_code.hex(), code.co_consts, value.__defaults__, value.__kwdefaults__]
        children += [closure.nonlocals, closure.globals]
    else:
        children = [] if inspect.ismodule(value) else list(getattr(value, "__dict__", {}).values())
    return [digest_value(child, max_depth - 1) for child in children] if max_depth else None
