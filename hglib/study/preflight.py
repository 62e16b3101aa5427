"""The checks that precede extraction, so that no error surfaces after hours of it."""

from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import pandas as pd

from hglib import outputs, store
from hglib.config.arm import ArmConfig
from hglib.config.study import StudyConfig
from hglib.errors import HglibError, InputError
from hglib.executor.manifest import find_manifest
from hglib.executor.runner import Runner, check_pass
from hglib.features import token_states
from hglib.features.registry import list_requested_signals
from hglib.labels.judges import check_judges
from hglib.report.page import check_report_directory
from hglib.runs import validation
from hglib.runs.depths import resolve_all_depths
from hglib.runs.main_pass import build_main_pass, prepare_arm
from hglib.runs.run import load_run
from hglib.study import plan
from hglib.study.study_file import StudySource
from hglib.study.workspace import get_run_directory
from hglib.tasks.prompts import Prompts


def check_study(study: StudyConfig, directory: Path) -> None:
    plan.check_parameters(study)
    _check_signal_files(study)
    _check_output_directory(study, directory)


def _check_output_directory(study: StudyConfig, directory: Path) -> None:
    """The directory may hold the user's files, but none at a path that the study writes."""
    if not (directory / "notebooks" / ".done").exists():  # otherwise it is hglib's, even if corrupt
        store.check_written_by_hglib(directory / "study.json")
    check_report_directory(directory)
    for step in plan.build_plan(study):
        name = plan.get_output_name(step)
        if (directory / name).resolve() == plan.find_notebook(study, step.notebook).resolve():
            raise InputError(
                f"the study would replace your {directory / name}; choose another --out"
            )
        outputs.check_outputs(directory, [name], list_executed_notebooks(directory, [name]))


def list_executed_notebooks(directory: Path, names: Sequence[str]) -> list[str]:
    """Return those of `names` that papermill wrote, which hglib 0.1 kept in no index."""
    existing = (name for name in names if (directory / name).exists())
    return [name for name in existing if b'"papermill": {' in (directory / name).read_bytes()]


def check_arm(
    source: StudySource,
    arm: ArmConfig,
    study_directory: Path,
    data_directory: Path | None,
    overwrite: bool,
    runner: Runner,
) -> Prompts:
    """Read the arm's files and reach its models, without loading weights. Return its prompts."""
    directory = get_run_directory(study_directory, arm)
    explicit_names = source.arm_keys.get(arm.id, ())
    prompts = prepare_arm(arm, directory, data_directory, explicit_names=explicit_names)
    validation.refuse_ineffective_settings(prompts, explicit_names)
    if not prompts.has_labels:
        raise InputError(f"{arm.id} has no labels: give a key, accepted answers or a judge")
    validation.check_inputs(prompts)
    # These run where the model will, since that decides what dtype and device "auto" mean.
    manifest = find_manifest(directory)
    if manifest is None or manifest.arm != prompts.arm:
        list(runner([partial(validation.check_model, prompts)]))
    if not (prompts.arm.recorded or arm.generator):
        main_pass = build_main_pass(prompts, directory.resolve())
        token_states.check_disk_space(prompts, main_pass)
        if not overwrite:
            list(runner([partial(check_pass, main_pass)]))
    return prompts


def check_models(arm: ArmConfig, directory: Path) -> None:
    """Reach the models of an arm whose data are not at hand."""
    prompts = Prompts(resolve_all_depths(arm, directory), pd.DataFrame(), {}, None, {})
    validation.check_model(prompts)
    check_judges(arm)
    for signal in list_requested_signals(arm):
        if signal.list_models(arm):
            signal.check_inputs(prompts)


def _check_signal_files(study: StudyConfig) -> None:
    """A file of scores describes one model's responses."""
    models_by_file = defaultdict[str, set[str]](set)
    for arm in study.arms:
        if arm.signals and not arm.responses:
            models_by_file[arm.signals].add(str(arm.generator or arm.model))
    for path, models in models_by_file.items():
        if len(models) > 1:
            names = " and ".join(sorted(models))
            raise InputError(f"signals: {path} cannot score the responses of both {names}")


def check_defaults(source: StudySource, all_prompts: Sequence[Prompts]) -> None:
    """Refuse a key of `[defaults]` that has an effect on no arm."""
    if len(all_prompts) < len(source.config.arms):
        return
    reasons = [validation.find_ineffective_settings(prompts) for prompts in all_prompts]
    for key in sorted(source.default_keys):
        if all(key in arm_reasons for arm_reasons in reasons):
            raise InputError(f"[defaults]: `{key}` has no effect on any arm: {reasons[0][key]}")


def get_receipt_path(directory: Path, arm: ArmConfig) -> Path:
    """Return the file that records the end of the arm's extraction, signals included."""
    return directory / "runs" / ".done" / f"{arm.model_name}.{arm.task_name}.json"


def is_self_contained(source: StudySource, directory: Path, arm: ArmConfig) -> bool:
    """Return whether the arm's run is used as it is, without its model and input files.

    That is so if the study was named by its directory, and the run finished with these settings.
    """
    if source.directory is None:
        return False
    try:
        receipt = store.read_json(get_receipt_path(directory, arm))
        run = load_run(get_run_directory(directory, arm))
        return ArmConfig.parse(**receipt["arm"]) == arm and receipt["run"] == run.metadata.digest
    except HglibError:
        return False
