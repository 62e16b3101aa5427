"""Results as tables. Each view gives one result's rows."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from hglib.errors import InputError, NotEstimable, format_unknown_name
from hglib.report.exhibits import Table
from hglib.stats.result import Result

Row = dict[str, Any]
Results = Mapping[Any, Result | NotEstimable]
GAIN_CAPTION = (
    "S* is the AUROC of the output-side baseline, H of the states alone, and S*+H of both; ΔH is "
    "S*+H minus S*, with its 95% interval."
)


def _tabulate_gain(result: Result) -> Iterator[Row]:
    keys = {"S*": "baseline", "H": "added", "S*+H": "fused"}
    row: Row = {"n": result.n, "Groups": result.groups}
    yield row | {name: result.auroc[key] for name, key in keys.items()} | result.gain.cells("ΔH")


def _tabulate_within(result: Result) -> Iterator[Row]:
    row = next(_tabulate_gain(result))
    if result.within_gain:
        row["S* within folds"] = result.within_auroc["baseline"]
        row |= result.within_gain.cells("ΔH within folds", "Within")
    yield row | _tabulate_strict(result)


def _tabulate_strict(result: Result) -> Row:
    if result.strict_gain is None:
        return {}
    return {**result.strict_gain.cells("Strict ΔH", "Strict"), "Verdict": result.verdict}


def _tabulate_summary(result: Result) -> Iterator[Row]:
    yield {
        "n": result.n,
        f"{result.label_name.capitalize()}s": result.errors,
        **next(_tabulate_gain(result)),
        **_tabulate_strict(result),
    }


def _tabulate_verdict(result: Result) -> Iterator[Row]:
    if result.log_loss_gain:
        loss = result.log_loss_gain.cells("Log-loss gain", "Log-loss")
        yield {
            "Strong baseline": (result.within_auroc or result.auroc)["strong"],
            **_tabulate_strict(result),
            **(
                {}
                if result.headroom_share is None
                else {"Share of headroom": result.headroom_share}
            ),
            **loss,
        }


def _tabulate_blocks(result: Result) -> Iterator[Row]:
    for block in result.blocks:
        auroc = result.auroc[block]
        row = {"Block": block, "AUROC": auroc, "S* − block": result.auroc["baseline"] - auroc}
        if block in result.constant_blocks:
            row["Note"] = "no usable feature: a constant score"
        yield row


def _tabulate_criteria(result: Result) -> Iterator[Row]:
    row: Row = {}
    for name, criterion in result.criteria.items():
        row[name] = f"{'pass' if criterion.passed else 'fail'} ({criterion.limiting})"
        row[f"{name} bound"] = criterion.bound
    yield row


def _tabulate_bounds(result: Result) -> Iterator[Row]:
    for block in result.blocks:
        row: Row = {"Block": block}
        for name in ("M1b", "iv-a"):
            row[name] = result.criteria[name].bounds[block]
            row[f"{name}, simultaneous"] = result.criteria[name].simultaneous[block]
        yield row


def _tabulate_precision(result: Result) -> Iterator[Row]:
    precision = result.precision
    yield {
        "Width": precision.width,
        "Band low": precision.band[0],
        "Band high": precision.band[1],
        "Jackknife SE": precision.jackknife["width"],
        "Batch-means SE": precision.batch_means["width"],
        "Dropped resamples": result.dropped_resamples,
        "Precision": "sufficient" if precision.sufficient else "insufficient",
    }


def _tabulate_construct(result: Result) -> Iterator[Row]:
    if check := result.construct:
        bounds = {f"B3 − {block}": bound for block, bound in check.upper_bounds.items()}
        yield {**bounds, "Check": "triggered" if check.triggered else "not triggered"}


def _tabulate_leakage(result: Result) -> Iterator[Row]:
    for block, share in result.leakage.seen_in_training.items():
        repeated = result.leakage.repeated_across_groups[block]
        yield {"Block": block, "Texts in several groups": repeated, "Seen in training": share}


VIEWS: dict[str, tuple[Callable[[Result], Iterator[Row]], str]] = {
    "summary": (
        _tabulate_summary,
        f"{GAIN_CAPTION} Strict ΔH is over the strong baseline, within folds.",
    ),
    "gain": (_tabulate_gain, GAIN_CAPTION),
    "within": (
        _tabulate_within,
        f"{GAIN_CAPTION} Those pool the test folds, which distorts them where folds differ in "
        "error rate; the others compare records of one fold only.",
    ),
    "verdict": (
        _tabulate_verdict,
        "The gain over the strong baseline, within folds, also as a share of the AUROC that this "
        "baseline leaves; and the fall in log-loss over the declared one. Both have 95% intervals, "
        "and use shared tuning.",
    ),
    "blocks": (_tabulate_blocks, "Each block's AUROC by itself, and the baseline S* minus it."),
    "criteria": (
        _tabulate_criteria,
        "Each criterion's outcome, with what limits it in brackets, and its lower bound.",
    ),
    "bounds": (
        _tabulate_bounds,
        "One-sided 95% lower bounds, of S* − block for M1b and of (S*+H) − block for iv-a. The "
        "simultaneous bounds hold for all blocks at once, and decide nothing.",
    ),
    "precision": (
        _tabulate_precision,
        "The width of ΔH's interval. The Monte Carlo band shows how much of it is due to finitely "
        "many resamples; its standard error is by jackknife, checked by batch means.",
    ),
    "construct": (
        _tabulate_construct,
        "The construct check: one-sided 95% upper bounds on what the text adds over identity and "
        "format.",
    ),
    "leakage": (
        _tabulate_leakage,
        "Texts that cross groups, and the share of test records whose text is also in training.",
    ),
}


def summarise(results: Results, table: str = "summary", names: Sequence[str] = ()) -> pd.DataFrame:
    """Several results as one table. One that is not estimable keeps its row, and says why.

    In a summary of several, "Holm p" tests each strict gain (without controls, each gain) against
    zero, two-sided and corrected for the number of results.

    Args:
        results: From `conditional_gain` or `attempt`, by name or by a tuple of names.
        table: "summary", "gain", "within", "verdict", "blocks", "criteria", "bounds",
            "precision", "construct" or "leakage".
        names: The headings of the columns that hold the names.

    >>> summarise({"NQ": NotEstimable("too few errors")})
      Result                           Note
    0     NQ  not estimable: too few errors
    """
    if table not in VIEWS:
        raise InputError(format_unknown_name("table", table, VIEWS))
    tested = {k: r.strict_gain or r.gain for k, r in results.items() if isinstance(r, Result)}
    p_values = {key: gain.p for key, gain in tested.items() if gain.p is not None}
    corrected = dict(zip(p_values, adjust_holm(list(p_values.values())), strict=True))
    rows = []
    for key, result in results.items():
        parts = key if isinstance(key, tuple) else (key,)
        headings = names or ["Result", *(f"Result {n}" for n in range(2, len(parts) + 1))]
        label_cells = dict(zip(headings, parts, strict=False))
        if isinstance(result, NotEstimable):
            rows.append({**label_cells, "Note": f"not estimable: {result}"})
            continue
        has_correction = table == "summary" and len(corrected) > 1 and key in corrected
        holm_cell = {"Holm p": corrected[key]} if has_correction else {}
        rows += [label_cells | row | holm_cell for row in VIEWS[table][0](result)]
    frame = pd.DataFrame(rows)
    return frame[sorted(frame.columns, key=lambda name: name == "Note")]


def adjust_holm(p_values: Sequence[float]) -> np.ndarray:
    order = np.argsort(p_values)
    stepped = np.maximum.accumulate(np.array(p_values)[order] * np.arange(len(order), 0, -1))
    return stepped.clip(max=1)[np.argsort(order)]


def captioned(name: str, results: Results, table: str, names: Sequence[str] = ()) -> Table:
    """`summarise` as a `Table`, with the caption that explains its columns.

    Args:
        name: Of the table's files.
        results, table, names: As for `summarise`.

    >>> captioned("main", {"NQ": NotEstimable("too few errors")}, "summary").cells
    [['NQ', 'not estimable: too few errors']]
    """
    frame, caption = summarise(results, table, names), VIEWS[table][1]
    if "Holm p" in frame:
        caption += " Holm p tests it against zero, corrected for the number of rows."
    return Table(name, caption, frame)
