"""Running a pass. A second call builds only the shards that its directory lacks."""

import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from tqdm import tqdm

from hglib.config.generation import GenerationConfig
from hglib.executor import shards
from hglib.executor.manifest import Manifest, write_manifest
from hglib.executor.passes import ModelPass, get_backend
from hglib.executor.planner import StalePolicy, plan_pass
from hglib.executor.shard_builder import build_shard
from hglib.extract import SelfCheck

Runner = Callable[[Sequence[Callable[[], Any]]], Iterable[Any]]


def run_locally(jobs: Sequence[Callable[[], Any]]) -> Iterator[Any]:
    """The default `Runner`: one job after another, in this process."""
    return (job() for job in jobs)


def check_pass(model_pass: ModelPass) -> None:
    """Raise now if the directory holds another experiment, or files that are not a run's."""
    if model_pass.directory.exists():
        plan_pass(model_pass, may_load_model=False)


def run_pass(
    model_pass: ModelPass, stale: StalePolicy = "refuse", runner: Runner = run_locally
) -> Manifest:
    """Build the shards that are missing or corrupt, and return the manifest."""
    directory = model_pass.directory.resolve()
    model_pass = replace(model_pass, directory=directory)
    # Planning runs on a worker, whose hardware decides what "auto" means.
    [plan] = runner([partial(plan_pass, model_pass, stale)])
    if plan.pending_indices or plan.discarded_count:
        print(f"{directory.name}: {plan}", file=sys.stderr)
    manifest = plan.manifest
    if plan.needs_model:
        [self_check] = runner([partial(_run_self_check, manifest.pinned_settings)])
        manifest = manifest.model_copy(update={"self_check": self_check or None})
    model_pass = model_pass.with_model_info(manifest.model)
    write_manifest(directory, manifest)

    requests = {request.id: request for request in model_pass.requests}
    spec, settings = manifest.spec, manifest.pinned_settings
    jobs = []
    for index in plan.pending_indices:
        ids, (number, digest) = manifest.shard_ids[index], manifest.files[index]
        shard_pass = replace(model_pass, settings=settings, requests=[requests[i] for i in ids])
        reuse = {name: plan.reuse[name] for name in ids}
        jobs.append(partial(build_shard, shard_pass, number, digest, spec, reuse))
    if jobs:
        total = len(manifest.files)
        options = {"initial": total - len(jobs), "unit": "shard", "mininterval": 2}
        for _ in tqdm(runner(jobs), directory.name, total, **options):
            pass
    for number in plan.obsolete_shards:
        shards.remove_shard(directory, number)
    return manifest


def _run_self_check(settings: GenerationConfig) -> SelfCheck:
    return get_backend(settings).check_model(settings)
