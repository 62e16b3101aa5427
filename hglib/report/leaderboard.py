"""A leaderboard as a DataFrame, a table and a figure."""

from collections import Counter
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from hglib.report.comparisons import adjust_holm
from hglib.report.exhibits import Table
from hglib.report.plots import label_rows
from hglib.report.style import GREY, MARKER_STYLES, create_figure, use_style
from hglib.stats.bootstrap import Interval
from hglib.stats.leaderboard import METRIC_NAMES, Leaderboard

SIDE_LABELS = {"output": "reads the outputs", "states": "white-box"}


def build_frame(board: Leaderboard) -> pd.DataFrame:
    gains = {name: e.strict.gain.interval for name, e in board.entries.items() if e.strict}
    p_values = [gain.p for gain in gains.values() if gain.p is not None]
    corrected = dict(zip(gains, adjust_holm(p_values), strict=True))
    reference = board.entries[board.reference].metrics["AUROC"]
    rows = []
    for name, entry in board.entries.items():
        row: dict[str, Any] = {"Side": entry.side}
        if auroc := entry.metrics.get("AUROC"):
            row |= auroc.interval.cells("AUROC", "AUROC")
            row |= {key: entry.metrics[key].estimate for key in METRIC_NAMES.values()}
            row |= auroc.subtract(reference).interval.cells("ΔAUROC", "ΔAUROC")
        if name in gains:
            row |= gains[name].cells("Strict gain", "Strict gain") | {"Holm p": corrected[name]}
        rows.append(row)
    texts = {
        "Verdict": [entry.verdict or "" for entry in board.entries.values()],
        "Cost": [entry.cost for entry in board.entries.values()],
        "Note": ["; ".join(entry.notes) for entry in board.entries.values()],
    }
    return pd.DataFrame(rows, pd.Index(board.entries, name="Detector")).assign(**texts)


def build_table(board: Leaderboard, name: str) -> Table:
    """Intervals share a cell with their estimates, and notes go to the caption, to fit a page."""
    frame = build_frame(board)
    for column, decimals in (("ΔAUROC", 3), ("Strict gain", 4)):
        if column in frame:
            ends = frame[[column, f"{column} low", f"{column} high"]].to_numpy()
            frame[column] = [_format_interval(row, decimals) for row in ends]
    frame.loc[board.reference, "ΔAUROC"] = "reference"
    columns = ["Side", "Cost", "AUROC", *METRIC_NAMES.values(), "ΔAUROC"]
    columns += ["Strict gain", "Holm p", "Verdict"]
    shown = frame.filter(columns).loc[:, lambda cells: (cells != "").any()]

    label = board.protocol.label_name
    sentences = [
        f"Each detector alone, on held-out records. TPR is the share of {label}s caught at that "
        "false-alarm rate, and PRR the prediction-rejection ratio. ΔAUROC is over the row "
        f"“{board.reference}”, with its paired 95% interval."
    ]
    if "Strict gain" in frame:
        sentences.append(
            "The strict gain is the AUROC that a white-box detector adds, within folds, to a "
            "strong baseline of all output-side signals. Holm p tests it against zero; that "
            "test and “adds” are corrected for the number of white-box detectors."
        )
        if (min_p := 2 * frame["Holm p"].count() / (board.protocol.n_boot + 1)) > 0.01:
            sentences.append(f"With so few resamples, Holm p cannot fall below {min_p:.3f}.")
    sentences.append(f"{board.n:,} records, {board.errors:,} {label}s, {board.groups:,} groups.")
    for note, rows in frame[frame["Note"] != ""].groupby("Note", sort=False):
        sentences.append(f"{', '.join(rows.index)}: {note}.")
    return Table(name, " ".join(sentences), shown)


def describe_verdicts(board: Leaderboard) -> str:
    """Return a sentence that names the white-box detectors that add, and counts the others."""
    verdicts = {name: entry.verdict for name, entry in board.entries.items() if entry.strict}
    if not verdicts:
        return "No white-box detector has a verdict."
    adding = [name for name, verdict in verdicts.items() if verdict == "adds"]
    counts = Counter(verdict for verdict in verdicts.values() if verdict != "adds")
    others = " and ".join(f"{count} {verdict}" for verdict, count in sorted(counts.items()))
    sentence = (
        f"White-box detectors that add, of {len(verdicts)} tested with Holm's correction: "
        f"{', '.join(adding) or 'none'}."
    )
    return f"{sentence} The other verdicts: {others}." if others else sentence


def _format_interval(values: np.ndarray, decimals: int) -> str:
    estimate, low, high = (f"{value:+z.{decimals}f}".replace("-", "−") for value in values)
    return "–" if np.isnan(values).any() else f"{estimate} ({low}, {high})"


@use_style()
def plot_leaderboard(board: Leaderboard) -> Figure:
    entries = list(board.entries.values())
    has_gains = any(entry.strict for entry in entries)
    figure = create_figure(1.2 + 0.24 * len(entries))
    panels = figure.subplots(1, 1 + has_gains, squeeze=False)[0]
    styles = dict(zip(SIDE_LABELS, MARKER_STYLES, strict=False))

    def draw_interval(panel: int, row: int, interval: Interval) -> None:
        side, axes = entries[row].side, panels[panel]
        axes.hlines(row, interval.low, interval.high, color=styles[side]["color"])
        axes.plot(interval.estimate, row, linestyle="none", label=SIDE_LABELS[side], **styles[side])

    left = panels[0]
    for row, entry in enumerate(entries):
        if entry.metrics:
            draw_interval(0, row, entry.metrics["AUROC"].interval)
        else:
            transform, box = left.get_yaxis_transform(), {"color": "white", "pad": 1}
            left.text(0.02, row, "not estimable", transform=transform, va="center", bbox=box)
        if entry.strict:
            draw_interval(1, row, entry.strict.gain.interval)
    reference = board.entries[board.reference].metrics["AUROC"].estimate
    line: dict[str, Any] = {"color": GREY, "linewidth": 0.8, "zorder": 0}
    left.axvline(0.5, linestyle=":", label="chance", **line)
    left.axvline(reference, linestyle="--", label="reference", **line)
    left.set(title="Each detector alone", xlabel="AUROC")
    label_rows(left, list(board.entries))
    if has_gains:
        right = panels[1]
        right.axvline(0, **line)
        right.set(title="Added to the strong baseline", xlabel="strict gain in AUROC")
        label_rows(right, [entry.verdict or "" for entry in entries])
        right.yaxis.tick_right()
    for axes in panels:
        axes.grid(axis="y", color="0.93", linewidth=0.6)
        axes.set_axisbelow(True)
    handles, labels = left.get_legend_handles_labels()
    legend = dict(zip(labels, handles, strict=True))
    figure.legend(legend.values(), legend, loc="outside lower center", ncols=len(legend))
    return figure
