"""Does a gain learnt on one run carry over to another of the same model?"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from hglib.config.protocol import AnalysisConfig
from hglib.config.usage import NOTEBOOK_KEYS, check_protocol_keys
from hglib.detector.signatures import drop_agreement, find_mismatch, get_signature
from hglib.detector.source import count_responses
from hglib.errors import InputError, NotEstimable
from hglib.fit.blocks import Block, Text
from hglib.fit.gain import conditional_gain
from hglib.fit.token_sequence import TokenArrays, TokenSequence
from hglib.runs.blocks import build_strong_blocks, run_blocks
from hglib.runs.gain import build_other_states
from hglib.runs.run import Run
from hglib.stats.result import Result

# A transfer measures the effect of other data, and these conditions belong to the data.
_DATA_CONDITIONS = {"match", "label_supplied", "max_description", "max_new_tokens", "stop"}
_TASK_CONDITIONS = {"task", "task code", "template", "reply_prefix"}  # exempt across tasks


@dataclass(frozen=True, repr=False)
class Transfer(Result):
    left_out: int = 0  # target records whose question the source has too


def transfer_gain(source: Run, target: Run, **protocol: Any) -> Transfer:
    """Fit on all of `source`, and return the `Result` on `target`, with the count `left_out`.

    This is `conditional_gain` with a `test_mask`, on the blocks that mean the same in both runs.

    Args:
        source: The labelled run to fit on.
        target: A labelled run of the same model, unit and sampling, and on the same task of the
            same template. Questions that `source` has too are left out.
        **protocol: Keys of `[protocol]`, such as `depth` or `seed`. One without effect is refused.

    >>> from tempfile import TemporaryDirectory
    >>> import hglib as hg
    >>> answers, options = hg.long_answers(60), {"model": "simulated/a", "task": "long"}
    >>> with TemporaryDirectory() as first, TemporaryDirectory() as second:
    ...     source = hg.collect(first, responses=answers[:40], unit="sentence", **options)
    ...     target = hg.collect(second, responses=answers[40:], unit="sentence", **options)
    ...     transfer_gain(source, target, n_boot=200, controls=False).blocks
    ['B1', 'B2', 'B3', 'B4', 'B5']
    """
    check_protocol_keys(protocol, "a transfer", unused={*NOTEBOOK_KEYS, "outer_folds"})
    config = AnalysisConfig.parse(**{"device": source.arm.fit_device} | protocol)
    exempt = _DATA_CONDITIONS | (_TASK_CONDITIONS if source.task != target.task else set())

    def find_block_mismatch(first: Block, second: Block) -> str | None:
        expected = {key: value for key, value in get_signature(first).items() if key not in exempt}
        return find_mismatch(expected, get_signature(second))

    def join_blocks(first: Mapping[str, Block], second: Mapping[str, Block]) -> dict[str, Block]:
        return {
            name: _concatenate_blocks(block, second[name][is_unseen])
            for name, block in first.items()
            if name in second and not find_block_mismatch(block, second[name])
        }

    declared = [run_blocks(run, config.depth) for run in (source, target)]
    if mismatch := find_block_mismatch(declared[0]["H"], declared[1]["H"]):
        raise InputError(f"the target's states are not like the source's: {mismatch}")
    is_unseen = ~target.records["question"].isin(source.records["question"]).to_numpy()
    if not is_unseen.any():
        raise NotEstimable("every question of the target is in the source too")
    if count_responses(source).median() != count_responses(target).median():
        declared = [drop_agreement(blocks) for blocks in declared]
    baseline, strong, other_states = join_blocks(*declared), {}, {}
    added = baseline.pop("H")
    if config.controls:
        strong = join_blocks(build_strong_blocks(source), build_strong_blocks(target))
        other_states = join_blocks(*(build_other_states(r, config.depth) for r in (source, target)))
    groups = [f"source {group}" for group in source.records["group"]]
    groups += [f"target {group}" for group in target.records["group"][is_unseen]]
    result = conditional_gain(
        np.concatenate([source.labels, target.labels[is_unseen]]),
        baseline,
        added,
        groups=groups,
        strong={name: block for name, block in strong.items() if name not in baseline},
        other_states=other_states,
        test_mask=np.arange(len(groups)) >= len(source.records),
        **dict(config),
    )
    return Transfer(**vars(result), left_out=int((~is_unseen).sum()))


def _concatenate_blocks(first: Any, second: Any) -> Block:
    """Both have one signature."""
    if isinstance(first, TokenSequence):
        segments = [*first.values.segments, *second.values.segments]
        shifted_spans = np.add(second.values.spans, [len(first.values.segments), 0, 0])
        spans = np.concatenate([first.values.spans, shifted_spans])
        return TokenSequence(TokenArrays(segments, spans), first.learner)
    values = np.concatenate([first.values, second.values])
    return Text(values, first.whole_words) if isinstance(first, Text) else type(first)(values)
