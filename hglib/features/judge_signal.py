"""Another model's opinion of each record, from an endpoint that never sees the key."""

import re
from typing import Any

import numpy as np
import pandas as pd

from hglib import store
from hglib.executor import remote
from hglib.executor.passes import ModelPass
from hglib.executor.runner import Runner
from hglib.extract.endpoint import ChatRequest, Reply
from hglib.features import extras
from hglib.features.base import Cost, Signal, get_answer_texts
from hglib.labels.judge_prompts import format_judge_prompt
from hglib.labels.judges import JUDGE_PARAMETERS, parse_verdicts
from hglib.labels.labeled_run import LabeledRun

INSTRUCTION = (
    "Is the {subject} correct? Say Yes or No, then your confidence in that as a percentage."
)
COLUMNS = ("error_score", "error_log_odds", "stated_error_probability", "no_verdict")
_WORDS = ("Yes", "No")
_PERCENTAGE = re.compile(r"(?<![\d.])(\d{1,3}(?:\.\d+)?) ?%")


class JudgeSignal(Signal):
    name = setting = "judge_signal"
    title = "a judge without the key"
    description = "another model's probability that the response is wrong"
    direction = 1
    cost = "1 judge call"
    is_published = True

    def extract(self, run: LabeledRun, main_pass: ModelPass, runner: Runner) -> None:
        endpoint = run.arm.judge_signal
        assert endpoint is not None
        parameters = JUDGE_PARAMETERS | remote.LOGPROB_PARAMETERS
        requests = [
            ChatRequest([{"role": "user", "content": prompt}], parameters, _WORDS)
            for prompt in _format_prompts(run)
        ]
        replies = remote.fetch_replies(endpoint, requests, run.folder)
        verdicts = parse_verdicts(replies, endpoint)
        values = np.array(list(map(_compute_features, replies, verdicts, strict=True)))
        seconds, _ = remote.sum_cost(replies, endpoint)
        extras.ensure_array(run, self.name, store.compute_digest(values), lambda: (values, seconds))

    def load_values(self, run: LabeledRun) -> pd.DataFrame:
        return pd.DataFrame(extras.read_array(run, self.name).values, columns=COLUMNS)

    def read_cost(self, run: LabeledRun) -> Cost:
        return Cost(extras.read_array(run, self.name).seconds)

    def get_version(self, run: LabeledRun) -> list[Any]:
        return [self.name, extras.read_array(run, self.name).source]


def _format_prompts(run: LabeledRun) -> list[str]:
    """The prompt is what the writer saw, so it holds the options and no key."""
    records = run.records
    if run.task_definition.records_are_parts and run.arm.unit != "response":
        instruction = INSTRUCTION.format(subject="excerpt of the response")
        return [
            format_judge_prompt(instruction, question=prompt, response=response, excerpt=text)
            for prompt, response, text in records[["prompt", "response", "text"]].to_numpy()
        ]
    instruction = INSTRUCTION.format(subject="response")
    return [
        format_judge_prompt(instruction, question=prompt, response=answer)
        for prompt, answer in zip(records["prompt"], get_answer_texts(run, records), strict=True)
    ]


def _compute_features(reply: Reply, verdict: tuple[bool, int] | None) -> list[float]:
    """The score is the token probability of No, or the stated one where the server gives none."""
    if verdict is None:
        return [0.5, 0.0, 0.5, 1.0]
    is_error, start = verdict
    yes, no = remote.compute_watched_logprobs(reply, _WORDS, start)
    match = _PERCENTAGE.search(reply["text"], start)
    confidence = np.clip(float(match[1]) / 100, 0.5, 1) if match else 1.0
    stated = confidence if is_error else 1 - confidence
    score = np.exp(no - np.logaddexp(yes, no)) if reply.get("alternatives") else stated
    return [score, no - yes, stated, 0.0]
