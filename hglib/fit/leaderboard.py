"""Many detectors on the same folds and resamples, against one baseline."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from hglib.config.protocol import AnalysisConfig
from hglib.config.usage import NOTEBOOK_KEYS, check_protocol_keys
from hglib.data.arrays import as_groups
from hglib.errors import InputError, NotEstimable, format_unknown_name
from hglib.fit.blocks import Block, Category, Score, check_blocks
from hglib.fit.columns import Cache, as_cache, cross_fit, stack
from hglib.fit.controls import evaluate_controls, fit_controls
from hglib.fit.encodings import Outputs
from hglib.fit.folds import Folds, folds
from hglib.fit.gain import check_comparison, check_not_below_chance
from hglib.fit.preprocessing import merge_duplicate_groups
from hglib.progress import track_progress
from hglib.stats.leaderboard import (
    BASELINE,
    Entry,
    Leaderboard,
    Metric,
    Side,
    StrictGain,
    decide_holm_verdicts,
    resample_metrics,
)


@dataclass(frozen=True)
class DetectorBlock:
    """A block, with what `compare_detectors` needs to know about its detector.

    Args:
        block: Any block; or a `NotEstimable`, whose reason the detector's row then shows.
        side: "states" for a white-box detector, which gets a strict gain and a verdict; "output"
            for one that needs only the model's outputs.
        higher_means_error: A `Score`'s declared direction. With None the training records decide.
        cost: What the detector needs beyond generating the response, such as "5 samples".

    >>> DetectorBlock(Score([-0.2, -3.1]), side="output", higher_means_error=False).block
    <Score: 2>
    """

    block: Block | NotEstimable
    _: KW_ONLY
    side: Side = "states"
    higher_means_error: bool | None = None
    cost: str = ""

    def __post_init__(self) -> None:
        if self.side not in ("output", "states"):
            raise InputError(f"side must be 'output' or 'states', not {self.side!r}")
        if self.higher_means_error is not None and not isinstance(self.block, Score | NotEstimable):
            raise InputError(f"higher_means_error needs a Score, not a {type(self.block).__name__}")

    def __getitem__(self, rows: Any) -> DetectorBlock:
        if isinstance(self.block, NotEstimable):
            return self
        return replace(self, block=self.block[rows])


def compare_detectors(
    y: Any,
    blocks: Mapping[str, Block | DetectorBlock],
    *,
    baseline: Mapping[str, Block],
    groups: Any = None,
    strong: Mapping[str, Block] | None = None,
    reference: str = BASELINE,
    splits: Any = None,
    test_mask: Any = None,
    cache: str | Path | Cache | None = None,
    **protocol: Any,
) -> Leaderboard:
    """Rank detectors, and give each white-box one its strict gain and verdict over the outputs.

    The output-side detectors join the strong baseline, which is fitted once for all rows. "Adds"
    is corrected by Holm's procedure for the number of white-box rows.

    Args:
        y: 1 for an error, 0 for a correct answer.
        blocks: The detectors by name, as from `build_detector_blocks`. A plain block counts as
            white-box; wrap it in `DetectorBlock` to declare its side, direction or cost.
        baseline: What the output shows, as named blocks. Their stack is the row "baseline".
        reference: The row from which the paired differences are taken.
        groups, strong, splits, test_mask, cache, **protocol: As for `conditional_gain`.

    >>> import hglib as hg
    >>> rng = np.random.default_rng(0)
    >>> y, output, hidden = rng.random(400) < 0.3, *rng.normal(size=(2, 400))
    >>> mine, baseline = {"mine": hg.Score(hidden + 2 * y)}, {"logprob": hg.Dense(output + y)}
    >>> board = compare_detectors(y, mine, baseline=baseline, repetitions=1, n_boot=500)
    >>> board.to_frame().loc["mine", "Verdict"]
    'adds'
    """
    config, cache, strong = AnalysisConfig.parse(**protocol), as_cache(cache), strong or {}
    check_protocol_keys(protocol, "a leaderboard", unused=NOTEBOOK_KEYS)
    detectors = _parse_detectors(blocks, reference)
    usable = {n: d.block for n, d in detectors.items() if not isinstance(d.block, NotEstimable)}
    check_blocks(baseline, "baseline", y=y)
    check_comparison(y, groups, baseline, next(iter(baseline.values())), strong, {})
    if usable:
        check_blocks(usable, "blocks", y=y, groups=groups)
    if splits is None and test_mask is None:
        for block in usable.values():
            if not isinstance(block, Score | Category):  # their equal values are coincidences
                groups = as_groups(groups, len(block))
                groups = merge_duplicate_groups(groups, [*baseline.values(), block])
    design = folds(y, groups=groups, splits=splits, test_mask=test_mask, **protocol)

    columns = {n: cross_fit(b, y, design, cache=cache, **protocol) for n, b in baseline.items()}
    check_not_below_chance(columns, design, config)
    stacked = stack([*columns.values()], y, design, **protocol)
    entries = {BASELINE: Entry("output", scores=stacked[:, design.tested])}
    for name, detector in track_progress(detectors.items(), "detectors"):
        entries[name] = _fit_entry(name, detector, design, config, cache)
    scores = {name: entry.scores for name, entry in entries.items() if entry.scores is not None}
    labels, tested_groups, _ = design.select_tested()
    for name, metrics in resample_metrics(labels, scores, tested_groups, config).items():
        entries[name].metrics = metrics

    if config.controls:
        fitted = {name: block for name, block in usable.items() if name in scores}
        _add_verdicts(entries, fitted, baseline, strong, design, config, cache)
    if reference not in scores:
        entries[reference].notes.append(f"the reference is {BASELINE!r} in its place")
        reference = BASELINE
    ranked = sorted(scores, key=lambda name: -entries[name].metrics["AUROC"].estimate)
    return Leaderboard(
        entries={name: entries[name] for name in [*ranked, *entries]},
        reference=reference,
        n=len(labels),
        errors=int(labels.sum()),
        groups=int(tested_groups.max()) + 1,
        protocol=config,
    )


def _parse_detectors(blocks: Any, reference: str) -> dict[str, DetectorBlock]:
    if not isinstance(blocks, Mapping) or not blocks:
        raise InputError("blocks must map names to detectors, as in {'mine': hg.Dense(states)}")
    for name in blocks:
        if name == BASELINE or not isinstance(name, str):
            raise InputError(f"detector names must be strings other than {BASELINE!r}: {name!r}")
    if reference != BASELINE and reference not in blocks:
        raise InputError(format_unknown_name("reference", reference, [BASELINE, *blocks]))
    return {
        name: block if isinstance(block, DetectorBlock) else DetectorBlock(block)
        for name, block in blocks.items()
    }


def _fit_entry(
    name: str, detector: DetectorBlock, design: Folds, config: AnalysisConfig, cache: Cache
) -> Entry:
    """Return the detector's row, with its held-out scores on the tested records."""
    entry, block = Entry(detector.side, detector.cost), detector.block
    try:
        if isinstance(block, NotEstimable):
            raise block
        if isinstance(block, Score) and detector.higher_means_error is not None:
            scores = block.values.T if detector.higher_means_error else -block.values.T
            is_constant = not np.ptp(scores)
        else:
            column = cross_fit(block, design.y, design, cache=cache, **dict(config))
            check_not_below_chance({name: column}, design, config)
            scores, is_constant = column.held_out, bool(column.constant.all())
            if not column.converged.all():
                entry.notes.append("some fits did not converge")
        entry.scores = scores[:, design.tested]
        if is_constant:
            entry.notes.append("no usable feature: a constant score")
    except NotEstimable as reason:
        entry.mark_not_estimable(reason)
    return entry


def _add_verdicts(
    entries: Mapping[str, Entry],
    blocks: Mapping[str, Block],
    baseline: Mapping[str, Block],
    strong: Mapping[str, Block],
    design: Folds,
    config: AnalysisConfig,
    cache: Cache,
) -> None:
    """Set the white-box entries' strict gains and verdicts. `cache` shares the output columns."""
    strong, digests = dict(strong), {b.digest for b in (*baseline.values(), *strong.values())}
    for name, block in blocks.items():
        if entries[name].side == "output" and block.digest not in digests:
            strong[f"detector {name} {block.digest}"] = block
    outputs = Outputs([*baseline.values(), *strong.values()], config.replace(tuning="shared"))

    gains = {}
    white_box = [name for name in blocks if entries[name].side == "states"]
    for name in track_progress(white_box, "verdicts"):
        entry = entries[name]
        try:
            controls = fit_controls(
                baseline, blocks[name], strong, {}, design, config, cache, outputs
            )
            evidence = evaluate_controls(controls, config)
        except NotEstimable as reason:
            entry.mark_not_estimable(reason)
            continue
        draws = evidence.within.draws["strong_fused"] - evidence.within.draws["strong"]
        gain = Metric(evidence.strict_gain.estimate, draws)
        entry.strict = gains[name] = StrictGain(gain, evidence.rules_out, evidence.thresholds)
        if count := controls.near_duplicate_count:
            entry.notes.append(f"{count:,} near-duplicates were separated for the verdict only")
    for name, verdict in decide_holm_verdicts(gains).items():
        entries[name].verdict = verdict
        if verdict != gains[name].decide_verdict():
            entries[name].notes.append("it adds before Holm's correction")
