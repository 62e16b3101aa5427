"""Collecting a run: the model's pass over the prompts, then the labels, then the signals."""

import os
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

from hglib import store
from hglib.config.arm import ArmConfig
from hglib.errors import InputError
from hglib.executor.runner import Runner, run_locally, run_pass
from hglib.features.analysis_passes import run_analysis_passes
from hglib.features.registry import attach_signals, extract_signals
from hglib.features.token_states import check_disk_space
from hglib.labels.generations import label_run
from hglib.labels.generator import attach_generated_responses
from hglib.labels.judges import Judge
from hglib.runs import example, validation
from hglib.runs.main_pass import build_main_pass, prepare_arm
from hglib.runs.run import Run, load_run
from hglib.tasks.prompts import Prompts
lazy from hglib.extract import loaded


def collect(
    out: str | Path,
    *,
    model: Any,
    task: str,
    tokenizer: Any = None,
    questions: Any = None,
    responses: Any = None,
    judge: Judge | str | None = None,
    overwrite: bool = False,
    **settings: Any,
) -> Run:
    """Run a model on a task, or replay responses through it, and keep its hidden states.

    Called again, it resumes, and computes only what is new: more questions, samples, depths or
    positions. A response that is no longer requested stays in the directory.

    Args:
        out: The run's directory.
        model: A name on the Hugging Face Hub, a directory, or a loaded model.
        task: "choice", "short", "recall", "long", or a `.py` file.
        tokenizer: The tokenizer of a loaded model.
        questions: Files, a DataFrame or a Hugging Face dataset.
        responses: Responses generated elsewhere, in the same forms; nothing is then generated.
        judge: Takes a record's fields, with `text` and `answer`; returns True for an error.
        overwrite: Discard stored responses that these settings do not request.
        **settings: The keys of an arm in a study file. One that can have no effect is refused.

    >>> from tempfile import TemporaryDirectory
    >>> import pandas as pd
    >>> answers = pd.DataFrame(
    ...     {"prompt": ["And Lima?"], "response": "In Peru. It is tiny.", "error_spans": "tiny"}
    ... )
    >>> with TemporaryDirectory() as out:
    ...     run = collect(out, model="simulated/a", task="long", responses=answers, unit="sentence")
    >>> run.records[["text", "error"]]
              text  error
    0     In Peru.      0
    1  It is tiny.      1
    """
    sources = {"tokenizer": tokenizer, "questions": questions, "responses": responses}
    return collect_with_defaults(
        out, {}, model=model, task=task, judge=judge, overwrite=overwrite, **sources, **settings
    )


def collect_with_defaults(
    out: str | Path,
    defaults: Mapping[str, Any],
    adapt: Callable[[Prompts], Prompts] = lambda prompts: prompts,
    /,
    *,
    tokenizer: Any = None,
    questions: Any = None,
    responses: Any = None,
    judge: Judge | str | None = None,
    overwrite: bool = False,
    **settings: Any,
) -> Run:
    """As `collect`. Unlike `settings`, `defaults` may hold keys that have no effect on this run.

    `adapt` may validate or change the prompts before anything is written.
    """
    if isinstance(questions, str | Path):
        questions = [questions]
    if isinstance(questions, list | tuple):
        settings["questions"], questions = [_expand_user(name) for name in questions], None
    if isinstance(responses, str | Path):
        settings["responses"], responses = _expand_user(responses), None
    if isinstance(judge, str):
        settings["judge"], judge = _expand_user(judge), None
    values = {**defaults, **settings}
    with ExitStack() as stack:
        if not isinstance(values["model"], str | Path):
            values["model"] = stack.enter_context(loaded.register_model(values["model"], tokenizer))
        elif tokenizer is not None:
            raise InputError("tokenizer= goes with a loaded model; a named one has its own")
        values |= {name: _expand_user(values[name]) for name in ("model", "task")}
        arm, directory = ArmConfig.parse(**values), Path(_expand_user(out))
        tables = {"questions": questions, "responses": responses}
        prompts = adapt(prepare_arm(arm, directory, explicit_names=values, **tables))
        validation.refuse_ineffective_settings(prompts, settings)
        validation.check_inputs(prompts, has_judge_function=judge is not None)
        stack.enter_context(store.lock_directory(directory))
        return collect_arm(prompts, directory, judge=judge, overwrite=overwrite)


def _expand_user(name: str | Path) -> str:
    """`Path.expanduser` would also normalise names that are not paths."""
    return os.path.expanduser(name)  # noqa: PTH111


def collect_arm(
    prompts: Prompts,
    directory: Path,
    *,
    judge: Judge | None = None,
    overwrite: bool = False,
    runner: Runner = run_locally,
) -> Run:
    """Collect the run of `prompts`, from `prepare_arm`. The caller holds the lock."""
    prompts = attach_generated_responses(prompts, directory)
    main_pass = build_main_pass(prompts, directory)
    check_disk_space(prompts, main_pass)
    if prompts.arm.recorded:
        manifest = example.restore_shards(prompts.arm, directory)
    else:
        observed_pass = attach_signals(main_pass, prompts.arm)
        manifest = run_pass(observed_pass, "discard" if overwrite else "refuse", runner)
    if marks := manifest.model.get("reasoning_marks"):
        prompts = replace(prompts, shared={**prompts.shared, "reasoning_marks": marks})
    label_run(prompts, directory, manifest, judge, overwrite=overwrite)
    run = load_run(directory)
    if len(run.records):
        main_pass = replace(main_pass, settings=manifest.pinned_settings.replace(positions=()))
        extract_signals(run, main_pass, runner)
        run_analysis_passes(run, main_pass, runner)
    return run
