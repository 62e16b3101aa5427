"""A run's blocks."""

import numpy as np

from hglib.errors import NotEstimable
from hglib.features.base import Signal
from hglib.features.probes import Probe
from hglib.features.registry import SIGNALS, list_available_signals
from hglib.fit.blocks import Block, Dense, Score
from hglib.runs.run import DEFAULT_DEPTH, Run
lazy from hglib.fit.leaderboard import DetectorBlock


def run_blocks(
    run: Run, depth: float = DEFAULT_DEPTH, position: str = "answer"
) -> dict[str, Block]:
    """Return a run's five output-side blocks, "B1" to "B5", and its states as "H".

    For the verdict use `compute_run_gain`, which also gives each side the run's other features.

    Args:
        run: From `collect` or `open_run`.
        depth: One of `run.depths`.
        position: One of `run.positions`.

    >>> import hglib as hg
    >>> list(run_blocks(hg.open_example()))
    ['B1', 'B2', 'B3', 'B4', 'B5', 'H']
    """
    states = Dense(run.states(depth, position))
    return {**build_declared_blocks(run), "H": states}


def build_declared_blocks(run: Run) -> dict[str, Block]:
    """Return B1 to B5, and a task's custom blocks."""
    return run.task_definition.build_blocks(run.records, run.generations)


def build_signal_blocks(run: Run) -> dict[str, Block]:
    """Return the run's output-side signals, the cheapest first."""
    return {
        signal.name: signal.build_block(run) for signal in list_available_signals(run, "output")
    }


def build_strong_blocks(run: Run) -> dict[str, Block]:
    """Return the blocks that only the strong baseline gets."""
    return build_signal_blocks(run) | run.task_definition.build_strong_blocks(run.records)


def build_detector_blocks(
    run: Run, depth: float = DEFAULT_DEPTH, position: str = "answer"
) -> dict[str, DetectorBlock]:
    """Return a run's detectors by name, for `compare_detectors`. No model is loaded.

    They are those that the run was collected with, and those that need no model pass. One that
    `detectors` names and the run cannot give holds a `NotEstimable`.

    Args:
        run: From `collect` or `open_run`.
        depth: Of the states that the probes read.
        position: Likewise; the attention probe reads every token.

    >>> import hglib as hg
    >>> build_detector_blocks(hg.open_example())["perplexity"].block
    <Score: 300>
    """
    if run.records.empty:
        raise NotEstimable("the run has 0 records")
    states, detectors = run.states(depth, position), {}
    for signal in SIGNALS:
        block: Block | NotEstimable
        if isinstance(signal, Probe) and signal.reads_tokens and signal.is_available(run):
            block = run.load_token_states(depth)
        elif isinstance(signal, Probe) and signal.is_free:
            block = Dense(states, learner=signal.make_learner())
        elif signal.is_free or signal.is_available(run):
            block = _build_standalone_block(signal, run)
        elif signal.is_named(run.arm):
            missing = signal.requirement if signal.is_requested(run.arm) else f"`{signal.setting}`"
            block = NotEstimable(f"{signal.name} needs {missing}")
        else:
            continue
        higher_means_error = None if signal.direction is None else signal.direction > 0
        detectors[signal.name] = DetectorBlock(
            block, side=signal.side, higher_means_error=higher_means_error, cost=signal.cost
        )
    return detectors


def _build_standalone_block(signal: Signal, run: Run) -> Block:
    if signal.direction is None:
        return signal.build_block(run)
    return Score(np.asarray(signal.load_values(run))[:, 0])
