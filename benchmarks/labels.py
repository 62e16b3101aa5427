"""Agreement of the default labels with published ones.

    python -m benchmarks.labels DATA                  no model runs
    python -m benchmarks.labels DATA --judge MODEL    also that model, on doubtful labels

DATA holds questions/math500.jsonl and, in answers/, gsm8k-model-solutions.first400.jsonl and the
`LABELLED_FILES`. The graders were tuned on the questions that `is_held_out` rejects.
"""

import argparse
import zlib
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd

from hglib.config.arm import ArmConfig
from hglib.data.keys import parse_accepted_answers
from hglib.data.tables import read_table
from hglib.labels.judges import judge_with_model
from hglib.tasks import short
from hglib.tasks.grading import grade

LABELLED_FILES = ("evouna-nq", "evouna-triviaqa", "czech-simpleqa", "word-sorting")


def grade_response(question, accepted, response):
    """Return whether the response is right and the label's kind, which may be "excluded"."""
    record = {"question": question, "prompt": question, "match": "auto"}
    if isinstance(short.parse(response, record, False), str):
        return None, "excluded"
    return grade({**record, "text": response, "accepted": parse_accepted_answers(accepted)})


def is_held_out(question):
    return zlib.crc32(question.encode()) % 2 == 1


def grade_file(data, name, held_out):
    """Return a row a response of one half of a file, with our label beside the published one."""
    rows = read_table(data / f"answers/{name}.jsonl")
    rows = rows[rows["question"].map(is_held_out) == held_out].copy()
    responses = rows["response"].fillna("")
    labels = map(grade_response, rows["question"], rows["accepted"], responses, strict=True)
    rows[["right", "kind"]] = pd.DataFrame(labels, rows.index)
    rows["disagrees"] = (rows["right"] != rows["judged_right"]) & (rows["kind"] != "excluded")
    return rows


def summarize_agreement(rows):
    kinds = rows["kind"]
    return {
        "responses": len(rows),
        "disagree %": 100 * rows["disagrees"][kinds != "excluded"].mean(),
        "disagree % of the sure": 100 * rows["disagrees"][kinds == "sure"].mean(),
        "doubtful %": 100 * (kinds == "doubtful").mean(),
        "excluded %": 100 * (kinds == "excluded").mean(),
    }


def score_judge(data, model, count=80):
    """Return counts of doubtful EVOUNA responses: all, right by the judge, right by the rule."""
    rows = pd.concat([grade_file(data, n, True) for n in LABELLED_FILES[:2]], ignore_index=True)
    rows = rows[rows["kind"] == "doubtful"].sample(count, random_state=0)
    records = rows.assign(
        id=rows.index.astype(str),
        prompt=rows["question"],
        text=rows["response"],
        accepted=rows["accepted"].map(parse_accepted_answers),
    )
    arm = ArmConfig.parse(model=model, task="short", judge_model=model)
    with TemporaryDirectory() as directory:
        errors = judge_with_model(records.to_dict("records"), arm, Path(directory))
    return count, (rows["judged_right"] != errors).sum(), (~rows["disagrees"]).sum()


def score_math(data):
    """Return counts of solutions: all, right against their key, right against its negative."""
    rows = read_table(data / "questions/math500.jsonl")
    right_count = negated_count = 0
    for row in rows.itertuples():
        right_count += bool(grade_response(row.problem, row.answer, row.solution)[0])
        negative = row.answer[1:] if row.answer.startswith("-") else f"-{row.answer}"
        if row.answer != "0":
            negated_count += bool(grade_response(row.problem, negative, row.solution)[0])
    return len(rows), right_count, negated_count


def score_gsm8k(data, keep_marker):
    """Return counts of solutions: all, those that get the official label, and the doubtful."""
    agrees, kinds = [], []
    for row in read_table(data / "answers/gsm8k-model-solutions.first400.jsonl").to_dict("records"):
        for output in (cell for cell in row.values() if isinstance(cell, dict)):
            text = output["solution"] if keep_marker else output["solution"].split("\nA:")[0]
            right, kind = grade_response(row["question"], row["ground_truth"], text)
            agrees.append(right == output["is_correct"])
            kinds.append(kind)
    return len(agrees), sum(agrees), kinds.count("doubtful")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--judge")
    options = parser.parse_args()
    data = options.data
    table = [
        {"file": name, "half": half} | summarize_agreement(grade_file(data, name, half != "tuning"))
        for name in LABELLED_FILES
        for half in ("tuning", "held out")
    ]
    print(pd.DataFrame(table).round(1).to_markdown(index=False))
    print("MATH: of {} solutions, {} match their key and {} its negative".format(*score_math(data)))
    for keep_marker, title in ((True, "GSM8K"), (False, "GSM8K without the answer's line")):
        total, agreeing, doubtful = score_gsm8k(data, keep_marker)
        print(f"{title}: of {total}, {agreeing} get the official label; {doubtful} are doubtful")
    if options.judge:
        counts = score_judge(data, options.judge)
        print("Of {} doubtful responses, the judge gets {} right and the rule {}".format(*counts))
