"""How a run was labelled, and how far its labels can be trusted."""

from dataclasses import dataclass
from typing import NamedTuple

import pandas as pd
lazy from scipy.stats import binomtest

from hglib.labels.labeled_run import UNDECIDED, LabeledRun
from hglib.labels.parts import UNLOCATED_ERROR

LABEL_KINDS = ("sure", "doubtful", "refusal", "contradicts the key")
MAX_TRUNCATED_SHARE = 0.05  # from this share of the responses on, the token limit shapes the study

_SOURCE_DESCRIPTIONS = {
    "supplied": "The labels came with the responses.",
    "judge": "The labels are those of the judge function.",
    "earlier version": "An earlier version of hglib made the labels; run it again to relabel.",
}


class LabelErrorRate(NamedTuple):
    """The share of a reviewed random sample whose labels were wrong before the review."""

    estimate: float
    low: float  # of the exact (Clopper-Pearson) 95% interval
    high: float
    sample_size: int


@dataclass(frozen=True)
class LabelAudit:
    rule: str  # how the labels were made
    kinds: pd.Series  # one of `LABEL_KINDS` for each row of the run's `records`
    examples: pd.DataFrame  # a few records of each kind
    token_limit: str | None  # a warning, if many responses were truncated
    review: str | None  # what a review by hand found, if there was one
    reviewed_count: int  # of records
    corrected_count: int
    label_error_rate: LabelErrorRate | None

    @property
    def counts(self) -> dict[str, int]:
        return {kind: int((self.kinds == kind).sum()) for kind in LABEL_KINDS}

    def __str__(self) -> str:
        counts = ", ".join(f"{kind}: {count:,}" for kind, count in self.counts.items())
        sentences = [self.rule, f"Labels by kind: {counts}.", self.review, self.token_limit]
        return " ".join(filter(None, sentences))


def audit_labels(run: LabeledRun, examples: int = 3) -> LabelAudit:
    """Report how a run's labels were made, and which of them are doubtful.

    Args:
        run: A labelled run. No model runs, and no code of a task or judge.
        examples: How many records of each kind to show.

    >>> import hglib as hg
    >>> audit_labels(hg.open_example()).counts
    {'sure': 300, 'doubtful': 0, 'refusal': 0, 'contradicts the key': 0}
    """
    records = run.records.assign(error=run.labels)
    if "label_kind" not in records:
        records = records.assign(label_kind=_classify_labels(run))
    sample = records.rename(columns={"label_kind": "kind"}).groupby("kind").head(examples)
    sample = sample.sort_values(
        "kind", key=lambda kinds: kinds.map(LABEL_KINDS.index), kind="stable"
    )
    key_column = "accepted" if "accepted" in sample else "key"
    return LabelAudit(
        _describe_labelling(run),
        records["label_kind"],
        sample.filter(["kind", "question", key_column, "text", "error"]),
        describe_truncation(run),
        describe_review(run),
        len(run.reviews),
        _count_corrections(run.reviews),
        estimate_label_error_rate(run),
    )


def _count_corrections(reviews: pd.DataFrame) -> int:
    return int((reviews["error"] != reviews["original_error"]).sum())


def estimate_label_error_rate(run: LabeledRun) -> LabelErrorRate | None:
    """Identical responses were drawn once, so they count once."""
    sample = run.reviews[run.reviews["sampled"]].drop_duplicates("content")
    if sample.empty:
        return None
    test = binomtest(_count_corrections(sample), len(sample))
    low, high = test.proportion_ci()
    return LabelErrorRate(float(test.statistic), float(low), float(high), len(sample))


def describe_review(run: LabeledRun) -> str | None:
    if run.reviews.empty:
        return None
    description = (
        f"Labels reviewed by hand: {len(run.reviews):,}; "
        f"corrected: {_count_corrections(run.reviews):,}."
    )
    if rate := estimate_label_error_rate(run):
        description += (
            f" In a random sample of {rate.sample_size:,}, {rate.estimate:.1%} of the labels were "
            f"wrong before correction (95% interval {rate.low:.1%} to {rate.high:.1%})."
        )
    return description


def _classify_labels(run: LabeledRun) -> list[str]:
    """Return the kinds of labels that were stored without one, as format 1's are."""
    task = run.task_definition
    if not task.rule_reads_only_records:
        return ["sure"] * len(run.records)
    return [
        task.classify_external_label({**record, "match": run.arm.match}, bool(record["error"]))
        for record in run.records.to_dict("records")
    ]


def _describe_labelling(run: LabeledRun) -> str:
    sources = run.stored_generations.get("labelled_by", pd.Series(["earlier version"]))
    if run.task_definition.records_are_parts:
        return _describe_part_labelling(run)
    for source, description in _SOURCE_DESCRIPTIONS.items():
        if (sources == source).any():
            return description
    description = run.task_definition.describe_rule(run.arm)
    if judged_count := (sources == "judge model").sum():
        judge = run.arm.judge_model or "The judge_model of an earlier call"
        scope = "doubtful " if (sources == "rule").any() else ""
        description += f" {judge} judged {judged_count:,} {scope}responses."
    if undecided_count := (sources == UNDECIDED).sum():
        description += f" The judge gave no verdict on {undecided_count:,}; the rule labelled them."
    return description


def _describe_part_labelling(run: LabeledRun) -> str:
    unit, counts = run.arm.unit, run.accounting()
    if "marked_spans" not in run.generations:
        source = run.stored_generations["labelled_by"].dropna().iloc[0]
        return f"A record is a {unit}. {_SOURCE_DESCRIPTIONS[source]}"
    description = f"A record is a {unit}, and is an error if the supplied spans mark any of it."
    if counts["absent_quotes"] or counts["repeated_quotes"]:
        description += (
            f" Quoted spans that are not in their response: {counts['absent_quotes']:,}; that are "
            f"in it more than once: {counts['repeated_quotes']:,}."
        )
    if count := counts["excluded"].get(UNLOCATED_ERROR):
        description += f" Responses left out because an error could not be located: {count:,}."
    return description


def describe_truncation(run: LabeledRun) -> str | None:
    """Return a warning if the token limit truncated many responses. It reads no labels."""
    responses = run.generations
    is_unanswered = responses["cut"] & (responses["answers"].map(len) == 0)
    is_cut = is_unanswered if run.task_definition.answer_survives_truncation else responses["cut"]
    if is_cut.mean() < MAX_TRUNCATED_SHARE:
        return None
    if run.metadata.replayed and run.arm.generator is None:
        remedy = "write them again with a higher max_new_tokens"
    else:
        remedy = f"raise max_new_tokens from {run.metadata.settings.max_new_tokens}"
    return (
        f"The token limit cut off {is_cut.sum():,} of {len(responses):,} responses, "
        f"{is_unanswered.sum():,} of them before an answer; {remedy}."
    )
