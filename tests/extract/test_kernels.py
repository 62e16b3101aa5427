"""The faster kernels."""

import pytest
import torch
import transformers

from hglib.config.generation import GenerationConfig
from hglib.extract import Request, backend, kernels, model
from tests.extract.helpers import load_network
from tests.tiny_models import ARCHITECTURES


@pytest.mark.skipif(
    model.get_native_dtype("cpu") != "bfloat16", reason="needs bfloat16 instructions"
)
@pytest.mark.parametrize("kind", ARCHITECTURES)
def test_packed_weights_give_the_plain_ones_logits(tiny, kind):
    name, tokens = tiny(kind), torch.arange(5, 45).view(2, 20)
    plain = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.bfloat16)
    packed = model.load_model(GenerationConfig(model=name, device="cpu")).network
    assert kind == "gpt2" or kernels.PackedLinear in map(type, packed.modules())
    with torch.inference_mode():
        actual, expected = packed(tokens).logits.float(), plain(tokens).logits.float()
    assert (actual - expected).norm() < 0.01 * expected.norm()


def test_cudnn_attention_is_off_while_a_model_runs(tiny):
    settings, seen = GenerationConfig(model=tiny(), dtype="float32", max_new_tokens=1), []
    backend.check_model(settings)  # its plain pass uses the default kernels
    network = model.load_model(settings).network
    with network.lm_head.register_forward_hook(
        lambda *_: seen.append(torch.backends.cuda.cudnn_sdp_enabled())
    ):
        list(backend.generate_responses(settings, [Request("a", "Why?")], ()))
    assert seen and not any(seen) and torch.backends.cuda.cudnn_sdp_enabled()


def test_grouped_attention_affects_only_the_running_model(base_model):
    network, other = load_network(base_model), load_network(base_model)
    with kernels.use_grouped_attention(network, enabled=True):
        assert network.config._attn_implementation == kernels.GROUPED_ATTENTION
        assert other.config._attn_implementation == "sdpa"
        assert transformers.modeling_utils.ALL_ATTENTION_FUNCTIONS["sdpa"].__module__.startswith(
            "transformers"
        )
    assert network.config._attn_implementation == "sdpa"


def test_float32_layers_on_onednn_give_the_plain_ones_logits(tiny):
    name, tokens = tiny(hidden_size=160, intermediate_size=192, mlp_bias=True), torch.arange(40)
    plain = load_network(name)
    for layer in plain.model.layers:
        layer.mlp.up_proj.bias.data.normal_()
    plain.save_pretrained(name)
    network = model.load_model(GenerationConfig(model=name, dtype="float32", device="cpu")).network
    assert (
        type(network.lm_head) is type(network.model.layers[0].mlp.up_proj) is kernels.OneDnnLinear
    )
    with torch.inference_mode():
        actual, expected = network(tokens.view(2, 20)).logits, plain(tokens.view(2, 20)).logits
        assert network.lm_head(torch.empty(0, 160)).shape == (0, 264)
    torch.testing.assert_close(actual, expected, atol=1e-3, rtol=0)
