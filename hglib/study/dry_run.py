"""`hglib run --dry-run`: what a study would download and compute, and what it lacks."""

import io
import math
import time
from collections.abc import Iterator
from contextlib import redirect_stderr
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from tqdm import tqdm

from hglib.config.arm import ArmConfig
from hglib.config.generation import CPU_BATCH_SIZE
from hglib.data import sources
from hglib.errors import HglibError, InputError
from hglib.executor.batching import TOKENS_PER_PROMPT
from hglib.executor.passes import ModelPass, get_backend
from hglib.executor.planner import plan_pass
from hglib.executor.runner import run_locally
from hglib.features import token_states
from hglib.features.registry import list_requested_signals
from hglib.labels.generator import count_missing_replies
from hglib.runs.collect import collect_arm
from hglib.runs.main_pass import build_main_pass
from hglib.study import plan, preflight
from hglib.study.study_file import StudySource
from hglib.study.workspace import get_run_directory
from hglib.tasks.prompts import Prompts

ROW_BYTES_PER_TOKEN = 20  # its id and statistics, in the shards and in generations.parquet


def describe_study(
    source: StudySource,
    directory: Path,
    data_directory: Path | None,
    overwrite: bool,
    time_sample: bool,
) -> Iterator[str]:
    """Yield the lines to print. Only `time_sample` loads weights, and no data are downloaded."""
    study, problems = source.config, list[str]()
    finished_ids = {a.id for a in study.arms if preflight.is_self_contained(source, directory, a)}
    arms = [arm for arm in study.arms if overwrite or arm.id not in finished_ids]

    yield "Data"
    absent_names = set()
    for name in dict.fromkeys(name for arm in arms for name in _list_data(arm)):
        try:
            if (path := sources.locate(name, data_directory)).exists():
                yield f"  {name}: {path}"
                continue
            yield f"  {name}: download {sources.SOURCES[name].url}"
        except InputError as error:
            problems.append(str(error))
        absent_names.add(name)

    yield "Extraction (a hub model is downloaded on first use)"
    all_prompts = []
    for arm in study.arms:
        try:
            yield from _describe_arm(arm)
            if arm not in arms:
                yield "    finished"
            elif absent_names.intersection(_list_data(arm)):
                yield "    its prompts are counted once its data have been downloaded"
                preflight.check_models(arm, get_run_directory(directory, arm))
            else:
                prompts = preflight.check_arm(
                    source, arm, directory, data_directory, overwrite, run_locally
                )
                all_prompts.append(prompts)
                run_directory = get_run_directory(directory, arm)
                yield from _describe_work(prompts, run_directory, overwrite, time_sample)
        except HglibError as error:
            problems.append(str(error))
    try:
        preflight.check_study(study, directory)
        preflight.check_defaults(source, all_prompts)
    except InputError as error:
        problems.append(str(error))
    if any(arm.dtype in ("8bit", "4bit") for arm in arms) and not torch.cuda.is_available():
        problems.append("a GPU: quantised models do run on a CPU, but far too slowly for a study")

    yield "Notebooks"
    yield from (f"  {step.name}" for step in plan.build_plan(study))
    yield "Missing" if problems else "Nothing is missing."
    yield from (f"  {problem}" for problem in dict.fromkeys(problems))


def _list_data(arm: ArmConfig) -> list[str]:
    return [name for name in (*arm.questions, arm.responses) if name]


def _describe_arm(arm: ArmConfig) -> Iterator[str]:
    yield f"  {arm.id}: {arm.model}, {'recorded' if arm.recorded else arm.dtype}"
    signals = [
        signal.title + "".join(f" ({model})" for model in signal.list_models(arm))
        for signal in list_requested_signals(arm)
    ]
    yield f"    task: {arm.task_kind}; further signals: {', '.join(signals) or 'none'}"


def _describe_work(
    prompts: Prompts, directory: Path, overwrite: bool, time_sample: bool
) -> Iterator[str]:
    if prompts.arm.recorded:
        yield f"    {len(prompts.items):,} prompts; no model runs"
        return
    if prompts.arm.generator:  # the responses' lengths are not known, and no request is sent
        missing_count, total_count = count_missing_replies(prompts, directory)
        model = prompts.arm.generator
        yield f"    {missing_count:,} of {total_count:,} responses to request from {model}"
        return
    main_pass = build_main_pass(prompts, directory)
    yield from _describe_size(prompts, main_pass)
    if directory.exists():
        work = plan_pass(main_pass, "discard" if overwrite else "refuse", may_load_model=False)
        yield f"    {work}"
    if time_sample:
        sample_size = min(len(prompts.items), prompts.arm.batch_size or CPU_BATCH_SIZE)
        _time_extraction(prompts, 1)  # loads the model
        seconds = _time_extraction(prompts, sample_size) * len(prompts.items) / sample_size
        duration = tqdm.format_interval(seconds)
        yield f"    time: about {duration} from scratch, extrapolated from {sample_size} prompts"


def _describe_size(prompts: Prompts, main_pass: ModelPass) -> Iterator[str]:
    """Count what the main pass reads and writes. Further signals come on top."""
    settings = main_pass.settings
    backend = get_backend(settings)
    encoded = list(filter(None, backend.encode_requests(settings, main_pass.requests)))
    if excluded_count := len(prompts.items) - len(encoded):
        yield f"    {excluded_count:,} prompts are too long for the model"
    if not encoded:
        return
    prompt_tokens = sum(len(request.prompt) for request in encoded)
    if prompts.responses is None:
        response_count = len(encoded) * (1 + settings.samples)
        response_tokens = response_count * settings.max_new_tokens
        work = f"{response_count:,} responses to generate, of at most {response_tokens:,} tokens"
    else:
        response_count = sum(len(request.supplied) for request in encoded)
        response_tokens = sum(len(ids) for request in encoded for ids in request.supplied)
        work = f"{response_count:,} responses to replay, of {response_tokens:,} tokens"
    yield f"    {len(encoded):,} prompts of {prompt_tokens:,} tokens; {work}"

    width = backend.describe_model(settings)["width"]
    vector_count = response_count * len(settings.depths) * len(settings.positions)
    disk_bytes = 4 * width * vector_count + ROW_BYTES_PER_TOKEN * (prompt_tokens + response_tokens)
    if token_states.is_requested(prompts.arm):
        disk_bytes += token_states.estimate_disk_bytes(prompts, main_pass)[0]
    yield f"    disk: about {_format_bytes(disk_bytes)}, with one answer per response"

    length, batch_size = (
        max(request.length for request in encoded),
        settings.batch_size or CPU_BATCH_SIZE,
    )
    batch_size = max(1, min(len(encoded), batch_size, batch_size * TOKENS_PER_PROMPT // length))
    memory = backend.estimate_memory(settings, math.ceil(response_count / len(encoded)), length)
    yield (
        f"    memory: {_format_bytes(memory.weight_bytes)} of weights, and at most "
        f"{_format_bytes(batch_size * memory.prompt_bytes)} for a batch of {batch_size} prompts"
    )


def _time_extraction(prompts: Prompts, prompt_count: int) -> float:
    """Return the seconds that a seeded sample takes, with its signals, in a temporary directory."""
    items = prompts.items.sample(prompt_count, random_state=0).sort_index()
    if (responses := prompts.responses) is not None:
        responses = responses[responses["id"].isin(items["id"])].reset_index(drop=True)
    # The cost measurement of "decisions" takes a fixed time, which must not be extrapolated.
    arm = prompts.arm.replace(
        analyses=[name for name in prompts.arm.analyses if name != "decisions"]
    )
    sample = replace(prompts, arm=arm, items=items.reset_index(drop=True), responses=responses)
    with TemporaryDirectory() as directory, redirect_stderr(io.StringIO()):
        start_time = time.perf_counter()
        collect_arm(sample, Path(directory))
        return time.perf_counter() - start_time


def _format_bytes(count: float) -> str:
    return tqdm.format_sizeof(count, "B")
