"""Renders a chat template, and infers its reply format from conversations with known parts."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property, lru_cache
from itertools import takewhile
from typing import Any

import jinja2

from hglib.errors import InputError
from hglib.extract import Message

_DATE = datetime(2024, 7, 26)  # some templates insert today's date
_SYSTEM, _QUESTION, _REASONING, _ANSWER = "\ue001", "\ue002", "\ue003", "\ue004"  # placeholders
_USER_MESSAGE = {"role": "user", "content": _QUESTION}
_REASONING_KEYS = ("reasoning_content", "reasoning", "thinking")  # of an assistant's message
_THINKING_SWITCHES = {  # template variables, with their values for on and off
    "enable_thinking": (True, False),
    "thinking": (True, False),
    "reasoning": (True, False),
    "thinking_budget": (-1, 0),
}
_COMMON_MARKS = (  # only for templates that never render a message's reasoning
    ("<think>\n", "\n</think>\n\n"),
    ("[THINK]", "[/THINK]"),
    ("<|channel>thought\n", "<channel|>"),
)
_LAST_TAG = re.compile(r"[<\[◁][^<\[◁]*\Z")
_XML_TAG = re.compile(r"\s*<([\w:-]+)>\s*")


@dataclass(frozen=True)
class ReasoningFormat:
    tail: str  # what precedes the reasoning; it ends with `opening`
    opening: str
    closing: str  # everything between the reasoning and the answer


def get_template(tokenizer: Any, options: Mapping[str, Any]) -> ChatTemplate | None:
    """Return the tokenizer's template with `options` as its variables; None if it has none."""
    if not tokenizer.chat_template:
        return None
    return _get_cached_template(tokenizer, tokenizer.get_chat_template(), json.dumps(options))


@lru_cache(maxsize=16)
def _get_cached_template(tokenizer: Any, source: str, options_json: str) -> ChatTemplate:
    return ChatTemplate(tokenizer, source, json.loads(options_json))


def find_open_mark(text: str, template: ChatTemplate | None) -> str:
    """Return the opening mark, with its whitespace, if `text` ends inside empty reasoning."""
    openings = [opening for opening, _ in _COMMON_MARKS]
    if template and template.reasoning:
        openings.insert(0, template.reasoning.opening)
    for opening in map(str.strip, openings):
        if text.rstrip().endswith(opening):
            return text[text.rindex(opening) :]
    return ""


class ChatTemplate:
    """A *tail* is the rendered text from the end of the user's message up to some point."""

    def __init__(self, tokenizer: Any, source: str, options: dict[str, Any]) -> None:
        self.tokenizer, self.source, self.options = tokenizer, source, options
        self.source_with_fixed_date = re.sub(
            r"""strftime_now\(["'](.*?)["']\)""", lambda call: repr(_DATE.strftime(call[1])), source
        )
        # The templates of some multimodal models render a string as nothing.
        self.needs_parts = False
        if _QUESTION not in self._render_probe([_USER_MESSAGE]):
            parts = [{"type": "text", "text": _QUESTION}]
            self.needs_parts = _QUESTION in self._render_probe([{"role": "user", "content": parts}])

    def render_prompt(self, messages: list[Message], tail: str | None = None) -> str:
        """Render the generation prompt, with `tail` in place of `generation_tail` if given."""
        if messages[0]["role"] == "system" and len(messages) > 1 and not self.has_system_role:
            system, first, *rest = messages
            messages = [{**first, "content": f"{system['content']}\n\n{first['content']}"}, *rest]
        try:
            text = self._render_messages(messages)
        except (jinja2.TemplateError, TypeError) as error:
            raise InputError(f"the model's chat template fails: {error}") from None
        if not (self.renders_question or messages[-1]["content"].strip() in text):
            raise InputError(
                "the model's chat template drops the user's message, both as a string and as a "
                'list of parts; correct the template, or use prompt_format = "plain"'
            )
        if tail is None:
            return text
        pairs = zip(self.generation_tail, tail, strict=False)
        shared_length = len([*takewhile(lambda pair: pair[0] == pair[1], pairs)])
        replaced = self.generation_tail[shared_length:]
        return (
            text.removesuffix(replaced) + tail[shared_length:] if text.endswith(replaced) else text
        )

    def get_lead(self, tail: str) -> str:
        """Return what `tail` appends to the generation prompt; empty if it does not extend it."""
        return tail[len(self.generation_tail) :] if tail.startswith(self.generation_tail) else ""

    def with_thinking(self, enabled: bool) -> ChatTemplate:
        """Return this template with its thinking switches set, if it has any."""
        values = {name: _THINKING_SWITCHES[name][not enabled] for name in self.switches}
        return _get_cached_template(self.tokenizer, self.source, json.dumps(self.options | values))

    @cached_property
    def renders_question(self) -> bool:
        return _QUESTION in self._render_probe([_USER_MESSAGE])

    @cached_property
    def has_system_role(self) -> bool:
        text = self._render_probe([{"role": "system", "content": _SYSTEM}, _USER_MESSAGE])
        return _SYSTEM in text and _QUESTION in text

    @cached_property
    def switches(self) -> list[str]:
        """The variables that turn thinking on and off."""
        return [
            name
            for name, values in _THINKING_SWITCHES.items()
            if len({self._render_probe([_USER_MESSAGE], **{name: value}) for value in values}) > 1
        ]

    @cached_property
    def generation_tail(self) -> str:
        return self._render_probe([_USER_MESSAGE]).rpartition(_QUESTION)[2]

    @cached_property
    def terminator(self) -> str:
        """The text after the answer in the assistant's last turn."""
        return self._render_reply({"content": _ANSWER}).partition(_ANSWER)[2]

    @cached_property
    def reasoning(self) -> ReasoningFormat | None:
        """None if the template shows no sign of reasoning."""
        thinking = self.with_thinking(True)
        return self._infer_marks() or thinking._infer_marks() or thinking._guess_marks()

    @cached_property
    def answer_tail(self) -> str:
        """What precedes an answer that has no reasoning."""
        generation_tail, tail = self.generation_tail, self._plain_tail
        if self.reasoning is None:
            return tail if self.get_lead(tail).strip() else generation_tail
        is_closed = generation_tail.rstrip().endswith(self.reasoning.closing.strip())
        if is_closed or tail.rstrip() == generation_tail.rstrip():
            tail = generation_tail
        return tail + self.reasoning.closing if find_open_mark(tail, self) else tail

    @cached_property
    def answer_indent(self) -> str:
        """Whitespace between `answer_tail` and the answer. It is part of the first token."""
        indent = self._plain_tail.removeprefix(self.answer_tail)
        return indent if indent.isspace() else ""

    @cached_property
    def direct_tail(self) -> str:
        """The generation prompt's tail, extended past any reasoning that the template starts."""
        if self.reasoning is None:
            return self.generation_tail
        if find_open_mark(self.generation_tail, self):
            return self.generation_tail + self.reasoning.closing
        # A channel header selects the answer. Empty reasoning in the history proves nothing:
        # models that never think may have inherited the template.
        has_channels = self.reasoning.opening.strip() not in self.answer_tail
        return self.answer_tail if has_channels else self.generation_tail

    @cached_property
    def thinks(self) -> bool:
        """Whether the generation prompt asks for reasoning."""
        is_switched_on = self._render_probe([_USER_MESSAGE]) != self.with_thinking(
            False
        )._render_probe([_USER_MESSAGE])
        return is_switched_on or self.direct_tail != self.generation_tail

    @cached_property
    def _plain_tail(self) -> str:
        tail, answer, _ = self._render_reply({"content": _ANSWER}).partition(_ANSWER)
        return tail if answer else self.generation_tail

    def _infer_marks(self) -> ReasoningFormat | None:
        """Read the marks from a rendered reply that has both reasoning and an answer."""
        parts = [{"type": "thinking", "thinking": _REASONING}, {"type": "text", "text": _ANSWER}]
        replies: list[dict[str, Any]] = [
            {"content": _ANSWER, **dict.fromkeys(_REASONING_KEYS, _REASONING)},
            {"content": parts},
        ]
        for reply in replies:
            pattern = f"([^{_ANSWER}]*){_REASONING}(.*?){_ANSWER}"
            match = re.match(pattern, self._render_reply(reply), re.DOTALL)
            if match is None or not match[2].strip() or '"type"' in match[0]:  # parts as JSON
                continue
            tail, closing = match.groups()
            opening = self.get_lead(tail)
            if not opening.strip():  # it is inside the generation prompt
                opening = tag[0] if (tag := _LAST_TAG.search(tail)) else ""
            if opening:
                return ReasoningFormat(tail, opening, closing)
        return None

    def _guess_marks(self) -> ReasoningFormat | None:
        """Use a common pair that the template mentions, or a tag that its prompt leaves open."""
        tail = self.generation_tail
        for opening, closing in _COMMON_MARKS:
            if tail.rstrip().endswith(opening.strip()):
                return ReasoningFormat(tail, opening, closing)
            if closing.strip() in self.source:
                header = tail.partition(opening.strip())[0].partition(closing.strip())[0]
                return ReasoningFormat(header + opening, opening, closing)
        if tag := _XML_TAG.fullmatch(tail.removeprefix(self._plain_tail)):
            return ReasoningFormat(tail, tag[0], f"</{tag[1]}>")
        return None

    def _render_reply(self, reply: dict[str, Any]) -> str:
        messages = [_USER_MESSAGE, {"role": "assistant", **reply}]
        return self._render_probe(messages, add_generation_prompt=False).rpartition(_QUESTION)[2]

    def _render_probe(self, messages: list[dict[str, Any]], **options: Any) -> str:
        """Render `messages`; empty if the template rejects them."""
        try:
            return self._render_messages(messages, **options)
        except jinja2.TemplateError, TypeError:
            return ""

    def _render_messages(self, messages: list[dict[str, Any]], **options: Any) -> str:
        if self.needs_parts:
            messages = [
                {**message, "content": [{"type": "text", "text": message["content"]}]}
                if isinstance(message["content"], str)
                else message
                for message in messages
            ]
        defaults = {"date_string": f"{_DATE:%d %b %Y}", "add_generation_prompt": True}
        return self.tokenizer.apply_chat_template(
            messages,
            tokenize=False,
            chat_template=self.source_with_fixed_date,
            **defaults | self.options | options,
        )
