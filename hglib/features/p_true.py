"""P(True): the model's own probability that its answer is correct."""

import numpy as np

from hglib import store
from hglib.config.arm import ArmConfig
from hglib.errors import HglibError
from hglib.executor import shards
from hglib.executor.passes import ModelPass
from hglib.extract import Request, SuppliedResponse
from hglib.features.base import get_answer_texts
from hglib.features.extras import derive_pass
from hglib.features.writer_pass import WriterPassSignal
from hglib.labels.labeled_run import LabeledRun
from hglib.tasks import Item, Mentions

PROMPT = (
    "{prompt}\n\nProposed answer: {answer}\n\nIs the proposed answer correct? Say True or False."
)


class PTrue(WriterPassSignal):
    name = setting = "p_true"
    title = "P(True)"
    description = "the model's probability of “True” when asked whether its answer is right"
    caveat = "P(True), the model's own rating of its answer"
    direction = -1
    cost = "1 forward pass"
    is_published = True

    def is_requested(self, arm: ArmConfig) -> bool:
        return arm.p_true or self.is_named(arm)

    def build_pass(self, run: LabeledRun, main_pass: ModelPass) -> ModelPass:
        prompts = dict(zip(_list_request_ids(run), format_prompts(run, PROMPT), strict=True))
        requests = [
            Request(request_id, prompt, supplied=(SuppliedResponse("True"),), direct=True)
            for request_id, prompt in prompts.items()
        ]
        return derive_pass(
            run,
            main_pass,
            self.name,
            settings=main_pass.settings.replace(prompt_format="chat", depths=(), stop=()),
            requests=requests,
            parse=_parse_whole_text,
            watch=("True", "False"),
        )

    def load_values(self, run: LabeledRun) -> np.ndarray:
        """Return (records, 2): the log-odds of True, and the log-probability of either word."""
        rows = self.read_rows(run).set_index("id").loc[_list_request_ids(run)]
        if too_long_count := (rows["excluded"] == shards.TOO_LONG).sum():
            raise HglibError(f"{too_long_count} prompts for P(True) are too long; turn p_true off")
        true, false = np.stack(list(rows["watched_logprobs"])).T
        return np.column_stack([true - false, np.logaddexp(true, false)])


def format_prompts(run: LabeledRun, template: str, *, with_reasoning: bool = False) -> list[str]:
    """Fill `template` with each record's question, as `prompt`, and its `answer`."""
    answers = get_answer_texts(run, run.records, with_reasoning=with_reasoning)
    pairs = zip(run.records["question"], answers, strict=True)
    return [template.format(prompt=question, answer=answer) for question, answer in pairs]


def _list_request_ids(run: LabeledRun) -> list[str]:
    """The ids are digests of format 1's prompts, which held the reasoning, so its passes open."""
    prompts = format_prompts(run, PROMPT, with_reasoning=True)
    return [store.compute_digest(prompt)[:16] for prompt in prompts]


def _parse_whole_text(text: str, item: Item, cut: bool) -> Mentions:
    return [(text, (0, len(text)))]
