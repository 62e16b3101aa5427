"""The commands `export`, `score` and `transfer`."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

from hglib import outputs
from hglib.detector import scoring
from hglib.detector.export import describe_cost, describe_detection, estimate_auroc, export_detector
from hglib.detector.storage import check_destination, load_detector
from hglib.detector.transfer import transfer_gain
from hglib.errors import InputError
from hglib.report.formats import to_csv
from hglib.runs.run import DEFAULT_DEPTH, load_run, open_run

SCORES_FILE = "scores.csv"
TRANSFER_FIELDS = ("n", "auroc", "gain", "blocks", "left_out", "strict_gain", "verdict")


def export(run_directory: Path, out: Path, *, depth: float | None, seed: int, probe: str) -> None:
    check_destination(out)
    run = open_run(run_directory)
    detector = export_detector(run, DEFAULT_DEPTH if depth is None else depth, probe, seed=seed)
    aurocs = [estimate_auroc(stack, seed) for stack in detector.stacks]
    for stack, auroc in zip(detector.stacks, aurocs, strict=True):
        print("With samples" if stack.needs_samples else "Without samples")
        if probe == "strong":
            print(f"  Further readout: {stack.readout.name if stack.readout else 'none helps'}")
        interval = f"95% interval {auroc.low:.4f} to {auroc.high:.4f}"
        print(f"  Held-out AUROC: {auroc.estimate:.4f} ({interval})")
        print(f"  {describe_detection(stack)}\n  {describe_cost(stack, run)}")
    if aurocs[0].low <= 0.5:
        raise InputError("the detector is not surely better than chance, so it was not saved")
    detector.save(out)
    print(f"The detector is in {out}")


def score(directory: Path, out: Path, run_directory: Path | None, settings: dict[str, Any]) -> None:
    detector, path = load_detector(directory), out / SCORES_FILE
    if run_directory and settings:
        raise InputError("--run scores a finished run, and takes no option but --out")
    header = ",".join(scoring.RESPONSE_COLUMNS).encode()
    legacy_names = [SCORES_FILE] if path.is_file() and path.read_bytes().startswith(header) else []
    outputs.check_outputs(out, [SCORES_FILE], legacy_names)
    if run_directory:
        run = load_run(run_directory.expanduser())
    else:
        run = scoring.collect_for_detector(detector, out, **settings)
    table = scoring.score_run(detector, run)
    outputs.write_outputs(out, {SCORES_FILE: to_csv(table)}, legacy_names)
    print(f"{table['error_probability'].count():,} of {len(table):,} scored: {path}")


def transfer(source: Path, target: Path, protocol: dict[str, Any]) -> None:
    result = transfer_gain(open_run(source), open_run(target), **protocol)
    fields = asdict(result)
    print(json.dumps({name: fields[name] for name in TRANSFER_FIELDS}, indent=1))
