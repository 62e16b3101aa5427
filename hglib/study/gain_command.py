"""`hglib gain`: one comparison and its report, without a study."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from hglib.config.protocol import AnalysisConfig
from hglib.errors import InputError, attempt
from hglib.fit.gain import conditional_gain
from hglib.labels.audit import audit_labels
from hglib.report.cards import Card
from hglib.report.page import check_single_report_directory, write_single_report
from hglib.runs.blocks import build_declared_blocks
from hglib.runs.gain import compute_run_gain, resolve_protocol
from hglib.runs.run import open_run
from hglib.study.run_card import add_analysis_setup, build_card
from hglib.tasks import table_blocks

# The readers' error messages name Python's parameters.
FLAGS_BY_PARAMETER = {
    "correct=True": "--correct",
    "correct=False": "--error",
    "text, dense and category": "--text, --dense and --category",
}


def report_gain(
    source: Path, directory: Path, options: Mapping[str, Any], protocol: Mapping[str, Any]
) -> None:
    """`source` is a table or a run's directory; `options` are the column options that were set."""
    AnalysisConfig.parse(**protocol)  # an unknown key fails before any file is read
    check_single_report_directory(directory)
    analyse_source = _analyse_run if source.is_dir() else _analyse_table
    try:
        card = analyse_source(source, directory / "scores", dict(options), protocol)
    except InputError as error:
        message = str(error)
        for parameter, flag in FLAGS_BY_PARAMETER.items():
            message = message.replace(parameter, flag)
        raise type(error)(message) from None
    print(f"{card.result}\nThe report is {write_single_report(card, directory)}")


def _analyse_table(
    path: Path, cache: Path, options: dict[str, Any], protocol: Mapping[str, Any]
) -> Card:
    if not {"label", "added"} <= options.keys():
        raise InputError("a table needs --label and --added")
    if "depth" in protocol:
        raise InputError("depth applies to a run; a table's states come from --added")
    y, baseline, added, groups = table_blocks.read_blocks(path, **options)
    label_name = AnalysisConfig.parse(**protocol).label_name
    meaning = "correct" if options.get("correct") else label_name
    description = (
        f"In the column {options['label']!r}, 1, true or yes was read as “{meaning}”: {y.sum():,} "
        f"of {len(y):,} rows are {label_name}s ({y.mean():.1%})."
    )
    print(description)
    result = conditional_gain(y, baseline, added, groups=groups, cache=cache, **protocol)
    return Card(path.name, result, description)


def _analyse_run(
    directory: Path, cache: Path, options: dict[str, Any], protocol: Mapping[str, Any]
) -> Card:
    """`options` name columns of the run's records, whose blocks join the run's own five."""
    if "encoding" in options:
        raise InputError("--encoding applies to a table, and this is a run")
    run = open_run(directory)
    records, label = run.records, options.pop("label", "error")
    if records.empty:
        raise InputError(f"{directory} has no records: every response was excluded")
    y = table_blocks.read_labels(records, label, options.pop("correct", None))
    groups = table_blocks.read_groups(records, options.pop("group", "group"))
    arguments: dict[str, Any] = {"y": y, "groups": groups, "cache": cache, **protocol}
    audit = audit_labels(run) if label == "error" else None
    notes = [str(audit)] if audit else []
    if "added" in options:
        if "depth" in protocol:
            raise InputError("depth selects the run's own states, which --added replaces")
        notes.append(f"The added block is {Path(options['added']).name}, not the run's own states.")
        arguments["added"] = table_blocks.read_added(records, label, options.pop("added"))
    baseline = build_declared_blocks(run)
    arguments["baseline"] = baseline | table_blocks.read_baseline(records, label, **options)
    print(
        f"{y.sum():,} of {len(y):,} records are {resolve_protocol(run, **protocol).label_name}s.",
        *notes,
        sep="\n",
    )
    result = compute_run_gain(run, **arguments)
    if audit and not (is_trusted := (audit.kinds != "doubtful").to_numpy()).all():
        trusted = Card("", attempt(compute_run_gain, run, record_mask=is_trusted, **arguments))
        notes.append(f"Without the doubtful labels: {trusted.headline}. {trusted.answer}")
        print(notes[-1])
    name = f"{Path(run.model).name}, {run.task}"
    card = build_card(run, name, result, notes, result.label_name)
    return add_analysis_setup(card, run) if audit and "added" not in arguments else card
