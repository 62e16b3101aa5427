"""What is inferred from a chat template."""

import pytest

import hglib as hg
from hglib.config.generation import GenerationConfig
from hglib.extract import chat, endings
from hglib.extract.templates import get_template
from tests.extract.chat_templates import FINAL_CHANNEL, make_template, make_tokenizer

THINK = ["<think>", "</think>"]
CHANNELS = ["<|channel|>analysis<|message|>", f"<|end|><|im_start|>assistant{FINAL_CHANNEL}"]


@pytest.mark.parametrize(
    ("style", "marks", "thinks"),
    [
        ("no reasoning", [], False),
        ("parts", [], False),
        ("prompt opens", THINK, True),
        ("model opens", THINK, True),
        ("off by default", THINK, False),
        ("closing only", THINK, True),
        ("history drops reasoning", THINK, True),
        ("optional reasoning", THINK, False),
        ("channels", CHANNELS, True),
        ("own marks", ["<seed:think>", "</seed:think>"], True),
        ("shared terminator", ["<|thought|>", "<|end|><|text|>"], True),
    ],
)
def test_reasoning_marks_come_from_the_template(style, marks, thinks):
    tokenizer = make_tokenizer(style)
    assert chat.get_reasoning_marks(tokenizer, GenerationConfig(model="m")) == marks
    assert get_template(tokenizer, {}).thinks == thinks


@pytest.mark.parametrize(
    ("source", "marks"),
    [
        (make_template("{{ m.content }}", "<ponder>"), ["<ponder>", "</ponder>"]),
        (make_template("{{ m.content if m.content is string else m.content | tojson }}"), []),
    ],
    ids=["an unknown open tag", "parts as JSON"],
)
def test_marks_of_a_template_that_renders_no_reasoning(source, marks):
    tokenizer = make_tokenizer("no reasoning")
    tokenizer.chat_template = source
    assert chat.get_reasoning_marks(tokenizer, GenerationConfig(model="m")) == marks


def test_a_token_that_also_ends_the_reasoning_does_not_end_the_response():
    tokenizer = make_tokenizer("shared terminator")
    terminator_ids, message_end_ids = endings.find_terminator_ids(tokenizer)
    assert tokenizer.decode(terminator_ids) == "<|stop|>"
    assert tokenizer.decode(message_end_ids) == "<|end|>"


def test_a_template_that_drops_the_question_is_refused():
    tokenizer, settings = make_tokenizer("no reasoning"), GenerationConfig(model="m")
    tokenizer.chat_template = make_template("", content="{{ m.text }}")
    with pytest.raises(hg.InputError, match="drops the user's message"):
        chat.validate_template(tokenizer, settings)
    chat.validate_template(tokenizer, settings.replace(prompt_format="plain"))


def test_a_system_message_that_the_template_ignores_joins_the_question():
    tokenizer = make_tokenizer("no reasoning")
    tokenizer.chat_template = make_template("", content="{{ m.content if m.role == 'user' }}")
    messages = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Why?"}]
    assert "user\nBe brief.\n\nWhy?" in get_template(tokenizer, {}).render_prompt(messages)
