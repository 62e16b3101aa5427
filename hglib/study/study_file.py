"""Reading a study's TOML file, and keeping a copy of it in the study's directory."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import tomlkit

from hglib import outputs
from hglib.config.study import StudyConfig
from hglib.errors import InputError, format_unknown_name
from hglib.runs import example
from hglib.study.workspace import open_workspace
from hglib.tasks.registry import TASKS

PRESETS = {path.stem: path for path in sorted(Path(__file__).parent.glob("presets/*.toml"))}
PATH_KEYS = (
    "model", "task", "questions", "responses", "judge", "judge_model", "reader", "signals",
    "notebooks",
)  # fmt: skip
COPY_HEADER = "# This study's file, with absolute paths. `hglib run` on this directory reads it.\n"
NOTEBOOK_COPIES = "notebook-sources"


@dataclass(frozen=True)
class StudySource:
    """A study's settings, and where they were written."""

    config: StudyConfig
    file: Path | None = None
    directory: Path | None = None  # of an existing study, if that was named in place of a file
    default_keys: Collection[str] = ()  # those of `[defaults]`
    arm_keys: Mapping[str, Collection[str]] = frozendict()  # by arm id, those of its own table


def load_study_source(study: str | Path) -> StudySource:
    """Read a preset by name, a TOML file, or the settings in a study's directory."""
    path, directory = PRESETS.get(str(study), Path(study)), None
    if path.is_dir():
        directory, path = path, path / "study.toml"
        if not _is_copy(path):
            return StudySource(open_workspace(directory).study, directory=directory)
    if not path.is_file():
        raise InputError(f"no such file, and {format_unknown_name('preset', str(study), PRESETS)}")
    try:
        values = _read_document(path).unwrap()
        defaults, arms = values.pop("defaults", {}), values.pop("arms", [])
        config = StudyConfig.parse(**values, arms=[_apply_defaults(arm, defaults) for arm in arms])
    except (ValueError, TypeError, RecursionError) as error:
        raise InputError(f"{path}: {error}") from None
    arm_keys = {arm.id: set(table) for arm, table in zip(config.arms, arms, strict=True)}
    return StudySource(config, path, directory, set(defaults), arm_keys)


def _apply_defaults(arm: dict[str, Any], defaults: dict[str, Any]) -> dict[str, Any]:
    """An arm does not inherit the settings that only another task reads.

    A recorded arm's unstated settings are those of the recording.
    """
    task = TASKS.get({**defaults, **arm}.get("task", ""))
    other_keys = {key for other in TASKS.values() if task for key in other.settings - task.settings}
    inherited = {key: value for key, value in defaults.items() if key not in other_keys}
    recording = example.read_arm().model_dump(exclude={"analyses"}) if arm.get("recorded") else {}
    return recording | inherited | arm


def copy_study_file(path: Path, directory: Path) -> None:
    """Put the file, and the user's notebooks that it names, into the study's directory."""
    target = directory / "study.toml"
    if target.exists() and (target.samefile(path) or not _is_copy(target)):
        return
    document, files = _read_document(path), dict[str, str | bytes]()
    if "notebooks" in document:
        for notebook in Path(str(document["notebooks"])).glob("*.ipynb"):
            files[f"{NOTEBOOK_COPIES}/{notebook.name}"] = notebook.read_bytes()
        document["notebooks"] = NOTEBOOK_COPIES
    files[target.name] = COPY_HEADER + document.as_string().removeprefix(COPY_HEADER)
    outputs.write_outputs(directory, files)


def _is_copy(path: Path) -> bool:
    return path.is_file() and path.read_bytes().startswith(COPY_HEADER.strip().encode())


def _read_document(path: Path) -> tomlkit.TOMLDocument:
    """Parse the file, and make its paths absolute. Names that are not paths stay as they are."""
    document, base = tomlkit.parse(path.read_text(encoding="utf-8-sig")), path.parent.resolve()

    def resolve_path(value: Any) -> Any:
        if isinstance(value, list):
            return [resolve_path(element) for element in value]
        # A judge is written as "file.py:function".
        exists = isinstance(value, str) and value and (base / re.sub(r":\w+$", "", value)).exists()
        return str(base / value) if exists else value

    for table in (document, document.get("defaults", {}), *document.get("arms", [])):
        for key in PATH_KEYS:
            if key in table and (key != "task" or str(table[key]).endswith(".py")):
                table[key] = resolve_path(table[key])
    return document
