"""Models that the user has loaded."""

import pytest

import hglib as hg
from hglib.extract import checkpoint
from tests.extract.helpers import assert_matches_plain_pass, load_network, load_with_lora


def add_steering_hook(network, strength, after=0):
    def hook(layer, inputs, output):
        return output + strength * (inputs[0].shape[1] > after)

    return network.model.layers[0].register_forward_hook(hook)


def test_a_loaded_model_runs_with_its_hook_and_is_left_as_it_was(collect, base_model):
    network = load_network(base_model, attention_dropout=0.5).train()
    add_steering_hook(network, 0.5)
    run = collect(network)
    assert network.training and len(network.model.layers[1]._forward_hooks) == 0
    assert_matches_plain_pass(run, network, [0.5])
    assert collect(network).digest == run.digest
    assert run.model == "<loaded>/tiny" and not checkpoint.registered_checkpoints


def test_a_loaded_model_never_reuses_anothers_shards(collect, base_model):
    def assert_refused(network):
        with pytest.raises(hg.HglibError, match="other weights or hooks"):
            collect(network)

    adapted = load_with_lora(base_model)
    network = adapted.get_base_model()
    with add_steering_hook(network, 1.0, after=80):
        collect(adapted)
        with adapted.disable_adapter():
            assert_refused(adapted)
    assert_refused(adapted)
    with add_steering_hook(network, 2.0, after=80):  # it differs only on long prompts
        assert_refused(adapted)
    with add_steering_hook(network, 1.0, after=80):
        collect(adapted)
        network.model.embed_tokens.weight.data[200, 0] += 1
        assert_refused(adapted)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"tokenizer": None}, "needs its tokenizer"),
        ({"dtype": "8bit"}, "runs as it is"),
        ({"float32_tail": True}, "would alter"),
    ],
)
def test_settings_that_would_alter_a_loaded_model_are_refused(
    collect, base_model, settings, message
):
    with pytest.raises(hg.InputError, match=message):
        collect(load_network(base_model), **settings)


def test_offloaded_weights_are_refused(collect, base_model, tmp_path):
    device_map = {"model": "cpu", "lm_head": "disk"}
    with pytest.raises(hg.InputError, match="offloaded"):
        collect(
            load_network(base_model, device_map=device_map, offload_folder=tmp_path / "offload")
        )
