"""The conditions under which a run's states were made. A detector accepts only its own."""

import re
from collections.abc import Iterable
from pathlib import Path
from string import Formatter
from typing import Any

from hglib.config.arm import ArmConfig
from hglib.labels.labeled_run import LabeledRun
from hglib.tasks.registry import get_stored_task

_READING_SETTINGS = {
    "unit", "match", "reply_prefix", "max_description", "prompt_format", "system",
    "chat_template_kwargs", "float32_tail",
}  # fmt: skip


def describe_origin(run: LabeledRun) -> dict[str, Any]:
    """Return the conditions as JSON. One that is unknown or has no effect is absent."""
    manifest, stored = run.metadata, run.metadata.to_dict()
    arm = run.arm.replace(match=manifest.match or "auto")
    origin = {
        "model": Path(run.model).name,
        "revision": manifest.model["revision"],
        "checksum": stored.get("self_check", {}).get("checksum"),
        "task code": stored.get("task code"),
    }
    origin = {name: value for name, value in origin.items() if value is not None}
    origin |= describe_arm(arm.replace(dtype=manifest.pinned_settings.dtype), manifest.replayed)
    origin["template"] = match_template(manifest.template, run.generations["prompt"].unique())
    origin["log-probability source"] = "writer" if "writer_logprobs" in run.generations else "model"
    if not manifest.replayed:
        origin["thinking"] = manifest.model.get("thinking", "allowed")
    if get_stored_task(run.task).supplied_label_widens_answer:
        origin["label_supplied"] = has_supplied_labels(run)
    return origin


def describe_arm(arm: ArmConfig, replayed: bool | None) -> dict[str, Any]:
    """Return the conditions that follow from the settings alone."""
    names = set(_READING_SETTINGS)
    if not replayed:
        names |= {"max_new_tokens", "stop", *(("temperature", "top_p") if arm.samples else ())}
    conditions = {"task": arm.task_kind, **arm.model_dump(mode="json", include=names)}
    conditions["quantisation"] = arm.dtype if arm.dtype in ("8bit", "4bit") else None
    if not (replayed or arm.samples) and get_stored_task(arm.task_kind).samples_are_records:
        conditions["temperature"] = 0  # every record is greedy
    return conditions


def has_supplied_labels(run: LabeledRun) -> bool:
    if run.metadata.label_supplied is not None:
        return run.metadata.label_supplied
    return "supplied" in set(run.generations.get("labelled_by", ()))  # formats 1 and 2


def match_template(template: str | None, prompts: Iterable[str]) -> str | None:
    """Return `template` if every prompt follows it, after any earlier turns; otherwise None."""
    if template is None:
        return None
    pattern = re.compile(rf"(?s)(?:.*?\n\n)??{_build_pattern(template)}")
    return template if all(map(pattern.fullmatch, prompts)) else None


def parse_prompt(template: str, prompt: str) -> dict[str, str] | None:
    """Return the fields from which `template` renders `prompt`; None if there are none."""
    match = re.fullmatch(_build_pattern(template), prompt, re.DOTALL)
    names = [name for _, name, _, _ in Formatter().parse(template) if name is not None]
    return dict(zip(names, match.groups(), strict=True)) if match else None


def _build_pattern(template: str) -> str:
    field_patterns = {None: "", "options": r"(A\) .*)"}
    return "".join(
        re.escape(literal) + field_patterns.get(name, "(.*)")
        for literal, name, _, _ in Formatter().parse(template)
    )
