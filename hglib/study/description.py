"""The tables that describe a study, built from its settings and manifests."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from itertools import combinations
from typing import Any

import pandas as pd

from hglib.config.analyses import ANALYSES, find_analysis
from hglib.config.arm import ArmConfig
from hglib.config.protocol import READOUT_GRIDS, AnalysisConfig
from hglib.extract import get_layer_index
from hglib.features.registry import list_available_signals
from hglib.report.exhibits import Plot, Table
from hglib.report.plots import plot_flowchart
from hglib.study import freeze
from hglib.study.saved_analysis import SavedAnalysis
from hglib.study.workspace import Workspace
from hglib.tasks.descriptions import BLOCK_TITLES, block_contents

TUNING_DESCRIPTIONS = {
    "shared": "shared by a block's fits in an outer fold",
    "paper": "anew for every fit, as in the paper",
}
# The settings in which two models' arms can differ and still be comparable.
MODEL_SPECIFIC_KEYS = {"model", "name", "revision", "analyses", "questions", "responses"}


def get_arm_cells(arm: ArmConfig) -> dict[str, Any]:
    """Return the cells that start an arm's rows in a table."""
    return {"Model": arm.model_name, "Task": arm.task_name}


def get_arm_label(arm: ArmConfig) -> str:
    return f"{arm.model_name}, {arm.task_name}"


def build_exhibits(workspace: Workspace, result_names: Sequence[str]) -> dict[str, Table | Plot]:
    study = workspace.study
    task_names = ", ".join(dict.fromkeys(arm.task_name for arm in study.arms))
    exhibits: list[Table | Plot] = [
        _build_notation_table(study.protocol),
        _build_blocks_table(workspace),
        _build_settings_table(study.protocol, result_names),
        _build_comparisons_table(result_names),
        Plot(
            "figure_01_flow",
            "From tasks, through blocks and stacking, to the gain and its checks.",
            plot_flowchart(study.protocol, task_names),
        ),
        _build_runs_table(workspace),
        _build_comparability_table(workspace),
    ]
    return {exhibit.name: exhibit for exhibit in exhibits}


def build_standing_table(
    workspace: Workspace, analyses: Sequence[tuple[ArmConfig, SavedAnalysis]]
) -> Table:
    names_by_standing = defaultdict[tuple[str, str], list[str]](list)
    for arm, analysis in analyses:
        standing = freeze.get_standing(workspace.get_owner(arm), arm, analysis)
        names_by_standing[arm.id, standing].append(analysis.name)
    row_counts = Counter(arm_id for arm_id, _ in names_by_standing)
    rows = []
    for (arm_id, standing), names in names_by_standing.items():
        arm = workspace.get_arm(arm_id)
        owner = workspace.get_owner(arm)
        frozen, unblinding_time = freeze.read_frozen_arm(owner, arm), owner.get_unblinding_time(arm)
        rows.append({
            **get_arm_cells(arm),
            "Analyses": "all" if row_counts[arm_id] == 1 else ", ".join(names),
            "Standing": standing,
            "First analysed (UTC)": (unblinding_time or "")[:19].replace("T", " "),
            **{f"Frozen {name}": frozen[name][:8] for name in freeze.DIGEST_NAMES if frozen},
        })  # fmt: skip
    return Table("standing", freeze.DEFINITION, rows)


def _build_notation_table(protocol: AnalysisConfig) -> Table:
    meanings = {
        "Y": f"1 for a record labelled “{protocol.label_name}”, else 0",
        "AUROC": "how often a record with Y = 1 outscores one with Y = 0; 0.5 is chance",
        "B1 to B5": "the blocks of output-side information",
        "S*": "the declared baseline: a stack of the blocks' scores",
        "H": f"the hidden states at depth {protocol.depth:g}, at the answer's tokens",
        "S*+H": "the fused model: the same stack with H's score too",
        "ΔH": "the gain: AUROC of S*+H minus AUROC of S*",
        "strict ΔH": "the same over the strong baseline",
        "M1b": f"S* is surely no more than {protocol.tolerance:g} below any one block",
        "iv-a": "S*+H is surely above every block",
        "iv-b": f"M1b holds, and ΔH is surely above {protocol.tolerance:g}",
    }
    rows = [{"Symbol": symbol, "Meaning": meaning} for symbol, meaning in meanings.items()]
    return Table("table_01_notation", "Notation.", rows)


def _build_blocks_table(workspace: Workspace) -> Table:
    contents = {arm.task_kind: block_contents(arm.task_kind) for arm in workspace.study.arms}
    rows = [
        {"Block": f"{block} {title}", **{task: contents[task][block] for task in contents}}
        for block, title in BLOCK_TITLES.items()
    ]
    return Table("table_02_blocks", "What each output-side block holds.", rows)


def _format_numbers(numbers: Iterable[float]) -> str:
    return ", ".join(f"{number:g}" for number in numbers)


def _build_settings_table(protocol: AnalysisConfig, result_names: Collection[str]) -> Table:
    p = protocol
    values = {
        "Folds": f"{p.outer_folds} outer, {p.inner_folds} inner, stratified and grouped",
        "Repetitions": p.repetitions,
        "Base learner": f"L2 logistic regression, C in {_format_numbers(p.c_grid)}",
        "Choice of C": TUNING_DESCRIPTIONS[p.tuning],
        "Meta-learner": f"L2 logistic regression, C = {p.meta_c:g}, on standardised scores",
        "Text": f"n-grams in at least {p.min_df} records; at most {p.max_features:,} of each kind",
        "Resamples of groups": f"{p.n_boot:,}",
        "Tolerance of M1b and iv-b": p.tolerance,
        "Widest sufficient interval": p.max_width,
        "Margin for a negligible gain": p.margin or "0.01, scaled down above an AUROC of 0.9",
        "Seed": p.seed,
    }
    for readout, grid in READOUT_GRIDS.items():
        if f"readout-{readout}" in result_names:
            ranges = (f"{name} in {_format_numbers(numbers)}" for name, numbers in grid.items())
            values[f"Readout {readout}"] = "; ".join(ranges)
    rows = [{"Setting": name, "Value": str(value)} for name, value in values.items()]
    return Table("table_06_settings", "Learning and resampling settings.", rows)


def _build_comparisons_table(result_names: Iterable[str]) -> Table:
    saved = set(map(find_analysis, result_names))
    rows = [a.description for a in ANALYSES if a.description and a in saved]
    frame = pd.DataFrame(
        rows, columns=["Comparison", "What changes", "What is held fixed", "Purpose"]
    )
    return Table("table_08_comparisons", "The additional comparisons in this study.", frame)


def _build_runs_table(workspace: Workspace) -> Table:
    rows = []
    for arm in workspace.study.arms:
        run = workspace.get_run(arm)
        model, settings = run.metadata.model, run.metadata.settings
        layer = get_layer_index(workspace.study.protocol.depth, model["blocks"])
        sampled = f"1 greedy, {settings.samples} at temperature {settings.temperature:g}"
        if "thinking" in model:
            sampled += f"; thinking {model['thinking']}"
        responses = "made elsewhere" if run.metadata.replayed else sampled
        if run.arm.generator:
            responses = f"written by {run.arm.generator}, through an endpoint"
        rows.append({
            **get_arm_cells(arm),
            "Revision": model["revision"][:10],
            "Precision": f"{model['dtype']} on {model['device']}",
            "H": f"layer {layer} of {model['blocks']}, {model['width']:,} wide",
            "Responses": f"recorded; {responses}" if run.arm.recorded else responses,
            "Data": ", ".join(run.metadata.catalogs or run.metadata.sources) or "a table in memory",
            "Further signals": ", ".join(s.title for s in list_available_signals(run)) or "none",
        })  # fmt: skip
        if self_check := run.metadata.self_check:
            rows[-1]["Self-check"] = f"states within {self_check['state_error']:.0e}"
    caption = "The models and data. Each run's manifest.json has every setting."
    if any("Self-check" in row for row in rows):
        caption += " The self-check compares extraction with a plain forward pass."
    return Table("runs", caption, rows)


def _build_comparability_table(workspace: Workspace) -> Table:
    rows = []
    for first, second in combinations(workspace.study.arms, 2):
        if (first.task, first.dataset) != (second.task, second.dataset):
            continue
        runs = workspace.get_run(first), workspace.get_run(second)
        prompts = [set(run.generations["prompt"]) for run in runs]
        records = [set(run.records.set_index(["id", "prompt", "sample"]).index) for run in runs]
        differing_keys = [
            key
            for key, value in first
            if key not in MODEL_SPECIFIC_KEYS and getattr(second, key) != value
        ]
        rows.append({
            "Task": first.task_name,
            "Models": f"{first.model_name} and {second.model_name}",
            "Prompts in both": len(prompts[0] & prompts[1]),
            "Records of the first": len(records[0]),
            "Records of the second": len(records[1]),
            "Records in both": len(records[0] & records[1]),
            "Settings that differ": ", ".join(differing_keys) or "none",
        })  # fmt: skip
    return Table("comparability", "How far two models were judged on the same records.", rows)
