"""Chat templates in each published style of reasoning, and a tokenizer for their marks."""

from tests.tiny_models import byte_tokenizer

SPECIAL_TOKENS = ["<|channel|>", "<|message|>", "<|end|>", "<|thought|>", "<|text|>", "<|stop|>"]


def make_template(reply, generation="", *, end="<|im_end|>", content="{{ m.content }}"):
    """`reply` renders the assistant's message `m`; `generation` ends the generation prompt."""
    return (
        "{% for m in messages %}<|im_start|>{{ m.role }}\n"
        f"{{% if m.role == 'assistant' %}}{reply}{end}{{% else %}}{content}<|im_end|>{{% endif %}}"
        "{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant\n"
        f"{generation}{{% endif %}}"
    )


def wrap_reasoning(opening, closing, key="reasoning_content", otherwise=""):
    reasoning = f"{opening}{{{{ m.{key} }}}}{closing}"
    return f"{{% if m.{key} %}}{reasoning}{{% else %}}{otherwise}{{% endif %}}{{{{ m.content }}}}"


THINK_BLOCK = "<think>\n{{ m.reasoning_content }}\n</think>\n\n{{ m.content }}"
EMPTY_BLOCK = "'<think>\\n\\n</think>\\n\\n'"
TEXT_PARTS = "{% for part in m.content %}{{ part.text }}{% endfor %}"
FINAL_CHANNEL = "<|channel|>final<|message|>"

TEMPLATES = {
    "no reasoning": make_template("{{ m.content }}"),
    # Qwen3.5
    "prompt opens": make_template(
        THINK_BLOCK, f"{{{{ {EMPTY_BLOCK} if enable_thinking is false else '<think>\\n' }}}}"
    ),
    # Qwen3
    "model opens": make_template(
        THINK_BLOCK, f"{{{{ {EMPTY_BLOCK} if enable_thinking is false }}}}"
    ),
    # Qwen3.5's small models
    "off by default": make_template(
        THINK_BLOCK, f"{{{{ '<think>\\n' if enable_thinking else {EMPTY_BLOCK} }}}}"
    ),
    # GLM
    "closing only": make_template(
        wrap_reasoning("<think>", "</think>", otherwise="</think>"), "<think>"
    ),
    # DeepSeek R1
    "history drops reasoning": make_template(
        "{{ m.content.split('</think>')[-1] }}", "{{ '<think>\\n' }}"
    ),
    # gpt-oss
    "channels": make_template(
        wrap_reasoning(
            "<|channel|>analysis<|message|>",
            f"<|end|><|im_start|>assistant{FINAL_CHANNEL}",
            "thinking",
            FINAL_CHANNEL,
        )
    ),
    # Seed-OSS
    "own marks": make_template(
        wrap_reasoning("<seed:think>", "</seed:think>"),
        "{{ '<seed:think></seed:think>' if thinking_budget == 0 }}",
    ),
    # Inkling
    "shared terminator": make_template(
        wrap_reasoning("<|thought|>", "<|end|><|text|>", otherwise="<|text|>"),
        end="<|end|><|stop|>",
    ),
    # LFM2.5: models that never think have the template of those that do.
    "optional reasoning": make_template(wrap_reasoning("<think>", "</think>")),
    # Idefics
    "parts": make_template("{{ ' ' }}" + TEXT_PARTS, content=TEXT_PARTS),
}


def make_tokenizer(style):
    tokenizer = byte_tokenizer()
    tokenizer.add_tokens(SPECIAL_TOKENS, special_tokens=True)
    tokenizer.chat_template = TEMPLATES[style]
    return tokenizer
