"""The evidence for a verdict: the strong probe against the strong baseline."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from hglib.config.protocol import AnalysisConfig
from hglib.fit.blocks import Block, Dense
from hglib.fit.columns import Cache, Column, cross_fit
from hglib.fit.encodings import Outputs
from hglib.fit.folds import Folds
from hglib.fit.near_duplicates import find_near_duplicates, separate_near_duplicates
from hglib.fit.solvers.nonnegative import fit_nonnegative
from hglib.fit.strong_baseline import fit_flexible_columns
from hglib.fit.strong_probe import choose_readout, generate_readouts, is_default_probe
from hglib.fit.student import fit_student
from hglib.stats.auroc import compute_stratified_auroc
from hglib.stats.bootstrap import Bootstrap, Interval, grouped_bootstrap
from hglib.stats.sensitivity import estimate_sensitivity
from hglib.stats.verdict import Thresholds, Verdict, decide_verdict, resolve_thresholds


class Controls(NamedTuple):
    """Held-out scores as (repetitions, records), all under shared tuning."""

    folds: Folds  # those of the gain, unless near-duplicates had to be separated
    strong: np.ndarray
    strong_fused: np.ndarray
    probes: list[np.ndarray]  # the added block's own first; also where a stack did not use them
    students: list[np.ndarray]  # one for each probe
    readouts: list[str]  # empty if the added block was tested alone
    near_duplicate_count: int  # of records


def fit_controls(
    baseline: Mapping[str, Block],
    added: Block,
    strong: Mapping[str, Block],
    other_states: Mapping[str, Block],
    folds: Folds,
    config: AnalysisConfig,
    cache: Cache,
    outputs: Outputs,
) -> Controls:
    """Fit both strong stacks. `outputs` holds the blocks of `baseline` and `strong`."""
    config = config.replace(tuning="shared")
    pairs = find_near_duplicates([added, *other_states.values()], folds.groups, config)
    if len(pairs):
        folds = separate_near_duplicates(folds, pairs, config)

    def fit_block(block: Block) -> Column:
        return cross_fit(block, folds.y, folds, cache=cache, **dict(config))

    def stack(columns: Sequence[np.ndarray]) -> np.ndarray:
        return stack_nonnegative(columns, folds, config.meta_c)

    declared = [fit_block(block).scores for block in baseline.values()]
    known = declared + [fit_block(block).scores for block in strong.values()]
    flexible_columns = fit_flexible_columns(baseline, strong, folds, config, cache)
    flexible = [column.scores for column in flexible_columns]

    probes, readouts = [fit_block(added)], []
    students = [fit_student(outputs, probes[0], config, cache)]
    fold_masks = [np.ones((len(folds), 1), dtype=bool)]  # the folds whose stack uses each probe
    if isinstance(added, Dense) and is_default_probe(added):
        residual = probes[0].scores - students[0].scores
        log_odds = stack([*known, *flexible, students[0].scores, residual])
        candidates = generate_readouts(added, other_states, outputs, folds, config)
        choice = choose_readout(candidates, log_odds, folds, config, cache)
        probes.append(choice.best)
        students.append(fit_student(outputs, choice.best, config, cache))
        fold_masks.append(np.isin(range(len(folds)), [*choice.selections])[:, None])
        readouts = ["a linear probe", *choice.best.candidates]

    # Beside its student, a probe enters as their difference, since no weight may be negative.
    probe_scores = [probe.scores * mask for probe, mask in zip(probes, fold_masks, strict=True)]
    student_scores = [
        student.scores * mask for student, mask in zip(students, fold_masks, strict=True)
    ]
    residuals = list(map(np.subtract, probe_scores, student_scores, strict=True))
    options = [
        (declared, probe_scores),
        (known, probe_scores),
        (known + student_scores, residuals),
        (known + student_scores + flexible, residuals),
    ]
    # With few records more columns can cost more than they bring, so the best baseline counts.
    # A fixed test set takes part in no choice, and gets the largest.
    best = options[-1]
    if folds.tested.all():
        stacks = (folds.held_out(stack(columns)) for columns, _ in options)
        aurocs = [compute_stratified_auroc(folds.y, scores, folds.numbers) for scores in stacks]
        best = options[np.argmax(aurocs)]
    output_columns, probe_columns = best
    return Controls(
        folds=folds,
        strong=folds.held_out(stack(output_columns)),
        strong_fused=folds.held_out(stack(output_columns + probe_columns)),
        probes=[probe.held_out for probe in probes],
        students=[student.held_out for student in students],
        readouts=readouts,
        near_duplicate_count=len(np.unique(pairs)),
    )


class Evidence(NamedTuple):
    within: Bootstrap  # of "strong" and "strong_fused", within folds
    strict_gain: Interval
    rules_out: float
    detectable: float
    thresholds: Thresholds
    verdict: Verdict


def evaluate_controls(controls: Controls, config: AnalysisConfig) -> Evidence:
    """Resample the strong stacks on the tested records, and decide the verdict."""
    tested = controls.folds.tested
    y, groups, fold_of = controls.folds.select_tested()
    strong, strong_fused = controls.strong[:, tested], controls.strong_fused[:, tested]
    scores = {"strong": strong, "strong_fused": strong_fused}
    strata = dict.fromkeys(scores, fold_of)
    within = grouped_bootstrap(y, scores, groups=groups, strata=strata, **dict(config))
    strict_gain = within.difference("strong_fused", "strong")
    thresholds = resolve_thresholds(within.auroc["strong"], int(min(y.sum(), (~y).sum())), config)
    probes = [rows[:, tested] for rows in controls.probes]
    students = [rows[:, tested] for rows in controls.students]
    detectable, possible = estimate_sensitivity(
        y, strong, probes, students, groups, thresholds.margin, config
    )
    rules_out = max(strict_gain.high, possible)
    verdict = decide_verdict(strict_gain, rules_out, thresholds)
    return Evidence(within, strict_gain, rules_out, detectable, thresholds, verdict)


def stack_nonnegative(columns: Sequence[np.ndarray], folds: Folds, c: float) -> np.ndarray:
    """Stack (outer folds, records) columns without flipping any, into log-odds of that shape.

    A learner scores below chance when related records of opposite labels straddle the folds. A
    negative weight would turn that leakage into a gain.
    """
    log_odds = np.zeros_like(columns[0])
    for index, fold in enumerate(folds):
        x = np.column_stack([column[index] for column in columns]).astype(float)
        mean, std = x[fold.train].mean(axis=0), x[fold.train].std(axis=0)
        x = np.divide(x - mean, std, out=np.zeros_like(x), where=std > 1e-6 * (1 + np.abs(mean)))
        weights, intercept = fit_nonnegative(x[fold.train], folds.y[fold.train], c)
        log_odds[index] = x @ weights + intercept
    return log_odds
