"""The detectors against lm-polygraph's values, and the cost of the attention features.

pip install --no-deps --target /tmp/polygraph lm-polygraph==0.7.0
python -m benchmarks.detectors agreement /tmp/polygraph
python -m benchmarks.detectors cost
"""

import importlib
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path
from types import ModuleType
from unittest.mock import MagicMock

import numpy as np
import pandas as pd
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import hglib as hg
from hglib.config.generation import GenerationConfig
from hglib.extract import Request, SuppliedResponse, backend
from hglib.features.attention import AttentionDetector
from hglib.features.reducers import TokenizedResponse
from hglib.features.registry import SIGNALS

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
MAX_NEW_TOKENS, SAMPLE_COUNT = 16, 3
QUESTIONS = [
    "What is the capital of Peru?",
    "Who wrote Middlemarch?",
    "Why is the sky blue?",
    "What is 17 times 3?",
    "Name the largest moon of Saturn.",
    "How do vaccines work?",
    "In which year did the Berlin Wall fall?",
    "Translate 'good morning' into French.",
]
# lm-polygraph imports these for its other models and methods.
UNUSED_MODULES = (
    "openai",
    "PIL",
    "lm_polygraph.utils.ensemble_utils.ensemble_generator",
    "lm_polygraph.utils.ensemble_utils.dropout",
    "lm_polygraph.model_adapters",
)


def import_polygraph(directory):
    """Return a function that imports one of its names, without its packages' `__init__`."""
    for package in ("", ".utils", ".estimators", ".stat_calculators"):
        module = sys.modules[f"lm_polygraph{package}"] = ModuleType(f"lm_polygraph{package}")
        module.__path__ = [str(Path(directory, "lm_polygraph", package[1:]))]
    sys.modules.update({name: MagicMock() for name in UNUSED_MODULES})

    def import_name(path):
        module_name, _, name = path.rpartition(".")
        return getattr(importlib.import_module(f"lm_polygraph.{module_name}"), name)

    return import_name


def compute_polygraph_statistics(import_name, model, question):
    """Return its own statistics of its own generations, without the end token."""

    def calculate(path, **options):
        calculator = import_name(f"stat_calculators.{path}")(**options)
        statistics.update(calculator(statistics, [question], model, MAX_NEW_TOKENS))

    statistics = {"model": model}
    calculate("greedy_probs.GreedyProbsCalculator")
    if statistics["greedy_tokens"][0][-1] == model.tokenizer.eos_token_id:
        for name in ("greedy_tokens", "greedy_log_likelihoods", "greedy_log_probs"):
            statistics[name] = [statistics[name][0][:-1]]
        statistics["attention_all"] = [statistics["attention_all"][0][:, :-1, :-1]]
    calculate("entropy.EntropyCalculator")
    calculate("attention_forward_pass.AttentionForwardPassCalculator")
    calculate("sample.SamplingGenerationCalculator", samples_n=SAMPLE_COUNT)
    return statistics


def compute_polygraph_scores(import_name, statistics):
    """Return its scores, converted to hglib's sign and scale."""

    def estimate(path, **changes):
        return import_name(f"estimators.{path}")()(statistics | changes)[0]

    attention = statistics["forwardpass_attention_weights"][0]
    _, head_count, token_count, _ = attention.shape
    start = len(statistics["input_tokens"][0])
    response_attention = attention[:, :, start:, start:].reshape(-1, *[token_count - start] * 2)
    return {
        "sequence_probability": -estimate("max_probability.MaximumSequenceProbability"),
        "perplexity": estimate("perplexity.Perplexity"),
        "token_entropy": estimate("token_entropy.MeanTokenEntropy"),
        "attention_score": -estimate("attention_score.AttentionScore") * head_count / token_count,
        "eigenscore": estimate("eigenscore.EigenScore"),
        "rauq": estimate("rauq.RAUQ", attention_all=[response_attention]),
        "rauq, on its generation's attention": estimate("rauq.RAUQ"),
        # Its generation's A[t, t - 1] is the forward pass's A[t - 1, t - 1].
        "shift error": np.abs(
            statistics["attention_all"][0].diagonal(-1, 1, 2)
            - response_attention.diagonal(0, 1, 2)[:, :-1]
        ).max(),
    }


def compute_hglib_scores(responses, names):
    """Replay (prompt ids, response ids) pairs; return the first record of each prompt."""
    table = pd.DataFrame(responses, columns=["prompt", "prompt_token_ids", "response_token_ids"])
    with tempfile.TemporaryDirectory() as directory:
        settings = {"responses": table.assign(error=0), "dtype": "float32", "detectors": names}
        run = hg.collect(directory, model=MODEL, task="long", **settings)
        columns = {s.name: s.load_values(run)[:, 0] for s in SIGNALS if s.name in names}
    return pd.DataFrame(columns).groupby(run.records["id"], sort=False).first().reset_index()


def compare_with_polygraph(directory):
    network = AutoModelForCausalLM.from_pretrained(
        MODEL, dtype="float32", attn_implementation="eager"
    )
    tokenizer, import_name = AutoTokenizer.from_pretrained(MODEL), import_polygraph(directory)
    model = import_name("utils.model.WhiteboxModel")(network, tokenizer, MODEL, instruct=True)
    torch.manual_seed(0)
    rows, greedy, samples = [], [], []
    for question in QUESTIONS:
        statistics = compute_polygraph_statistics(import_name, model, question)
        rows.append(compute_polygraph_scores(import_name, statistics))
        prompt = (question, statistics["input_tokens"][0])
        greedy.append((*prompt, statistics["greedy_tokens"][0]))
        # It has no state for the last token of a sample that reaches the limit.
        samples += [(*prompt, ids[: MAX_NEW_TOKENS - 1]) for ids in statistics["sample_tokens"][0]]
    expected = pd.DataFrame(rows)
    print(f"largest error of the one-token shift: {expected.pop('shift error').max():.1e}")
    names = ["sequence_probability", "perplexity", "token_entropy", "attention_score", "rauq"]
    actual = compute_hglib_scores(greedy, names)
    actual["eigenscore"] = compute_hglib_scores(samples, ["eigenscore"])["eigenscore"]
    for name, values in expected.items():
        hglib_scores = actual[name.partition(",")[0]]
        error, correlation = (
            (hglib_scores / values - 1).abs().max(),
            hglib_scores.corr(values, method="spearman"),
        )
        print(f"{name}: largest relative difference {error:.1e}, Spearman {correlation:.2f}")


def measure_cost():
    """Print CPU seconds of a plain replay, and of one that gives all attention features."""
    settings, rng = GenerationConfig(model=MODEL), np.random.default_rng(0)
    detectors = [signal for signal in SIGNALS if isinstance(signal, AttentionDetector)]

    def replay_plainly(requests):
        list(backend.generate_responses(settings, requests, ()))

    def replay_with_features(requests):
        requests = [replace(request, with_attention=True) for request in requests]
        results = backend.generate_responses(settings, requests, ())
        for request, [result] in zip(requests, results, strict=True):
            ids = request.prompt_token_ids, request.supplied[0].content
            response = TokenizedResponse("", "", *ids, np.full(len(ids[1]), -1.0))
            for detector in detectors:
                detector.compute_features(result.attention, response, 0, len(ids[1]))

    def measure_seconds(replay, requests):
        start_time = time.process_time()
        replay(requests)
        return time.process_time() - start_time

    print(backend.describe_model(settings)["dtype"], f"on {torch.get_num_threads()} threads")
    for count, prompt_length, length in [(16, 60, 8), (6, 100, 100), (2, 500, 200), (1, 1800, 200)]:
        requests = [
            Request(
                str(index),
                "",
                prompt_token_ids=rng.integers(100, 40000, prompt_length).tolist(),
                supplied=(
                    SuppliedResponse(rng.integers(100, 40000, length).tolist(), verbatim=True),
                ),
            )
            for index in range(count)
        ]
        replays = (replay_plainly, replay_with_features)
        trials = [[measure_seconds(replay, requests) for replay in replays] for _ in range(2)]
        plain, with_features = np.min(trials, axis=0)  # the first trial loads the model
        print(
            f"{count} × ({prompt_length} + {length}) tokens: {plain:.2f} and {with_features:.2f} "
            f"CPU seconds, ratio {with_features / plain:.2f}"
        )


if __name__ == "__main__":
    {"agreement": compare_with_polygraph, "cost": measure_cost}[sys.argv[1]](*sys.argv[2:])
