"""Seconds for each feature in Python, as a command and in a notebook, at two sizes.

python -m benchmarks.interfaces [--records 1000 10000] [--only leaderboard ...]

The model is simulated, so these are hglib's own seconds. Commands include Python's start.
"""

import argparse
import json
import re
import subprocess
import sys
from collections import Counter
from dataclasses import replace
from functools import partial
from importlib import import_module

import numpy as np
import pandas as pd

import hglib as hg
from benchmarks.measure import at_sizes, command, timed
from hglib.config.protocol import READOUT_GRIDS
from hglib.detector.export import export_detector
from hglib.runs.simulate import write_study
from tests import simulated_studies
from tests.labels.mock_server import MockServer

MODEL = "simulated/alpha"
PROTOCOL = {"repetitions": 1}
CHOICE_ARM = {"model": MODEL, "task": "choice", "samples": 3, "depths": [0.4, 0.7]}
CHOICE_ARM |= {"positions": ["answer", "prompt", "tokens"], "detectors": ["all"]}
SENTENCE_ARM = {"model": MODEL, "task": "long", "unit": "sentence"}
SENTENCES_PER_ANSWER = 4.5


def time_call(function, *arguments, **options):
    return timed(function, *arguments, **options)[0]


def time_command(*arguments, **settings):
    options = [f"--set={key}={json.dumps(value)}" for key, value in settings.items()]
    return command("-m", "hglib", *arguments, *options)


def time_extract_command(directory, model, task, source, **settings):
    options = [f"--model={model}", f"--task={task}", source, f"--out={directory}"]
    return time_command("extract", *options, **settings)


def time_study(directory, arm):
    """Return the seconds of `hglib run` after extraction, and those of each of its notebooks."""
    lines = [f"{key} = {json.dumps(value)}" for key, value in arm.items()]
    study = directory / "timed.toml"
    study.write_text("\n".join(["[protocol]\nrepetitions = 1\n[[arms]]", *lines]))
    time_command("freeze", study, f"--out={directory / 'study'}")
    arguments = [sys.executable, "-m", "hglib", "run", study, f"--out={directory / 'study'}"]
    seconds, process = timed(subprocess.run, arguments, check=True, capture_output=True, text=True)
    notebook_seconds = Counter()
    for number, duration in re.findall(r"\] (\d\d)_(?!\S*\.C )\S* \((\d+) s\)", process.stdout):
        notebook_seconds[number] += int(duration)
    return seconds, notebook_seconds


def time_analyses(record_count, directory):
    write_study(directory, round(record_count / 3))
    questions = directory / "simulated-questions.json"
    arm = CHOICE_ARM | {"questions": str(questions), "analyses": ["leaderboard", "layers"]}
    study_seconds, notebooks = time_study(directory, arm)

    seconds, run = timed(hg.collect, directory / "run", questions=questions, **CHOICE_ARM)
    source = f"--questions={questions}"
    extract_seconds = time_extract_command(directory / "command", source=source, **CHOICE_ARM)
    yield "Token states and all detectors", seconds, extract_seconds, notebooks["02"]

    seconds = time_call(hg.compute_run_gain, run, **PROTOCOL)
    gain_seconds = time_command("gain", run.folder, f"--out={directory / 'gain'}", **PROTOCOL)
    yield "The verdict, with those states", seconds, gain_seconds, notebooks["04"]

    def compare_detectors():
        baseline = hg.run_blocks(run)
        del baseline["H"]
        options = {"baseline": baseline, "groups": run.records["group"], **PROTOCOL}
        hg.compare_detectors(run.labels, hg.build_detector_blocks(run), **options)

    yield "The leaderboard", time_call(compare_detectors), None, notebooks["18"]
    yield "A study with those, and its report", None, study_seconds, notebooks["15"]
    yield "The same study again", None, time_command("run", directory / "study"), None


def make_short_answers(count):
    """A quarter each of names, numbers, dates and formulas. Every other group of four is wrong."""
    formats = ["Writer {}".format, "{}.5".format, "8 May {:04}".format, r"\frac{{{}}}{{7}}".format]
    return pd.DataFrame(
        {
            "id": index,
            "question": f"What does entry {index} hold?",
            "answer": formats[index % 4](1 + index % 2000),
            "response": f"I think it is {formats[index % 4](1 + index % 2000 + index // 4 % 2)}.",
        }
        for index in range(count)
    )


def time_labels(record_count, directory):
    answers, path = make_short_answers(record_count), directory / "answers.csv"
    answers.to_csv(path, index=False)
    arm, source = {"model": MODEL, "task": "short"}, f"--responses={path}"
    collect = partial(hg.collect, directory / "run", **arm)
    extract = partial(time_extract_command, directory / "command", source=source, **arm)
    notebooks = time_study(directory, arm | {"responses": str(path), "analyses": []})[1]

    answers[:-1].to_csv(path, index=False)
    yield "Grading free answers", time_call(collect, responses=path), extract(), notebooks["03"]
    answers.to_csv(path, index=False)
    seconds, run = timed(collect, responses=path)
    yield "That run, grown by one answer", seconds, extract(), None
    yield "Opening the review widget", None, None, time_call(hg.review_labels, run)
    yield "Correcting a label", time_call(run.override_label, "0", error=True), None, None
    with MockServer() as server:
        judge = {"judge_model": server.make_endpoint(), "judge_scope": "all"}
        seconds = time_call(collect, responses=path, **judge)
        url = json.dumps(judge["judge_model"].url)
        options = [f'--set=judge_model={{url={url}, model="remote"}}', '--set=judge_scope="all"']
        arguments = [f"--model={MODEL}", "--task=short", source, f"--out={directory / 'command'}"]
        judge_seconds = time_command("extract", *arguments, *options)
    yield "Judging every answer at a mock endpoint", seconds, judge_seconds, None


def time_serving(record_count, directory):
    answer_count = round(record_count / SENTENCES_PER_ANSWER)
    answers, path = hg.long_answers(2 * answer_count), directory / "new.jsonl"
    known, new = answers[:answer_count], answers[answer_count:]
    new.to_json(path, orient="records", lines=True)
    source = hg.collect(directory / "source", responses=known, **SENTENCE_ARM)
    target = hg.collect(directory / "target", responses=new, **SENTENCE_ARM)
    for probe in ("strong", "linear"):
        detector = directory / probe
        seconds = time_call(export_detector, source, 0.7, probe)
        options = [f"--out={detector}", f"--probe={probe}"]
        yield (
            f"Export, {probe} probe",
            seconds,
            time_command("export", source.folder, *options),
            None,
        )

    scorer = hg.load_scorer(directory / "strong")
    # Only a simulated model is scored in batches of one.
    scorer = replace(scorer, arm=scorer.arm.replace(batch_size=None))
    seconds = time_call(scorer.score_responses, list(new["prompt"]), list(new["response"]))
    options = [f"--responses={path}", f"--out={directory / 'scores'}"]
    yield "Scoring sentences", seconds, time_command("score", directory / "strong", *options), None
    seconds = time_call(hg.transfer_gain, source, target, **PROTOCOL)
    command_seconds = time_command("transfer", source.folder, target.folder, **PROTOCOL)
    yield "Transfer", seconds, command_seconds, None


def time_table_gain(record_count, directory):
    study = simulated_studies.study("signal", 0, 0.3, record_count // 3)
    baseline = {name: study["baseline"][name] for name in ("scores", "response")}
    table = pd.DataFrame(baseline["scores"].values).add_prefix("s")
    table = table.assign(y=study["y"], g=study["groups"], t=baseline["response"].values)
    table.to_csv(directory / "t.csv")
    np.save(directory / "h.npy", study["added"].values)
    options = ["--label=y", "--group=g", "--text=t", "--dense=s*", f"--added={directory / 'h.npy'}"]
    seconds = time_call(hg.conditional_gain, **study | {"baseline": baseline}, **PROTOCOL)
    gain_seconds = time_command(
        "gain", directory / "t.csv", *options, f"--out={directory}", **PROTOCOL
    )
    yield "The verdict on a table", seconds, gain_seconds, None


def time_readouts(record_count, directory):
    study = simulated_studies.study("signal", 0, 0.3, record_count // 3)
    folds = hg.folds(study["y"], groups=study["groups"], **PROTOCOL)
    for name in READOUT_GRIDS:
        block = hg.Dense(study["added"].values, learner=name)
        yield f"Readout {name}", time_call(hg.cross_fit, block, study["y"], folds), None, None


BENCHMARKS = {
    "analyses": time_analyses,
    "labels": time_labels,
    "serving": time_serving,
    "table": time_table_gain,
    "readouts": time_readouts,
}


def list_rows(name, record_count, directory):
    return list(BENCHMARKS[name](record_count, directory))


def format_cell(seconds):
    return "" if seconds[0] is None else " / ".join(f"{value:.1f}" for value in seconds)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--records", type=int, nargs="+", default=[1000, 10_000])
    default_names = [name for name in BENCHMARKS if name != "readouts"]  # XGBoost takes minutes
    parser.add_argument("--only", nargs="+", choices=BENCHMARKS, default=default_names)
    options = parser.parse_args()
    import_module("hglib.fit.gain")  # otherwise the first row's Python cell would include it
    print("| Feature | Python | Command | Notebook |\n|---|--:|--:|--:|")
    for name in options.only:
        by_size = at_sizes(partial(list_rows, name), *options.records)
        for rows in zip(*by_size, strict=True):
            features, *columns = zip(*rows, strict=True)
            print(f"| {features[0]} | {' | '.join(map(format_cell, columns))} |", flush=True)


if __name__ == "__main__":
    main()
