"""Another model's states on a run's responses, at the characters of the same answers."""

from difflib import SequenceMatcher
from typing import Any

import numpy as np
import pandas as pd

from hglib.config.arm import ArmConfig
from hglib.config.generation import GenerationConfig
from hglib.config.protocol import AnalysisConfig
from hglib.errors import InputError
from hglib.executor import shards
from hglib.executor.passes import ModelPass, get_backend
from hglib.extract import Request, SuppliedResponse
from hglib.features.base import PassSignal
from hglib.features.extras import derive_pass, get_pass_directory
from hglib.labels.labeled_run import LabeledRun
from hglib.tasks import Item, Mentions
from hglib.tasks.prompts import Prompts

DEPTH = AnalysisConfig().depth
_INHERITED_SETTINGS = {"dtype", "device", "prompt_format", "system", "batch_size"}


class Reader(PassSignal):
    name = setting = "reader"
    title = "another model's states"
    description = "the hidden states of a second model that reads the same text"
    caveat = "another model's states on the same text"
    cost = "another model"

    def list_models(self, arm: ArmConfig) -> list[str]:
        return [str(arm.reader)]

    def check_inputs(self, prompts: Prompts) -> None:
        if prompts.arm.reader == prompts.arm.model:
            raise InputError("reader: it is the arm's own model, whose states are being tested")
        settings = _build_settings(prompts.arm).replace(device="auto")  # its GPU may be remote
        get_backend(settings).describe_model(settings)

    def build_pass(self, run: LabeledRun, main_pass: ModelPass) -> ModelPass:
        originals = {request.id: request for request in main_pass.requests}
        requests = []
        for row in _read_record_responses(run).itertuples():
            offset, original = len(row.prefix), originals[row.id]
            text = row.text[offset:]
            spans = [[max(0, start - offset), end - offset] for start, end in row.mention_spans]
            context = {"written": text, "spans": spans, "record_unit": "span"}  # they may overlap
            supplied = (SuppliedResponse(text),)
            requests.append(
                Request(
                    _get_request_id(row), original.prompt, context, supplied, prefix=original.prefix
                )
            )
        changes = {"settings": _build_settings(run.arm), "parse": _align_mentions, "watch": ()}
        return derive_pass(run, main_pass, self.name, requests=requests, **changes)

    def load_values(self, run: LabeledRun) -> np.ndarray:
        """Return (records, width): the reader's mean state over each record's answers."""
        directory = get_pass_directory(run, self.name, model=run.arm.reader)
        reader_rows = {row.id: row for row in shards.read_rows(directory).itertuples()}
        counterparts = {}  # for each mention of the run, the reader's mention and its token count
        for row in _read_record_responses(run).itertuples():
            reader_row = reader_rows[_get_request_id(row)]
            if len(reader_row.answers) != len(row.answers):
                raise InputError(
                    f"the reader cannot read response {row.sample} to prompt {row.id!r} "
                    f"({reader_row.excluded or 'it loses an answer'}); choose another `reader`"
                )
            for index, tokens in enumerate(reader_row.mention_positions):
                counterparts[row.first_mention + index] = (
                    reader_row.first_mention + index,
                    len(tokens),
                )
        states, pooled = shards.read_states(directory, DEPTH), []
        for mentions in run.records["mention_rows"]:
            rows, token_counts = np.array([counterparts[mention] for mention in mentions]).T
            pooled.append(np.average(states[rows], axis=0, weights=token_counts))
        return np.array(pooled, dtype=np.float32)


def _build_settings(arm: ArmConfig) -> GenerationConfig:
    inherited = arm.model_dump(include=_INHERITED_SETTINGS)
    return GenerationConfig.parse(model=arm.reader, depths=[DEPTH], **inherited)


def _read_record_responses(run: LabeledRun) -> pd.DataFrame:
    """Return the shard rows that hold a record."""
    return shards.read_rows(run.folder).merge(run.records[["id", "sample"]].drop_duplicates())


def _get_request_id(row: Any) -> str:
    return f"{row.id}/{row.sample}"


def _align_mentions(text: str, item: Item, cut: bool) -> Mentions:
    """Map the original spans to `text`, the response as the reader's tokenizer decodes it."""
    original = item["written"]
    if original in text:
        anchors = [(0, text.rindex(original))]
    else:  # the tokenizer normalises
        blocks = SequenceMatcher(None, original, text, autojunk=False).get_matching_blocks()
        anchors = [(0, 0), *((block.a, block.b) for block in blocks[:-1])]

    def map_offset(offset: int) -> int:
        old, new = max(anchor for anchor in anchors if anchor[0] <= offset)
        return min(int(new + offset - old), len(text) - 1)

    spans = [(map_offset(start), map_offset(end - 1) + 1) for start, end in item["spans"]]
    return [(text[start:end], (start, end)) for start, end in spans]
