"""A run's `extras/` directory. It holds arrays, and auxiliary passes with shards of their own."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from hglib import outputs, store
from hglib.errors import CorruptFileError, NotEstimable
from hglib.executor.manifest import FILE_NAME, read_manifest
from hglib.executor.passes import ModelPass
from hglib.executor.runner import Runner, run_pass
from hglib.features.array_cache import ArrayCache
from hglib.labels.labeled_run import LabeledRun

_MISSING = "the run was collected without {}; request it in the study file, and run that again"


class StoredArray(NamedTuple):
    values: np.ndarray
    source: str  # the model, or a digest of the inputs, that the values come from
    seconds: float


def _get_array_path(run: LabeledRun, name: str) -> Path:
    return run.folder / "extras" / f"{name}.safetensors"


def ensure_array(
    run: LabeledRun,
    name: str,
    source: str,
    compute: Callable[[], tuple[np.ndarray, float]],
    *,
    depends_on_records: bool = True,
) -> None:
    """Store the array and seconds that `compute` returns, unless the run has it from `source`."""
    path = _get_array_path(run, name)
    try:
        arrays, header = store.read_arrays(path)
    except CorruptFileError:
        _set_aside(path)
        arrays, header = {}, {}
    has_source = header.get("model") == source
    if has_source and header["run"] == run.metadata.digest:
        return
    is_reusable = has_source and not depends_on_records
    values, seconds = (arrays["values"], header["seconds"]) if is_reusable else compute()
    header = {"run": run.metadata.digest, "model": source, "seconds": seconds}
    store.write_arrays(path, {"values": values}, **header)


def _set_aside(path: Path) -> None:
    """An unreadable file may be a user's, so a copy is kept before it is replaced."""
    if path.exists():
        outputs.back_up_edits(path.parent, [path.name], legacy_names=[path.name])


def open_cache(run_directory: Path, name: str) -> ArrayCache:
    return ArrayCache(run_directory.resolve() / "extras" / name)


def read_array(run: LabeledRun, name: str) -> StoredArray:
    path = _get_array_path(run, name)
    if path.exists():
        arrays, header = store.read_arrays(path)
        if header["run"] == run.metadata.digest:
            return StoredArray(arrays["values"], header["model"], header["seconds"])
    raise NotEstimable(_MISSING.format(name))


def derive_pass(run: LabeledRun, main_pass: ModelPass, name: str, **changes: Any) -> ModelPass:
    """Return `main_pass` with `changes`, as an auxiliary pass that belongs to `run`."""
    directory, dependencies = run.folder / "extras" / name, {"run": run.metadata.digest}
    return replace(main_pass, directory=directory, dependencies=dependencies, **changes)


def run_auxiliary_pass(model_pass: ModelPass, runner: Runner) -> None:
    """Responses for records that the run no longer has are kept: the run may grow again."""
    run_pass(model_pass, "keep", runner)


def get_pass_directory(run: LabeledRun, name: str, model: str | None = None) -> Path:
    """Return the directory of an auxiliary pass over `run`, by `model` if that is given."""
    directory = run.folder / "extras" / name
    if (directory / FILE_NAME).exists():
        manifest = read_manifest(directory)
        if manifest.parent_digest == run.metadata.digest and model in (
            None,
            manifest.settings.model,
        ):
            return directory
    raise NotEstimable(_MISSING.format(name))
