"""What the commands `run`, `freeze`, `join` and `init` do."""

from collections.abc import Sequence
from pathlib import Path

from hglib import store
from hglib.errors import InputError
from hglib.study.freeze import DIGEST_NAMES, write_freeze
from hglib.study.study_file import load_study_source
from hglib.study.workspace import join_workspaces, open_workspace
lazy from hglib.study import pipeline, plan
lazy from hglib.study.dry_run import describe_study


def run(
    study: str,
    output_directory: Path | None,
    data_directory: Path | None,
    *,
    dry_run: bool = False,
    time_sample: bool = False,
    overwrite: bool = False,
    scheduler: str | None = None,
) -> None:
    if dry_run and scheduler:
        raise InputError("--dry-run cannot be combined with --scheduler")
    if time_sample and not dry_run:
        raise InputError("--time needs --dry-run")
    source = load_study_source(study)
    directory = output_directory or source.directory or Path("runs", Path(study).stem)
    if dry_run:
        for line in describe_study(source, directory, data_directory, overwrite, time_sample):
            print(line, flush=True)
    elif source.directory and (members := open_workspace(source.directory).members):
        join([member.directory for member in members], directory)
    else:
        pipeline.run_study(
            source,
            directory,
            data_directory=data_directory,
            overwrite=overwrite,
            scheduler_address=scheduler,
        )
        print(f"The report is {directory / 'report.html'}")


def freeze(
    study: str,
    directory: Path,
    data_directory: Path | None,
    *,
    overwrite: bool = False,
    scheduler: str | None = None,
) -> None:
    workspace = pipeline.run_study(
        load_study_source(study),
        directory,
        data_directory=data_directory,
        overwrite=overwrite,
        scheduler_address=scheduler,
        analyse=False,
    )
    frozen = write_freeze(workspace)
    for arm_id, digests in frozen["arms"].items():
        print(f"{arm_id}: " + ", ".join(f"{name} {digests[name][:12]}" for name in DIGEST_NAMES))
    print(f"Frozen at {frozen['time']}. Publish {directory / 'freeze.json'}, then use `hglib run`.")


def join(study_directories: Sequence[Path], directory: Path) -> None:
    if (directory / "runs").exists():
        raise InputError(f"{directory} has runs of its own; choose another --out")
    pipeline.report_joined_study(join_workspaces(study_directories, directory))
    print(f"The report is {directory / 'report.html'}")


def init(directory: Path) -> None:
    notebooks = sorted(plan.NOTEBOOKS.glob("*.ipynb"))
    sources = {directory / "notebooks" / path.name: path for path in notebooks}
    sources[directory / "study.toml"] = plan.PACKAGE / "study/starter.toml"
    for target, source in sources.items():
        if target.exists():
            print(f"Kept your {target}")
        else:
            store.write_atomically(target, source.read_bytes())
    study_path = directory / "study.toml"
    print(f"Edit {study_path}, then: hglib run {study_path} --out {directory / 'out'}")
