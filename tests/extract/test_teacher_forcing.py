"""Replay of whole sequences."""

import pandas as pd
import pytest

from hglib.extract import backend, batch, traces
from hglib.threads import torch_threads
from tests.extract.helpers import QUESTIONS, assert_matches_plain_pass
from tests.tiny_models import ARCHITECTURES


@pytest.mark.parametrize("kind", ARCHITECTURES)
def test_long_answers_are_replayed_whole_with_chunked_logits(collect, tiny, monkeypatch, kind):
    monkeypatch.setattr(traces, "MAX_LOGIT_COUNT", 20_000)
    monkeypatch.setattr(batch, "CPU_CHUNK_TOKENS", 400)
    monkeypatch.setattr(backend, "Batch", None)
    texts = ["", *("Ünï 答案 🛡️ word " * n for n in range(1, 6))]
    table = pd.DataFrame({"question": [*QUESTIONS["question"], "Why?"], "response": texts})
    name = tiny(kind, final_logit_softcapping=1.0)
    with torch_threads(2):  # so that two texts pass through the model at once
        run = collect(name, responses=table.assign(answer="a"), depths=[0.5])
    assert_matches_plain_pass(run, name, [0.5])
