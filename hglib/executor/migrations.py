"""Manifests of earlier formats, upgraded as they are read. Shards are never rewritten."""

from pathlib import Path
from typing import Any

import pandas as pd

from hglib import store

_FORMAT_1_TOKEN_LIMITS = {"recall": 384, "choice": 16}  # 32 for any other task
_FORMAT_2_TOKEN_LIMITS = _FORMAT_1_TOKEN_LIMITS | {"short": 256, "long": 512}
_FORMAT_1_ARM_VALUES = {"ask_again": False, "stop": []}  # of settings that it did not have


def migrate_manifest(content: dict[str, Any], directory: Path) -> dict[str, Any]:
    """Return a stored manifest in the current format.

    A run from an earlier release gets `inherited_defaults`: the defaults of that release that it
    uses. They replace today's, which would invalidate its responses.
    """
    if not isinstance(content.get("settings"), dict) or not isinstance(content.get("shards"), list):
        return content  # validation names the corrupt field
    if "files" not in content:
        content = _upgrade_format_1(content, directory)
    return _upgrade_format_2(content) if content["format"] <= 2 else content


def _upgrade_format_2(content: dict[str, Any]) -> dict[str, Any]:
    # Neither release added tokens for thinking, and format 1 had no stop strings.
    token_limits = _FORMAT_1_TOKEN_LIMITS if "format_1" in content else _FORMAT_2_TOKEN_LIMITS
    defaults: dict[str, Any] = {"max_new_tokens": token_limits.get(content.get("task", ""), 32)}
    if "format_1" in content:
        defaults["stop"] = []
    settings = {"stop": [], **content["settings"]}
    inherited = {name: value for name, value in defaults.items() if settings.get(name) == value}
    inherited["limit_by"] = "id"
    content = {**content, "inherited_defaults": inherited}
    if isinstance(content.get("arm"), dict):
        content["arm"] = {**_FORMAT_1_ARM_VALUES, "limit_by": "id", **content["arm"]}
    return content


def _upgrade_format_1(content: dict[str, Any], directory: Path) -> dict[str, Any]:
    """Its shards are numbered from zero, and hold no `GenerationSpec`."""
    numbers = range(len(content["shards"]))
    files = [(number, store.compute_digest(content.get("key"), number)) for number in numbers]
    spec = {name: content[name] for name in ("settings", "model", "replayed") if name in content}
    return {**content, "files": files, "format_1": spec, "order": _read_order_digest(directory)}


def _read_order_digest(directory: Path) -> str | None:
    """In format 1, only a finished run's table records the order of the prompts."""
    try:
        ids = pd.read_parquet(directory / "generations.parquet", columns=["id"])["id"]
    except OSError, ValueError:
        return None
    return store.compute_digest(list(ids.unique()))
