"""Freezing a protocol before its labels are read, and checking later which analyses kept to it."""

from typing import Any

from hglib import store
from hglib.config.arm import ArmConfig
from hglib.errors import HglibError
from hglib.runs.parent_study import get_timestamp
from hglib.study.plan import get_planned_results
from hglib.study.saved_analysis import SavedAnalysis
from hglib.study.workspace import Workspace

CONFIRMATORY = "confirmatory"
CONDITION = "hglib freeze fixed the protocol before any label was read"
DEFINITION = f"Confirmatory means that {CONDITION}."
DIGEST_NAMES = ("protocol", "records", "inputs")


def write_freeze(workspace: Workspace) -> dict[str, Any]:
    """Write `freeze.json`: the time, and each arm's digests and planned analyses."""
    path, study = workspace.directory / "freeze.json", workspace.study
    for arm in study.arms:
        if time := workspace.get_unblinding_time(arm):
            raise HglibError(
                f"too late to freeze: the labels of {arm.id} were first read at {time}"
            )
    arms = {
        arm.id: {**_compute_digests(workspace, arm), "planned": get_planned_results(study, arm)}
        for arm in study.arms
    }
    store.check_written_by_hglib(path)
    store.write_json(path, {"time": get_timestamp(), "arms": arms})
    return store.read_json(path)


def read_frozen_arm(workspace: Workspace, arm: ArmConfig) -> dict[str, Any] | None:
    """Return the arm's entry in `freeze.json`, with the freeze's "time"; None if it has none."""
    path = workspace.directory / "freeze.json"
    freeze = store.read_json(path) if path.exists() else {"arms": {}}
    return {**freeze["arms"][arm.id], "time": freeze["time"]} if arm.id in freeze["arms"] else None


def get_standing(workspace: Workspace, arm: ArmConfig, analysis: SavedAnalysis) -> str:
    """Return "confirmatory", or "not confirmatory" with the reason."""
    if analysis.origin and analysis.origin.edited:
        return "not confirmatory: made by an edited notebook"
    if not (frozen := read_frozen_arm(workspace, arm)):
        return "not confirmatory: never frozen"
    digests = _compute_digests(workspace, arm)
    if changed := [name for name in DIGEST_NAMES if frozen[name] != digests[name]]:
        return f"not confirmatory: {' and '.join(changed)} changed after the freeze"
    unblinding_time = workspace.get_unblinding_time(arm)
    if unblinding_time is None or unblinding_time < frozen["time"]:
        return "not confirmatory: its labels were not first analysed after the freeze"
    if analysis.name not in frozen["planned"]:
        return "not confirmatory: added after the freeze"
    return CONFIRMATORY


def _compute_digests(workspace: Workspace, arm: ArmConfig) -> dict[str, str]:
    run = workspace.get_run(arm)
    return {
        "protocol": workspace.compute_protocol_digest(arm),
        "records": run.digest,
        "inputs": store.compute_digest(run.metadata.digest, run.metadata.sources),
    }
