"""A pass's manifest: how its responses are generated, and which shards hold them."""

from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from hglib import store
from hglib.config.arm import ArmConfig
from hglib.config.generation import GenerationConfig
from hglib.errors import CorruptFileError, InputError
from hglib.executor.migrations import migrate_manifest
from hglib.extract import LOADED_MODEL_PREFIX, ModelInfo, SelfCheck

FILE_NAME = "manifest.json"


class StoredModel(BaseModel):
    """Immutable JSON. An alias is a field's stored key, and unknown keys are preserved."""

    model_config = ConfigDict(frozen=True, extra="allow", validate_by_name=True)

    def to_dict(self) -> dict[str, Any]:
        content = self.model_dump(mode="json", by_alias=True)
        return {name: value for name, value in content.items() if value is not None}


class GenerationSpec(StoredModel):
    """How responses were generated. Each shard stores its own, so it needs no manifest."""

    settings: GenerationConfig
    model: ModelInfo
    replayed: bool | None = None  # None in an unfinished run of format 1
    watch: list[str] | None = None  # None in format 1

    @property
    def pinned_settings(self) -> GenerationConfig:
        """`settings` with the values that "auto" had when the pass started."""
        pinned: dict[str, str] = {"thinking": self.model.get("thinking", "allowed")}
        if not self.settings.model.startswith(LOADED_MODEL_PREFIX):
            pinned |= {"revision": self.model["revision"], "dtype": self.model["dtype"]}
        return self.settings.replace(**pinned)


class LabelInfo(StoredModel):
    digest: str = Field(alias="stamp")  # changes when a label does
    checksum: str  # of generations.parquet
    inputs_digest: str = Field("", alias="inputs")  # of what the labels were computed from


class Manifest(GenerationSpec):
    digest: str = Field(alias="key")  # changes when a response or a state does
    shard_ids: list[list[str]] = Field(alias="shards")  # the prompt ids of each shard
    files: list[tuple[int, str]]  # each shard's number, and the digest stored in it
    shard_inputs: list[str] = []  # for each shard, a digest of its settings and requests
    versions: dict[str, str]
    request_digest: str | None = Field(None, alias="asked")  # of the last settings and prompts
    order_digest: str | None = Field(None, alias="order")  # of the prompt ids, in order
    format_1_spec: GenerationSpec | None = Field(None, alias="format_1")  # for shards without one
    inherited_defaults: dict[str, Any] = {}  # see `migrate_manifest`
    self_check: SelfCheck | None = None  # of the last model that ran
    task: str | None = None
    parent_digest: str | None = Field(None, alias="run")  # of the run that an auxiliary pass reads
    # The remaining fields are written once a run is labelled.
    labels: LabelInfo | None = None
    arm: ArmConfig | None = None
    template: str | None = None
    match: str | None = None
    label_supplied: bool | None = None  # then a response without a marked answer is one mention
    sources: dict[str, str] = {}
    catalogs: list[str] = []

    @property
    def spec(self) -> GenerationSpec:
        return GenerationSpec(**{name: getattr(self, name) for name in GenerationSpec.model_fields})


def read_manifest(directory: Path) -> Manifest:
    path = directory / FILE_NAME
    remedy = "run the same command again to rebuild it from the shards"
    try:
        manifest = Manifest.model_validate(migrate_manifest(store.read_json(path), directory))
    except CorruptFileError as error:
        raise CorruptFileError(f"{error}; {remedy}") from None
    except ValidationError as error:
        location = ".".join(map(str, error.errors()[0]["loc"]))
        raise CorruptFileError(f"{path} is damaged at {location!r}; {remedy}") from None
    if len(manifest.files) != len(manifest.shard_ids):
        raise CorruptFileError(f"{path} is damaged at 'shards'; {remedy}")
    return manifest


def find_manifest(directory: Path) -> Manifest | None:
    """Return the manifest in `directory`, or None if it is missing or corrupt."""
    try:
        return read_manifest(directory)
    except CorruptFileError:
        return None
    except InputError as error:
        raise InputError(f"{error}; nothing was changed. Choose another directory") from None


def write_manifest(directory: Path, manifest: Manifest) -> None:
    store.write_json(directory / FILE_NAME, {**manifest.to_dict(), "format": store.FORMAT})
