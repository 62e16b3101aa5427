"""The result of one comparison, as plain data."""

import html
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from pydantic import ConfigDict, TypeAdapter, with_config
lazy from matplotlib.figure import Figure

from hglib.config.protocol import AnalysisConfig
from hglib.errors import InputError
from hglib.stats import paired
from hglib.stats.bootstrap import Interval, Precision
from hglib.stats.criteria import ConstructCheck, Criterion
from hglib.stats.leakage import Leakage
from hglib.stats.verdict import Pilot, Verdict
lazy from hglib.report.cards import Card
lazy from hglib.report.comparisons import captioned, summarise
lazy from hglib.report.methods import paragraph
lazy from hglib.report.page import write_single_report
lazy from hglib.report.plots import plot_results

UNSAVED_FIELDS = ("scores", "labels", "group_of", "fold_of", "strict_fold_of", "device")


@with_config(ConfigDict(arbitrary_types_allowed=True))
@dataclass(frozen=True, repr=False)
class Result:
    """What `conditional_gain` gives. The methods that show it load `hglib.report` when called.

    >>> import hglib as hg
    >>> result = hg.compute_run_gain(hg.open_example(), repetitions=1, controls=False)
    >>> result.n, result.gain.low < result.gain.estimate < result.gain.high
    (300, True)
    """

    n: int
    errors: int
    groups: int
    blocks: list[str]  # of the baseline
    auroc: dict[str, float]  # "baseline", "added", "fused", each block, and the strong stacks
    gain: Interval  # the paper's estimand: fused minus baseline
    precision: Precision
    criteria: dict[str, Criterion]
    construct: ConstructCheck | None
    fold_auroc: dict[str, list[float | None]]  # None where a test fold has one class
    leakage: Leakage
    constant_blocks: list[str]  # with no usable feature in some fold, and there a constant score
    unconverged_blocks: list[str]
    dropped_resamples: int
    protocol: dict[str, Any]
    device: str = "auto"  # of the protocol; later resampling uses it too
    given_folds: bool = False
    training_records: int | None = None  # with `test_mask`; `n` then counts the test records
    described: dict[str, str] = field(default_factory=dict)  # each block's kind, size and learner
    scores: dict[str, np.ndarray] = field(default_factory=dict)  # (repetitions, records)
    labels: np.ndarray | None = None
    group_of: np.ndarray | None = None  # each record's group, numbered from 0
    fold_of: np.ndarray | None = None  # (repetitions, records): the fold that tested each record
    # Of pairs from one test fold only. Pooling distorts AUROC where folds differ in error rate.
    within_auroc: dict[str, float] = field(default_factory=dict)
    within_gain: Interval | None = None
    mended: list[str] = field(default_factory=list)  # the corrections for outliers and duplicates
    # With controls. These always use shared tuning.
    shared_gain: Interval | None = None
    shared_within_gain: Interval | None = None
    strict_gain: Interval | None = None  # the strong probe's, over the strong baseline
    strict_fold_of: np.ndarray | None = None  # `fold_of`, unless near-duplicates were regrouped
    readouts: list[str] = field(default_factory=list)  # empty if the added block was tested alone
    floor: float | None = None  # the values that were applied
    margin: float | None = None
    log_loss_gain: Interval | None = None
    verdict: Verdict | None = None
    explanation: str | None = None
    rules_out: float | None = None
    detectable: float | None = None  # the least gain that the study had an even chance to find

    @property
    def label_name(self) -> str:
        """What a label of 1 means, such as "error" or "refusal"."""
        return self.protocol.get("label_name", AnalysisConfig().label_name)

    @property
    def headroom_share(self) -> float | None:
        """The (strict) gain as a share of the AUROC that its baseline leaves; None if that is 0."""
        if self.strict_gain:
            gain, baseline_auroc = self.strict_gain, (self.within_auroc or self.auroc)["strong"]
        else:
            gain, baseline_auroc = self.gain, self.auroc["baseline"]
        return gain.estimate / (1 - baseline_auroc) if baseline_auroc < 1 else None

    @property
    def pilot(self) -> Pilot:
        plausible_gain = max(self.rules_out or 0, self.margin or 0)
        gain = self.strict_gain or self.gain
        return Pilot(gain, self.groups, self.detectable or 0, plausible_gain)

    def groups_needed(self, precision: float | None = None, *, gain: float | None = None) -> int:
        """Estimate the number of groups that a further study needs.

        Args:
            precision: The half-width to which the (strict) gain is to be measured.
            gain: In its place, a true gain that is to get "adds" with 80% power.
        """
        floor = self.floor or 0
        if precision is not None and gain is None and precision > 0:
            return self.pilot.count_groups_for_precision(precision)
        if gain is not None and precision is None and gain > floor:
            return self.pilot.count_groups_for_power(gain, floor)
        raise InputError(
            f"groups_needed takes either a precision above 0 or a gain above the floor, {floor:g}"
        )

    def to_dict(self) -> dict[str, Any]:
        """Return all but the values by record, ready for JSON."""
        fields = asdict(replace(self, scores={}))
        return {name: value for name, value in fields.items() if name not in UNSAVED_FIELDS} | {
            "groups_needed": self.groups_needed(self.protocol["precision"]),
            "headroom_share": self.headroom_share,
        }

    @staticmethod
    def from_dict(fields: Mapping[str, Any]) -> Result:
        # Older results hold their thresholds in the protocol only; format 1 had no floor.
        thresholds = {name: fields["protocol"].get(name) for name in ("floor", "margin")}
        return TypeAdapter(Result).validate_python({**thresholds, **fields})

    def by(self, subgroups: Any) -> pd.DataFrame:
        """The gain within each subgroup, given one value per record, such as its subject."""
        return paired.tabulate_subgroups(self, subgroups)

    def examples(self, records: pd.DataFrame, n: int = 5) -> pd.DataFrame:
        """The `n` errors among `records` that the states move up most, and the `n` they lose.

        Two columns give the share of correct answers that each outscores, without and with them.
        """
        return paired.select_examples(self, records, n)

    def to_frame(self, table: str = "summary") -> pd.DataFrame:
        """One of the tables of `summarise`, for this result alone."""
        return summarise({(): self}, table)

    def to_latex(self, table: str = "summary", caption: str | None = None) -> str:
        """That table as a LaTeX float, which needs the packages booktabs and graphicx."""
        return captioned(table, {(): self}, table).to_latex(caption)

    def plot(self) -> Figure:
        """The three AUROCs, and the gains with their intervals."""
        return plot_results({"": self})

    def methods(self) -> str:
        """A paragraph for a paper, which says what was done and what came out."""
        return paragraph(self)

    def report(self, folder: str | Path, name: str = "Your data") -> Path:
        """Write `result.json`, `report.html`, tables and figures; returns the page's path."""
        return write_single_report(Card(name, self), Path(folder).expanduser())

    def _format_rows(self) -> list[tuple[str, str]]:
        rows = [
            ("records", f"{self.n:,} ({self.errors:,} {self.label_name}s, {self.groups:,} groups)")
        ]
        rows += [
            (f"AUROC, {name}", f"{self.auroc[name]:.4f}") for name in ("baseline", "added", "fused")
        ]
        rows.append(("gain (95% interval)", str(self.gain)))
        if self.verdict:
            rows += [("strict gain", str(self.strict_gain)), ("verdict", self.verdict)]
        return rows

    def cautions(self) -> list[str]:
        """Return the corrections made, and the warnings about the figures."""
        notes = [
            f"{name} has no usable feature: its score is constant." for name in self.constant_blocks
        ]
        notes += [f"Some fits of {name} did not converge." for name in self.unconverged_blocks]
        return self.mended + notes + self.leakage.warnings

    def _list_notes(self) -> list[str]:
        return [self.explanation, *self.cautions()] if self.explanation else self.cautions()

    def __repr__(self) -> str:
        return "\n".join(
            [*(f"{name:<21}{value}" for name, value in self._format_rows()), *self._list_notes()]
        )

    def _repr_html_(self) -> str:
        rows = "".join(
            f"<tr><th>{name}</th><td>{value}</td></tr>" for name, value in self._format_rows()
        )
        notes = "".join(f"<p>{html.escape(note)}</p>" for note in self._list_notes())
        return f'<div class="tex2jax_ignore mathjax_ignore"><table>{rows}</table>{notes}</div>'
