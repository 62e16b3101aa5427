"""Resolves a model name to its files, configuration and tokenizer, without loading weights."""

import json
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

import transformers

from hglib import store
from hglib.config.generation import GenerationConfig
from hglib.errors import InputError
from hglib.extract import LOADED_MODEL_PREFIX
from hglib.extract.endings import find_terminator_ids

UNLIMITED = 1 << 30
TEKKEN_VOCAB_SIZE = 131_072  # of Mistral's own tokenizer


@dataclass(frozen=True, eq=False)
class Checkpoint:
    revision: str  # identifies the weights; an adapter's is followed by "+" and its base model's
    config: Any
    tokenizer: Any
    end_token_ids: list[int]
    model: Any = None  # the `Model`, if the user has loaded it

    @property
    def network(self) -> Any:
        return self.model and self.model.network

    @property
    def text_config(self) -> Any:
        return self.config.get_text_config()

    @cached_property
    def message_end_ids(self) -> list[int]:
        """Tokens that follow both the reasoning and the answer; not part of a response's end."""
        return find_terminator_ids(self.tokenizer)[1]

    @property
    def context_length(self) -> int:
        return getattr(self.text_config, "max_position_embeddings", None) or UNLIMITED

    @property
    def static_rope_length(self) -> int:
        """Past this length, LongRoPE rescales every position in the batch."""
        rope = getattr(self.text_config, "rope_parameters", None) or {}
        if rope.get("rope_type") == "longrope":
            return rope["original_max_position_embeddings"]
        return self.context_length

    @property
    def quantisation(self) -> str | None:
        """The method, if the weights are already quantised."""
        quantization_config = getattr(self.config, "quantization_config", None)
        if quantization_config is None:
            return None
        method = dict(quantization_config).get("quant_method", "bitsandbytes")
        return getattr(method, "value", method)

    @property
    def quantisation_bits(self) -> int | None:
        """The approximate bits per weight, if the weights are already quantised."""
        if self.quantisation is None:
            return None
        config = dict(self.config.quantization_config)
        is_4bit = config.get("load_in_4bit") or "4" in self.quantisation
        return config.get("bits") or (4 if is_4bit else 8)


registered_checkpoints: dict[str, Checkpoint] = {}  # the models that the user has loaded, by name


def load_pretrained(auto_class: Any, name: str, **options: Any) -> Any:
    """Call `auto_class.from_pretrained`, and convert its failures to `InputError`."""
    transformers.logging.disable_progress_bar()
    try:
        return auto_class.from_pretrained(name, **{"trust_remote_code": False, **options})
    except ImportError as error:
        raise InputError(f"{name!r} needs a package that is not installed: {error}") from None
    except (OSError, ValueError) as error:
        raise InputError(
            f"cannot load the model {name!r}: check its name, and log in with `hf auth login` if "
            f"it is gated. {str(error).strip().splitlines()[0]}"
        ) from None


def open_checkpoint(settings: GenerationConfig, *, check: bool = False) -> Checkpoint:
    """With `check`, a directory's revision is its files' current digest, whatever the settings."""
    name, trust_remote_code = settings.model, settings.trust_remote_code
    if name in registered_checkpoints:
        return registered_checkpoints[name]
    if name.startswith(LOADED_MODEL_PREFIX):
        raise InputError(f"{name} was a model in memory: pass it to hglib.collect again")
    pinned_revision, _, base_revision = (settings.revision or "").partition("+")
    revision = pinned_revision or None
    if Path(name).is_dir() and (check or not revision):
        revision = _compute_directory_digest(Path(name))
    if base_name := find_adapter_base(name, revision):
        base_settings = settings.replace(model=base_name, revision=base_revision or None)
        base = open_checkpoint(base_settings, check=check)
        return _open_adapter(name, revision, trust_remote_code, base)
    return _open_model(name, revision, trust_remote_code)


@lru_cache(maxsize=4)
def _open_model(name: str, revision: str | None, trust_remote_code: bool) -> Checkpoint:
    source = {"revision": revision, "trust_remote_code": trust_remote_code}
    config = load_pretrained(transformers.AutoConfig, name, **source)
    if config.is_encoder_decoder or not (trust_remote_code or get_auto_class(config)):
        raise InputError(f"{name!r} is not a causal language model")
    if find_file(name, "generation_config.json", revision):
        generation = transformers.GenerationConfig.from_pretrained(name, revision=revision)
    else:
        generation = transformers.GenerationConfig.from_model_config(config)
    tokenizer = _load_tokenizer(name, revision, trust_remote_code, config)
    end_token_ids = collect_end_token_ids(generation.eos_token_id, tokenizer)
    commit = _resolve_revision(name, "config.json", revision)
    return Checkpoint(commit, config, tokenizer, end_token_ids)


@lru_cache(maxsize=2)
def _open_adapter(
    name: str, revision: str | None, trust_remote_code: bool, base: Checkpoint
) -> Checkpoint:
    tokenizer = base.tokenizer
    if find_file(name, "tokenizer_config.json", revision):
        tokenizer = _load_tokenizer(name, revision, trust_remote_code, base.config)
    commits = f"{_resolve_revision(name, 'adapter_config.json', revision)}+{base.revision}"
    end_token_ids = collect_end_token_ids(base.end_token_ids, tokenizer)
    return Checkpoint(commits, base.config, tokenizer, end_token_ids)


def get_auto_class(config: Any, *, prefer_multimodal: bool = False) -> Any:
    """Return the auto class of a text generator; None for other models.

    A multimodal checkpoint may also have a text-only class, with other module names.
    """
    is_multimodal = type(config) in transformers.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING
    is_causal = type(config) in transformers.MODEL_FOR_CAUSAL_LM_MAPPING
    if is_multimodal and (prefer_multimodal or not is_causal):
        return transformers.AutoModelForImageTextToText
    return transformers.AutoModelForCausalLM if is_causal else None


def collect_end_token_ids(eos_token_id: int | list[int] | None, tokenizer: Any) -> list[int]:
    declared_ids = eos_token_id if isinstance(eos_token_id, list) else [eos_token_id]
    ids = [*declared_ids, tokenizer.eos_token_id, *find_terminator_ids(tokenizer)[0]]
    return sorted({token for token in ids if token is not None})


@lru_cache(maxsize=8)
def find_adapter_base(name: str, revision: str | None) -> str | None:
    """Return the name of a PEFT adapter's base model; None if `name` is not an adapter."""
    path = find_file(name, "adapter_config.json", revision)
    if path is None:
        return None
    adapter_config = json.loads(path.read_bytes())
    validate_adapter_type(adapter_config, name)
    if not find_file(name, "adapter_model.safetensors", revision):
        raise InputError(f"the adapter {name!r} has no adapter_model.safetensors")
    base_name = adapter_config.get("base_model_name_or_path")
    if not base_name or base_name == name:
        raise InputError(f"{path} names no other model as base_model_name_or_path")
    return base_name


def validate_adapter_type(adapter_config: dict[str, Any], name: str) -> None:
    if adapter_config.get("num_virtual_tokens") or adapter_config.get("alora_invocation_tokens"):
        raise InputError(
            f"the adapter {name!r} uses virtual or invocation tokens (prompt tuning, prefix tuning "
            "or aLoRA); hglib runs only adapters that change weights, such as LoRA"
        )


def find_file(name: str, file_name: str, revision: str | None) -> Path | None:
    try:
        path = transformers.utils.cached_file(name, file_name, revision=revision)
    except OSError, ValueError:
        return None
    return Path(path) if path else None


def _load_tokenizer(name: str, revision: str | None, trust_remote_code: bool, config: Any) -> Any:
    source = {"revision": revision, "trust_remote_code": trust_remote_code}
    # Mistral's own tokenizer class cannot tokenise a control token's string as plain text.
    options = {"mistral_format": False}
    text_config = config.get_text_config()
    is_mistral = text_config.model_type.startswith(("mistral", "ministral"))
    if is_mistral and text_config.vocab_size == TEKKEN_VOCAB_SIZE:
        options["fix_mistral_regex"] = True  # files from before transformers 5 have a wrong one
    tokenizer = load_pretrained(transformers.AutoTokenizer, name, **options, **source)
    if not tokenizer.chat_template:
        path = find_file(name, "chat_template.json", revision)
        tokenizer.chat_template = path and json.loads(path.read_bytes())["chat_template"]
    return tokenizer


def _resolve_revision(name: str, file_name: str, revision: str | None) -> str:
    """Return a hub model's commit. A directory's `revision` is already its digest."""
    if revision and Path(name).is_dir():
        return revision
    return Path(transformers.utils.cached_file(name, file_name, revision=revision)).parent.name


def _compute_directory_digest(directory: Path) -> str:
    digests = {}
    for path in filter(Path.is_file, directory.iterdir()):
        stat = path.stat()
        digests[path.name] = _get_file_digest(path.resolve(), stat.st_mtime_ns, stat.st_ctime_ns)
    return store.compute_digest(digests)


@lru_cache(maxsize=1024)
def _get_file_digest(path: Path, mtime_ns: int, ctime_ns: int) -> str:
    """Hashing weights takes minutes, so the digest is cached until the timestamps change."""
    return store.compute_file_digest(path)
