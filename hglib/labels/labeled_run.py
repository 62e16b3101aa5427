"""A run's responses and labels, without its hidden states."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from hglib import outputs, store
from hglib.config.arm import ArmConfig
from hglib.errors import InputError
from hglib.executor import shards
from hglib.executor.journal import Journal
from hglib.executor.manifest import LabelInfo, Manifest
from hglib.labels import overrides
from hglib.tasks import custom_blocks
from hglib.tasks.base import Task
from hglib.tasks.registry import get_stored_task

GENERATIONS_FILE = "generations.parquet"
SAMPLE_EXCLUSION = "sample, for agreement only"  # why a sampled response is not a record
UNDECIDED = "rule, since the judge gave no verdict"  # in `labelled_by`
# The columns of `generations` that follow from the shards, which the manifest's digest covers.
_SHARD_COLUMNS = {*shards.SCHEMA.names, "mention_rows"} - {"id", "sample", "excluded"}


@dataclass(frozen=True, repr=False)
class LabeledRun:
    folder: Path
    metadata: Manifest
    stored_generations: pd.DataFrame  # `generations` before any review

    @property
    def arm(self) -> ArmConfig:
        assert self.metadata.arm is not None  # it is written with the labels
        return self.metadata.arm

    @property
    def task(self) -> str:
        return self.arm.task_kind

    @property
    def task_definition(self) -> Task:
        return get_stored_task(self.task)

    @property
    def model(self) -> str:
        return self.metadata.settings.model

    @cached_property
    def generations(self) -> pd.DataFrame:
        """Every response; `excluded` says why one is not analysed."""
        if not self._overrides.entries:
            return self.stored_generations
        return overrides.apply_to_generations(self.stored_generations, self._records, self.reviews)

    @property
    def records(self) -> pd.DataFrame:
        """The responses that are analysed; for the task `long`, their parts.

        It is a copy. To change a label, call `override_label`.
        """
        return self._records.copy(deep=False)

    @cached_property
    def _records(self) -> pd.DataFrame:
        return overrides.apply_to_records(self._unreviewed_records, self.reviews)

    @cached_property
    def _unreviewed_records(self) -> pd.DataFrame:
        table = self.stored_generations
        responses = table[table["excluded"].isna()].reset_index(drop=True)
        records = self.task_definition.build_records(responses)
        return records.astype({"error": int}) if "error" in records else records

    @cached_property
    def _overrides(self) -> Journal:
        return Journal(self.folder / overrides.OVERRIDES_FILE)

    @cached_property
    def reviews(self) -> pd.DataFrame:
        """The reviewed records' `error`, `original_error` and `sampled`, by index in `records`."""
        return overrides.match_reviews(self._unreviewed_records, self._overrides.entries)

    @property
    def review_digests(self) -> list[str]:
        """One digest of the reviews, or none if there are none."""
        has_reviews = self._overrides.entries and len(self.reviews)
        return [store.compute_digest(self.reviews.to_json())] if has_reviews else []

    def override_label(
        self,
        id: str | int,
        sample: int = 0,
        error: bool | None = False,
        *,
        part: int | None = None,
        sampled: bool = False,
    ) -> None:
        """Confirm or correct a record's label, in this object and in the run's directory.

        The label belongs to the prompt and the response's text, so it survives new questions, new
        ids and relabelling, and it also applies to an identical response.

        Args:
            id: The prompt's id.
            sample: The index of its response.
            error: The right label. None withdraws an earlier override.
            part: For a part of a long answer, its `place` in `records`.
            sampled: The record was drawn at random, so it counts for the label error rate.
        """
        if error not in (True, False, None):
            raise InputError(f"error must be True, False or None, not {error!r}")
        self.labels  # noqa: B018  (it refuses a run without labels, and counts for a freeze)
        record = self._select_record(str(id), sample, part)
        [content] = overrides.compute_content_digests(record)
        was_sampled = (self._overrides.entries.get(content) or {}).get("sampled", False)
        review = {"error": bool(error), "sampled": sampled or was_sampled}
        self._overrides.append(content, None if error is None else review)
        for name in ("reviews", "_records", "generations"):
            vars(self).pop(name, None)

    def _select_record(self, prompt_id: str, sample: int, part: int | None) -> pd.DataFrame:
        records, response = self._records, f"id {prompt_id!r} and sample {sample!r}"
        matches = records[(records["id"] == prompt_id) & (records["sample"] == sample)]
        if matches.empty:
            raise InputError(f"no record has {response}; an excluded response has no label")
        if part not in range(len(matches)) and (part is not None or len(matches) > 1):
            raise InputError(
                f"the response with {response} has {len(matches)} records, so `part` must be from "
                f"0 to {len(matches) - 1}, not {part!r}"
            )
        return matches.iloc[[part or 0]]

    @property
    def labels(self) -> np.ndarray:
        """True for each record that is an error."""
        if "error" not in self.records:
            raise InputError(f"{self.folder} has no labels: its questions came without answers")
        return self.records["error"].to_numpy(dtype=bool)

    def accounting(self) -> dict[str, Any]:
        """Return what became of every response. `analysed` and `errors` count records."""
        quote_counts = self.generations.filter(["absent_quotes", "repeated_quotes"])
        records = self.records
        is_error = records["error"] == 1 if "error" in records else np.zeros(len(records), bool)
        return {
            "prompts": self.generations["id"].nunique(),
            "generated": len(self.generations),
            "excluded": self.generations["excluded"].value_counts().sort_index().to_dict(),
            "analysed": len(records),
            "errors": int(is_error.sum()),
            "groups": records["group"].nunique(),
            "groups_with_error": records["group"][is_error].nunique(),
            **quote_counts.sum().to_dict(),
        }


def add_error_column(table: pd.DataFrame) -> pd.DataFrame:
    """A response is an error if any of its mentions is."""
    errors = [any(flags) if len(flags) else None for flags in table["mention_errors"]]
    return table.assign(error=pd.array(errors, "Int8"))


def has_valid_generations(directory: Path, manifest: Manifest) -> bool:
    path = directory / GENERATIONS_FILE
    if manifest.labels is None or not path.exists():
        return False
    return store.compute_file_digest(path) == manifest.labels.checksum


def write_generations(
    table: pd.DataFrame, directory: Path, manifest: Manifest, inputs_digest: str
) -> LabelInfo:
    """Unchanged labels keep their digest, on which results and freezes depend."""
    path, digest = directory / GENERATIONS_FILE, _compute_label_digest(table)
    if manifest.labels and has_valid_generations(directory, manifest):
        old = pd.read_parquet(path)
        # A column that a later hglib adds is no change.
        comparable = table.filter({*old, "error", *custom_blocks.select_block_columns(table)})
        if _compute_label_digest(old) == _compute_label_digest(comparable):
            digest = manifest.labels.digest
    content = table.to_parquet(compression="zstd")
    outputs.write_outputs(directory, {GENERATIONS_FILE: content}, legacy_names=[GENERATIONS_FILE])
    return LabelInfo(stamp=digest, checksum=store.compute_file_digest(path), inputs=inputs_digest)


def _compute_label_digest(table: pd.DataFrame) -> str:
    return store.compute_digest(table[sorted(set(table) - _SHARD_COLUMNS)].to_json())
