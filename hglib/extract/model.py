"""Loads a causal language model, and finds its decoder layers."""

import gc
import inspect
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from threading import RLock, get_ident
from typing import Any

import safetensors
import torch
import transformers
from torch import Tensor, nn
lazy from peft import PeftConfig, get_peft_model

from hglib.config.generation import GenerationConfig
from hglib.errors import HglibError, InputError
from hglib.extract import ModelInfo, chat, get_layer_index
from hglib.extract.checkpoint import (
    UNLIMITED,
    Checkpoint,
    find_adapter_base,
    find_file,
    get_auto_class,
    load_pretrained,
    open_checkpoint,
)
from hglib.extract.float32_tail import convert_tail_to_float32
from hglib.extract.identity import compute_checksum, find_user_hooks
from hglib.extract.kernels import pack_weights, use_onednn

CACHE_ARGUMENTS = ("cache", "past_key_values", "cache_params")  # by version of transformers
QUANTISATIONS: dict[str, dict[str, Any]] = {
    "8bit": {"load_in_8bit": True},
    "4bit": {"load_in_4bit": True, "bnb_4bit_quant_type": "nf4"},
}
_EXPERT_COUNT_KEYS = ("num_experts", "num_local_experts", "n_routed_experts")


@dataclass(frozen=True, eq=False)
class Model:
    network: Any
    layers: nn.ModuleList
    dtype: torch.dtype  # of the activations
    device: torch.device  # of the inputs
    context_length: int
    max_packed_length: int  # tokens per row under a custom attention mask; 0 if unsupported
    checksum: str  # the same for a named model and for the user's loaded copy


model_lock = RLock()  # a worker's threads share one model and its hooks
_loaded_models: dict[tuple[Any, ...], Model] = {}  # at most one, so that it has all the memory


def resolve_device(device: str) -> str:
    """Return the device of the inputs. With "all", later layers are on the other GPUs."""
    if device == "auto":
        return "cuda" if torch.cuda.is_available() else "cpu"
    device_type = "cuda" if device == "all" else torch.device(device).type
    if not torch.get_device_module(device_type).is_available():
        raise InputError(f"device is {device!r}, and PyTorch finds no {device_type.upper()} device")
    return "cuda" if device == "all" else device


def get_native_dtype(device: str) -> str:
    """Return bfloat16 if the hardware supports it; emulated, it is slower than float32."""
    if device == "cpu":
        has_bfloat16 = torch.cpu._is_avx512_bf16_supported()
    elif device == "mps":
        has_bfloat16 = torch.backends.mps.is_macos_or_newer(14, 0)
    else:
        has_bfloat16 = torch.cuda.is_bf16_supported(including_emulation=False)
    return "bfloat16" if has_bfloat16 else "float32"


def get_activation_dtype(checkpoint: Checkpoint, settings: GenerationConfig) -> torch.dtype:
    if checkpoint.network is not None:
        return checkpoint.model.dtype
    if settings.dtype == "auto" or settings.dtype in QUANTISATIONS:
        return getattr(torch, get_native_dtype(resolve_device(settings.device)))
    return getattr(torch, settings.dtype)


def describe_model(settings: GenerationConfig) -> ModelInfo:
    checkpoint = open_checkpoint(settings, check=True)
    if conflict := _find_conflict(checkpoint, settings):
        raise InputError(f"{settings.model!r}: {conflict}")
    chat.validate_template(checkpoint.tokenizer, settings)
    if checkpoint.network is None:
        device = resolve_device(settings.device)
        dtype = get_native_dtype(device) if settings.dtype == "auto" else settings.dtype
    else:
        model = checkpoint.model
        device, dtype = str(model.device), str(model.dtype).removeprefix("torch.")
    layer_count = checkpoint.text_config.num_hidden_layers
    info: ModelInfo = {
        "revision": checkpoint.revision,
        "dtype": dtype,
        "quantisation": checkpoint.quantisation,
        "device": "all" if settings.device == "all" else device,
        "blocks": layer_count,
        "layers": [get_layer_index(depth, layer_count) for depth in settings.depths],
        "width": checkpoint.text_config.hidden_size,
    }
    if thinking := chat.resolve_thinking(checkpoint.tokenizer, settings):
        info["thinking"] = thinking
    if marks := chat.get_reasoning_marks(checkpoint.tokenizer, settings):
        info["reasoning_marks"] = marks
    return info


def _find_conflict(checkpoint: Checkpoint, settings: GenerationConfig) -> str | None:
    """Return why these settings would give wrong values or a wrong manifest with this model."""
    config, quantisation = checkpoint.text_config, checkpoint.quantisation
    if checkpoint.network is not None:
        if (settings.dtype, settings.device) != ("auto", "auto"):
            return "a loaded model runs as it is; omit dtype and device"
        if settings.float32_tail:
            return "the float32 tail (path B) would alter your loaded model; pass its name instead"
    if settings.dtype in QUANTISATIONS:
        if quantisation:
            return f"it is already quantised with {quantisation}; omit dtype"
        if any(getattr(config, key, None) for key in _EXPERT_COUNT_KEYS):
            return f"{settings.dtype} would leave a mixture's experts unquantised; omit dtype"
    if settings.float32_tail:
        if quantisation not in (None, "bitsandbytes"):
            return f"the float32 tail (path B) cannot undo {quantisation} quantisation"
        if getattr(config, "num_kv_shared_layers", 0):
            return "the float32 tail (path B) cannot use keys and values shared between layers"
    return None


def load_model(settings: GenerationConfig) -> Model:
    checkpoint = open_checkpoint(settings)
    if checkpoint.network is not None:
        return checkpoint.model
    key = (checkpoint.revision, settings.dtype, settings.device, settings.float32_tail)
    if key not in _loaded_models:
        unload_model()
        try:
            model = wrap_network(_load_network(settings).eval(), checkpoint)
        except torch.OutOfMemoryError:
            raise HglibError(
                f"{settings.model!r} does not fit the GPU's memory; "
                'use device = "all", or dtype = "8bit" or "4bit"'
            ) from None
        if settings.float32_tail:
            convert_tail_to_float32(model.network, model.layers[-1])
        if model.device.type == "cpu":
            use_onednn(model.network)
            if get_native_dtype("cpu") == "bfloat16":
                pack_weights(model.layers)
        _loaded_models[key] = model
    return _loaded_models[key]


def unload_model() -> None:
    _loaded_models.clear()
    gc.collect()
    torch.cuda.empty_cache()


def _load_network(settings: GenerationConfig, *, prefer_multimodal: bool = False) -> Any:
    checkpoint = open_checkpoint(settings)
    revision, _, base_revision = checkpoint.revision.partition("+")
    if base_name := find_adapter_base(settings.model, revision):
        path = find_file(settings.model, "adapter_model.safetensors", revision)
        with safetensors.safe_open(path, "pt") as file:
            # TRL trains on the multimodal class, whose decoder is named `language_model`.
            is_multimodal = any(".language_model." in key for key in file.offset_keys())
        base_settings = settings.replace(model=base_name, revision=base_revision)
        base_network = _load_network(base_settings, prefer_multimodal=is_multimodal)
        return _apply_adapter(base_network, settings.model, revision)

    device, quantisation = resolve_device(settings.device), QUANTISATIONS.get(settings.dtype)
    dtype = get_activation_dtype(checkpoint, settings)
    options = {
        "revision": revision,
        "trust_remote_code": settings.trust_remote_code,
        "dtype": dtype,
        "device_map": "auto" if settings.device == "all" else device,
        "use_safetensors": True,
    }
    if quantisation:
        config = transformers.BitsAndBytesConfig(**quantisation, bnb_4bit_compute_dtype=dtype)
        options["quantization_config"] = config
    if getattr(checkpoint.text_config, "attn_logit_softcapping", None):
        options["attn_implementation"] = "eager"  # SDPA does not implement soft-capping
    # A quantisation config names its excluded modules as the checkpoint's own class does.
    prefer_multimodal = prefer_multimodal or checkpoint.quantisation is not None
    auto_class = (
        get_auto_class(checkpoint.config, prefer_multimodal=prefer_multimodal)
        or transformers.AutoModelForCausalLM
    )
    # The weights keep `requires_grad`: without it, matmul copies the head once for each prompt.
    network, report = load_pretrained(
        auto_class, settings.model, output_loading_info=True, **options
    )
    text_modules = {*network.get_decoder().modules(), network.get_output_embeddings()}
    modules = dict(network.named_modules())
    for key in sorted(report["missing_keys"]):
        if modules.get(key.rpartition(".")[0]) in text_modules:
            raise InputError(
                f"{settings.model!r} lacks the weight {key!r} of {type(network).__name__}, "
                "which would be initialised randomly"
            )
    return network


def _apply_adapter(network: Any, name: str, revision: str) -> Any:
    """`PeftModel.from_pretrained` would only warn about weights that match no module."""
    try:
        config = PeftConfig.from_pretrained(name, revision=revision)
        config.inference_mode = True
        adapted = get_peft_model(network, config)
        report = adapted.load_adapter(name, "default", revision=revision)
    except torch.OutOfMemoryError:
        raise
    except (RuntimeError, ValueError) as error:
        raise InputError(f"the adapter {name!r} does not fit its base model: {error}") from None
    problems = {"match no module": report.unexpected_keys, "are missing": report.missing_keys}
    for problem, keys in problems.items():
        if keys:
            raise InputError(
                f"the adapter {name!r} does not fit {type(network).__name__}: {len(keys)} of its "
                f"weights {problem}, such as {keys[0]!r}"
            )
    return adapted.get_base_model()


def wrap_network(network: Any, checkpoint: Checkpoint) -> Model:
    layer_count = checkpoint.text_config.num_hidden_layers
    candidates = (
        module
        for module in network.get_decoder().modules()
        if isinstance(module, nn.ModuleList) and len(module) == layer_count
    )
    layers = next(candidates, None)
    accepts_cache = inspect.signature(network.forward).parameters.keys() & CACHE_ARGUMENTS
    if layers is None or not accepts_cache:
        raise InputError(
            f"{type(network).__name__} is not supported: it needs a ModuleList of {layer_count} "
            "decoder layers, and a cache argument in forward()"
        )
    if any(weight.is_meta for weight in network.parameters()):
        raise InputError("some of the model's weights are offloaded; all must be on its devices")
    embeddings = network.get_input_embeddings().weight
    lengths = checkpoint.static_rope_length, _get_max_packed_length(network)
    checksum = compute_checksum(network, checkpoint.tokenizer)
    return Model(network, layers, embeddings.dtype, embeddings.device, *lengths, checksum)


@contextmanager
def record_states(
    model: Model, layer_indices: Sequence[int], positions: slice
) -> Iterator[Callable[[Tensor], Tensor]]:
    """Yield a function from the tokens at `positions` to their (rows, tokens, layers, width).

    Each thread gets the states of its own last forward pass.
    """
    layers, outputs = [model.layers[index] for index in layer_indices], {}
    architecture = type(model.network).__name__
    width = model.network.config.get_text_config().hidden_size

    def store_output(layer: nn.Module, _: Any, output: Any) -> None:
        states = output[0] if isinstance(output, tuple) else output
        if states.ndim != 3 or states.shape[2] != width:
            raise InputError(
                f"layer {[*model.layers].index(layer)} of {architecture} returns states of shape "
                f"{tuple(states.shape)}, not (rows, tokens, {width}); hglib cannot read a model "
                "with several residual streams"
            )
        outputs[get_ident(), layer] = states[:, positions].to(model.device, copy=True)

    def get_states(tokens: Tensor) -> Tensor:
        if not layers:
            return torch.empty(*tokens.shape, 0, 0, device=model.device)
        for index, layer in zip(layer_indices, layers, strict=True):
            if (get_ident(), layer) not in outputs:
                raise InputError(
                    f"{architecture} skips its layer {index} of {len(model.layers)} on text, so "
                    "that layer has no states; choose other `depths`"
                )
        return torch.stack([outputs[get_ident(), layer] for layer in layers], dim=2)

    with ExitStack() as hooks:
        for layer in layers:
            hooks.enter_context(layer.register_forward_hook(store_output))
        yield get_states


def _get_max_packed_length(network: Any) -> int:
    """Plain attention obeys any mask. Recurrent layers, ALiBi, windows and hooks use slot order."""
    config = network.config.get_text_config()
    layer_types = set(getattr(config, "layer_types", None) or ())
    if (
        not network._supports_attention_backend
        or config._attn_implementation not in ("sdpa", "eager")
        or layer_types - {"full_attention", "sliding_attention"}
        or find_user_hooks(network)
    ):
        return 0
    return getattr(config, "sliding_window", None) or UNLIMITED
