"""Batch sizes from simulated GPU memory."""

from pathlib import Path

import pandas as pd
import pytest
import torch
import transformers

import hglib as hg
from hglib.config.generation import GenerationConfig
from hglib.extract import backend, memory, model
from hglib.extract.checkpoint import Checkpoint
from tests.extract.helpers import load_network

QUESTIONS = pd.DataFrame({"question": [f"{n:02}" + "?" * 10 * (n // 6) for n in range(24)]})


QWEN_7B = {"hidden_size": 3584, "intermediate_size": 18944, "num_hidden_layers": 28}
QWEN_7B |= {"num_attention_heads": 28, "num_key_value_heads": 4, "vocab_size": 152064}


@pytest.fixture
def collect(tiny, any_text_task, tmp_path):
    name = tiny()

    def run(directory_name, **settings):
        defaults = {"questions": QUESTIONS, "dtype": "float32", "max_new_tokens": 4, "samples": 1}
        defaults["device"] = "cpu"  # a real GPU would not have the simulated free memory
        return hg.collect(
            tmp_path / directory_name, model=name, task=any_text_task, **defaults | settings
        )

    return run


@pytest.fixture
def free_bytes(monkeypatch):
    """Simulates that the model is on a GPU, with as many bytes free as the list's last entry."""
    sizes, describe = [], backend.describe_model
    monkeypatch.setattr(
        backend, "describe_model", lambda settings: describe(settings) | {"device": "cuda"}
    )
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda device: (sizes[-1], 0))
    return sizes


def get_batch_sizes(run):
    return [len(shard) for shard in run.manifest["shards"]]


def test_batches_follow_the_free_memory_and_the_tokens(collect, free_bytes):
    free_bytes.append(2_500_000)
    low_memory = get_batch_sizes(collect("low_memory"))
    assert len(low_memory) > 3 and low_memory[0] < low_memory[-2]  # the longest prompts go first
    assert get_batch_sizes(collect("set", batch_size=12)) == [12, 12]
    free_bytes.append(1 << 30)
    assert get_batch_sizes(collect("high_memory")) == [24]


def test_a_resumed_pass_keeps_its_batches_and_a_copy_measures_nothing(collect, free_bytes):
    free_bytes.append(2_500_000)
    first = collect("run")
    (first.folder / "shards/00001.parquet").unlink()
    free_bytes.clear()  # so that measuring replayed would fail
    assert collect("run").manifest["shards"] == first.manifest["shards"]
    assert len(collect("run", samples=0).generations) == 24


def test_a_7b_model_on_80_gb_gets_large_batches(monkeypatch):
    config = transformers.Qwen2Config(**QWEN_7B)
    monkeypatch.setattr(memory, "open_checkpoint", lambda _: Checkpoint("", config, None, []))
    loaded = model.Model(None, [None] * 28, torch.bfloat16, None, 0, 0, "")
    monkeypatch.setattr(memory, "load_model", lambda _: loaded)
    monkeypatch.setattr(memory, "get_free_bytes", lambda _: 64e9)
    settings, cache = GenerationConfig(model="m"), 6 * 57_344  # bytes a token, for six responses
    for new_tokens, min_batch_size in {384: 128, 8192: 8}.items():
        length = 200 + new_tokens
        assert (
            min_batch_size
            <= memory.estimate_capacity(settings, 6, new_tokens)(length)
            < 64e9 / (cache * length)
        )


def test_a_head_size_that_varies_by_layer_is_counted(tiny, free_bytes):
    name = tiny("gemma4_text")
    free_bytes.append(1 << 30)
    settings = GenerationConfig(model=name, dtype="float32", device="cpu", depths=())
    assert memory.estimate_capacity(settings, 6, 4)(100) > 100
    short, long = (memory.estimate_memory(settings, 1, count).prompt_bytes for count in (1, 2))
    assert long - short == 4 * 2 * (2 * (16 + 16 + 32) + 4 * 32)  # the cache, and one expansion


def test_the_size_of_the_weights_is_estimated_without_them(tiny):
    name = tiny()
    weight_count = load_network(name).num_parameters()
    Path(name, "model.safetensors").unlink()
    sizes = {
        dtype: memory.estimate_memory(
            GenerationConfig(model=name, dtype=dtype), 6, 100
        ).weight_bytes
        for dtype in ("float32", "bfloat16", "8bit", "4bit")
    }
    assert sizes["float32"] == 2 * sizes["bfloat16"] == 4 * weight_count
    assert sizes["8bit"] - sizes["4bit"] == (weight_count - 2 * 264 * 64) // 2
