"""Loading adapters, quantised checkpoints and unusual architectures."""

import json
from pathlib import Path

import peft
import pytest
import safetensors.torch
import torch
import transformers

import hglib as hg
from hglib.config.generation import GenerationConfig
from hglib.extract import (
    Request,
    backend,
    get_layer_index,
    model,
)
from tests.extract.helpers import (
    QUESTIONS,
    assert_matches_plain_pass,
    load_network,
    load_with_lora,
    save_network,
    update_json,
)
from tests.tiny_models import CHAT, HEADS, SIZES, byte_tokenizer


@pytest.mark.parametrize(("layer_count", "expected"), [(28, 19), (32, 22), (10, 7), (30, 21)])
def test_get_layer_index(layer_count, expected):
    assert get_layer_index(0.7, layer_count) == expected


def test_unknown_and_pickled_models_are_refused(collect, tiny, tmp_path):
    with pytest.raises(hg.InputError, match="cannot load the model"):
        collect(str(tmp_path / "nothing" / "here"))
    directory = Path(tiny())
    weights = transformers.AutoModelForCausalLM.from_pretrained(directory).state_dict()
    torch.save(weights, directory / "pytorch_model.bin")
    (directory / "model.safetensors").unlink()
    with pytest.raises(hg.InputError, match="safetensors"):
        collect(str(directory))


def test_a_lora_directory_runs_on_its_base_and_follows_it(collect, tiny, tmp_path):
    name = tiny()
    adapted = load_with_lora(name)
    adapted.save_pretrained(tmp_path / "lora")
    assert_matches_plain_pass(collect(str(tmp_path / "lora")), adapted, [0.5])
    load_network(tiny(seed=1)).save_pretrained(name)
    with pytest.raises(hg.HglibError, match="other weights"):
        collect(str(tmp_path / "lora"))


def test_an_adapter_with_virtual_tokens_is_refused(collect, base_model, tmp_path):
    config = peft.PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=2)
    tuned = peft.get_peft_model(load_network(base_model), config)
    tuned.save_pretrained(tmp_path / "tuned")
    for adapter in (tuned, str(tmp_path / "tuned")):
        with pytest.raises(hg.InputError, match="prompt tuning"):
            collect(adapter)


def test_a_quantised_checkpoint_runs_as_it_is(collect, base_model, tmp_path):
    config = transformers.BitsAndBytesConfig(load_in_8bit=True)
    network = load_network(base_model, quantization_config=config, device_map="cpu")
    network.save_pretrained(tmp_path / "int8")
    byte_tokenizer().save_pretrained(tmp_path / "int8")
    saved = collect(str(tmp_path / "int8"))
    assert saved.manifest["model"]["quantisation"] == "bitsandbytes"
    assert (saved.states(0.5) == collect(network, "live").states(0.5)).all()


@pytest.mark.parametrize(
    ("config", "settings", "message"),
    [
        ({"quantization_config": {"quant_method": "fp8"}}, {"float32_tail": True}, "undo fp8"),
        ({"quantization_config": {"quant_method": "awq"}}, {"dtype": "4bit"}, "already quantised"),
        ({"quantization_config": {"quant_method": "gptq", "bits": 4}}, {}, "not installed"),
        ({"num_local_experts": 4}, {"dtype": "8bit"}, "experts"),
        ({"num_kv_shared_layers": 1}, {"float32_tail": True}, "shared between layers"),
    ],
)
def test_conflicting_settings_are_refused(collect, tiny, config, settings, message):
    name = tiny()
    update_json(Path(name, "config.json"), **config)
    with pytest.raises(hg.InputError, match=message):
        collect(name, **settings)


def test_longrope_is_right_below_its_switch_and_refused_past_it(collect, tiny):
    rope = {"rope_type": "longrope", "short_factor": [1.0] * 8, "long_factor": [9.0] * 8}
    name = tiny(rope_parameters=rope | {"original_max_position_embeddings": 100, "factor": 4.0})
    assert_matches_plain_pass(collect(name, max_new_tokens=9), name, [0.5])
    with pytest.raises(hg.InputError, match=r"Past 100.*LongRoPE"):
        collect(name, "long", max_new_tokens=40)


def test_a_multimodal_model_runs_with_the_template_in_its_own_file(collect, tmp_path):
    text = {"model_type": "mistral", "vocab_size": 264, "sliding_window": None, **SIZES, **HEADS}
    vision = {"model_type": "pixtral", "num_attention_heads": 4, "image_size": 32, **SIZES}
    config = transformers.Mistral3Config(text_config=text, vision_config=vision)
    torch.manual_seed(0)
    network = transformers.AutoModelForImageTextToText.from_config(config)
    network.save_pretrained(directory := tmp_path / "mistral3")
    byte_tokenizer().save_pretrained(directory)
    (directory / "chat_template.jinja").unlink()
    (directory / "chat_template.json").write_text(json.dumps({"chat_template": CHAT}))
    texts = QUESTIONS.assign(response="é word")
    run = collect(str(directory), responses=texts)
    assert run.records["prompt_token_ids"][0][0] == 256
    assert_matches_plain_pass(run, network, [0.5])


def test_all_gpus_get_a_device_map_and_too_large_a_model_gets_a_message(base_model, monkeypatch):
    def raise_out_of_memory(load, name, **options):
        assert options["device_map"] == "auto"
        raise torch.OutOfMemoryError

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(model, "load_pretrained", raise_out_of_memory)
    settings = GenerationConfig(model=base_model, device="all", dtype="float32")
    with pytest.raises(hg.HglibError, match="does not fit the GPU's memory"):
        next(backend.generate_responses(settings, [Request("a", "Why?")], ()))


@pytest.fixture(scope="module")
def qwen_3_5(tmp_path_factory):
    """A multimodal checkpoint that also has a text-only class, with other module names."""
    text = SIZES | HEADS | {"vocab_size": 264, "head_dim": 16, "initializer_range": 0.1}
    text |= {"layer_types": ["linear_attention", "full_attention", "full_attention"]}
    text |= {"linear_key_head_dim": 16, "linear_value_head_dim": 16}
    text |= {"linear_num_key_heads": 2, "linear_num_value_heads": 2}
    vision = {"depth": 1, "hidden_size": 16, "intermediate_size": 16, "num_heads": 2}
    directory = tmp_path_factory.mktemp("qwen3_5")
    save_network(transformers.Qwen3_5Config(text_config=text, vision_config=vision), directory)
    return directory


def assert_same_logits(directory, expected_network):
    tokens = torch.arange(5, 15)[None]
    network = model.load_model(GenerationConfig(model=str(directory), dtype="float32")).network
    with torch.inference_mode():
        torch.testing.assert_close(network(tokens).logits, expected_network(tokens).logits)


@pytest.mark.parametrize("auto_class", ["AutoModelForImageTextToText", "AutoModelForCausalLM"])
def test_an_adapter_is_applied_whichever_class_it_was_trained_on(qwen_3_5, tmp_path, auto_class):
    config = peft.LoraConfig(target_modules=["up_proj"], init_lora_weights=False)
    adapted = peft.get_peft_model(
        getattr(transformers, auto_class).from_pretrained(qwen_3_5), config
    )
    adapted.save_pretrained(tmp_path)
    assert_same_logits(tmp_path, adapted)


def test_a_selectively_quantised_multimodal_checkpoint_runs(qwen_3_5, tmp_path):
    skipped = ["lm_head", "model.visual", "model.language_model.layers.0.mlp"]
    config = transformers.BitsAndBytesConfig(load_in_8bit=True, llm_int8_skip_modules=skipped)
    network = transformers.AutoModelForImageTextToText.from_pretrained(
        qwen_3_5, device_map="cpu", quantization_config=config
    )
    network.save_pretrained(tmp_path)
    byte_tokenizer().save_pretrained(tmp_path)
    assert_same_logits(tmp_path, network)


@pytest.mark.parametrize(
    ("new_name", "message"), [("layers.9.", "match no module"), (None, "are missing")]
)
@pytest.mark.filterwarnings("ignore:Found missing adapter keys")
def test_an_adapter_that_loads_only_partly_is_refused(base_model, tmp_path, new_name, message):
    load_with_lora(base_model).save_pretrained(tmp_path)
    path = tmp_path / "adapter_model.safetensors"
    weights = safetensors.torch.load(path.read_bytes())
    for key in [key for key in weights if "layers.1." in key]:
        weight = weights.pop(key)
        if new_name:
            weights[key.replace("layers.1.", new_name)] = weight
    safetensors.torch.save_file(weights, path)
    with pytest.raises(hg.InputError, match=f"4 of its weights {message}"):
        backend.check_model(GenerationConfig(model=str(tmp_path)))


def test_a_checkpoint_that_lacks_a_weight_is_refused(tiny):
    name = tiny()
    update_json(Path(name, "config.json"), num_hidden_layers=4)
    with pytest.raises(hg.InputError, match=r"lacks the weight 'model\.layers\.3\."):
        backend.check_model(GenerationConfig(model=name))


def test_float16_runs_and_an_absent_device_is_refused(base_model, monkeypatch):
    settings = GenerationConfig(model=base_model, dtype="float16", device="cpu")
    assert backend.check_model(settings)["state_error"] < 0.01
    monkeypatch.setattr(torch.mps, "is_available", lambda: False)
    with pytest.raises(hg.InputError, match="finds no MPS device"):
        backend.describe_model(settings.replace(device="mps"))
