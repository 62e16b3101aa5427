"""A scorer's time against a plain forward pass, and the false alarms of its thresholds.

python -m benchmarks.serving [time | thresholds]
"""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import torch
import transformers

import hglib as hg
from hglib.detector.export import export_detector

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
REPETITIONS, DATA_SET_COUNT = 15, 200
RATES = (0.01, 0.05, 0.1)
# By name: the number of groups, the width of the states, and the distance between the classes.
DESIGNS = {"small": (40, 16, 1.0), "wide": (150, 512, 2.0), "strong": (150, 16, 4.0)}


def make_short_answers(count):
    numbers = np.arange(count)
    return pd.DataFrame({
        "question": [f"What is {n} + 1?" for n in numbers],
        "response": [f"It is {n + 1 + 7 * (n % 3 == 0)}." for n in numbers],
        "answer": numbers + 1,
    })  # fmt: skip


def measure_cpu_seconds(functions):
    """Return each function's median. They alternate, so that a disturbance affects all."""
    seconds = np.empty((REPETITIONS, len(functions)))
    for repetition, index in np.ndindex(seconds.shape):
        start = time.process_time()
        functions[index]()
        seconds[repetition, index] = time.process_time() - start
    return np.median(seconds, axis=0)


def measure_scorer(run, directory, network, tokenizer):
    export_detector(run, 0.7).save(directory)
    row = run.generations.iloc[0]
    scorers = hg.load_scorer(directory), hg.load_scorer(directory, network, tokenizer)
    token_ids = torch.tensor([[*row["prompt_token_ids"], *row["response_token_ids"]]])

    @torch.inference_mode()
    def run_plain_pass():
        network(token_ids, output_hidden_states=True, use_cache=False)

    calls = [
        lambda scorer=scorer: scorer.score_response(row.prompt, row.text) for scorer in scorers
    ]
    plain, by_name, loaded = measure_cpu_seconds([run_plain_pass, *calls])
    expected = scorers[0].detector.predict_proba(hg.run_blocks(run))
    scores = calls[1]()["error_probability"]
    return {
        "tokens": token_ids.shape[1],
        "records": len(scores),
        "plain pass, ms": 1000 * plain,
        "by name": by_name / plain,
        "loaded": loaded / plain,
        "largest difference": np.abs(scores - expected[: len(scores)]).max(),
    }


def measure_time():
    network = transformers.AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)
    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
    cases = {
        "short answer": {"task": "short", "responses": make_short_answers(40)},
        "sentences": {"task": "long", "unit": "sentence", "responses": hg.long_answers(30)},
        "words": {"task": "long", "unit": "word", "responses": hg.long_answers(30)},
    }
    rows = {}
    for name, options in cases.items():
        with tempfile.TemporaryDirectory() as directory:
            run = hg.collect(Path(directory, "run"), model=MODEL, dtype="float32", **options)
            rows[name] = measure_scorer(run, Path(directory, "detector"), network, tokenizer)
    return pd.DataFrame(rows).T


def simulate_groups(rng, group_count, width, distance):
    """Groups of 1 to 8 records share a risk of error and half of their features' variance."""
    groups = np.repeat(range(group_count), rng.integers(1, 9, group_count))
    y = rng.random(len(groups)) < rng.beta(2, 3, group_count)[groups]

    def draw_features(width, distance):
        noise = rng.normal(size=(group_count, width))[groups] + rng.normal(size=(len(y), width))
        return hg.Dense(noise / 2**0.5 + y[:, None] * distance / width**0.5)

    return y, {"B4": draw_features(3, 0.7), "H": draw_features(width, distance)}, groups


def measure_thresholds():
    rows = []
    for name, (group_count, *signal) in DESIGNS.items():
        for seed in range(DATA_SET_COUNT):
            rng = np.random.default_rng(seed)
            y, blocks, groups = simulate_groups(rng, group_count, *signal)
            detector = hg.fit_detector(y, blocks, groups=groups)
            y, blocks, groups = simulate_groups(rng, 1000, *signal)
            probabilities = pd.Series(detector.predict_proba(blocks)[~y])
            for rate in RATES:
                if isinstance(threshold := hg.attempt(detector.get_threshold, rate), float):
                    flags = probabilities > threshold
                    rows.append((name, rate, flags.mean(), flags.groupby(groups[~y]).mean().mean()))
    table = pd.DataFrame(rows, columns=["design", "requested", "per record", "per group"])
    return table.groupby(["design", "requested"]).agg(["mean", "sem", "count"])


if __name__ == "__main__":
    parts = {"time": measure_time, "thresholds": measure_thresholds}
    for part in sys.argv[1:] or parts:
        print(parts[part]().to_string(float_format="{:.4g}".format))
