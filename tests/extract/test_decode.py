"""Sampling, and the synchronisations of the decoding loop."""

from collections import Counter

import numpy as np
import pytest
import torch
import transformers
from torch.overrides import TorchFunctionMode

from hglib.config.generation import GenerationConfig
from hglib.extract import Request, SuppliedResponse, backend, decode, traces
from hglib.extract.model import load_model


def test_nucleus_sampling_has_the_distribution_of_the_sorted_method():
    probs = torch.tensor([0.1, 0.5, 0.04, 0.3, 0.06])
    generators = [np.random.default_rng(n) for n in range(20_000)]
    drawn = decode.sample_nucleus(probs.expand(len(generators), -1), 0.85, generators)
    warp = transformers.TopPLogitsWarper(0.85)
    expected = warp(None, probs.log()[None]).softmax(dim=1)[0]
    np.testing.assert_allclose(
        np.bincount(drawn, minlength=5) / len(generators), expected, atol=0.01
    )
    assert set(drawn.tolist()) == {0, 1, 3}


class SyncCounter(TorchFunctionMode):
    """Counts the calls at which a host would synchronise with a GPU, and the model's steps."""

    READS = ("cpu", "item", "tolist", "nonzero", "__bool__", "__int__", "__float__", "__index__")
    WRITES = ("tensor", "new_tensor")  # a blocking copy to the device

    def __init__(self):
        super().__init__()
        self.counts = Counter()

    def __torch_function__(self, function, types, args=(), kwargs=None):
        name = getattr(function, "__name__", "")
        if name in ("__getitem__", "__setitem__"):
            index = args[1] if isinstance(args[1], tuple) else (args[1],)
            masks = [part for part in index if getattr(part, "dtype", None) == torch.bool]
            if masks or any(isinstance(part, list | np.ndarray) for part in index):
                self.counts["syncs"] += 1
        self.counts["syncs"] += name in self.READS + self.WRITES
        self.counts["steps"] += name == "embedding"
        return function(*args, **kwargs or {})


@pytest.mark.parametrize(
    ("settings", "replayed", "max_syncs"),
    [({"samples": 0}, False, 2), ({"samples": 5}, False, 4), ({}, True, 1)],
    ids=["greedy", "sampled", "replayed"],
)
def test_device_synchronisations_per_step(tiny, monkeypatch, settings, replayed, max_syncs):
    name = tiny()
    monkeypatch.setattr(traces, "MAX_LOGIT_COUNT", 1)  # a replay then takes a step a token
    monkeypatch.setattr(backend, "_prefers_teacher_forcing", lambda prompts: False)

    def count_calls(token_count):
        run_settings = GenerationConfig(
            model=name, dtype="float32", max_new_tokens=token_count, stop="stop", **settings
        )
        supplied = (SuppliedResponse("x" * token_count),) if replayed else ()
        requests = [Request(str(n), "Why" + "?" * n, supplied=supplied) for n in range(8)]
        load_model(run_settings)  # neither loading nor the self-check is counted
        backend.check_model(run_settings)
        with SyncCounter() as counter:
            list(backend.generate_responses(run_settings, requests, ()))
        return counter.counts

    difference = count_calls(12) - count_calls(2)
    assert difference["steps"] == 10 and difference["syncs"] <= max_syncs * difference["steps"]
