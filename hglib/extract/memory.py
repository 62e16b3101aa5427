"""Memory estimates from a model's configuration, and the batch size that fits a GPU."""

from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
import transformers

from hglib.config.generation import GenerationConfig
from hglib.errors import HglibError
from hglib.extract import EncodedRequest, MemoryEstimate
from hglib.extract.checkpoint import Checkpoint, get_auto_class, open_checkpoint
from hglib.extract.model import Model, get_activation_dtype, load_model

USABLE_FRACTION = 0.8  # of the free memory; the rest covers fragmentation and uncounted tensors
LOGIT_COPY_COUNT = 6  # in float32, while a token is sampled and its statistics are computed

_max_batch_tokens: dict[str, float] = {}  # by settings; set after an out-of-memory error


def estimate_memory(
    settings: GenerationConfig, response_count: int, token_count: int
) -> MemoryEstimate:
    """`token_count` is the length of a prompt plus one response. Loads no weights."""
    checkpoint = open_checkpoint(settings)
    item_size = get_activation_dtype(checkpoint, settings).itemsize
    count_bytes = _make_byte_counter(checkpoint.text_config, item_size, settings, response_count)
    prompt_bytes = count_bytes(token_count, settings.max_new_tokens)
    return MemoryEstimate(_count_weight_bytes(checkpoint, settings, item_size), prompt_bytes)


def estimate_capacity(
    settings: GenerationConfig, response_count: int, new_token_count: int
) -> Callable[[int], int]:
    """Return a function from a sequence length to the number of prompts that fit the GPU.

    Each prompt has `response_count` responses, whose last `new_token_count` tokens are generated.
    """
    model, config = load_model(settings), open_checkpoint(settings).text_config
    count_bytes = _make_byte_counter(config, model.dtype.itemsize, settings, response_count)
    usable_bytes = USABLE_FRACTION * get_free_bytes(model)
    return lambda length: max(1, int(usable_bytes / count_bytes(length, new_token_count)))


def run_within_memory[Output](
    run_batch: Callable[[list[EncodedRequest]], list[Output]],
    requests: list[EncodedRequest],
    settings: GenerationConfig,
) -> list[Output]:
    """Run the batch. After an out-of-memory error, halve it and later batches of its size."""
    response_count = sum(len(each.request.get_sample_indices(settings)) for each in requests)
    token_count = response_count * max(encoded.length for encoded in requests)
    key = settings.model_dump_json()
    if len(requests) == 1 or token_count <= _max_batch_tokens.get(key, token_count):
        try:
            return run_batch(requests)
        except torch.OutOfMemoryError:
            if len(requests) == 1:
                raise HglibError(
                    f"prompt {requests[0].request.id!r} alone does not fit the GPU's memory; use "
                    'device = "all", dtype = "8bit" or "4bit", or fewer samples or depths. '
                    "Finished work is kept."
                ) from None
        _max_batch_tokens[key] = 0.75 * token_count  # the next full batch may be slightly smaller
        torch.cuda.empty_cache()
    halves = requests[: len(requests) // 2], requests[len(requests) // 2 :]
    return [output for half in halves for output in run_within_memory(run_batch, half, settings)]


def get_free_bytes(model: Model) -> int:
    """The cache is distributed like the layers, so the fullest GPU sets the limit."""
    torch.cuda.empty_cache()
    layer_counts = Counter(next(layer.parameters()).device for layer in model.layers)
    return min(
        torch.cuda.mem_get_info(device)[0] * len(model.layers) // count
        for device, count in layer_counts.items()
    )


def _make_byte_counter(
    config: Any, item_size: int, settings: GenerationConfig, response_count: int
) -> Callable[[int, int], int]:
    """Return a function from (length, generated tokens) to the working memory of one prompt."""
    width = config.hidden_size
    cache_sizes, expanded_sizes, activation_sizes = [], [], []  # per layer and token
    for layer in config.per_layer_config:  # Gemma 4's head_dim, for one, differs between layers
        head_count = getattr(layer, "num_attention_heads", 1)
        head_dim = getattr(layer, "head_dim", None) or width // head_count
        key_head_count = getattr(layer, "num_key_value_heads", None) or head_count
        cache_sizes.append(2 * head_dim * key_head_count)
        expanded_sizes.append(2 * head_dim * head_count)  # where attention repeats the key heads
        intermediate_size = int(np.max(getattr(layer, "intermediate_size", None) or 4 * width))
        activation_sizes.append(3 * intermediate_size + 4 * width)
    state_size = 2 * width * len(settings.depths)  # includes their concatenated copy
    token_bytes = (sum(cache_sizes) + max(expanded_sizes) + state_size) * item_size
    logit_bytes = LOGIT_COPY_COUNT * 4 * config.vocab_size

    def count_bytes(length: int, new_token_count: int) -> int:
        prefill_bytes = max(0, length - new_token_count) * max(activation_sizes) * item_size
        return response_count * (length * token_bytes + logit_bytes) + prefill_bytes

    return count_bytes


def _count_weight_bytes(checkpoint: Checkpoint, settings: GenerationConfig, item_size: int) -> int:
    if checkpoint.network is not None:
        return checkpoint.network.get_memory_footprint()
    auto_class = get_auto_class(checkpoint.config) or transformers.AutoModelForCausalLM
    with torch.device("meta"):
        network = auto_class.from_config(
            checkpoint.config, trust_remote_code=settings.trust_remote_code
        )
    embeddings = filter(None, (network.get_input_embeddings(), network.get_output_embeddings()))
    embedding_count = sum(weight.numel() for weight in {layer.weight for layer in embeddings})
    bits = {"8bit": 8, "4bit": 4}.get(settings.dtype) or checkpoint.quantisation_bits
    other_bytes = (network.num_parameters() - embedding_count) * (bits or 8 * item_size) // 8
    return embedding_count * item_size + other_bytes  # embeddings are never quantised
