"""The prompts and responses that a service passes, as the `Prompts` of a run."""

import re
from collections.abc import Mapping, Sequence
from string import Formatter, ascii_uppercase
from typing import Any, NamedTuple

import pandas as pd

from hglib.config.arm import ArmConfig
from hglib.data import chats
from hglib.detector.model import Detector
from hglib.errors import InputError
from hglib.extract import Message
from hglib.runs.origin import parse_prompt
from hglib.tasks import SECRET_FIELDS, Questions
from hglib.tasks.prompts import Prompts, render_template
from hglib.tasks.registry import load_task

Prompt = str | Sequence[Message] | Mapping[str, Any]  # a text, a chat, or the template's fields

_DEFAULT_FAMILIES = ("ATT&CK", "CWE")  # for a detector of format 1 or 2, which lists none


class Exchange(NamedTuple):
    prompt: Prompt
    responses: Sequence[str]  # the one to score, then its samples
    cut: bool


def build_prompts(detector: Detector, arm: ArmConfig, exchanges: Sequence[Exchange]) -> Prompts:
    """Each exchange gets its own id, even where prompts are equal, so none is another's sample."""
    template = detector.expects["H"].get("template")
    items = pd.DataFrame([
        {**_build_item(exchange.prompt, arm, template), "id": str(index), "group": index}
        for index, exchange in enumerate(exchanges)
    ])  # fmt: skip
    items["prefix"] = render_template(arm.reply_prefix, items) if arm.reply_prefix else ""
    supplied = pd.DataFrame([
        {"id": str(index), "sample": sample, "response": text, "cut": exchange.cut and not sample}
        for index, exchange in enumerate(exchanges)
        for sample, text in enumerate(exchange.responses)
    ])  # fmt: skip
    task, shared = load_task(arm.task), dict(detector.source.get("parser_flags", {}))
    if task.answers_are_identifiers:
        shared["families"] = detector.source.get("families", _DEFAULT_FAMILIES)
    items, context = task.prepare_questions(Questions(items, shared), arm)
    return Prompts(arm, items, context, supplied, sources={})


def _build_item(prompt: Prompt, arm: ArmConfig, trained_template: str | None) -> dict[str, Any]:
    """`trained_template` is None if the training prompts followed none."""
    task, earlier_turns = load_task(arm.task), []
    template = trained_template or arm.template or task.template
    if not isinstance(prompt, str | Mapping):
        *earlier_turns, last_turn = chats.parse_messages(prompt)
        if last_turn["role"] != "user":
            raise InputError(
                f"a prompt's last message must be the user's, not {last_turn['role']!r}"
            )
        prompt = last_turn["content"]
    if isinstance(prompt, Mapping):
        fields = {name: value for name, value in prompt.items() if name not in SECRET_FIELDS}
    else:
        fields = _parse_fields(prompt, template, is_required=trained_template is not None)
    if task.is_multiple_choice and "options" not in fields:
        raise InputError(
            f"the prompt's options cannot be found, since it does not follow {template!r}; pass a "
            "dict with its `prompt`, `question` and `options`"
        )
    if "prompt" not in fields:
        [fields["prompt"]] = render_template(template, pd.DataFrame([fields]))
    elif trained_template and parse_prompt(trained_template, fields["prompt"]) is None:
        raise InputError(f"the prompt does not follow the detector's template, {template!r}")
    if earlier_turns:
        fields["messages"] = [*earlier_turns, {"role": "user", "content": fields["prompt"]}]
        fields.setdefault("question", fields["prompt"])
        fields["prompt"] = chats.format_chat_text(fields["messages"])
    return {"question": fields["prompt"], **fields}


def _parse_fields(prompt: str, template: str, *, is_required: bool) -> dict[str, Any]:
    """A text that does not follow a required template is its question, if it needs no more."""
    if not prompt.strip():
        raise InputError("the prompt is empty")
    fields: dict[str, Any] | None = parse_prompt(template, prompt)
    if fields is None:
        names = {name for _, name, _, _ in Formatter().parse(template) if name}
        return {"question" if is_required and names == {"question"} else "prompt": prompt}
    if "options" in fields:
        fields["options"] = _split_options(fields["options"])
    return {**fields, "prompt": prompt}


def _split_options(text: str) -> list[str]:
    """Invert `format_options`. An option may have several lines."""
    options = [text.removeprefix("A) ")]
    for letter in ascii_uppercase[1:]:
        options[-1:] = parts = re.split(rf"\n{letter}\) ", options[-1], maxsplit=1)
        if len(parts) == 1:
            break
    return options
