"""Path B: the last layer, norm and head in float32."""

import numpy as np
import pytest
import torch

from hglib.extract import model
from hglib.features.analysis_passes import load_float32_tail_records
from tests.extract.helpers import QUESTIONS, load_with_lora


@pytest.mark.parametrize("dtype", ["bfloat16", "8bit", "4bit"])
def test_lower_precisions_run_and_path_b_is_float32(collect, tiny, dtype):
    name = tiny(tie_word_embeddings=True)
    run = collect(name, dtype=dtype, analyses=["path_b"], samples=1)
    assert run.states(0.5).dtype == np.float32

    network = next(iter(model._loaded_models.values())).network
    tail = [network.model.layers[-1], network.model.norm, network.lm_head]
    assert {weight.dtype for part in tail for weight in part.parameters()} == {torch.float32}
    assert network.model.layers[0].mlp.up_proj.weight.dtype != torch.float32
    with torch.inference_mode():
        assert network(torch.tensor([[1, 2]])).logits.dtype == torch.float32

    a, b = (
        np.concatenate(list(r["token_logprobs"]))
        for r in (run.records, load_float32_tail_records(run))
    )
    assert 0 < np.abs(a - b).mean() < 0.1


@pytest.mark.parametrize("dtype", ["float32", "8bit"])
def test_path_b_of_a_lora_directory_keeps_the_adapter(collect, base_model, tmp_path, dtype):
    load_with_lora(base_model).save_pretrained(tmp_path / "lora")
    texts = QUESTIONS.assign(response="a long enough answer " * 4)
    options = {"responses": texts, "dtype": dtype, "analyses": ["path_b"]}
    run = collect(str(tmp_path / "lora"), **options)
    logprobs_a, tail = (
        np.stack(r["token_logprobs"]) for r in (run.records, load_float32_tail_records(run))
    )
    assert np.abs(logprobs_a - tail).mean() < (1e-4 if dtype == "float32" else 0.05)
