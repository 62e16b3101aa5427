"""Auxiliary models that read the output text: a sentence encoder and an NLI classifier."""

from collections.abc import Callable, Sequence
from itertools import batched
from typing import Any

import numpy as np
import torch
import transformers

from hglib.errors import InputError
from hglib.extract.checkpoint import load_pretrained
from hglib.extract.model import resolve_device
from hglib.progress import track_progress

BATCH_SIZE = 32


def check_encoder(name: str, *, entailment: bool = False) -> None:
    """Reject an unknown model, or one of the wrong kind, without loading its weights."""
    config = load_pretrained(transformers.AutoConfig, name)
    if entailment:
        _find_entailment_index(config, name)


def embed_texts(name: str, texts: Sequence[str], device: str) -> np.ndarray:
    """Return mean-pooled embeddings of unit length, as sentence-transformers does."""

    def pool_states(output: Any, mask: torch.Tensor, config: Any) -> torch.Tensor:
        return torch.nn.functional.normalize((output.last_hidden_state * mask[..., None]).sum(1))

    return _run_encoder(transformers.AutoModel, name, list(zip(texts)), device, pool_states)


def predict_entailment(name: str, pairs: Sequence[tuple[str, str]], device: str) -> np.ndarray:
    """Return whether each pair's first text entails its second."""

    def is_entailed(output: Any, mask: torch.Tensor, config: Any) -> torch.Tensor:
        return output.logits.argmax(dim=1) == _find_entailment_index(config, name)

    model_class = transformers.AutoModelForSequenceClassification
    return _run_encoder(model_class, name, pairs, device, is_entailed)


def _find_entailment_index(config: Any, name: str) -> int:
    for index, label in config.id2label.items():
        if label.lower().startswith("entail"):
            return int(index)
    raise InputError(f"{name!r} is not an NLI model: its labels are {[*config.id2label.values()]}")


@torch.inference_mode()
def _run_encoder(
    model_class: Any,
    name: str,
    inputs: Sequence[tuple[str, ...]],
    device: str,
    reduce_output: Callable[..., torch.Tensor],
) -> np.ndarray:
    """Run each distinct input once, in batches of similar length."""
    if not inputs:
        return np.empty(0)
    tokenizer = load_pretrained(transformers.AutoTokenizer, name, truncation_side="left")
    options = {"device_map": resolve_device(device), "dtype": torch.float32}
    model = load_pretrained(model_class, name, use_safetensors=True, **options).eval()
    max_length = min(tokenizer.model_max_length, model.config.max_position_embeddings)
    distinct_inputs = sorted(set(inputs), key=lambda texts: (sum(map(len, texts)), texts))
    outputs: dict[tuple[str, ...], np.ndarray] = {}
    for batch in track_progress(list(batched(distinct_inputs, BATCH_SIZE, strict=False)), name):
        encoded = tokenizer(
            *map(list, zip(*batch, strict=True)),
            padding=True,
            truncation=True,
            max_length=max_length,
            split_special_tokens=True,
            return_tensors="pt",
        ).to(model.device)
        values = reduce_output(model(**encoded), encoded["attention_mask"], model.config)
        outputs.update(zip(batch, values.cpu().numpy(), strict=True))
    return np.array([outputs[texts] for texts in inputs])
