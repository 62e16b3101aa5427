"""The one pipeline from a run to its result."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from hglib.config.protocol import AnalysisConfig
from hglib.config.usage import NOTEBOOK_KEYS, check_protocol_keys
from hglib.fit.blocks import Block, Dense
from hglib.fit.columns import Cache
from hglib.fit.gain import conditional_gain
from hglib.runs.blocks import build_declared_blocks, build_strong_blocks
from hglib.runs.parent_study import read_study_protocol
from hglib.runs.run import Run
from hglib.stats.result import Result


def resolve_protocol(run: Run, **overrides: Any) -> AnalysisConfig:
    """Return the protocol of the run's study, or the defaults, with `overrides`."""
    return AnalysisConfig.parse(
        **{"device": run.arm.fit_device} | read_study_protocol(run) | overrides
    )


def compute_run_gain(
    run: Run,
    *,
    y: Any = None,
    baseline: Mapping[str, Block] | None = None,
    added: Block | None = None,
    groups: Any = None,
    record_mask: Any = None,
    splits: Any = None,
    test_mask: Any = None,
    cache: str | Path | Cache | None = None,
    **protocol: Any,
) -> Result:
    """Return the gain and verdict of a run, exactly as `hglib gain RUN` and a study compute them.

    The strong baseline gets every output-side signal that the run holds, and the strong probe every
    position and depth, unless `added` replaces the run's states.

    Args:
        run: From `collect` or `open_run`.
        y: Other labels than `run.labels`.
        baseline: Other declared blocks than B1 to B5.
        added: Another block to test than the run's states.
        groups: Other groups than the records' `group`.
        record_mask: The records to analyse; by default all.
        splits, test_mask: As for `conditional_gain`, over those records.
        cache: As for `conditional_gain`.
        **protocol: Keys of `[protocol]`. The others are those of the run's study, if it has one.

    >>> import hglib as hg
    >>> compute_run_gain(hg.open_example(), repetitions=1, controls=False).n
    300
    """
    config = resolve_protocol(run, **protocol)
    check_protocol_keys(protocol, "a gain", unused=NOTEBOOK_KEYS)
    y = run.labels if y is None else y
    groups = run.records["group"] if groups is None else groups
    baseline = build_declared_blocks(run) if baseline is None else baseline
    added = Dense(run.states(config.depth)) if added is None else added
    strong, other_states = {}, {}
    if config.controls:
        strong = {
            name: block for name, block in build_strong_blocks(run).items() if name not in baseline
        }
        if _holds_run_states(added, run, config.depth):
            other_states = build_other_states(run, config.depth)
    if record_mask is not None:
        y, groups = np.asarray(y)[record_mask], np.asarray(groups)[record_mask]
        added = added[record_mask]
        baseline, strong, other_states = (
            _select_rows(blocks, record_mask) for blocks in (baseline, strong, other_states)
        )
    return conditional_gain(
        y,
        baseline,
        added,
        groups=groups,
        strong=strong,
        other_states=other_states,
        splits=splits,
        test_mask=test_mask,
        cache=cache,
        **dict(config),
    )


def _holds_run_states(block: Block, run: Run, depth: float) -> bool:
    has_default_learner = isinstance(block, Dense) and block.learner is None
    return has_default_learner and block.digest == Dense(run.states(depth)).digest


def build_other_states(run: Run, main_depth: float) -> dict[str, Block]:
    """Return all states that the run holds, except the answer's at `main_depth`."""
    blocks: dict[str, Block] = {
        f"{position} at {depth:.3g}": Dense(states)
        for (position, depth), states in run.load_all_states().items()
        if (position, depth) != ("answer", run.resolve_depth(main_depth))
    }
    if run.has_token_states:
        blocks["an attention probe over every token"] = run.load_token_states(main_depth)
    return blocks


def _select_rows(blocks: Mapping[str, Block], record_mask: Any) -> dict[str, Block]:
    return {name: block[record_mask] for name, block in blocks.items()}
