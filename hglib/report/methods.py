"""The methods paragraph of a result."""

import re
from collections.abc import Sequence
from importlib.metadata import version

from hglib.config.protocol import AnalysisConfig
from hglib.stats.result import Result


def paragraph(result: Result) -> str:
    config = AnalysisConfig.parse(**result.protocol)
    tuning = "anew for every fit" if config.tuning == "paper" else "once for each outer fold"
    added = result.described.get("added", "")
    records = "test records" if result.training_records else "records"
    pooling = (
        "the test set, averaged over repetitions"
        if result.training_records
        else "each repetition's test folds"
    )
    sentences = [
        f"We measured the conditional gain (Ma and Wang, arXiv 2610.27455) with hglib "
        f"{version('hglib')}, on {result.n:,} {records} in {result.groups:,} groups, of which "
        f"{result.errors:,} records were {config.label_name}s.",
        f"The baseline's blocks were: {_format_blocks(result, result.blocks)}.",
        f"One block was added ({added})." if added else "",
        _describe_folds(result, config),
        *result.mended,
        "Unless it was a finished score or had a learner of its own, each block was read by L2 "
        f"logistic regression, with C chosen from {', '.join(f'{c:g}' for c in config.c_grid)} by "
        f"inner-fold AUROC, {tuning}.",
        f"A second logistic regression (C = {config.meta_c:g}) stacked the blocks' cross-fitted "
        "scores, without the added block and with it.",
        f"AUROC was pooled over {pooling}; intervals are percentiles of {config.n_boot:,} paired "
        "resamples of groups, with the fitted models held fixed.",
        f"AUROC went from {result.auroc['baseline']:.4f} to {result.auroc['fused']:.4f}, a gain of "
        f"{result.gain.in_words()}.",
        *_describe_verdict(result),
    ]
    return " ".join(filter(None, sentences))


def _describe_folds(result: Result, config: AnalysisConfig) -> str:
    if result.training_records:
        folds = (
            f"All models were fitted and tuned on {result.training_records:,} other records, as "
            f"one outer fold with {config.inner_folds} inner folds"
        )
    else:
        outer_count = len(result.fold_auroc["fused"]) // config.repetitions
        kind = "of our own choosing" if result.given_folds else "stratified by label"
        folds = (
            f"We used {outer_count} outer folds, {kind}, with {config.inner_folds} inner folds "
            "in each"
        )
    settings = f"repetitions: {config.repetitions}; seed: {config.seed}"
    return f"{folds}; every group stayed whole ({settings})."


def _describe_verdict(result: Result) -> list[str]:
    if not result.strict_gain:
        return []
    strong = [name for name in result.described if name not in (*result.blocks, "added")]
    sentences = []
    if result.readouts:
        sentences.append(
            f"For the verdict, {result.readouts[0]} was joined by one further readout, which each "
            f"outer fold chose on its training records from: {'; '.join(result.readouts[1:])}."
        )
    if result.shared_within_gain:  # results that were stored before it had unconstrained stacks
        sentences.append("The verdict's stacks had non-negative weights.")
    students = (
        "a student of each readout's" if result.readouts else "a student of the added block's"
    )
    sentences.append(
        f"Over a strong baseline, which could also use boosted trees, random re-encodings and "
        f"{students} scores, all on the same blocks"
        f"{f' and on {_format_blocks(result, strong)}' if strong else ''}, the gain within folds "
        f'was {result.strict_gain.in_words()}, and the verdict "{result.verdict}".'
    )
    if result.floor is not None and result.margin is not None:
        sentences.append(
            f'The floor for "adds" was {result.floor:.2g}, and the margin for "negligible" '
            f"{result.margin:.2g}."
        )
    return sentences


def _format_blocks(result: Result, names: Sequence[str]) -> str:
    """List each name with its description, in place of the kind that `read_blocks` appends."""
    return "; ".join(
        f"{re.sub(r' \((text|category|dense)\)$', '', name)} ({description})"
        if (description := result.described.get(name))
        else name
        for name in names
    )
