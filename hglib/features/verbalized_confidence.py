"""The probability that the model states for its answer, when asked (Tian et al. 2023)."""

import re

import pandas as pd

from hglib import store
from hglib.errors import HglibError
from hglib.executor import shards
from hglib.executor.passes import ModelPass
from hglib.extract import Request
from hglib.features.extras import derive_pass
from hglib.features.p_true import format_prompts
from hglib.features.writer_pass import WriterPassSignal
from hglib.labels.labeled_run import LabeledRun
from hglib.tasks import Item, Mentions

PROMPT = (
    "{prompt}\n\nProposed answer: {answer}\n\nHow likely is it that the proposed answer is "
    "correct? Reply with only a percentage from 0 to 100."
)
MAX_NEW_TOKENS = 24
UNSTATED_CONFIDENCE = 0.5

_PERCENTAGE = re.compile(r"(?<![\w.-])\d{1,3}(?:\.\d+)?(?= ?(?:%|percent\b))")
_LONE_NUMBER = re.compile(r"(?:^|[:=]|\bis\b)[\s*]*(\d{1,3}(?:\.\d+)?)[.*]*[ \t]*$", re.MULTILINE)


class VerbalizedConfidence(WriterPassSignal):
    name = "verbalized_confidence"
    title = "verbalised confidence"
    description = "the percentage that the model states when asked how sure it is"
    direction = -1
    cost = "1 generation"
    is_published = True

    def build_pass(self, run: LabeledRun, main_pass: ModelPass) -> ModelPass:
        requests = [
            Request(_get_request_id(prompt), prompt, {"asks_confidence": True}, direct=True)
            for prompt in dict.fromkeys(format_prompts(run, PROMPT))
        ]
        settings = main_pass.settings.replace(
            prompt_format="chat", depths=(), stop=(), samples=0, max_new_tokens=MAX_NEW_TOKENS
        )
        changes = {"settings": settings, "parse": parse_confidence, "watch": ()}
        return derive_pass(run, main_pass, self.name, requests=requests, **changes)

    def load_values(self, run: LabeledRun) -> pd.DataFrame:
        request_ids = [_get_request_id(prompt) for prompt in format_prompts(run, PROMPT)]
        rows = self.read_rows(run).set_index("id").loc[request_ids].reset_index()
        if too_long_count := (rows["excluded"] == shards.TOO_LONG).sum():
            raise HglibError(f"{too_long_count} prompts for {self.name} exceed the model's context")
        stated = rows["answers"].str[0].astype(float)
        features = {"confidence": stated.fillna(UNSTATED_CONFIDENCE), "no_number": stated.isna()}
        return pd.DataFrame(features, dtype=float)


def parse_confidence(text: str, item: Item, cut: bool) -> Mentions | str:
    """Return the first percentage, or else a number that ends a line, as a probability."""
    if match := _PERCENTAGE.search(text):
        number, span, scale = match[0], match.span(), 100
    elif match := _LONE_NUMBER.search(text):
        number, span = match[1], match.span(1)
        scale = 1 if "." in number and float(number) <= 1 else 100
    else:
        return "no number"
    return [(str(float(number) / scale), span)] if float(number) <= scale else "no number"


def _get_request_id(prompt: str) -> str:
    return store.compute_digest(prompt)[:16]
