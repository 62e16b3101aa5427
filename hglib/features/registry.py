"""The one list of signals, and the operations over all of them."""

from collections.abc import Sequence
from functools import partial
from typing import Any, Literal

from hglib.config.arm import ArmConfig
from hglib.errors import InputError, format_unknown_name
from hglib.executor.passes import ModelPass
from hglib.executor.runner import Runner
from hglib.extract import ModelInfo
from hglib.features.ask_again import AskAgain
from hglib.features.attention import AttentionScore, LaplacianEigenvalues, LookbackLens, Rauq
from hglib.features.base import Signal
from hglib.features.eigenscore import EigenScore
from hglib.features.judge_signal import JudgeSignal
from hglib.features.p_true import PTrue
from hglib.features.probes import AttentionProbe, LinearProbe, MassMean, Saplma
from hglib.features.reader import Reader
from hglib.features.reducers import Reducer, Reductions
from hglib.features.replay import attach_reducers, run_replay
from hglib.features.text_models import SemanticEntropy, SentenceEncoder
from hglib.features.token_states import check_remaining_disk_space
from hglib.features.token_statistics import (
    Perplexity,
    PooledStatistics,
    SequenceProbability,
    TokenEntropy,
    TopLogprobs,
)
from hglib.features.user_scores import UserScores
from hglib.features.verbalized_confidence import VerbalizedConfidence
from hglib.features.writer_logprobs import ReaderLogprobs
from hglib.labels.labeled_run import LabeledRun

# The output side is in order of cost, which is the order of the nested baselines.
SIGNALS: list[Signal] = [
    SequenceProbability(),
    Perplexity(),
    TokenEntropy(),
    PooledStatistics(),
    TopLogprobs(),
    ReaderLogprobs(),
    AskAgain(),
    PTrue(),
    VerbalizedConfidence(),
    SemanticEntropy(),
    SentenceEncoder(),
    Reader(),
    JudgeSignal(),
    UserScores(),
    LinearProbe(),
    MassMean(),
    Saplma(),
    AttentionProbe(),
    LookbackLens(),
    AttentionScore(),
    LaplacianEigenvalues(),
    Rauq(),
    EigenScore(),
]


def list_requested_signals(arm: ArmConfig) -> list[Signal]:
    detectors = {s.name: s for s in SIGNALS if s.is_published or s.setting is None}
    for name in filter(lambda name: name != "all", arm.detectors):
        if name not in detectors:
            raise InputError(f"detectors: {format_unknown_name('detector', name, detectors)}")
        if not detectors[name].is_requested(arm):
            raise InputError(f"detectors: {name} needs the setting `{detectors[name].setting}`")
    return [signal for signal in SIGNALS if signal.is_requested(arm)]


def list_available_signals(
    run: LabeledRun, side: Literal["output", "states"] | None = None
) -> list[Signal]:
    if run.records.empty:
        return []
    return [
        signal for signal in SIGNALS if side in (None, signal.side) and signal.is_available(run)
    ]


def attach_signals(main_pass: ModelPass, arm: ArmConfig) -> ModelPass:
    """Supplied responses are read once, for the run and for the detectors that it requests."""
    if not main_pass.is_replay or arm.generator:  # most of a generator's responses are no records
        return main_pass
    with_attention = any(signal.reads_attention for signal in list_requested_signals(arm))
    list_reducers = partial(_list_reducers, arm)
    return attach_reducers(main_pass, arm, list_reducers, with_attention=with_attention)


def _list_reducers(arm: ArmConfig, depths: Sequence[float], model: ModelInfo) -> list[Reducer]:
    signals = list_requested_signals(arm)
    return [reducer for signal in signals for reducer in signal.list_reducers(depths, model)]


def extract_signals(run: LabeledRun, main_pass: ModelPass, runner: Runner) -> None:
    """Compute the signals that the run's arm requests and its directory lacks."""
    signals, reductions = list_available_signals(run), Reductions()
    for signal in signals:
        reductions |= signal.plan_reductions(run)
    check_remaining_disk_space(run)
    run_replay(run, reductions, main_pass, runner)
    for signal in signals:
        signal.extract(run, main_pass, runner)


def list_signal_versions(run: LabeledRun) -> list[Any]:
    """Return values that change when any of the run's signals does."""
    versions = (signal.get_version(run) for signal in list_available_signals(run))
    return [version for version in versions if version]
