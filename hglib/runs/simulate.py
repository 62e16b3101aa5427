"""Synthetic questions and answers for the simulated backend, and a study of them."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from hglib import store
from hglib.config.analyses import OPTIONAL
from hglib.extract.simulated import (
    TECHNIQUES,
    find_fabricated_spans,
    get_key,
    is_known_technique,
    make_rng,
)

WORDS = "amber birch cedar delta ember fjord grove heron inlet larch marsh olive pearl quartz"


def write_study(directory: Path, prompts: int = 150, models: Sequence[str] = ("alpha",)) -> Path:
    """Write a synthetic catalogue, questions, and a study of them with every analysis on."""

    def make_phrase(*seed_parts: Any, words: int) -> str:
        return " ".join(make_rng(*seed_parts).choice(WORDS.split(), words))

    existing = [name for name in map("T{}".format, TECHNIQUES) if is_known_technique(name)]
    techniques = [
        {
            "type": "attack-pattern",
            "name": make_phrase("name", name, words=2),
            "description": make_phrase("description", name, words=8),
            "revoked": index >= prompts,
            "external_references": [{"source_name": "mitre-attack", "external_id": name}],
        }
        for index, name in enumerate(existing)
    ]
    collection = {"type": "x-mitre-collection", "x_mitre_version": "(simulated)"}
    store.write_atomically(
        directory / "simulated-catalog.json", json.dumps({"objects": [collection, *techniques]})
    )
    texts = [make_phrase("question", index, words=8) + "?" for index in range(3 * prompts)]
    questions = [
        {
            "question": text,
            "options": [make_phrase(text, index, words=1 + index % 3) for index in range(4)],
            "key": get_key(text),
        }
        for text in texts
    ]
    store.write_atomically(directory / "simulated-questions.json", json.dumps(questions))
    arms = [
        f'[[arms]]\nmodel = "simulated/{model}"\ntask = "{task}"\n'
        f'questions = "simulated-{data}.json"\n'
        for model in models
        for task, data in (("recall", "catalog"), ("choice", "questions"))
    ]
    header = (
        'title = "Simulated study"\n'
        "[protocol]\nouter_folds = 3\ninner_folds = 2\nrepetitions = 1\nn_boot = 1000\n"
        f"[defaults]\nanalyses = {list(OPTIONAL)}\ndepths = [0.1, 0.4, 0.7]\n"
        "positions = ['answer', 'prompt']\nsamples = 3\np_true = true\nbatch_size = 64\n"
    )
    store.write_atomically(directory / "study.toml", "\n".join([header, *arms]))
    return directory / "study.toml"


def long_answers(prompts: int = 80) -> pd.DataFrame:
    """Return synthetic answers of several sentences, with fabricated identifiers marked as errors.

    Args:
        prompts: The number of rows.

    >>> list(long_answers(2))
    ['prompt', 'response', 'error_spans']
    """
    rows = []
    for number in range(prompts):
        rng = make_rng("long answer", number)
        response = " ".join(
            f"The {' '.join(rng.choice(WORDS.split(), 2))} is T{technique}."
            for technique in rng.choice(TECHNIQUES, rng.integers(3, 7))
        )
        question = f"What is in the {' '.join(rng.choice(WORDS.split(), 4))}?"
        rows.append((question, response, find_fabricated_spans(response)))
    return pd.DataFrame(rows, columns=["prompt", "response", "error_spans"])
