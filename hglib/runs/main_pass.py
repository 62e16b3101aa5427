"""The pass that generates an arm's responses, or replays them."""

import sys
from collections.abc import Collection
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
from pandas.api.types import is_list_like

from hglib import store, tasks
from hglib.config.arm import ArmConfig
from hglib.errors import InputError
from hglib.executor.manifest import Manifest, find_manifest
from hglib.executor.passes import ModelPass
from hglib.extract import Message, Request, SuppliedResponse
from hglib.labels.labeled_run import GENERATIONS_FILE
from hglib.runs import example
from hglib.runs.depths import resolve_all_depths
from hglib.tasks.prompts import Prompts, prepare
from hglib.tasks.registry import parse_response

_NON_CONTEXT_FIELDS = {*tasks.SECRET_FIELDS, "id", "messages", "prefix", "group"}
_DEFAULT_INPUTS = {"model", "task", "thinking", "chat_template_kwargs"}  # defaults depend on them


def prepare_arm(
    arm: ArmConfig,
    directory: Path,
    data: Path | None = None,
    *,
    explicit_names: Collection[str] = (),
    questions: Any = None,
    responses: Any = None,
) -> Prompts:
    """Return the prompts of `arm` for the run in `directory`, which may not exist yet.

    `explicit_names` are the settings that the user gave, even if only as their defaults.
    """
    arm = resolve_all_depths(arm, directory)
    if manifest := find_manifest(directory):
        arm = _apply_inherited_defaults(arm, manifest, explicit_names)
        if arm.recorded and not example.is_recording(manifest):
            arm = arm.replace(recorded=False)  # a model's own pass is never replaced
    return prepare(arm, data, questions, responses)


def _apply_inherited_defaults(
    arm: ArmConfig, manifest: Manifest, explicit_names: Collection[str]
) -> ArmConfig:
    """Replace today's defaults by those that the run started with."""
    if manifest.settings.model != arm.model:
        return arm
    defaults = ArmConfig.parse(**arm.model_dump(include=_DEFAULT_INPUTS))
    inherited = {
        name: value
        for name, value in manifest.inherited_defaults.items()
        if name not in explicit_names and getattr(arm, name) == getattr(defaults, name)
    }
    resolved = arm.replace(**inherited)
    if resolved.generation != arm.generation:
        print(f"{arm.id}: keeping the defaults that it began with, {inherited}", file=sys.stderr)
    return resolved


def build_main_pass(prompts: Prompts, directory: Path) -> ModelPass:
    arm, task = prompts.arm, prompts.task
    for name in filter(None, (*arm.questions, arm.responses)):
        if Path(name).resolve() == (directory / GENERATIONS_FILE).resolve():
            raise InputError(
                f"the run would replace its own input, {name}; choose another directory"
            )
    dependencies = {"task": task.name, "parser version": tasks.PARSER_VERSION}
    if code_digest := task.get_code_digest():
        dependencies["task code"] = code_digest
    parse = partial(parse_response, arm.task)
    requests, parser_version = build_requests(prompts), store.compute_digest(dependencies)
    return ModelPass(
        directory, arm.generation, requests, parse, task.watched_words, dependencies, parser_version
    )


def build_requests(prompts: Prompts) -> list[Request]:
    supplied_by_id: dict[str, list[tasks.Item]] = {}
    for row in [] if prompts.responses is None else prompts.responses.to_dict("records"):
        supplied_by_id.setdefault(row["id"], []).append(row)
    # Reasoning becomes part of a response's text, where it would shift the spans of its parts.
    keeps_reasoning = not prompts.task.records_are_parts
    requests = []
    for item in prompts.items.to_dict("records"):
        fields = {**prompts.shared, **item}
        context = {name: fields[name] for name in fields if name not in _NON_CONTEXT_FIELDS}
        request = Request(
            item["id"], _get_prompt(item, prompts.arm), context, prefix=item["prefix"]
        )
        if supplied_by_id:
            request = _attach_supplied(request, supplied_by_id[request.id], keeps_reasoning)
        requests.append(request)
    return requests


def _get_prompt(item: tasks.Item, arm: ArmConfig) -> str | list[Message]:
    if arm.prompt_format == "rendered" or not is_list_like(item.get("messages")):
        return item["prompt"]
    return [dict(message) for message in item["messages"]] or item["prompt"]


def _attach_supplied(request: Request, rows: list[tasks.Item], keeps_reasoning: bool) -> Request:
    def get_text(row: tasks.Item, name: str) -> str | None:
        return None if pd.isna(row.get(name)) else row[name]

    supplied = [
        SuppliedResponse(
            row["response"],
            bool(row["cut"]),
            get_text(row, "response_text"),
            reasoning=get_text(row, "reasoning") if keeps_reasoning else None,
        )
        for row in rows
    ]
    return replace(
        request,
        supplied=tuple(supplied),
        prompt_token_ids=rows[0].get("prompt_token_ids"),
        prefix=rows[0].get("prefix", request.prefix),
    )
