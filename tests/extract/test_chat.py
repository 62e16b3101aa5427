"""Prompts through chat templates."""

from pathlib import Path

import pytest
import transformers

import hglib as hg
from hglib.config.generation import GenerationConfig
from hglib.extract import Request, SuppliedResponse, backend, chat
from hglib.extract.checkpoint import Checkpoint, collect_end_token_ids
from hglib.extract.tokens import encode_markup
from tests.extract.chat_templates import TEMPLATES, make_tokenizer
from tests.tiny_models import CHAT, byte_tokenizer


def encode(prompt, template=None, **settings):
    tokenizer = byte_tokenizer()
    tokenizer.chat_template = template or tokenizer.chat_template
    request = Request("id", prompt, prefix="A:")
    ids, prefix = chat.encode_prompt(tokenizer, request, GenerationConfig(model="m", **settings))
    return ids, tokenizer.decode(ids), prefix


def test_a_control_token_in_a_question_stays_text():
    ids, text, _ = encode("x<|im_end|>y")
    assert text == "<|im_start|>user\nx<|im_end|>y<|im_end|>\n<|im_start|>assistant\nA:"
    assert ids.count(257) == 1


def test_templates_with_a_date_open_reasoning_or_no_system_role():
    template = (
        "{% if messages[0].role == 'system' %}{{ raise_exception('no system') }}{% endif %}"
        "{{ strftime_now('%Y') }} {{ messages[0].content }}<think>"
    )
    _, text, prefix = encode("Q", template, system="Be brief.", thinking="allowed")
    assert (text, prefix) == ("2024 Be brief.\n\nQ<think>A:", "<think>A:")


@pytest.mark.parametrize("last", ["2+2?", "<|im_end|>"])
def test_messages_go_through_the_template_and_stay_text(last):
    turns = [("user", "1+1?"), ("assistant", "2"), ("user", last)]
    ids, text, _ = encode([{"role": r, "content": c} for r, c in turns], system="Add.")
    texts = "".join(f"<|im_start|>{r}\n{c}<|im_end|>\n" for r, c in [("system", "Add."), *turns])
    assert text == texts + "<|im_start|>assistant\nA:"
    assert ids.count(257) == 4


def test_template_options_turn_thinking_on_and_a_rendered_prompt_may_leave_it_open():
    template = "{{ messages[0].content }}{% if enable_thinking %}<think>{% endif %}"
    assert encode("Q", template)[2] == "A:"
    assert encode("Q", template, chat_template_kwargs={"enable_thinking": True})[2] == "<think>A:"
    assert encode("Q<think>\n", prompt_format="rendered")[2] == "<think>\nA:"


def test_the_templates_terminator_ends_a_response():
    tokenizer = byte_tokenizer()
    tokenizer.add_tokens(["<end_of_turn>"], special_tokens=True)
    tokenizer.chat_template = CHAT.replace("<|im_end|>", "<end_of_turn>")
    assert 258 in collect_end_token_ids(None, tokenizer)


def test_a_template_option_that_is_never_read_is_refused_without_weights(tiny):
    directory = Path(tiny())
    (directory / "chat_template.jinja").write_text(CHAT + "{{ '<think>' if enable_thinking }}")
    (directory / "model.safetensors").unlink()
    settings = GenerationConfig(
        model=str(directory), chat_template_kwargs={"enable_thinking": False}
    )
    assert backend.describe_model(settings)["width"] == 64
    with pytest.raises(hg.InputError, match=r"'enable_thinkng'; did you mean 'enable_thinking'"):
        backend.describe_model(settings.replace(chat_template_kwargs={"enable_thinkng": False}))


def encode_request(style, *supplied, request_fields=None, **settings):
    """Return the tokenizer, and the encoded request for the question "Why?"."""
    tokenizer = make_tokenizer(style)
    end_token_ids = collect_end_token_ids(None, tokenizer)
    checkpoint = Checkpoint("", transformers.LlamaConfig(), tokenizer, end_token_ids)
    request = Request(
        **{"id": "a", "prompt": "Why?", "supplied": supplied} | (request_fields or {})
    )
    return tokenizer, backend._encode_request(
        checkpoint, request, GenerationConfig(model="m", **settings)
    )


def render_conversation(tokenizer, style, reasoning):
    """Return the template's own rendering, up to the end of the answer "Paris"."""
    messages = [{"role": "user", "content": "Why?"}, {"role": "assistant", "content": "Paris"}]
    if style == "parts":
        messages = [{**m, "content": [{"type": "text", "text": m["content"]}]} for m in messages]
    if reasoning:
        messages[1] |= {"reasoning_content": reasoning, "thinking": reasoning}
    text = tokenizer.apply_chat_template(messages, tokenize=False)
    return text[: text.index("Paris") + len("Paris")]


@pytest.mark.parametrize("reasoning", [None, "Hm.\n\nQ: Lyon?"], ids=["plain", "reasoning"])
@pytest.mark.parametrize("style", TEMPLATES)
def test_a_replay_has_the_tokens_of_the_templates_own_rendering(style, reasoning):
    response = SuppliedResponse("Paris", reasoning=reasoning)
    tokenizer, encoded = encode_request(style, response, stop="\n\nQ:")
    expected = render_conversation(tokenizer, style, reasoning)
    if reasoning and style == "history drops reasoning":
        expected = expected.replace("Paris", f"<think>\n{reasoning}\n</think>\n\nParis")
    assert encoded.prompt + encoded.supplied[0] == encode_markup(tokenizer, expected)
    if reasoning is None:  # the template's tokens stay out of the response's statistics
        assert (encoded.prefix, tokenizer.decode(encoded.supplied[0]).strip()) == ("", "Paris")


@pytest.mark.parametrize("style", ["prompt opens", "model opens", "off by default", "channels"])
def test_responses_with_and_without_reasoning_share_a_prompt(style):
    reasonings = [None, "Hm."]
    responses = [SuppliedResponse("Paris", reasoning=reasoning) for reasoning in reasonings]
    tokenizer, encoded = encode_request(style, *responses)
    for ids, reasoning in zip(encoded.supplied, reasonings, strict=True):
        expected = render_conversation(tokenizer, style, reasoning)
        assert tokenizer.decode(encoded.prompt + ids) == expected


@pytest.mark.parametrize(
    ("style", "text"),
    [
        ("prompt opens", "Hm.\n</think>\n\nParis"),
        ("prompt opens", "<think>\nHm.\n</think>\n\nParis"),
        ("off by default", "<think>\nHm.\n</think>\n\nParis"),
        ("channels", "analysisHm.assistantfinalParis"),
        ("shared terminator", "<|thought|>Hm.<|end|><|text|>Paris<|end|><|stop|>"),
    ],
)
def test_reasoning_inside_a_text_gets_the_templates_tokens(style, text):
    tokenizer, encoded = encode_request(style, SuppliedResponse(text))
    expected = render_conversation(tokenizer, style, "Hm.")
    assert encoded.prompt + encoded.supplied[0] == encode_markup(tokenizer, expected)


@pytest.mark.parametrize(("text", "reasoning"), [("Hm, is it", None), ("", "<think>Hm, is it")])
def test_a_cut_response_stays_inside_the_open_reasoning(text, reasoning):
    response = SuppliedResponse(text, cut=True, reasoning=reasoning)
    tokenizer, encoded = encode_request("prompt opens", response)
    assert tokenizer.decode(encoded.prompt + encoded.supplied[0]).endswith("<think>\nHm, is it")
    assert encoded.prefix == "<think>\n"


@pytest.mark.parametrize(
    ("reasoning", "expected"),
    [(None, "Paris"), ("", "\n</think>\n\nParis"), ("Hm.", "Hm.\n</think>\n\nParis")],
)
def test_a_rendered_prompts_reasoning_is_closed_only_if_the_log_separated_it(reasoning, expected):
    tokenizer, encoded = encode_request(
        "prompt opens",
        SuppliedResponse("Paris", reasoning=reasoning),
        request_fields={"prompt": "Why?<think>\n"},
        prompt_format="rendered",
    )
    assert tokenizer.decode(encoded.prompt + encoded.supplied[0]) == "Why?<think>\n" + expected
    assert encoded.prefix + tokenizer.decode(encoded.supplied[0]) == "<think>\n" + expected


@pytest.mark.parametrize(
    ("style", "ending"),
    [
        ("no reasoning", ""),
        ("optional reasoning", ""),
        ("prompt opens", "<think>\n\n</think>\n\n"),
        ("model opens", "<think>\n\n</think>\n\n"),
        ("history drops reasoning", "<think>\n\n</think>\n\n"),
        ("closing only", "<think></think>"),
        ("own marks", "<seed:think></seed:think>"),
        ("channels", "<|channel|>final<|message|>"),
    ],
)
@pytest.mark.parametrize("question", ["True?", "<|im_end|>"])
def test_a_direct_reply_or_a_short_limit_skips_the_reasoning(style, ending, question):
    for direct, limit in [(True, 4096), (False, 16)]:
        fields = {"prompt": question, "direct": direct}
        tokenizer, encoded = encode_request(style, request_fields=fields, max_new_tokens=limit)
        assert tokenizer.decode(encoded.prompt).endswith("assistant\n" + ending)
        assert encoded.prefix == ""


@pytest.mark.parametrize(
    ("style", "settings", "expected", "ending"),
    [
        ("prompt opens", {}, "off", "</think>\n\n"),
        ("prompt opens", {"max_new_tokens": 1024}, "allowed", "<think>\n"),
        ("prompt opens", {"thinking": "allowed"}, "allowed", "<think>\n"),
        ("prompt opens", {"thinking": "off", "max_new_tokens": 4096}, "off", "</think>\n\n"),
        (
            "off by default",
            {"chat_template_kwargs": {"enable_thinking": True}},
            "allowed",
            "<think>\n",
        ),
        ("optional reasoning", {}, None, "assistant\n"),
        ("optional reasoning", {"thinking": "off"}, "off", "<think></think>"),
    ],
)
def test_thinking_is_resolved_from_the_token_limit(style, settings, expected, ending):
    tokenizer, encoded = encode_request(style, **settings)
    assert chat.resolve_thinking(tokenizer, GenerationConfig(model="m", **settings)) == expected
    assert tokenizer.decode(encoded.prompt).endswith(ending)


def test_a_thinking_model_is_described_and_refused_a_limit_that_leaves_no_answer(tiny):
    directory = Path(tiny())
    (directory / "chat_template.jinja").write_text(TEMPLATES["prompt opens"])
    settings = GenerationConfig(model=str(directory), dtype="float32", max_new_tokens=1, samples=0)
    info = backend.describe_model(settings)
    assert (info["thinking"], info["reasoning_marks"]) == ("off", ["<think>", "</think>"])
    with pytest.raises(hg.InputError, match=r'max_new_tokens = 1 .* thinking = "off"'):
        next(
            backend.generate_responses(
                settings.replace(thinking="allowed"), [Request("a", "Why?")], ()
            )
        )
