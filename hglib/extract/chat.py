"""Tokenises a request's prompt, and places its supplied responses where the template puts them."""

from typing import Any, Literal, NamedTuple

from transformers.utils.chat_template_utils import _get_template_variables

from hglib.config.generation import MIN_THINKING_TOKENS, GenerationConfig
from hglib.errors import InputError, format_unknown_name
from hglib.extract import Message, Request, SuppliedResponse
from hglib.extract.templates import ChatTemplate, find_open_mark, get_template
from hglib.extract.tokens import encode_continuation, encode_markup, encode_text

_SLOT = "\ue000"  # on both sides of a message's index, in place of its content


class Reply(NamedTuple):
    """A supplied text, by the form of its reasoning."""

    form: Literal["plain", "inline", "separate"]  # inline: the marks are part of `text`
    text: str
    reasoning: str = ""


def validate_template(tokenizer: Any, settings: GenerationConfig) -> None:
    """Reject a template that drops the question, and options that it would ignore."""
    template = get_template(tokenizer, settings.chat_template_kwargs)
    for key, value in settings.chat_template_kwargs.items():
        if template is None:
            raise InputError(f"chat_template_kwargs has {key!r}; the model has no chat template")
        variables = _get_template_variables(template.source)
        if key not in variables:
            message = format_unknown_name("chat_template_kwargs key", key, sorted(variables))
            raise InputError(f"{settings.model!r}: {message}")
        if settings.thinking == "off" and key in template.switches and value:
            raise InputError(f'thinking = "off" contradicts chat_template_kwargs {key} = {value}')
    if template and settings.prompt_format == "chat":
        template.render_prompt(_build_messages(Request("", "Hello"), settings.system))


def resolve_thinking(
    tokenizer: Any, settings: GenerationConfig
) -> Literal["off", "allowed"] | None:
    """Return the value that `settings.thinking` has for this template; None if it has no effect."""
    template = get_template(tokenizer, settings.chat_template_kwargs)
    if template is None or settings.prompt_format != "chat":
        return None
    if settings.thinking == "off" and (template.reasoning or template.switches):
        return "off"
    if not template.thinks:
        return None
    is_requested = settings.thinking == "allowed" or template.options.keys() & template.switches
    return "allowed" if is_requested or settings.max_new_tokens >= MIN_THINKING_TOKENS else "off"


def get_reasoning_marks(tokenizer: Any, settings: GenerationConfig) -> list[str]:
    """Return the template's opening and closing mark, or an empty list."""
    template = get_template(tokenizer, settings.chat_template_kwargs)
    reasoning = template.reasoning if template else None
    return [reasoning.opening.strip(), reasoning.closing.strip()] if reasoning else []


def encode_prompt(
    tokenizer: Any, request: Request, settings: GenerationConfig
) -> tuple[list[int], str]:
    """Return the prompt's token ids, and the start of the reply that they already contain."""
    prompt, prefix = request.prompt, request.prefix
    template = get_template(tokenizer, settings.chat_template_kwargs)
    if (ids := request.prompt_token_ids) is not None:
        if prefix:
            return ids, prefix
        lead, prefix = _continue_rendered(tokenizer.decode(ids[-16:]), template, request)
        return ids + encode_markup(tokenizer, lead) if lead else ids, prefix
    if settings.prompt_format == "rendered" and isinstance(prompt, str):
        lead, reply_start = _continue_rendered(prompt, template, request)
        has_bos = bool(tokenizer.bos_token) and prompt.startswith(tokenizer.bos_token)
        ids = tokenizer(prompt + lead + prefix, add_special_tokens=not has_bos).input_ids
        return ids, reply_start + prefix

    messages = _build_messages(request, settings.system)
    contents = [message["content"] for message in messages]
    if settings.prompt_format == "plain" or template is None:
        text = "\n".join(filter(None, [*contents, prefix]))
        return encode_text(tokenizer, text, add_special_tokens=True), prefix

    template, tail = _select_tail(template, request, settings)
    rendered = template.render_prompt(messages, tail)
    reply_start = find_open_mark(rendered, template) + prefix
    texts = [*contents, prefix]
    if all(encode_markup(tokenizer, text) == encode_text(tokenizer, text) for text in texts):
        return encode_markup(tokenizer, rendered + prefix), reply_start

    # A text contains a control token's string, so it is tokenised apart from the template.
    slots = [
        {**message, "content": f"{_SLOT}{index}{_SLOT}"} for index, message in enumerate(messages)
    ]
    ids = []
    for index, part in enumerate(template.render_prompt(slots, tail).split(_SLOT)):
        if index % 2:
            ids += encode_continuation(tokenizer, ids, contents[int(part)])
        else:
            ids += encode_markup(tokenizer, part)
    return ids + encode_continuation(tokenizer, ids, prefix), reply_start


def format_replies(
    tokenizer: Any, request: Request, settings: GenerationConfig, prefix: str
) -> list[tuple[str, SuppliedResponse]]:
    """Return each supplied response with the reasoning and marks that precede its content.

    `prefix` is the one that `encode_prompt` returned.
    """
    template = get_template(tokenizer, settings.chat_template_kwargs)
    if template is None or settings.prompt_format == "plain":
        return [("", response) for response in request.supplied]
    replies = [_parse_reply(response, template) for response in request.supplied]
    has_reasoning = any(reply and reply.form != "plain" for reply in replies)
    is_templated = settings.prompt_format == "chat" and request.prompt_token_ids is None
    marks, open_mark = template.reasoning, find_open_mark(prefix, template)
    opening = closing = ""  # what the prompt has not yet written of the marks
    if marks:
        opening = "" if open_mark else template.get_lead(marks.tail) or marks.opening
        closing = marks.closing

    def format_reply(reply: Reply) -> tuple[str, str]:
        if reply.form == "inline":  # a server may repeat the prompt's mark
            repeated = open_mark if reply.text.startswith(open_mark) else open_mark.strip()
            return "", reply.text.removeprefix(repeated)
        if reply.form == "separate":
            if prefix != open_mark:
                raise InputError(
                    f"prompt {request.id!r} has the reply prefix {prefix!r}, which cannot precede "
                    "its response's reasoning; remove the prefix or the column `reasoning`"
                )
            is_finished = bool(reply.text)
            return opening + reply.reasoning + (closing if is_finished else ""), reply.text
        if has_reasoning and is_templated:  # the shared prompt ends before the reasoning
            return template.get_lead(template.answer_tail) or opening + closing, reply.text
        needs_indent = is_templated and not (prefix or request.direct) and reply.text[:1].strip()
        return template.answer_indent if needs_indent else "", reply.text

    formatted = []
    for response, reply in zip(request.supplied, replies, strict=True):
        lead, content = format_reply(reply) if reply else ("", response.content)
        formatted.append((lead, response._replace(content=content)))
    return formatted


def _parse_reply(response: SuppliedResponse, template: ChatTemplate) -> Reply | None:
    """Return None for token ids, which are replayed as they are."""
    text, marks = response.content, template.reasoning
    if not isinstance(text, str):
        return None
    lead = template.get_lead(template.answer_tail)
    if marks is None:
        return Reply("plain", text.removeprefix(lead))
    opening, closing = marks.opening.strip(), marks.closing.strip()
    if closing in text or text.lstrip().startswith(opening):
        return Reply("inline", text)
    if response.reasoning and response.reasoning.strip():
        reasoning = response.reasoning.strip().removeprefix(opening).removesuffix(closing)
        return Reply("separate", text.lstrip("\n"), reasoning.strip())
    # Decoded without special tokens, gpt-oss's reply reads "analysis…assistantfinal…".
    bare_opening, bare_closing = (
        template.tokenizer.decode(encode_markup(template.tokenizer, mark), skip_special_tokens=True)
        for mark in (opening, closing)
    )
    if bare_opening and bare_closing and text.startswith(bare_opening) and bare_closing in text:
        reasoning, _, answer = text.removeprefix(bare_opening).partition(bare_closing)
        return Reply("separate", answer, reasoning)
    is_unfinished = response.cut and response.reasoning is None
    if is_unfinished and find_open_mark(template.generation_tail, template):
        return Reply("inline", text)
    return Reply("plain", text.removeprefix(lead))


def _select_tail(
    template: ChatTemplate, request: Request, settings: GenerationConfig
) -> tuple[ChatTemplate, str]:
    """Return the template with its switches set, and the tail at which the response starts."""
    is_generated = all(response.verbatim for response in request.supplied)
    is_off = resolve_thinking(template.tokenizer, settings) == "off"
    if request.direct or (is_generated and is_off):
        direct = template.with_thinking(False)
        if is_off and template.reasoning and not (template.thinks or template.switches):
            # The user knows what the template does not show: the model opens its own reasoning.
            return direct, template.reasoning.tail + template.reasoning.closing
        return direct, direct.direct_tail
    replies = [_parse_reply(response, template) for response in request.supplied]
    forms = {reply.form for reply in replies if reply}
    if forms == {"plain"}:
        return template, template.answer_tail
    if forms and template.reasoning:
        is_reachable = template.reasoning.tail.startswith(template.generation_tail)
        return template, template.generation_tail if is_reachable else template.reasoning.tail
    return template, template.generation_tail


def _continue_rendered(
    text: str, template: ChatTemplate | None, request: Request
) -> tuple[str, str]:
    """Return what to append to a prompt that the user rendered, and the reply's resulting prefix.

    Without a `reasoning` field, a text after an open mark may be an unfinished thought.
    """
    open_mark = find_open_mark(text, template)
    if not (template and template.reasoning and request.supplied) or any(
        response.reasoning is None
        or (reply := _parse_reply(response, template)) is None
        or reply.form != "plain"
        for response in request.supplied
    ):
        return "", open_mark
    if open_mark:
        return template.reasoning.closing, open_mark + template.reasoning.closing
    if text.rstrip().endswith(template.reasoning.closing.strip()):
        return "", ""
    return template.get_lead(template.answer_tail), ""


def _build_messages(request: Request, system: str | None) -> list[Message]:
    if isinstance(request.prompt, str):
        messages: list[Message] = [{"role": "user", "content": request.prompt}]
    else:
        messages = request.prompt
    if messages[-1]["role"] == "assistant":
        raise InputError(
            f"the messages of prompt {request.id!r} end with the assistant's; "
            "to start the reply for the model, use reply_prefix"
        )
    if system and messages[0]["role"] != "system":
        return [{"role": "system", "content": system}, *messages]
    return messages
