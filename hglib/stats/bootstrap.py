"""The paired grouped bootstrap: every predictor is evaluated on the same resamples of groups."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import stdtrit
lazy import torch

from hglib.config.protocol import AnalysisConfig
from hglib.data.arrays import as_array, as_groups, as_labels, check_indexes, check_length, index_of
from hglib.errors import InputError, NotEstimable, format_unknown_name
lazy from hglib.tensors import Device, Product, make_scatter_sum, resolve_device, to_tensor
lazy from hglib.threads import map_on_threads

BATCH_SIZE = 128  # resamples; their counts then stay in the processor's cache
JACKKNIFE_BATCHES = 20  # for the Monte Carlo error


@dataclass(frozen=True)
class Interval:
    """An estimate, its two-sided 95% interval, and its one-sided 95% bounds.

    `Interval.of(estimate, draws)` takes them from the percentiles of resampled estimates.

    >>> print(Interval.of(0.5, np.linspace(0, 1, 201)))
    +0.5000 (+0.0250, +0.9750)
    """

    estimate: float
    low: float
    high: float
    lower_bound: float
    upper_bound: float
    p: float | None = None  # two-sided, against zero; results of format 1 have none

    @staticmethod
    def of(estimate: Any, draws: np.ndarray) -> Interval:
        low, high, lower, upper = np.percentile(draws, [2.5, 97.5, 5, 95]).tolist()
        tail_count = min((draws <= 0).sum(), (draws >= 0).sum())
        p = min(1.0, float(2 * (tail_count + 1) / (len(draws) + 1)))
        return Interval(float(estimate), low, high, lower, upper, p)

    def cells(self, name: str, ends: str = "95%") -> dict[str, float]:
        """Return the estimate and both ends as cells of a table row."""
        return {name: self.estimate, f"{ends} low": self.low, f"{ends} high": self.high}

    def in_words(self) -> str:
        return f"{self.estimate:+z.4f} (95% interval {self.low:+z.4f} to {self.high:+z.4f})"

    def __str__(self) -> str:
        return f"{self.estimate:+z.4f} ({self.low:+z.4f}, {self.high:+z.4f})"


@dataclass(frozen=True)
class Precision:
    """An interval's width, and how much of it is Monte Carlo error."""

    width: float
    band: tuple[float, float]
    jackknife: dict[str, float]  # standard errors of "low", "high" and "width"
    batch_means: dict[str, float]  # the same by another method, as a check
    sufficient: bool


@dataclass(frozen=True)
class Bootstrap:
    auroc: dict[str, float]  # the mean over repetitions
    draws: dict[str, np.ndarray]  # the same for each resample that holds both classes
    dropped: int  # resamples with one class

    def difference(self, a: str, b: str) -> Interval:
        """AUROC of `a` minus AUROC of `b`."""
        return self.contrast({a: 0} if a == b else {a: 1, b: -1})

    def contrast(self, weights: Mapping[str, float]) -> Interval:
        """A weighted sum of AUROCs, such as the difference between two gains."""
        for name in weights:
            if name not in self.auroc:
                raise InputError(format_unknown_name("predictor", name, self.auroc))
        estimate = sum(weight * self.auroc[name] for name, weight in weights.items())
        draws = np.sum([weight * self.draws[name] for name, weight in weights.items()], axis=0)
        return Interval.of(estimate, draws)

    def band(self, names: Sequence[str], over: str) -> np.ndarray:
        """(names, 2): limits on each one's gain over `over` that all hold at once, at 95%."""
        gains = np.array([self.difference(name, over).estimate for name in names])
        errors = np.array([self.draws[name] - self.draws[over] for name in names]) - gains[:, None]
        margins = compute_simultaneous_margins(np.concatenate([errors, -errors]))[: len(names)]
        return np.column_stack([gains - margins, gains + margins])

    def precision(self, a: str, b: str, max_width: float) -> Precision:
        def compute_ends(draws: np.ndarray) -> list[float]:
            low, high = np.percentile(draws, [2.5, 97.5])
            return [low, high, high - low]

        def label_errors(errors: np.ndarray) -> dict[str, float]:
            return dict(zip(("low", "high", "width"), errors.tolist(), strict=True))

        draws = self.draws[a] - self.draws[b]
        batches = np.array_split(draws, JACKKNIFE_BATCHES)
        leave_one_out = [
            compute_ends(np.concatenate(batches[:n] + batches[n + 1 :]))
            for n in range(JACKKNIFE_BATCHES)
        ]
        jackknife = np.sqrt((JACKKNIFE_BATCHES - 1) * np.var(leave_one_out, axis=0))
        batch_means = np.std([compute_ends(batch) for batch in batches], axis=0, ddof=1) / np.sqrt(
            JACKKNIFE_BATCHES
        )
        width, half = (
            float(compute_ends(draws)[2]),
            float(stdtrit(JACKKNIFE_BATCHES - 1, 0.975) * jackknife[2]),
        )
        band = (width - half, width + half)
        return Precision(
            width, band, label_errors(jackknife), label_errors(batch_means), width <= max_width
        )


def generate_resamples(group_count: int, n_boot: int, seed: int) -> Iterator[np.ndarray]:
    """Yield how often each group is drawn, in batches of shape (groups, resamples)."""
    rng = np.random.default_rng([seed, 2])
    for start in range(0, n_boot, BATCH_SIZE):
        sampled = rng.integers(
            group_count, size=(min(BATCH_SIZE, n_boot - start), group_count), dtype=np.int32
        )
        yield np.array(
            [np.bincount(row, minlength=group_count) for row in sampled], dtype=np.float32
        ).T


def grouped_bootstrap(
    y: Any,
    scores: Mapping[str, Any],
    *,
    groups: Any = None,
    within: Mapping[str, Any] | None = None,
    strata: Mapping[str, Any] | None = None,
    **protocol: Any,
) -> Bootstrap:
    """Resample whole groups, and take each predictor's AUROC on every resample.

    Args:
        y: 1 for an error, 0 for a correct answer.
        scores: Each predictor's, as (records,) or (repetitions, records); higher means error.
        groups: The units that are resampled; by default the records.
        within: For some predictors, a mask of the records on which they are evaluated.
        strata: For some predictors, an integer per record, such as `folds.numbers`. An error is
            then compared only with the correct answers of its own stratum.
        **protocol: `n_boot=20000`, `seed=0`, `device="auto"`.

    >>> y = [0, 1] * 20
    >>> boot = grouped_bootstrap(y, {"sharp": y, "blind": [0] * 40})
    >>> print(boot.difference("sharp", "blind"))
    +0.5000 (+0.5000, +0.5000)
    """
    # Fewer resamples than a study may have are allowed here, for a quick look.
    n_boot = protocol.pop("n_boot", AnalysisConfig().n_boot)
    config = AnalysisConfig.parse(**protocol)
    device = resolve_device(config.device)
    vectors = {
        "y": y,
        "groups": groups,
        **{f"scores[{name!r}]": rows for name, rows in scores.items()},
    }
    check_indexes({name: index_of(vector) for name, vector in vectors.items()})
    y = as_labels(y)
    groups = as_groups(groups, len(y))
    if n_boot < 1 or not groups.any():
        raise InputError("a bootstrap needs at least two groups and one resample")
    within, strata = within or {}, strata or {}
    for name in {*within, *strata} - scores.keys():
        raise InputError(format_unknown_name("predictor", name, scores))

    aurocs, evaluators = {}, {}
    for name, values in scores.items():
        rows = np.atleast_2d(as_array(values, float))
        check_length(f"scores[{name!r}]", rows.shape[1], len(y))
        if not np.isfinite(rows).all():
            raise InputError(f"scores[{name!r}] holds NaN or infinity")
        masks = np.broadcast_to(as_array(within.get(name, True), bool), rows.shape)
        row_strata = np.broadcast_to(as_array(strata.get(name, 0), int), rows.shape)
        evaluators[name] = [
            _make_auroc_evaluator(
                y[mask], row[mask], stratum[mask], groups[mask], groups.max() + 1, device
            )
            for row, stratum, mask in zip(rows, row_strata, masks, strict=True)
        ]
        unit_counts = to_tensor(np.ones((groups.max() + 1, 1)), device)
        aurocs[name] = float(
            np.mean([evaluate(unit_counts).item() for evaluate in evaluators[name]])
        )

    def evaluate_batch(sampled: np.ndarray) -> np.ndarray:
        counts = to_tensor(sampled, device)
        means = [
            torch.stack([evaluate(counts) for evaluate in repetitions]).mean(dim=0)
            for repetitions in evaluators.values()
        ]
        return torch.stack(means).cpu().numpy()

    batches = generate_resamples(groups.max() + 1, n_boot, config.seed)
    outputs = map_on_threads(
        evaluate_batch, batches, math.ceil(n_boot / BATCH_SIZE), "batches of resamples"
    )
    draws = dict(zip(scores, np.hstack(outputs), strict=True))
    is_valid = ~np.isnan(list(draws.values())).any(axis=0)
    if not is_valid.any():
        raise NotEstimable("no resample holds both classes")
    return Bootstrap(
        aurocs, {name: row[is_valid] for name, row in draws.items()}, int((~is_valid).sum())
    )


def _make_auroc_evaluator(
    y: np.ndarray,
    scores: np.ndarray,
    strata: np.ndarray,
    groups: np.ndarray,
    group_count: int,
    device: Device,
) -> Product:
    """Group counts -> the AUROC over pairs of one stratum, a tie counting half; NaN without any.

    The order is found once. Errors cut the sorted correct answers into runs, so a resample needs
    only each run's weight and their running sum, in time linear in the records.
    """
    if not np.intersect1d(strata[y], strata[~y]).size:
        where = " in each test fold" if len(set(y)) > 1 else ""
        raise NotEstimable(f"y has only one class{where}")
    # Strata lie end to end, each from its lowest score to its highest.
    strata = np.unique(strata, return_inverse=True)[1]
    sort_keys = strata * len(y) + np.unique(scores, return_inverse=True)[1]
    order = np.flatnonzero(~y)[np.argsort(sort_keys[~y], kind="stable")]
    below = [
        sort_keys[order].searchsorted(sort_keys[y]),
        sort_keys[order].searchsorted(sort_keys[y], "right"),
    ]
    boundaries = strata[order].searchsorted(np.arange(strata.max() + 2))
    cuts = np.unique(np.concatenate([*below, boundaries]))
    shape = (len(cuts), group_count)
    runs = make_scatter_sum(
        cuts.searchsorted(np.arange(len(order)), "right"), groups[order], shape, device
    )
    errors = make_scatter_sum(
        cuts.searchsorted(np.concatenate(below)), np.tile(groups[y], 2), shape, device
    )
    errors_by_stratum = make_scatter_sum(
        strata[y], groups[y], (int(strata.max()) + 1, group_count), device
    )
    boundary_cuts = to_tensor(cuts.searchsorted(boundaries), device, torch.long)

    def evaluate(counts: torch.Tensor) -> torch.Tensor:
        correct_below = runs(counts).cumsum_(dim=0).double()
        at_boundaries, in_strata = correct_below[boundary_cuts], errors_by_stratum(counts)
        wins = correct_below.mul_(errors(counts)).sum(dim=0) / 2  # each error is at two cuts
        in_earlier_strata = (in_strata * at_boundaries[:-1]).sum(dim=0)
        return (wins - in_earlier_strata) / (in_strata * at_boundaries.diff(dim=0)).sum(dim=0)

    return evaluate


def bootstrap_mean(values: np.ndarray, groups: np.ndarray, n_boot: int, seed: int) -> Interval:
    """Return the mean of per-record `values`, with its interval on the same resamples."""
    sums = np.array([np.bincount(groups, values), np.bincount(groups)])
    totals = np.hstack(
        [sums @ counts for counts in generate_resamples(sums.shape[1], n_boot, seed)]
    )
    return Interval.of(values.mean(), totals[0] / totals[1])


def compute_simultaneous_margins(deviations: np.ndarray) -> np.ndarray:
    """Return simultaneous one-sided 95% margins, from (estimates, resamples) of deviations."""
    std = deviations.std(axis=1, keepdims=True)
    standardized = np.divide(deviations, std, out=np.zeros_like(deviations), where=std > 0)
    return np.percentile(standardized.max(axis=0), 95) * std[:, 0]
