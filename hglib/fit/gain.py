"""The conditional gain: what a block adds to a stack of all the others."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from hglib.config.protocol import AnalysisConfig
from hglib.data.arrays import as_groups
from hglib.errors import InputError
from hglib.fit.blocks import Block, Text, check_blocks, describe_block
from hglib.fit.columns import Cache, Column, as_cache, cross_fit, stack
from hglib.fit.controls import Controls, evaluate_controls, fit_controls
from hglib.fit.encodings import Outputs
from hglib.fit.folds import Folds, folds
from hglib.fit.preprocessing import preprocess_block
from hglib.fit.strong_probe import is_default_probe
from hglib.progress import track_progress
from hglib.stats.auroc import auroc
from hglib.stats.bootstrap import bootstrap_mean, grouped_bootstrap
from hglib.stats.criteria import check_construct, evaluate_criteria
from hglib.stats.leakage import check_leakage, format_block_name, require_not_below_chance
from hglib.stats.result import Result
from hglib.stats.verdict import explain_verdict

RESERVED_NAMES = ("baseline", "added", "fused", "strong", "strong_fused", "shared", "shared_fused")


def conditional_gain(
    y: Any,
    baseline: Mapping[str, Block],
    added: Block,
    *,
    groups: Any = None,
    strong: Mapping[str, Block] | None = None,
    other_states: Mapping[str, Block] | None = None,
    splits: Any = None,
    test_mask: Any = None,
    cache: str | Path | Cache | None = None,
    **protocol: Any,
) -> Result:
    """How much does `added` improve the detection of errors over all of `baseline` together?

    The gain is `folds`, `cross_fit`, `stack` and `grouped_bootstrap`. The verdict then compares a
    strong probe with a strong baseline.

    Args:
        y: 1 for an error, 0 for a correct answer.
        baseline: What the output shows, as named blocks.
        added: The block under test, usually hidden states.
        groups: Records of one group, such as one prompt, stay together in folds and resamples.
        strong: Further output-side blocks, for the strong baseline only.
        other_states: The states at other positions and depths, for the strong probe only.
        splits: Your own folds: from `folds`, a scikit-learn splitter, or (train, test) pairs.
        test_mask: True for the records of a fixed test set. Everything is fitted on the others,
            and the result covers the test records only.
        cache: A directory or a `Cache`, in which columns are stored and reused.
        **protocol: Any key of a study's `[protocol]`: `seed=0`, `tuning="shared"`,
            `controls=True` (False leaves out the strict gain and verdict), `margin`, `device`, …

    >>> import hglib as hg
    >>> rng = np.random.default_rng(0)
    >>> y, output, hidden = rng.random(400) < 0.3, *rng.normal(size=(2, 400))
    >>> baseline = {"logprob": hg.Dense(output + y)}
    >>> conditional_gain(y, baseline, hg.Dense(hidden + 2 * y), repetitions=1).verdict
    'adds'
    """
    config, cache = AnalysisConfig.parse(**protocol), as_cache(cache)
    strong, other_states = strong or {}, other_states or {}
    check_comparison(y, groups, baseline, added, strong, other_states)
    blocks = {**baseline, "added": added}
    design = folds(
        y, groups=groups, splits=splits, test_mask=test_mask, blocks=blocks.values(), **protocol
    )

    def fit_columns(config: AnalysisConfig) -> dict[str, Column]:
        return {
            name: cross_fit(block, design.y, design, cache=cache, **dict(config))
            for name, block in track_progress(blocks.items(), "blocks")
        }

    def stack_both(columns: Mapping[str, Column]) -> tuple[np.ndarray, ...]:
        fused = [*columns.values()]
        return tuple(stack(part, design.y, design, **protocol) for part in (fused[:-1], fused))

    columns = fit_columns(config)
    check_not_below_chance(columns, design, config)
    scores = {name: column.held_out for name, column in columns.items()}
    scores["baseline"], scores["fused"] = stack_both(columns)
    if config.controls and config.tuning != "shared":
        shared_columns = fit_columns(config.replace(tuning="shared"))
        scores["shared"], scores["shared_fused"] = stack_both(shared_columns)

    used_strong = strong if config.controls else {}
    result = replace(
        _evaluate_gain(blocks, columns, scores, design, config),
        described={name: describe_block(block) for name, block in {**blocks, **strong}.items()},
        mended=describe_corrections({**blocks, **used_strong}, groups, design),
    )
    if not config.controls:
        return result
    outputs = Outputs([*baseline.values(), *strong.values()], config)
    controls = fit_controls(baseline, added, strong, other_states, design, config, cache, outputs)
    return _add_verdict(result, controls, [*baseline, *strong], config)


def _evaluate_gain(
    blocks: Mapping[str, Block],
    columns: Mapping[str, Column],
    scores: Mapping[str, np.ndarray],
    design: Folds,
    config: AnalysisConfig,
) -> Result:
    """Return the paper's estimates and diagnostics, on the records that the folds test."""
    tested, baseline = design.tested, [name for name in blocks if name != "added"]
    fold_aurocs = {
        name: _compute_fold_aurocs(design, scores[name]) for name in ("baseline", "added", "fused")
    }
    y, groups, fold_of = design.select_tested()
    scores = {name: rows[:, tested] for name, rows in scores.items()}
    pooled = grouped_bootstrap(y, scores, groups=groups, **dict(config))
    stacks = {name: rows for name, rows in scores.items() if name not in blocks}
    within = grouped_bootstrap(
        y, stacks, groups=groups, strata=dict.fromkeys(stacks, fold_of), **dict(config)
    )
    texts = {name: block.values for name, block in blocks.items() if isinstance(block, Text)}
    block_aurocs = {name: pooled.auroc[name] for name in blocks}
    masks = [(fold.train, fold.test) for fold in design]
    result = Result(
        n=len(y),
        errors=int(y.sum()),
        groups=int(groups.max()) + 1,
        training_records=int((~tested).sum()) or None,
        blocks=baseline,
        auroc={name: auroc(y, rows) for name, rows in scores.items()},
        gain=pooled.difference("fused", "baseline"),
        precision=pooled.precision("fused", "baseline", config.max_width),
        criteria=evaluate_criteria(pooled, baseline, config.tolerance),
        construct=check_construct(pooled, config.tolerance),
        fold_auroc=fold_aurocs,
        leakage=check_leakage(texts, block_aurocs, design.groups, masks),
        constant_blocks=[name for name, column in columns.items() if column.constant.any()],
        unconverged_blocks=[name for name, column in columns.items() if not column.converged.all()],
        dropped_resamples=pooled.dropped,
        protocol=config.replace(repetitions=len(design.repetitions)).model_dump(mode="json"),
        device=config.device,
        given_folds=design.is_user_supplied,
        scores=scores,
        labels=y,
        group_of=groups,
        fold_of=fold_of,
        within_auroc=within.auroc,
        within_gain=within.difference("fused", "baseline"),
    )
    if not config.controls:
        return result
    fused, declared = ("shared_fused", "shared") if "shared" in scores else ("fused", "baseline")
    losses = _compute_log_loss(y, scores[declared]) - _compute_log_loss(y, scores[fused])
    return replace(
        result,
        shared_gain=pooled.difference(fused, declared),
        shared_within_gain=within.difference(fused, declared),
        log_loss_gain=bootstrap_mean(losses.mean(0, float), groups, config.n_boot, config.seed),
    )


def _add_verdict(
    result: Result, controls: Controls, block_names: list[str], config: AnalysisConfig
) -> Result:
    evidence, tested = evaluate_controls(controls, config), controls.folds.tested
    y, _, fold_of = controls.folds.select_tested()
    scores = {
        "strong": controls.strong[:, tested],
        "strong_fused": controls.strong_fused[:, tested],
    }
    corrections = list(result.mended)
    if controls.near_duplicate_count:
        corrections.append(
            f"{controls.near_duplicate_count:,} records are near-duplicates, by their states, of "
            "records in other groups. They were kept out of each other's training sets for the "
            "strict gain and the verdict, but not for the gain."
        )
    result = replace(
        result,
        auroc=result.auroc | {name: auroc(y, rows) for name, rows in scores.items()},
        within_auroc=result.within_auroc | evidence.within.auroc,
        scores=result.scores | scores,
        strict_fold_of=fold_of,
        mended=corrections,
        strict_gain=evidence.strict_gain,
        verdict=evidence.verdict,
        rules_out=evidence.rules_out,
        detectable=evidence.detectable,
        floor=evidence.thresholds.floor,
        margin=evidence.thresholds.margin,
        readouts=controls.readouts,
    )
    assert result.shared_within_gain
    explanation = explain_verdict(
        result.shared_within_gain,
        result.pilot,
        evidence.rules_out,
        evidence.thresholds,
        headroom=1 - evidence.within.auroc["strong"],
        blocks=block_names,
        readouts=controls.readouts,
        precision=config.precision,
    )
    return replace(result, explanation=explanation)


def check_not_below_chance(
    columns: Mapping[str, Column], design: Folds, config: AnalysisConfig
) -> None:
    if design.tested.all():
        scores = {name: column.held_out for name, column in columns.items()}
        records, strata = design.tested, design.numbers
    else:
        # On a fixed test set that is a failure to transfer, so the inner folds are checked.
        scores = {name: column.scores for name, column in columns.items()}
        records = ~design.tested
        strata = np.array(
            [np.argmax([part.test for part in fold.inner], axis=0) for fold in design]
        )
    scores = {name: rows[:, records] for name, rows in scores.items()}
    require_not_below_chance(
        design.y[records], scores, design.groups[records], strata[:, records], config
    )


def describe_corrections(blocks: Mapping[str, Block], groups: Any, design: Folds) -> list[str]:
    corrections = []
    before, after = as_groups(groups, len(design.y)).max() + 1, design.groups.max() + 1
    if after < before:
        corrections.append(
            "Some records are duplicated in every block. Each was grouped with its copies, which "
            f"left {after:,} of {before:,} groups."
        )
    for name, block in blocks.items():
        if clipped_count := preprocess_block(block)[1]:
            corrections.append(
                f"The outlying rows of the {format_block_name(name)} ({clipped_count:,} in all) "
                "were clipped to the radius that holds 95% of its rows."
            )
    return corrections


def check_comparison(
    y: Any, groups: Any, baseline: Any, added: Any, strong: Any, other_states: Any
) -> None:
    check_blocks(baseline, "baseline", y=y)
    for name in (*baseline, *strong):
        is_repeated = name in baseline and name in strong
        if name in RESERVED_NAMES or not isinstance(name, str) or is_repeated:
            raise InputError(
                f"a block cannot be called {name!r}: names must be distinct strings, and these are "
                f"reserved: {', '.join(RESERVED_NAMES)}"
            )
    check_blocks({**baseline, "added": added, **strong}, "strong", y=y, groups=groups)
    if other_states:
        check_blocks(other_states, "other_states", y=y, groups=groups)
        if not is_default_probe(added):
            raise InputError(
                "other_states needs `added` to be a Dense block with the default learner; any "
                "other block is tested alone"
            )


def _compute_log_loss(y: np.ndarray, log_odds: np.ndarray) -> np.ndarray:
    return np.logaddexp(0, np.where(y, -log_odds, log_odds))


def _compute_fold_aurocs(design: Folds, scores: np.ndarray) -> list[float | None]:
    y = design.y
    return [
        auroc(y[fold.test], row[fold.test]) if len(set(y[fold.test])) == 2 else None
        for row, outer in zip(scores, design.repetitions, strict=True)
        for fold in outer
    ]
