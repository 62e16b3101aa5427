"""Tiny random models and their tokenizer."""

import pytest

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
SIZES = {"hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 3}
HEADS = {"num_attention_heads": 4, "num_key_value_heads": 2}
GEMMA_4_LAYERS = {
    "layer_types": ["sliding_attention", "sliding_attention", "full_attention"],
    "vocab_size_per_layer_input": 264,
    "hidden_size_per_layer_input": 8,
}
ARCHITECTURES = {
    "qwen2": SIZES | HEADS,
    "llama": SIZES | HEADS,
    "gemma2": SIZES | HEADS | {"head_dim": 16, "sliding_window": 16},
    "gemma4_text": SIZES | HEADS | {"head_dim": 16, "global_head_dim": 32} | GEMMA_4_LAYERS,
    "gpt2": {"n_embd": 64, "n_layer": 3, "n_head": 4, "n_positions": 256},
    "bloom": {"hidden_size": 64, "n_layer": 3, "n_head": 4},
    "mamba": {"hidden_size": 64, "num_hidden_layers": 3},
    "lfm2": SIZES | HEADS | {"layer_types": ["conv", "full_attention", "conv"]},
}
CHAT = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{{ '<|im_start|>assistant\n' }}"
)


def byte_tokenizer():
    """A token a byte, so that a character can span tokens; its pad token is its end token."""
    import tokenizers
    import transformers

    alphabet = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    model = tokenizers.models.BPE({character: n for n, character in enumerate(alphabet)}, [])
    tokenizer = tokenizers.Tokenizer(model)
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = tokenizers.decoders.ByteLevel()
    tokenizer.add_special_tokens(["<|im_start|>", "<|im_end|>"])
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizer,
        eos_token="<|im_end|>",
        pad_token="<|im_end|>",
        chat_template=CHAT,
    )


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """Builds a tiny random model of an architecture, and returns its directory."""
    import torch
    import transformers

    def build_model(architecture="llama", seed=0, **changes):
        directory = tmp_path_factory.mktemp(architecture) / "tiny"
        options = {"vocab_size": 264, "initializer_range": 0.1}
        options |= {"bos_token_id": 256, "pad_token_id": 257, "eos_token_id": 257}
        options |= ARCHITECTURES[architecture] | changes
        config = transformers.AutoConfig.for_model(architecture, **options)
        torch.manual_seed(seed)
        model = transformers.AutoModelForCausalLM.from_config(config)
        # Many end tokens, so that random responses end at uneven lengths.
        model.generation_config.eos_token_id = [*range(100, 112), *range(256, 264)]
        model.generation_config.repetition_penalty = 5.0  # must be ignored
        model.save_pretrained(directory)
        byte_tokenizer().save_pretrained(directory)
        return str(directory)

    return build_model
