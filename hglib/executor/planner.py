"""Planning a pass: which stored shards stay, and which shards are still to build.

The manifest fixes each shard's prompts before any runs, so the numbers do not depend on
interruptions or on the number of workers.
"""

import importlib.metadata
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Literal, NamedTuple, Self

from hglib import store
from hglib.config.generation import GenerationConfig
from hglib.errors import CorruptFileError, HglibError
from hglib.executor import batching, reuse, shards
from hglib.executor.manifest import FILE_NAME, GenerationSpec, Manifest, find_manifest
from hglib.executor.passes import ModelPass, get_backend
from hglib.executor.reuse import RequestedResponse, ReuseById, StoredResponse
from hglib.extract import LOADED_MODEL_PREFIX, ModelInfo

LIBRARIES = ("hglib", "torch", "transformers", "tokenizers", "bitsandbytes", "numpy")
# Prompts may be added and removed. A change in one of these settings is another experiment.
EXPERIMENT_SETTINGS = (
    "float32_tail", "prompt_format", "system", "chat_template_kwargs", "max_new_tokens", "stop",
    "temperature", "top_p", "seed", "thinking",
)  # fmt: skip
_PINNED = ("revision", "dtype", "thinking")

# What happens to stored responses that the pass does not request. "refuse" keeps them too, but
# raises if they belong to another experiment.
StalePolicy = Literal["refuse", "keep", "discard"]


class Plan(NamedTuple):
    manifest: Manifest
    pending_indices: Sequence[int] = ()  # into the manifest's `files`
    reuse: ReuseById = {}
    obsolete_shards: Sequence[int] = ()  # to remove once the pass is complete
    total_count: int = 0  # responses that the pass requests
    unrequested_count: int = 0  # stored responses that stay in the directory
    discarded_count: int = 0

    def count_actions(self) -> Counter[str]:
        """Count the responses of the pending shards by their `Action`, or as "compute"."""
        return Counter(
            entry.action if entry else "compute"
            for index in self.pending_indices
            for name in self.manifest.shard_ids[index]
            for entry in self.reuse[name]
        )

    @property
    def needs_model(self) -> bool:
        return bool(self.count_actions().keys() & {"compute", "replay"})

    def __str__(self) -> str:
        discarded = [f"{self.discarded_count:,} to discard"] if self.discarded_count else []
        if not self.pending_indices:
            return ", ".join(["nothing to compute", *discarded])
        actions = self.count_actions()
        parts = [f"{self.total_count - actions['compute']:,} responses kept"]
        if actions["replay"]:
            parts.append(f"{actions['replay']:,} of them to replay for their states")
        if self.unrequested_count:
            parts.append(f"{self.unrequested_count:,} set aside")
        verb, model = "read" if self.manifest.replayed else "generate", self.manifest.model
        summary = ", ".join([*parts, *discarded, f"{actions['compute']:,} to {verb}"])
        details = [model["dtype"], model["device"]]
        if "thinking" in model and not self.manifest.replayed:
            details.append(f"thinking {model['thinking']}")
        return f"{summary} ({', '.join(details)})" if self.needs_model else summary


class _InputDigests(NamedTuple):
    """Digests of a pass's inputs."""

    shared: str  # of its settings, model and parser
    by_request: dict[str, str]
    total: str

    @classmethod
    def compute(cls, model_pass: ModelPass, spec: GenerationSpec) -> Self:
        shared = store.compute_digest(spec.to_dict(), model_pass.parser_version)
        by_request = {r.id: store.compute_digest(vars(r)) for r in model_pass.requests}
        total = store.compute_digest(shared, list(by_request.values()), model_pass.dependencies)
        return cls(shared, by_request, total)

    def for_shard(self, ids: Sequence[str]) -> str:
        return store.compute_digest(self.shared, [self.by_request.get(name) for name in ids])


def plan_pass(
    model_pass: ModelPass, stale: StalePolicy = "refuse", *, may_load_model: bool = True
) -> Plan:
    """Write nothing. With `may_load_model`, batches on a GPU are sized by its free memory."""
    directory, discards = model_pass.directory, stale == "discard"
    old = find_manifest(directory)
    if old is None:
        _check_directory_is_ours(directory, discards)
    numbers = shards.list_shard_numbers(directory)
    stored = [] if old else reuse.list_stored_responses(model_pass, None, numbers)
    previous = old or (stored[0].spec if stored else None)
    spec = _build_spec(model_pass, previous)
    model_pass = model_pass.with_model_info(spec.model)
    inputs = _InputDigests.compute(model_pass, spec)
    resumed = old if old and old.request_digest == inputs.total else None

    # A shard whose inputs are unchanged needs no tokenising or parsing, so growth stays cheap.
    settled = _find_settled_shards(directory, old, inputs) if old else {}
    if resumed and not discards and len(settled) == len(resumed.files):
        return Plan(resumed)
    settled_ids = {name for ids in settled.values() for name in ids}
    open_pass = replace(
        model_pass, requests=[r for r in model_pass.requests if r.id not in settled_ids]
    )
    requested = reuse.list_requested_responses(open_pass, spec)
    stored = stored or reuse.list_stored_responses(
        model_pass, old, set(numbers) - dict(list(settled)).keys()
    )
    reuse_by_id, unrequested = reuse.match_responses(model_pass, requested, stored)
    if previous and stale == "refuse" and not (resumed or settled):
        listed = dict(old.files) if old else numbers
        if any(response.shard_number in listed for response in unrequested):
            _refuse_other_experiment(directory, previous, spec, requested, stored)

    if resumed:
        manifest = resumed
    else:
        intact = dict(sorted((settled | reuse.find_intact_shards(reuse_by_id, stored)).items()))
        intact_ids = {name for ids in intact.values() for name in ids}
        remaining = [response for response in requested if response.request.id not in intact_ids]
        sizer = batching.make_batch_sizer(spec, reuse_by_id, may_load_model)
        batches = batching.build_batches(remaining, reuse_by_id, sizer)
        manifest = _build_manifest(model_pass, spec, inputs, old, intact, batches)
    valid_files = {
        *settled,
        *((response.shard_number, response.shard_digest) for response in stored),
    }
    retained = [] if discards else unrequested
    in_use = {*dict(manifest.files), *(response.shard_number for response in retained)}
    return Plan(
        manifest,
        [index for index, file in enumerate(manifest.files) if file not in valid_files],
        reuse_by_id,
        sorted(dict(valid_files).keys() - in_use),
        total_count=sum(len(r.get_sample_indices(spec.settings)) for r in model_pass.requests),
        unrequested_count=len(retained),
        discarded_count=len(unrequested) - len(retained),
    )


def _find_settled_shards(
    directory: Path, manifest: Manifest, inputs: _InputDigests
) -> dict[tuple[int, str], list[str]]:
    """Return the prompt ids of the valid shards with unchanged inputs, by number and digest."""
    entries = zip(manifest.files, manifest.shard_ids, manifest.shard_inputs, strict=False)
    return {
        file: ids
        for file, ids, digest in entries  # earlier formats have no `shard_inputs`
        if digest == inputs.for_shard(ids) and shards.find_shard(directory, *file)
    }


def _check_directory_is_ours(directory: Path, discards: bool) -> None:
    """Without a readable manifest, only valid shards show that `directory` is a run's."""
    numbers = shards.list_shard_numbers(directory)
    valid_shards = filter(None, (shards.find_shard(directory, number) for number in numbers))
    if specs := [shard.spec for shard in valid_shards]:
        if None in specs and not discards:
            raise CorruptFileError(
                f"{directory / FILE_NAME} is missing or damaged, and shards of format 1 cannot be "
                "validated without it. Restore it; or replay generations.parquet into another "
                "directory, as `responses`; or pass --overwrite to discard them."
            )
        return
    for pattern in (FILE_NAME, "generations.parquet", "shards/*", "extras/*"):
        for path in directory.glob(pattern):
            if path.suffix != ".partial":
                raise HglibError(
                    f"{path} is not part of a run that hglib can read, and is never replaced. "
                    "Choose another directory, or move it away."
                )


def _build_spec(model_pass: ModelPass, previous: GenerationSpec | None) -> GenerationSpec:
    return GenerationSpec(
        settings=model_pass.settings,
        model=_describe_model(model_pass.settings, previous),
        replayed=model_pass.is_replay,
        watch=list(model_pass.watch),
    )


def _describe_model(settings: GenerationConfig, previous: GenerationSpec | None) -> ModelInfo:
    """A hub model stays at the commit and dtype that it started with. Others cannot be pinned."""
    if previous and previous.settings.model == settings.model:
        changed = _list_changes(previous.settings, settings, (*_PINNED, "depths", "device"))
        is_local = Path(settings.model).is_dir() or settings.model.startswith(LOADED_MODEL_PREFIX)
        if not (changed or is_local):
            return previous.model
        pinned = previous.pinned_settings.model_dump(include=set(_PINNED) - set(changed))
        settings = settings.replace(**pinned)
    return get_backend(settings).describe_model(settings)


def _list_changes(old: GenerationConfig, new: GenerationConfig, names: Sequence[str]) -> list[str]:
    return [name for name in names if getattr(old, name) != getattr(new, name)]


def _refuse_other_experiment(
    directory: Path,
    previous: GenerationSpec,
    spec: GenerationSpec,
    requested: Sequence[RequestedResponse],
    stored: Sequence[StoredResponse],
) -> None:
    changes = _list_changes(previous.settings, spec.settings, EXPERIMENT_SETTINGS)
    if previous.model["dtype"] != spec.model["dtype"]:
        changes.append("dtype")
    if previous.model["revision"] != spec.model["revision"]:
        names = _list_changes(previous.settings, spec.settings, ("model", "revision"))
        changes += names or ["weights or hooks (the model's files have changed)"]
    if previous.replayed not in (None, spec.replayed):
        changes.append("`responses`")
    stored_prompts = {response.prompt_digest for response in stored}
    if not changes and stored_prompts.isdisjoint(r.prompt_digest for r in requested):
        changes = ["prompts"]
    if changes:
        fingerprints = {response.fingerprint for response in stored}
        unaffected = fingerprints & {response.fingerprint for response in requested}
        stale = fingerprints - unaffected
        raise HglibError(
            f"{directory} holds responses generated with other {', '.join(changes)}. Choose "
            f"another directory, or pass --overwrite to discard {len(stale):,} of them"
            + (
                f"; the {len(unaffected):,} that the change does not affect stay."
                if unaffected
                else "."
            )
        )


def _build_manifest(
    model_pass: ModelPass,
    spec: GenerationSpec,
    inputs: _InputDigests,
    old: Manifest | None,
    intact: dict[tuple[int, str], list[str]],
    batches: list[list[str]],
) -> Manifest:
    order_digest = store.compute_digest([request.id for request in model_pass.requests])
    updates = {
        **spec.to_dict(),
        **model_pass.dependencies,
        "asked": inputs.total,
        "shard_inputs": [inputs.for_shard(ids) for ids in (*intact.values(), *batches)],
        "order": order_digest,
    }
    if old and list(intact) == old.files and not batches:
        same_states = not _list_changes(old.settings, spec.settings, ("depths", "positions"))
        if (
            same_states
            and old.order_digest in (None, order_digest)
            and old.task == updates.get("task")
        ):
            # Its digest stays, and so results and freezes stay valid.
            return Manifest.model_validate(old.to_dict() | updates)

    first_number = max(shards.list_shard_numbers(model_pass.directory), default=-1) + 1
    numbers = range(first_number, first_number + len(batches))
    return Manifest.model_validate({
        "key": inputs.total,
        **updates,
        "versions": {name: importlib.metadata.version(name) for name in LIBRARIES},
        "shards": [*intact.values(), *batches],
        "files": [*intact, *((n, store.compute_digest(inputs.total, n)) for n in numbers)],
        "format_1": old and old.format_1_spec,
        "self_check": old and old.self_check,
        "inherited_defaults": old.inherited_defaults if old else {},
    })  # fmt: skip
