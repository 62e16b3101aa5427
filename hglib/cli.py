"""The `hglib` command. Its imports are lazy, so that `--help` is instant."""

import sys
import tomllib
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from hglib.errors import HglibError, InputError
lazy from hglib.detector import commands as detector_commands
lazy from hglib.executor.shards import TOO_LONG
lazy from hglib.labels import audit
lazy from hglib.runs.collect import collect
lazy from hglib.study import commands, gain_command
lazy from hglib.tasks.registry import get_stored_task

app = typer.Typer(
    help="Do a language model's hidden states detect its errors better than its output does?",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,  # they would print local variables, such as access tokens
    rich_markup_mode=None,
)

StudyName = Annotated[
    str,
    Argument(
        metavar="STUDY",
        help="A TOML file, a study's directory, or a preset such as quick",
    ),
]
Out = Annotated[Path, Option(help="The directory to write to")]
Data = Annotated[Path | None, Option(help="Take the named sources from this directory")]
Overwrite = Annotated[
    bool, Option("--overwrite", help="Discard responses made with other settings")
]
Scheduler = Annotated[str | None, Option(metavar="ADDRESS", help="A Dask scheduler to work on")]
Questions = Annotated[list[str] | None, Option(help="A file or a named source; may be repeated")]
Responses = Annotated[str | None, Option(help="Replay these responses in place of generating")]
Settings = Annotated[
    list[str] | None,
    Option("--set", metavar="KEY=VALUE", help="Any other setting, as in a study file"),
]


def _parse_settings(assignments: list[str] | None, **options: Any) -> dict[str, Any]:
    """Merge the given options with each `--set`, whose value is TOML or else plain text."""
    settings = {name: value for name, value in options.items() if value is not None}
    for assignment in assignments or ():
        key, equals, value = assignment.partition("=")
        if key.strip() in settings and settings[key.strip()] is not False:
            raise InputError(f"{key.strip()} is given twice")
        if not equals:
            raise InputError(f"--set needs KEY=VALUE, not {assignment!r}")
        try:
            settings[key.strip()] = tomllib.loads(f"value = {value}")["value"]
        except tomllib.TOMLDecodeError:
            settings[key.strip()] = value
    return settings


@app.command()
def run(
    study: StudyName,
    out: Annotated[Path | None, Option(help="The study's directory [default: runs/STUDY]")] = None,
    data: Data = None,
    dry_run: Annotated[
        bool, Option("--dry-run", help="List steps, downloads and what is missing")
    ] = False,
    time_sample: Annotated[
        bool, Option("--time", help="With --dry-run: time a sample of prompts")
    ] = False,
    overwrite: Overwrite = False,
    scheduler: Scheduler = None,
) -> None:
    """Run or resume a study: extraction, notebooks, then report.html."""
    options: dict[str, Any] = {"overwrite": overwrite, "scheduler": scheduler}
    commands.run(study, out, data, dry_run=dry_run, time_sample=time_sample, **options)


@app.command()
def join(
    studies: Annotated[list[Path], Argument(help="Directories of finished studies")],
    out: Out,
) -> None:
    """Write one report of several studies."""
    commands.join(studies, out)


@app.command("freeze")
def freeze_study(
    study: StudyName,
    out: Out,
    data: Data = None,
    overwrite: Overwrite = False,
    scheduler: Scheduler = None,
) -> None:
    """Extract, then fix the protocol and the records before any label is analysed."""
    commands.freeze(study, out, data, overwrite=overwrite, scheduler=scheduler)


@app.command()
def extract(
    model: Annotated[str, Option(help="A model on the Hugging Face hub, or its directory")],
    task: Annotated[str, Option(help="recall, choice, short, long, or a task's .py file")],
    out: Out,
    questions: Questions = None,
    responses: Responses = None,
    limit: Annotated[int | None, Option(help="A seeded sample of this many prompts")] = None,
    dtype: Annotated[str | None, Option(help="auto, float32, bfloat16, 8bit or 4bit")] = None,
    overwrite: Overwrite = False,
    settings: Settings = None,
) -> None:
    """Only the step that needs the model: responses, token statistics and states."""
    questions = questions or list(get_stored_task(task).default_questions) or None
    arguments = _parse_settings(
        settings, questions=questions, responses=responses, limit=limit, dtype=dtype
    )
    collected = collect(out, model=model, task=task, overwrite=overwrite, **arguments)
    counts, rows = collected.accounting(), collected.generations
    errors = f"{counts['errors']:,} errors" if "error" in rows else "no labels"
    typer.echo(f"{counts['generated']:,} responses; {counts['analysed']:,} records, {errors}")
    for reason, count in counts["excluded"].items():
        typer.echo(f"  excluded, {reason}: {count:,}")
    if too_long := sorted(set(rows["id"][rows["excluded"] == TOO_LONG])):
        typer.echo(f"  too long for the model: {', '.join(too_long)}")
    if (
        summary := audit.audit_labels(collected)
        if "error" in rows
        else audit.describe_truncation(collected)
    ):
        typer.echo(summary)


@app.command()
def gain(
    table: Annotated[
        Path, Argument(help="CSV, TSV, Parquet, JSON Lines or xlsx; or a run's directory")
    ],
    out: Out,
    label: Annotated[str | None, Option(help="The column of 0/1, true/false or yes/no")] = None,
    added: Annotated[
        str | None, Option(help="States: a .npy or safetensors file, or columns")
    ] = None,
    correct: Annotated[
        bool | None, Option("--correct/--error", help="What a label of 1 means")
    ] = None,
    group: Annotated[
        str | None, Option(help="The column that says which rows share a prompt")
    ] = None,
    text: Annotated[list[str] | None, Option(help="A text block; may be repeated")] = None,
    dense: Annotated[
        list[str] | None, Option(help="A block of numbers, COL,COL; may be repeated")
    ] = None,
    category: Annotated[list[str] | None, Option(help="A category block; may be repeated")] = None,
    encoding: Annotated[str | None, Option(help="Of a text file, if it is not UTF-8")] = None,
    settings: Settings = None,
) -> None:
    """The analysis on anyone's table, or on a run: result.json and report.html."""
    columns = _parse_settings(None, label=label, added=added, correct=correct, group=group)
    columns |= _parse_settings(None, text=text, dense=dense, category=category, encoding=encoding)
    gain_command.report_gain(table, out, columns, _parse_settings(settings))


@app.command()
def init(directory: Annotated[Path, Argument(metavar="DIR")]) -> None:
    """Copy out the notebooks and a commented study file."""
    commands.init(directory)


@app.command("export")
def export_detector(
    run: Annotated[Path, Argument(help="A run's directory")],
    out: Out,
    depth: Annotated[float | None, Option(help="The depth of the states")] = None,
    probe: Annotated[
        str,
        Option(help="linear; strong, which adds the best of the verdict's readouts; or attention"),
    ] = "linear",
    seed: int = 0,
) -> None:
    """Fit a detector on all of a run, and save it. One that is no better than chance is refused."""
    detector_commands.export(run, out, depth=depth, seed=seed, probe=probe)


@app.command()
def score(
    detector: Annotated[Path, Argument(help="A directory that `hglib export` wrote")],
    out: Out,
    questions: Questions = None,
    responses: Responses = None,
    run: Annotated[Path | None, Option(help="Score this finished run; no model is needed")] = None,
    task: Annotated[str | None, Option(help="The task's .py file, if it is your own")] = None,
    overwrite: Overwrite = False,
    settings: Settings = None,
) -> None:
    """Error probabilities for new questions, which need no labels: scores.csv."""
    options = {"questions": questions, "responses": responses, "overwrite": overwrite or None}
    detector_commands.score(detector, out, run, _parse_settings(settings, task=task, **options))


@app.command()
def transfer(
    source: Annotated[Path, Argument(help="The run to fit on")],
    target: Annotated[Path, Argument(help="A run of the same model to test on")],
    settings: Settings = None,
) -> None:
    """Fit on one run and measure the gain on another; prints JSON."""
    detector_commands.transfer(source, target, _parse_settings(settings))


def main() -> None:
    try:
        app()
    except (HglibError, OSError) as error:
        sys.exit(f"hglib: {error}")
