"""Many detectors' metrics on shared resamples, and their verdicts under Holm's correction."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd
lazy from matplotlib.figure import Figure

from hglib.config.protocol import AnalysisConfig
from hglib.errors import InputError, NotEstimable, format_unknown_name
from hglib.stats.bootstrap import Interval, grouped_bootstrap
from hglib.stats.decisions import compute_metrics, generate_weights
from hglib.stats.verdict import Thresholds, Verdict, decide_verdict
lazy from hglib.report.exhibits import Table
lazy from hglib.report.leaderboard import (
    build_frame,
    build_table,
    describe_verdicts,
    plot_leaderboard,
)

Side = Literal["output", "states"]

BASELINE = "baseline"  # the row of the stacked baseline
FALSE_ALARM_RATES = (0.01, 0.05)
METRIC_NAMES = {  # from `compute_metrics`
    "average precision": "AUPRC",
    "caught at 1%": "TPR at 1%",
    "caught at 5%": "TPR at 5%",
    "prediction-rejection ratio": "PRR",
}


class Metric(NamedTuple):
    estimate: float
    draws: np.ndarray  # its value in each resample

    @property
    def interval(self) -> Interval:
        return Interval.of(*self)

    def subtract(self, other: Metric) -> Metric:
        return Metric(self.estimate - other.estimate, self.draws - other.draws)


class StrictGain(NamedTuple):
    """The evidence for one white-box detector's verdict."""

    gain: Metric
    rules_out: float
    thresholds: Thresholds

    def decide_verdict(self, test_count: int = 1) -> Verdict:
        """Return the verdict, with the test of "adds" at 1 / `test_count` of its level."""
        low = float(np.percentile(self.gain.draws, 2.5 / test_count))
        return decide_verdict(replace(self.gain.interval, low=low), self.rules_out, self.thresholds)


@dataclass
class Entry:
    """One detector's row."""

    side: Side
    cost: str = ""
    scores: np.ndarray | None = None  # held out, (repetitions, records); None if not estimable
    metrics: dict[str, Metric] = field(default_factory=dict)
    strict: StrictGain | None = None
    verdict: Verdict | Literal["not estimable"] | None = None  # after Holm's correction
    notes: list[str] = field(default_factory=list)

    def mark_not_estimable(self, reason: NotEstimable) -> None:
        self.verdict = "not estimable"
        self.notes.append(f"not estimable: {reason}")


@dataclass(frozen=True, repr=False)
class Leaderboard:
    """What `compare_detectors` gives. The methods that show it load `hglib.report` when called.

    >>> import hglib as hg
    >>> y, rng = np.arange(200) % 2, np.random.default_rng(0)
    >>> baseline, mine = {"noise": hg.Dense(rng.normal(size=200))}, hg.Score(rng.normal(2 * y))
    >>> board = hg.compare_detectors(y, {"mine": mine}, baseline=baseline, controls=False)
    >>> list(board.to_frame().index)
    ['mine', 'baseline']
    """

    entries: dict[str, Entry]  # from the highest AUROC to the lowest, then the not estimable
    reference: str
    n: int
    errors: int
    groups: int
    protocol: AnalysisConfig

    def to_frame(self) -> pd.DataFrame:
        """One row per detector, indexed by name, with numeric columns at full precision."""
        return build_frame(self)

    def to_table(self, name: str = "leaderboard") -> Table:
        """The main columns with their caption, for a report."""
        return build_table(self, name)

    def to_latex(self, caption: str | None = None) -> str:
        """That table as a LaTeX float, which needs the packages booktabs and graphicx."""
        return self.to_table().to_latex(caption)

    def describe(self) -> str:
        """A sentence that says which white-box detectors add."""
        return describe_verdicts(self)

    def plot(self) -> Figure:
        """Each AUROC, and each strict gain and verdict, with 95% intervals."""
        return plot_leaderboard(self)

    def compare(self, reference: str | None = None) -> pd.DataFrame:
        """Each detector's metrics minus those of `reference`, with paired 95% intervals."""
        reference = self.reference if reference is None else reference
        if reference not in self.entries:
            raise InputError(format_unknown_name("reference", reference, self.entries))
        if not (subtracted := self.entries[reference].metrics):
            raise NotEstimable(f"the reference {reference!r} is not estimable")
        rows = {
            (name, key): metric.subtract(subtracted[key]).interval.cells("Difference")
            for name, entry in self.entries.items()
            for key, metric in entry.metrics.items()
            if name != reference
        }
        index = pd.MultiIndex.from_tuples(rows, names=["Detector", "Metric"])
        return pd.DataFrame(rows.values(), index)

    def __repr__(self) -> str:
        table = self.to_table()
        return pd.DataFrame(table.cells, columns=table.frame.columns).to_string(index=False)

    def _repr_html_(self) -> str:
        return self.to_table()._repr_html_()


def resample_metrics(
    y: np.ndarray, scores: Mapping[str, np.ndarray], groups: np.ndarray, config: AnalysisConfig
) -> dict[str, dict[str, Metric]]:
    """Return each detector's metrics, as means over its (repetitions, records) of scores."""
    flags = dict.fromkeys(FALSE_ALARM_RATES, y)  # only their rates matter to `METRIC_NAMES`

    def average_metrics(rows: np.ndarray, weights: np.ndarray) -> np.ndarray:
        by_repetition = [compute_metrics(y, row, flags, weights) for row in rows]
        return np.mean([[values[key] for key in METRIC_NAMES] for values in by_repetition], axis=0)

    batches = defaultdict(list)
    for weights in generate_weights(y, groups, config):
        for name, rows in scores.items():
            batches[name].append(average_metrics(rows, weights))

    bootstrap, metrics = grouped_bootstrap(y, scores, groups=groups, **dict(config)), {}
    for name, rows in scores.items():
        estimates = average_metrics(rows, np.ones((1, len(y))))[:, 0].tolist()
        others = map(Metric, estimates, np.hstack(batches[name]), strict=True)
        metrics[name] = {"AUROC": Metric(bootstrap.auroc[name], bootstrap.draws[name])}
        metrics[name] |= zip(METRIC_NAMES.values(), others, strict=True)
    return metrics


def decide_holm_verdicts(gains: Mapping[str, StrictGain]) -> dict[str, Verdict]:
    """Test "adds" by Holm's step-down procedure, so that its level holds for all rows together."""
    verdicts: dict[str, Verdict] = {}
    pending = dict(gains)
    while True:
        current = {name: gain.decide_verdict(len(pending)) for name, gain in pending.items()}
        verdicts |= current
        if "adds" not in current.values():
            return verdicts
        pending = {name: gain for name, gain in pending.items() if current[name] != "adds"}
