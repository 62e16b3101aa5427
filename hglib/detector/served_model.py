"""The language model that a scorer holds, which must be its detector's own."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from hglib.config.arm import ArmConfig
from hglib.detector.signatures import Signature, check_signature
from hglib.errors import InputError
from hglib.executor.passes import get_backend, is_simulated
from hglib.extract import LOADED_MODEL_PREFIX, ModelInfo
from hglib.runs.origin import describe_arm
lazy from hglib.extract import backend, loaded
lazy from hglib.extract.checkpoint import Checkpoint, open_checkpoint
lazy from hglib.extract.model import load_model, unload_model


class ServedModel(NamedTuple):
    info: ModelInfo
    use: Callable[[], AbstractContextManager[str]]  # yields the name under which it runs


def open_named_model(arm: ArmConfig, expected: Signature) -> ServedModel:
    if arm.model.startswith(LOADED_MODEL_PREFIX):
        raise InputError(f"the detector was fitted on a model in memory, {arm.model}; pass `model`")
    info = get_backend(arm.generation).describe_model(arm.generation)
    actual = {"model": Path(arm.model).name, "revision": info["revision"]}
    actual["quantisation"] = describe_arm(arm, replayed=True)["quantisation"]
    if is_simulated(arm.model):
        check_signature(expected, actual, "the model")
        return ServedModel(info, lambda: nullcontext(arm.model))
    # hglib's cache holds only one model, so the scorer keeps a reference of its own.
    settings = arm.generation.replace(revision=info["revision"], dtype=info["dtype"])
    model = load_model(settings)
    check_signature(expected, {**actual, "checksum": model.checksum}, "the model")
    backend.check_model(settings)
    checkpoint = replace(open_checkpoint(settings), model=model)
    return ServedModel(info, partial(loaded.use_checkpoint, checkpoint))


def open_loaded_model(
    arm: ArmConfig, expected: Signature, network: Any, tokenizer: Any
) -> ServedModel:
    checkpoint = loaded.open_loaded_checkpoint(network, tokenizer)
    if not _is_detector_model(arm, expected, checkpoint):
        raise InputError(
            f"the loaded model is not what the detector was fitted on, {expected['model']}: its "
            "weights, adapters, hooks, vocabulary or chat template differ"
        )
    with loaded.use_checkpoint(checkpoint) as name:
        settings = arm.generation.replace(model=name, revision=None, dtype="auto")
        info = backend.describe_model(settings)
        backend.check_model(settings)
    return ServedModel(info, partial(loaded.use_checkpoint, checkpoint))


def _is_detector_model(arm: ArmConfig, expected: Signature, checkpoint: Checkpoint) -> bool:
    if "checksum" in expected:
        return expected["checksum"] == checkpoint.model.checksum
    # A run of format 1 or 2 stores no checksum.
    if arm.model.startswith(LOADED_MODEL_PREFIX) or is_simulated(arm.model):
        return expected["revision"] == checkpoint.revision
    checksum = load_model(arm.generation.replace(device="cpu")).checksum
    unload_model()
    return checksum == checkpoint.model.checksum
