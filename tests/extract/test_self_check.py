"""The self-check, on correct models and on planted faults."""

import pytest
import torch
import transformers

import hglib as hg
from hglib.config.generation import GenerationConfig
from hglib.extract import backend, batch, loaded
from tests.extract.helpers import load_network, load_with_lora, save_network
from tests.tiny_models import HEADS, SIZES, byte_tokenizer

TEXT_CONFIG = SIZES | HEADS | {"vocab_size": 264, "pad_token_id": 257, "head_dim": 16}
GEMMA_3N = {"vocab_size_per_layer_input": 264, "hidden_size_per_layer_input": 8, "laurel_rank": 4}
GEMMA_3N |= {"num_kv_shared_layers": 0, "activation_sparsity_pattern": [0.0] * 3}
GEMMA_3N |= {"layer_types": ["sliding_attention", "sliding_attention", "full_attention"]}
DEEPSEEK_V4 = {"n_routed_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 32}
DEEPSEEK_V4 |= {"num_key_value_heads": 1, "q_lora_rank": 16, "o_lora_rank": 16, "o_groups": 2}
DEEPSEEK_V4 |= {"index_n_heads": 2, "index_head_dim": 16}
MLLAMA_VISION = {"hidden_size": 16, "intermediate_size": 16, "attention_heads": 2, "image_size": 28}
MLLAMA_VISION |= {"num_hidden_layers": 1, "num_global_layers": 1, "vision_output_dim": 32}


def check_loaded_model(network):
    with loaded.register_model(network, byte_tokenizer()) as name:
        return backend.check_model(GenerationConfig(model=name))


def test_a_correct_model_passes_with_one_checksum_however_it_is_loaded(base_model):
    result = backend.check_model(GenerationConfig(model=base_model, dtype="float32"))
    assert max(result["state_error"], result["logprob_error"]) < 1e-4 < result["tolerance"]
    network = load_network(base_model, dtype=torch.bfloat16)
    assert check_loaded_model(network)["checksum"] == result["checksum"]
    network.lm_head.weight.data[3, 3] += 1
    assert check_loaded_model(network)["checksum"] != result["checksum"]


def test_the_checksum_tells_a_disabled_adapter_from_an_enabled_one(base_model):
    adapted = load_with_lora(base_model)
    enabled = check_loaded_model(adapted)["checksum"]
    with adapted.disable_adapter():
        assert check_loaded_model(adapted)["checksum"] != enabled


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_a_wrong_attention_mask_is_refused(tiny, monkeypatch, dtype):
    build_mask = batch.Batch._build_mask
    monkeypatch.setattr(batch.Batch, "_build_mask", lambda *args: build_mask(*args) * 0)
    with pytest.raises(hg.InputError, match="decoding with a cache differs from a plain forward"):
        backend.check_model(GenerationConfig(model=tiny(seed=7), dtype=dtype))


def test_a_hook_that_depends_on_the_call_is_refused_by_name(base_model):
    def steer_last_position(layer, inputs, output):
        return torch.cat([output[:, :-1], output[:, -1:] + 1], dim=1)

    network = load_network(base_model)
    network.model.layers[0].register_forward_hook(steer_last_position)
    with pytest.raises(hg.InputError, match=r"the hook on 'model\.layers\.0'"):
        check_loaded_model(network)


@pytest.mark.parametrize(
    ("architecture", "options", "message"),
    [
        ("gemma3n_text", TEXT_CONFIG | GEMMA_3N, r"shape \(4, 1, \d, 64\).*residual streams"),
        ("deepseek_v4", TEXT_CONFIG | DEEPSEEK_V4, r"shape \(1, \d, 4, 64\).*residual streams"),
        (
            "mllama",
            {
                "text_config": TEXT_CONFIG | {"cross_attention_layers": [2]},
                "vision_config": MLLAMA_VISION,
            },
            "skips its layer 2 of 3",
        ),
    ],
)
def test_a_layer_without_usable_states_is_refused_before_any_shard(
    collect, tmp_path, architecture, options, message
):
    config = transformers.AutoConfig.for_model(architecture, **options)
    save_network(config, tmp_path / "model")
    with pytest.raises(hg.InputError, match=message):
        collect(str(tmp_path / "model"), depths=[0.7])
    assert not list(tmp_path.glob("run/shards/*"))
