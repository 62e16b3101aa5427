"""What a run needs of the study that contains it: its protocol, and its record of unblinding."""

import os
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from hglib import store
from hglib.config.study import migrate_protocol
from hglib.labels.labeled_run import LabeledRun


def find_study_directory(run_directory: Path) -> Path | None:
    """A study keeps a run in `runs/<model>/<task>`."""
    parents = run_directory.resolve().parents
    is_in_study = len(parents) > 2 and (parents[2] / "study.json").exists()
    return parents[2] if is_in_study else None


def read_study_protocol(run: LabeledRun) -> dict[str, Any]:
    """Return the `[protocol]` of the run's study; empty if it has none."""
    directory = find_study_directory(run.folder)
    if directory is None:
        return {}
    return migrate_protocol(store.read_json(directory / "study.json")["study"]["protocol"])


def get_timestamp() -> str:
    return datetime.now(UTC).isoformat(timespec="milliseconds")


def record_unblinding(run: LabeledRun) -> None:
    """Record in the run's study, unless that is read-only, when its labels were first read."""
    directory = find_study_directory(run.folder)
    if directory is None or not os.access(directory, os.W_OK):
        return
    model, task = run.folder.resolve().parts[-2:]
    names = (f"{model}.{task}", run.metadata.digest[:16])  # the second is format 1's
    if not any((directory / "unblinded" / f"{name}.json").exists() for name in names):
        content = {"arm": f"{model}/{task}", "time": get_timestamp()}
        store.write_json(directory / "unblinded" / f"{names[0]}.json", content)
