"""Forest plots of gains with their intervals, and the method's flowchart."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from hglib.config.protocol import AnalysisConfig
from hglib.report.style import BLUE, GREY, INK, MARKER_STYLES, create_figure, use_style
from hglib.stats.bootstrap import Interval
from hglib.stats.result import Result

DECLARED_LABEL, STRONG_LABEL = "over the declared baseline", "over the strong baseline"
MAX_LABEL_LENGTH = 44  # characters; longer tick labels leave no width for the axes

Series = Mapping[str, Mapping[str, Interval | None]]


@use_style()
def plot_gains(series: Series, title: str = "") -> Figure:
    """Estimates with their 95% intervals, beside a line at zero.

    Args:
        series: For each entry of the legend, an interval for each row's name.
        title: Of the figure.

    >>> gain = Interval(0.02, 0.01, 0.03, 0.012, 0.028)
    >>> len(plot_gains({"gain": {"layer 10": gain, "layer 20": gain}}).axes)
    1
    """
    row_names = list(dict.fromkeys(name for intervals in series.values() for name in intervals))
    figure = create_figure(1.1 + 0.3 * len(row_names))
    _draw_gains(figure.add_subplot(title=title), series, row_names)
    if len(series) > 1:
        figure.legend(loc="outside lower center", ncols=min(3, len(series)))
    return figure


@use_style()
def plot_results(results: Mapping[str, Result]) -> Figure:
    """For each result the three AUROCs, its gains with their 95% intervals, and its verdict.

    Args:
        results: From `conditional_gain`, by name.

    >>> import hglib as hg
    >>> example = hg.example_data()
    >>> y, states = example.records["error"], hg.Dense(example.states)
    >>> result = hg.conditional_gain(y, example.baseline, states, controls=False, repetitions=1)
    >>> [axes.get_title("left") for axes in plot_results({"CWE": result}).axes]
    ['Detection', 'Gain']
    """
    figure = create_figure(1.4 + 0.36 * len(results))
    left, right = figure.subplots(1, 2)
    labels = {"baseline": "S*: the output", "fused": "S*+H: both", "added": "H: the states"}
    offsets = _get_offsets(len(labels))
    for (name, label), style, offset in zip(labels.items(), MARKER_STYLES, offsets, strict=False):
        aurocs = [result.auroc[name] for result in results.values()]
        left.plot(aurocs, np.arange(len(aurocs)) + offset, linestyle="none", label=label, **style)
    left.set(title="Detection", xlabel="AUROC (0.5 is chance, 1 is perfect)")
    left.margins(x=0.1)
    label_rows(left, list(results))

    declared = {name: result.shared_gain or result.gain for name, result in results.items()}
    strict = {name: result.strict_gain for name, result in results.items() if result.strict_gain}
    series = {DECLARED_LABEL: declared} | ({STRONG_LABEL: strict} if strict else {})
    _draw_gains(right, series, list(results))
    label_rows(right, [result.verdict or "" for result in results.values()])
    right.set_title("Gain")
    right.yaxis.tick_right()
    figure.legend(handles=left.get_legend_handles_labels()[0], loc="outside lower left", ncols=2)
    figure.legend(handles=right.get_legend_handles_labels()[0], loc="outside lower right")
    return figure


def _get_offsets(series_count: int) -> np.ndarray:
    """Return the vertical offset of each series from its row's centre."""
    return 0.22 * (np.arange(series_count) - (series_count - 1) / 2)


def _draw_gains(axes: Axes, series: Series, row_names: Sequence[str]) -> None:
    axes.axvline(0, color=GREY, linewidth=0.8, zorder=0)
    for index, (label, intervals) in enumerate(series.items()):
        style, offset = MARKER_STYLES[index % len(MARKER_STYLES)], _get_offsets(len(series))[index]
        gains = [gain for gain in intervals.values() if gain]
        y = [row_names.index(name) + offset for name, gain in intervals.items() if gain]
        lows, highs = [gain.low for gain in gains], [gain.high for gain in gains]
        axes.hlines(y, lows, highs, color=style["color"])
        axes.plot([gain.estimate for gain in gains], y, linestyle="none", label=label, **style)
    axes.set_xlabel("change in AUROC")
    label_rows(axes, row_names)


def label_rows(axes: Axes, labels: Sequence[str]) -> None:
    half = MAX_LABEL_LENGTH // 2
    truncated = [
        label if len(label) <= MAX_LABEL_LENGTH else f"{label[:half]}…{label[-half:]}"
        for label in labels
    ]
    axes.set_yticks(range(len(labels)), truncated)
    axes.set_ylim(max(1, len(labels)) - 0.5, -0.5)
    axes.tick_params(axis="y", length=0)
    axes.locator_params(axis="x", nbins=5)


@use_style()
def plot_flowchart(protocol: AnalysisConfig, task_names: str) -> Figure:
    """The counterpart of the paper's Figure 1."""
    folds = f"{protocol.outer_folds} outer, {protocol.inner_folds} inner folds"
    nodes = {
        "tasks": (0, 2, "Tasks", task_names),
        "splits": (0, 1, "Grouped splits", f"{folds}\n{protocol.repetitions}× repeated"),
        "output": (1, 2, "Output-side blocks",
                   "B1 identity, B2 form, B3 text,\nB4 scores, B5 prompt"),
        "states": (1, 1, "Hidden states H", f"at depth {protocol.depth:g}"),
        "baseline": (2, 2, "Baseline S*", "a stack of the blocks'\ncross-fitted scores"),
        "fused": (2, 1, "Fused S*+H", "the same columns\nand one more"),
        "gain": (3, 1.5, "Gain ΔH",
                 f"AUROC(S*+H) − AUROC(S*)\n{protocol.n_boot:,} group resamples"),
        "checks": (3, 0.35, "Checks", "M1b, iv-a, iv-b; strong\nbaseline and controls"),
    }  # fmt: skip
    edges = (
        ("tasks", "splits"), ("splits", "output"), ("splits", "states"), ("output", "baseline"),
        ("output", "fused"), ("states", "fused"), ("baseline", "gain"), ("fused", "gain"),
        ("gain", "checks"),
    )  # fmt: skip
    figure = create_figure(2.9)
    axes = figure.add_subplot(xlim=(-0.47, 3.5), ylim=(-0.1, 2.5))
    axes.set_axis_off()
    patches = {}
    for name, (x, y, title, text) in nodes.items():
        color = BLUE if name in ("states", "fused", "gain") else INK
        box = {"boxstyle": "round,pad=0.45", "facecolor": "white", "edgecolor": color}
        patches[name] = axes.text(
            x, y, f"{title.upper()}\n{text}", ha="center", va="center", size=7, bbox=box
        ).get_bbox_patch()
    for start, end in edges:
        endpoints = {"patchA": patches[start], "patchB": patches[end]}
        arrow = {"arrowstyle": "-|>", "color": GREY, **endpoints}
        axes.annotate("", nodes[end][:2], nodes[start][:2], arrowprops=arrow)
    return figure
