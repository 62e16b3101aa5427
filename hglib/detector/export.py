"""A run's detector, and what each of its stacks costs and detects."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy.special import expit

from hglib.detector.fitting import fit_detector
from hglib.detector.model import Detector, Stack
from hglib.detector.signatures import drop_agreement
from hglib.detector.source import describe_source
from hglib.detector.thresholds import compute_threshold
from hglib.errors import InputError, NotEstimable, format_unknown_name
from hglib.runs.blocks import run_blocks
from hglib.runs.gain import build_other_states
from hglib.runs.run import Run
from hglib.stats.bootstrap import Interval, grouped_bootstrap

REPORTED_FALSE_POSITIVE_RATE = 0.05
PROBES = ("linear", "strong", "attention")


def export_detector(run: Run, depth: float, probe: str = "linear", **protocol: Any) -> Detector:
    """Fit on all records of `run`, and store how its responses were generated."""
    if probe not in PROBES:
        raise InputError(format_unknown_name("probe", probe, PROBES))
    depth = run.resolve_depth(depth)
    blocks, source = run_blocks(run, depth), describe_source(run)
    if "min_response_count" not in source:  # at most a few prompts were repeated
        blocks = drop_agreement(blocks)
    if probe == "attention":
        blocks[f"tokens at {depth:g}"] = run.load_token_states(depth)
    detector = fit_detector(
        run.labels,
        blocks,
        groups=run.records["group"],
        strong_probe=probe == "strong",
        other_states=build_other_states(run, depth) if probe == "strong" else None,
        device=run.arm.fit_device,
        **protocol,
    )
    # Scoring computes only the states that the detector reads. The first depth is that of H.
    signatures = [signature for signature in detector.expects.values() if "layer" in signature]
    depths = dict(zip(run.metadata.model["layers"], run.depths, strict=True))
    source["depths"] = {
        name: depths[signature["layer"]]
        for name, signature in detector.expects.items()
        if name != "H" and "layer" in signature
    }
    source["settings"]["depths"] = list(dict.fromkeys([depth, *source["depths"].values()]))
    source["positions"] = sorted({signature["position"] for signature in signatures})
    return replace(detector, source=source)


def estimate_auroc(stack: Stack, seed: int) -> Interval:
    assert stack.held_out is not None
    log_odds, labels, groups = stack.held_out
    bootstrap = grouped_bootstrap(
        labels, {"stack": log_odds}, groups=groups, seed=seed, device="cpu"
    )
    return bootstrap.contrast({"stack": 1})


def describe_detection(stack: Stack) -> str:
    """Say what share of the held-out errors exceeds the threshold for the reported rate."""
    assert stack.held_out is not None
    log_odds, labels, _ = stack.held_out
    rate = REPORTED_FALSE_POSITIVE_RATE
    try:
        threshold = compute_threshold(stack.held_out, rate)
    except NotEstimable:
        return f"Too few groups for a threshold at {rate:.0%} false alarms"
    recall = np.mean(expit(log_odds[labels]) > threshold)
    return f"Catches {recall:.1%} of errors at {rate:.0%} false alarms"


def describe_cost(stack: Stack, run: Run) -> str:
    """Say how many responses and tokens the model generates or reads for one score."""
    token_counts = run.generations["response_token_ids"].map(len)
    prompt_count = run.generations[
        "prompt" if run.task_definition.records_are_parts else "id"
    ].nunique()
    count = len(token_counts) / prompt_count if stack.needs_samples else 1
    responses = "1 response" if count == 1 else f"{count:.3g} responses"
    return f"Costs {responses} per prompt, of {count * token_counts.mean():,.0f} tokens in all"
