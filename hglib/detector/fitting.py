"""Fitting a detector on all records, and again without each fold for its held-out scores."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np
from scipy.sparse import issparse

from hglib.config.protocol import AnalysisConfig
from hglib.data.arrays import as_groups, as_labels
from hglib.detector.learners import Weights, fit_weights
from hglib.detector.model import Detector, Stack
from hglib.detector.readouts import fit_readout
from hglib.detector.signatures import drop_agreement, get_signature, has_agreement
from hglib.detector.thresholds import HeldOutScores
from hglib.errors import InputError
from hglib.fit.blocks import Block, Dense, Score, Statements, check_blocks
from hglib.fit.columns import cross_fit
from hglib.fit.folds import Fold, Folds, check_classes, split
from hglib.fit.linear import Linear, apply_linear, fit_linear
from hglib.fit.preprocessing import merge_duplicate_groups
from hglib.progress import track_progress


def fit_detector(
    y: Any,
    blocks: Mapping[str, Block],
    *,
    groups: Any = None,
    strong_probe: bool = False,
    other_states: Mapping[str, Block] | None = None,
    **protocol: Any,
) -> Detector:
    """Fit each block and the meta-learner on all records.

    The meta-learner is trained on cross-fitted scores, which is what calibrates it. If B4 has the
    agreement among samples, a second stack is fitted without it.

    Args:
        y: 1 for an error, 0 for a correct answer.
        blocks: Named `Text`, `Category`, `TokenSequence` and plain `Dense` blocks.
        groups: Records of one group stay together in the folds, as do duplicate records.
        strong_probe: Add the best of the verdict's readouts of the block "H", if it clearly helps.
        other_states: For `strong_probe`, as for `conditional_gain`. If one of them is chosen, new
            records need it among their blocks, under its name.
        **protocol: As for `conditional_gain`.

    >>> from hglib import Text
    >>> detector = fit_detector([0, 1] * 20, {"said": Text(["sure", "perhaps"] * 20)})
    >>> detector.predict_proba({"said": Text(["sure", "perhaps"])}) > 0.5
    array([False,  True])
    """
    check_blocks(blocks, "blocks", y=y, groups=groups)
    other_states = dict(other_states or {})
    _check_exportable({**blocks, **other_states})
    if strong_probe or other_states:
        _check_strong_probe(y, blocks, other_states, strong_probe)
    config, y = AnalysisConfig.parse(**protocol).replace(tuning="shared"), as_labels(y)
    groups = merge_duplicate_groups(as_groups(groups, len(y)), [*blocks.values()])
    check_classes(y, groups, 2 * config.outer_folds)
    variants = [blocks, drop_agreement(blocks)] if has_agreement(blocks) else [blocks]
    fit_stacks = partial(
        _fit_stacks, y, groups, variants, other_states if strong_probe else None, config
    )
    # The whole procedure is repeated, so that its choices and its scale are held out too.
    log_odds, all_records = np.empty((len(variants), len(y))), np.ones(len(y), dtype=bool)
    folds = split(y, groups, all_records, config.outer_folds, [config.seed])
    for fold in track_progress(folds, "held-out folds"):
        for scores, variant, stack in zip(log_odds, variants, fit_stacks(fold.train), strict=True):
            test_blocks = _select_rows({**variant, **other_states}, fold.test)
            scores[fold.test] = stack.compute_log_odds(test_blocks)
    return Detector([
        replace(stack, held_out=HeldOutScores(scores, y, groups))
        for stack, scores in zip(fit_stacks(all_records), log_odds, strict=True)
    ])  # fmt: skip


def _select_rows(blocks: Mapping[str, Block], mask: np.ndarray) -> dict[str, Block]:
    return {name: block[mask] for name, block in blocks.items()}


def _fit_stacks(
    y: np.ndarray,
    groups: np.ndarray,
    variants: Sequence[Mapping[str, Block]],
    other_states: Mapping[str, Block] | None,
    config: AnalysisConfig,
    train: np.ndarray,
) -> Iterator[Stack]:
    """Fit each variant on the records of the mask `train`; without `other_states`, no readout."""
    y, groups = y[train], groups[train]
    all_records = np.ones(len(y), dtype=bool)
    inner = split(y, groups, all_records, config.outer_folds, [config.seed])
    folds = Folds(y, groups, [[Fold(all_records, ~all_records, inner)]])

    @cache  # the variants share most blocks
    def fit_block(block: Block) -> tuple[Weights, np.ndarray]:
        column = cross_fit(block := block[train], y, folds, **dict(config))
        return fit_weights(block, y, column.chosen[0, 0], config), column.scores[0]

    def fit_meta(columns: Sequence[np.ndarray]) -> tuple[Linear, np.ndarray]:
        # Dense blocks are divided by √d and the meta-learner's columns are not; C makes up for it.
        block = Dense(np.column_stack(columns))
        meta = fit_linear(block, y, config.meta_c * len(columns), config)
        return meta, apply_linear(meta, block)

    for blocks in variants:
        weights, columns = zip(*map(fit_block, blocks.values()), strict=True)
        signatures = {name: get_signature(block) for name, block in blocks.items()}
        (meta, log_odds), readout = fit_meta(columns), None
        if other_states is not None:
            inputs = _select_rows(blocks, train), _select_rows(other_states, train)
            if fitted := fit_readout(*inputs, log_odds, folds, config):
                readout, scores = fitted
                meta, _ = fit_meta([*columns, scores])
                name = readout.block_name
                signatures[name] = get_signature({**other_states, **blocks}[name])
        yield Stack(signatures, dict(zip(blocks, weights, strict=True)), meta, readout)


def _check_strong_probe(
    y: Any, blocks: Mapping[str, Block], other_states: Mapping[str, Block], strong_probe: bool
) -> None:
    if not strong_probe:
        raise InputError("other_states has no effect without strong_probe=True")
    if not isinstance(blocks.get("H"), Dense) or len(blocks) < 2:
        raise InputError('strong_probe needs the states as a Dense block "H", and another block')
    if shared_names := sorted(blocks.keys() & other_states.keys()):
        raise InputError(f"blocks and other_states both have {shared_names}")
    check_blocks({**blocks, **other_states}, "other_states", y=y)


def _check_exportable(blocks: Mapping[str, Block]) -> None:
    """A detector is saved as weights. Other learners would need a pickle, which can run code."""
    for name, block in blocks.items():
        is_custom = isinstance(block, Dense) and (
            block.learner is not None or issparse(block.values)
        )
        if is_custom or isinstance(block, Score | Statements):
            raise InputError(
                f"block {name!r}: a detector takes Text, Category, TokenSequence, and Dense blocks "
                "that are not sparse and have no learner of their own"
            )
