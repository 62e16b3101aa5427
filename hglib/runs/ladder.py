"""Nested baselines, each of which adds a costlier output-side signal; and what each signal cost."""

from collections.abc import Mapping

import pandas as pd

from hglib.errors import NotEstimable
from hglib.features import extras
from hglib.features.registry import SIGNALS, list_available_signals
from hglib.fit.blocks import Block, Dense
from hglib.runs.run import Run
from hglib.tasks.base import AGREEMENT_COLUMNS
from hglib.tasks.descriptions import BLOCK_TITLES

PROMPT, RESPONSE, TOKENS = "prompt only", "response text", "token probabilities"
SAMPLES = "agreement among samples"


def list_baseline_titles() -> tuple[str, ...]:
    """Return the title of every nested baseline that a run can have, the cheapest first.

    >>> list_baseline_titles()[:2]
    ('prompt only', 'response text')
    """
    signal_titles = (signal.title for signal in SIGNALS if signal.side == "output")
    return PROMPT, RESPONSE, TOKENS, SAMPLES, *signal_titles


RUNGS = list_baseline_titles()


def build_nested_baselines(
    blocks: Mapping[str, Block], strong_blocks: Mapping[str, Block]
) -> dict[str, dict[str, Block]]:
    """Return the baselines by title. Those of `strong_blocks` that are no signal are omitted."""
    scores = blocks["B4"]
    assert isinstance(scores, Dense) and scores.names
    is_token_feature = [name not in AGREEMENT_COLUMNS for name in scores.names]
    additions: dict[str, dict[str, Block]] = {
        PROMPT: {"B5": blocks["B5"]},
        RESPONSE: {name: blocks[name] for name in ("B1", "B2", "B3")},
        TOKENS: {"B4": Dense(scores.values[:, is_token_feature])},
    }
    if not all(is_token_feature):
        additions[SAMPLES] = {"B4": scores}
    # A task's custom blocks may use any declared information, so they join the last of these.
    custom_names = blocks.keys() - {*BLOCK_TITLES, "H"}
    additions[list(additions)[-1]] |= {name: blocks[name] for name in custom_names}
    for signal in SIGNALS:
        if signal.name in strong_blocks:
            additions[signal.title] = {signal.name: strong_blocks[signal.name]}
    baselines, cumulative = {}, dict[str, Block]()
    for title, addition in additions.items():
        baselines[title] = cumulative = dict(sorted((cumulative | addition).items()))
    return baselines


def read_costs(run: Run) -> pd.DataFrame:
    """Return the seconds and generated tokens that each signal and the states add per question."""
    if run.metadata.replayed:
        raise NotEstimable("the responses were generated elsewhere, at a cost that is not known")
    greedy_seconds, with_states, with_samples = extras.read_array(run, "cost").values.tolist()
    question_count = run.generations["id"].nunique()
    token_counts = run.generations["response_token_ids"].map(len)
    greedy_tokens = token_counts[run.generations["sample"] == 0].sum() / question_count
    sampled_tokens = token_counts.sum() / question_count - greedy_tokens
    rows = {
        PROMPT: (0.0, 0.0),
        RESPONSE: (greedy_seconds, greedy_tokens),
        TOKENS: (0.0, 0.0),  # they come with the response
        SAMPLES: (max(0.0, with_samples - greedy_seconds), sampled_tokens),
        "the states": (max(0.0, with_states - greedy_seconds), 0.0),
    }
    for signal in list_available_signals(run, "output"):
        seconds, tokens = signal.read_cost(run)
        rows[signal.title] = (seconds / question_count, tokens / question_count)
    return pd.DataFrame.from_dict(rows, orient="index", columns=["Seconds", "Generated tokens"])


def list_untried_signals(run: Run) -> list[str]:
    """Return phrases for the output-side signals that apply to the run and that it lacks."""
    available = list_available_signals(run)
    phrases = [] if run.generations["prompt"].duplicated().any() else [SAMPLES]
    return phrases + [
        signal.caveat
        for signal in SIGNALS
        if signal.caveat and signal not in available and signal.is_applicable(run)
    ]
