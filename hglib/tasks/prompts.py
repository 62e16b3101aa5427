"""From an arm's settings to the prompts that its model will get. No model runs here."""

from dataclasses import dataclass
from pathlib import Path
from string import Formatter
from typing import Any

import pandas as pd

from hglib import store
from hglib.config.arm import DEFAULT_STOP, ArmConfig
from hglib.data import chats, sources
from hglib.data.groups import components
from hglib.data.responses import read_responses
from hglib.data.roles import COLUMN_NAMES
from hglib.errors import InputError, format_unknown_name
from hglib.tasks import KEY_FIELDS, SECRET_FIELDS, Item, Questions
from hglib.tasks.base import Task
from hglib.tasks.choice import NO_OPTIONS_MESSAGE, format_options
from hglib.tasks.reasoning import find_answer_bounds
from hglib.tasks.registry import load_task
from hglib.tasks.replay_join import add_placeholders, group_by_prompt, join_labels, join_questions


@dataclass(frozen=True)
class Prompts:
    arm: ArmConfig
    items: pd.DataFrame  # one row per prompt, with `id`, `prompt`, `question` and `group`
    shared: Item
    responses: pd.DataFrame | None  # one row per supplied response, with its item's `id`
    sources: dict[str, str]  # each file's checksum

    @property
    def task(self) -> Task:
        return load_task(self.arm.task)

    @property
    def has_labels(self) -> bool:
        has_keys = any(name in self.items or name in self.shared for name in KEY_FIELDS)
        has_rule = has_keys and not self.task.records_are_parts
        has_supplied_labels = self.responses is not None and "error" in self.responses
        return has_rule or has_supplied_labels or self.arm.judge is not None

    def check_rule(self) -> None:
        """Raise if the task's rule would label this data, and cannot."""
        if not (self.arm.judge or self.arm.judge_model or "label_supplied" in self.shared):
            responses = pd.DataFrame() if self.responses is None else self.responses
            self.task.check_rule(self.items, responses, self.arm)


def prepare(
    arm: ArmConfig, data: Path | None = None, questions: Any = None, responses: Any = None
) -> Prompts:
    """Read and validate an arm's data. `questions` and `responses` are tables in memory."""
    task = load_task(arm.task)
    task.check_arm(arm)
    question_files = [sources.fetch_source(name, data) for name in arm.questions]
    response_files = [sources.fetch_source(arm.responses, data)] if arm.responses else []
    if responses is None and response_files:
        responses = response_files[0]
    if not question_files and questions is None and responses is None:
        raise InputError(f"{arm.id} needs `questions` or `responses`")
    question_sources = question_files if questions is None else [questions]
    if responses is None:
        items, shared = task.read_questions(question_sources, arm)
        supplied, has_ids = None, not items.attrs.get("invented_ids")
        items = items.assign(prompt=_render_prompts(items, task, arm))
    else:
        (items, shared), supplied, has_ids = _read_replay(question_sources, responses, task, arm)
        arm = arm.replace(prompt_format="rendered") if "rendered" in supplied else arm
        if "error" in supplied:
            shared = {**shared, "label_supplied": True}
            # A supplied label covers the whole response, so no default may truncate it.
            arm = arm.replace(stop=()) if arm.stop == DEFAULT_STOP else arm
        supplied = _mark_removed_reasoning(supplied)
    items = _add_messages(items, arm).drop(columns="relettered", errors="ignore")
    if arm.template is not None and "{" not in arm.template:
        raise InputError("template: it names no field, such as {question}")
    items["prefix"] = render_template(arm.reply_prefix, items)
    items, shared = task.prepare_questions(Questions(items, shared), arm)
    if supplied is not None:
        items, supplied = add_placeholders(items, supplied)

    if arm.limit is not None and arm.limit < len(items):
        # An invented id is a row number, which would change the sample with the file's order.
        names = (
            items["id"]
            if has_ids or arm.limit_by == "id"
            else items.get("question", items["prompt"])
        )
        order = names.map(lambda name: store.compute_digest(name, arm.seed))
        items = items.loc[order.sort_values(kind="stable").index[: arm.limit]].sort_index()
    # Identical prompts share a group, whatever else groups them.
    pairs = zip(items.get("group", items["id"]), items["prompt"], strict=True)
    groups = components([[("group", group), ("prompt", prompt)] for group, prompt in pairs])
    items = items.assign(group=groups, question=items.get("question", items["prompt"]))
    checksums = {
        path.name: sources.compute_source_digest(path)
        for path in (*question_files, *response_files)
    }
    return Prompts(arm, items.reset_index(drop=True), shared, supplied, checksums)


def _render_prompts(items: pd.DataFrame, task: Task, arm: ArmConfig) -> list[str]:
    """The task's template gets any passage with the question; another template must name it."""
    default = task.template
    if "earlier_turns" in items and "options" not in items:
        default = "{question}"  # a chat is a prompt already
    if "passage" in items and arm.template in (None, default) and not _has_passage_field(default):
        items = items.assign(question=(items["passage"] + "\n\n" + items["question"]).str.lstrip())
    return render_template(arm.template or default, items)


def _has_passage_field(template: str) -> bool:
    return any(f"{{{name}}}" in template.lower() for name in COLUMN_NAMES["passage"])


def _add_messages(items: pd.DataFrame, arm: ArmConfig) -> pd.DataFrame:
    """Where turns precede the prompt, the model gets `messages`, and `prompt` is their text."""
    histories = list(items.get("earlier_turns", [[]] * len(items)))
    is_in_prompt = arm.prompt_format == "rendered" or "{system" in (arm.template or "").lower()
    if "system_message" in items and not is_in_prompt:
        histories = list(
            map(_prepend_system_message, items["system_message"], histories, strict=True)
        )
    items = items.drop(columns=["earlier_turns", "system_message"], errors="ignore")
    if not any(map(len, histories)):
        return items
    turns = zip(histories, items["prompt"], strict=True)
    messages = [[*earlier, {"role": "user", "content": last}] for earlier, last in turns]
    return items.assign(messages=messages, prompt=list(map(chats.format_chat_text, messages)))


def _prepend_system_message(text: str, turns: chats.Messages) -> chats.Messages:
    is_needed = text and not any(turn["role"] == "system" for turn in turns)
    return [{"role": "system", "content": text}, *turns] if is_needed else turns


def render_template(template: str, items: pd.DataFrame) -> list[str]:
    visible_columns = [name for name in items.columns if name not in SECRET_FIELDS]
    try:
        fields = [name for _, name, _, _ in Formatter().parse(template) if name is not None]
    except ValueError as error:
        raise InputError(f"template: {error}; write a literal brace twice") from None
    for name in fields:
        if name == "options" and name not in visible_columns:
            raise InputError(NO_OPTIONS_MESSAGE)
        if name not in visible_columns:
            raise InputError(f"template: {format_unknown_name('field', name, visible_columns)}")
    return [
        template.format_map({**item, "options": format_options(item.get("options", ()))})
        for item in items[visible_columns].to_dict("records")
    ]


def _read_replay(
    question_sources: list[Any], source: Any, task: Task, arm: ArmConfig
) -> tuple[Questions, pd.DataFrame, bool]:
    """Return the items of the valid responses, all responses, and whether these had ids."""
    items, responses, question_columns = read_responses(
        source, arm, task.key_kind, bool(question_sources)
    )
    has_ids = "id" in items
    question_arm = arm.replace(columns=question_columns, responses=arm.responses or "a table")
    questions, shared = task.read_questions(question_sources, question_arm)
    if questions.empty and "question" not in items and "prompt" in responses:
        items = items.assign(question=responses["prompt"])
    items = join_questions(items, questions)
    items, responses = join_labels(items, responses, questions, question_columns)
    items = task.prepare_replayed_items(items, responses.loc[items.index], arm)
    if "prompt" in responses and arm.template is None:
        items["prompt"] = responses["prompt"]
    else:
        items["prompt"] = _render_prompts(items, task, arm)
    items, responses = group_by_prompt(items, responses)
    return Questions(items, shared), responses, has_ids


def _mark_removed_reasoning(responses: pd.DataFrame) -> pd.DataFrame:
    """If prompts open a reasoning block that no response closes, the log has removed it."""
    if "reasoning" in responses or not {"rendered", "prompt"} <= set(responses.columns):
        return responses
    complete = responses[responses["excluded"].isna() & ~responses["cut"]]
    pairs = zip(complete["response"], complete["prompt"], strict=True)
    if complete.empty or any(not isinstance(t, str) or find_answer_bounds(t, p) for t, p in pairs):
        return responses
    return responses.assign(reasoning=[None if cut else "" for cut in responses["cut"]])
