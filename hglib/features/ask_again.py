"""Asking a multiple-choice question a second time, with its options in another order."""

from collections.abc import Sequence
from dataclasses import replace
from string import ascii_uppercase

import numpy as np
import pandas as pd
from scipy.special import log_softmax

from hglib.config.arm import ArmConfig
from hglib.executor.passes import ModelPass
from hglib.extract import MIN_LOGPROB, Request
from hglib.features.extras import derive_pass
from hglib.features.writer_pass import WriterPassSignal
from hglib.labels.labeled_run import LabeledRun
from hglib.tasks.choice import format_options
from hglib.tasks.registry import get_stored_task


class AskAgain(WriterPassSignal):
    name = setting = "ask_again"
    title = "asking again"
    description = "the model's support for the same option once the options are reordered"
    caveat = "asking again with the options reordered"
    cost = "1 generation"

    def is_requested(self, arm: ArmConfig) -> bool:
        is_multiple_choice = get_stored_task(arm.task_kind).is_multiple_choice
        return arm.ask_again and is_multiple_choice and arm.responses is None

    def is_applicable(self, run: LabeledRun) -> bool:
        """It follows one chosen option, so it does not apply where a key has several."""
        has_writer = run.arm.generator is not None or not run.metadata.replayed
        if not (run.task_definition.is_multiple_choice and has_writer):
            return False
        return all(len(key) == 1 for key in run.generations.get("key", ()))

    def is_available(self, run: LabeledRun) -> bool:
        """A template that omits the options cannot reorder them."""
        if not (self.is_requested(run.arm) and self.is_applicable(run)):
            return False
        pairs = zip(run.records["options"], run.records["prompt"], strict=True)
        return all(format_options(options) in prompt for options, prompt in pairs)

    def build_pass(self, run: LabeledRun, main_pass: ModelPass) -> ModelPass:
        """One greedy response is generated, so that a model may reason again before its letter."""
        record_ids = set(run.records["id"])
        requests = [_reorder_options(r) for r in main_pass.requests if r.id in record_ids]
        settings = main_pass.settings.replace(samples=0, depths=())
        return derive_pass(run, main_pass, self.name, settings=settings, requests=requests)

    def load_values(self, run: LabeledRun) -> pd.DataFrame:
        """Return the second response's support for the option that the first one chose."""
        records = run.records
        second = self.read_rows(run).set_index("id").loc[records["id"]]
        option_counts = records["options"].map(len)
        watched = zip(second["watched_logprobs"], option_counts, strict=True)
        letter_logprobs = _remove_letter_bias([logprobs[:count] for logprobs, count in watched])
        rows = []
        for first_answers, second_answers, logprobs, count in zip(
            records["answers"], second["answers"], letter_logprobs, option_counts, strict=True
        ):
            new_index = get_option_order(count).index(ascii_uppercase.index(first_answers[0]))
            rows.append({
                "logprob": log_softmax(logprobs[:count])[new_index],
                "same_option": ascii_uppercase[new_index] in second_answers,
                "no_letter": len(second_answers) == 0,
            })  # fmt: skip
        return pd.DataFrame(rows, dtype=float)


def get_option_order(option_count: int) -> list[int]:
    """Return the options' original indices: reversed, and with no fixed point.

    >>> get_option_order(4), get_option_order(3)
    ([3, 2, 1, 0], [1, 2, 0])
    """
    order, middle = list(reversed(range(option_count))), option_count // 2
    if option_count % 2:
        order[0], order[middle] = order[middle], order[0]
    return order


def _reorder_options(request: Request) -> Request:
    options = request.context["options"]
    reordered = [options[index] for index in get_option_order(len(options))]

    def substitute(text: str) -> str:
        return text.replace(format_options(options), format_options(reordered))

    context = {
        **request.context,
        "options": reordered,
        "prompt": substitute(request.context["prompt"]),
    }
    request = replace(request, context=context, prefix=substitute(request.prefix))
    if isinstance(request.prompt, str):
        return replace(request, prompt=substitute(request.prompt))
    *earlier, last = request.prompt
    return replace(request, prompt=[*earlier, {**last, "content": substitute(last["content"])}])


def _remove_letter_bias(logprobs: Sequence[np.ndarray]) -> np.ndarray:
    """Return (questions, letters), minus each letter's mean. A response with no letter is zero."""
    table = pd.DataFrame([dict(enumerate(row)) for row in logprobs], dtype=float)
    table = table.clip(lower=MIN_LOGPROB)
    # Each question is centred first, since its mean falls with the number of options.
    table = table.sub(table.mean(axis=1), axis=0)
    table = (table - table.mean()).reindex(columns=range(len(ascii_uppercase)))
    return table.fillna(0.0).to_numpy()
