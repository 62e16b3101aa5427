"""Registration of a model that the user has loaded, with its hooks and adapters."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
import transformers

from hglib import store
from hglib.errors import InputError
from hglib.extract import LOADED_MODEL_PREFIX, tokens
from hglib.extract.batch import Batch
from hglib.extract.checkpoint import (
    Checkpoint,
    collect_end_token_ids,
    registered_checkpoints,
    validate_adapter_type,
)
from hglib.extract.identity import digest_hooks, digest_value
from hglib.extract.model import Model, wrap_network

FINGERPRINT_PROMPT = "Which of these is the capital of France: Paris, or Rome?"


@contextmanager
def register_model(network: Any, tokenizer: Any) -> Iterator[str]:
    """Yield a name that refers to `network` inside this context."""
    with use_checkpoint(open_loaded_checkpoint(network, tokenizer)) as name:
        yield name


def open_loaded_checkpoint(network: Any, tokenizer: Any) -> Checkpoint:
    """Validate `network`, and compute its revision, which reads all its weights."""
    if hasattr(network, "get_base_model"):  # a PEFT wrapper; its adapters are inside the model
        for name, adapter_config in network.peft_config.items():
            validate_adapter_type(vars(adapter_config), name)
        network = network.get_base_model()
    if not isinstance(network, transformers.GenerationMixin) or network.config.is_encoder_decoder:
        raise InputError(
            "model must be a name, a directory or a causal language model of transformers, "
            f"not a {type(network).__name__}"
        )
    if not hasattr(tokenizer, "backend_tokenizer"):
        raise InputError("a loaded model needs its tokenizer, from AutoTokenizer, as tokenizer=")
    end_token_ids = collect_end_token_ids(network.generation_config.eos_token_id, tokenizer)
    checkpoint = Checkpoint("", network.config, tokenizer, end_token_ids)
    model = wrap_network(network, checkpoint)
    with _use_eval_mode(network):
        revision = _compute_fingerprint(model, tokenizer, end_token_ids)
    return replace(checkpoint, revision=revision, model=model)


@contextmanager
def use_checkpoint(checkpoint: Checkpoint) -> Iterator[str]:
    """Yield a name that refers to `checkpoint.model` inside this context."""
    network = checkpoint.network
    name = LOADED_MODEL_PREFIX + (Path(network.name_or_path).name or type(network).__name__)
    previous = registered_checkpoints.get(name)
    registered_checkpoints[name] = checkpoint
    try:
        with _use_eval_mode(network):
            yield name
    finally:
        registered_checkpoints.pop(name, None)
        if previous:
            registered_checkpoints[name] = previous


@contextmanager
def _use_eval_mode(network: Any) -> Iterator[None]:
    training_modules = [module for module in network.modules() if module.training]
    if training_modules:
        network.eval()
    try:
        yield
    finally:
        for module in training_modules:
            module.training = True


@torch.inference_mode()
def _compute_fingerprint(model: Model, tokenizer: Any, end_token_ids: list[int]) -> str:
    """Digest the weights, the hooks, and one prompt's logits, which also reveal monkey patches."""
    weights = {name: digest_value(weight) for name, weight in model.network.state_dict().items()}
    hooks = digest_hooks(model.network)
    prompt = tokens.encode_text(tokenizer, FINGERPRINT_PROMPT)
    batch = Batch(model, [prompt], 1, 1, [])
    next_logits, _ = batch.append_tokens(torch.tensor([prompt[:1]], device=model.device))
    logits = [digest_value(batch.logits), digest_value(next_logits)]
    return store.compute_digest(weights, hooks, logits, tokenizer.get_vocab(), end_token_ids)
