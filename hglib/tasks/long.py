"""Long answers. Each response, sentence, word or supplied span is a record, labelled externally."""

import numpy as np
import pandas as pd

from hglib.config.arm import ArmConfig
from hglib.errors import InputError
from hglib.fit.blocks import Block, Text
from hglib.tasks import Item, Mentions, Questions, part_features, units
from hglib.tasks.base import Task

CONTEXT_CHARACTERS = 150  # on each side of a part; B3 includes them, as the part's states do
# The columns of a response that hold one value per part.
_PART_COLUMNS = ("answers", "mention_spans", "mention_positions", "mention_rows", "mention_errors")


class LongTask(Task):
    name = "long"
    key_kind = "spans"
    settings = frozenset({"unit"})
    records_are_parts = True
    block_contents = frozendict(
        B1="the record's own text",
        B2="its length, shape and place in the response",
        B3="its text with what surrounds it",
        B4="token probabilities in and around it, agreement among responses, wording",
        B5="the prompt",
    )

    def describe(self, arm: ArmConfig) -> str:
        record = "long answer" if arm.unit == "response" else f"{arm.unit} of a long answer"
        return f"Each {record} is a record; it is an error if it was marked as one."

    def check_arm(self, arm: ArmConfig) -> None:
        if "path_b" in arm.analyses:
            raise InputError('the analysis "path_b" does not apply to the task "long"')

    def prepare_replayed_items(
        self, items: pd.DataFrame, responses: pd.DataFrame, arm: ArmConfig
    ) -> pd.DataFrame:
        """The parser gets the spans that define records, and never those that mark errors."""
        has_only_response_labels = "error" in responses and "error_marks" not in responses
        if has_only_response_labels and arm.unit != "response" and arm.judge is None:
            raise InputError(
                f"a label for each response does not say which {arm.unit} is wrong; use "
                'unit = "response", or name the marked errors with columns={"error_spans": ...}'
            )
        if arm.unit != "span" or "record_marks" not in responses:
            return items
        for index, marks in responses["record_marks"].items():
            if not marks.all_located:
                raise InputError(
                    f"response {index + 1}: a quote among its `spans` is not in it exactly once; "
                    "give that span as [start, end]"
                )
        spans = [marks.spans for marks in responses["record_marks"]]
        return items.assign(given_text=responses["given_text"], given_spans=spans)

    def prepare_questions(self, questions: Questions, arm: ArmConfig) -> Questions:
        if arm.unit == "span" and "given_spans" not in questions.items:
            raise InputError('unit = "span" needs responses with a column `spans`')
        return Questions(questions.items, {**questions.shared, "record_unit": arm.unit})

    def parse(self, text: str, item: Item, cut: bool) -> Mentions | str:
        match unit := item["record_unit"]:
            case "span":
                spans = units.align_spans(item["given_spans"], item["given_text"], text)
            case "sentence":
                spans = units.find_sentences(text)
            case "word":
                spans = units.find_words(text)
            case _:
                spans = [(0, len(text))] if text.strip() else []
        return [(text[start:end], (start, end)) for start, end in spans] or f"no {unit}"

    def find_mentions(self, text: str, item: Item, cut: bool) -> Mentions | str:
        """A response without parts has no record, even with a supplied label."""
        return self.parse(text, item, cut)

    def build_records(self, responses: pd.DataFrame) -> pd.DataFrame:
        """Each part becomes a row, as if it were the only answer of its response."""
        part_counts = responses["answers"].map(len).to_numpy(int)
        # As objects, a response's texts and arrays are shared among its records, and not copied.
        shared = responses.astype(dict.fromkeys(["prompt", "question", "text"], object))
        records = shared.loc[shared.index.repeat(part_counts)].rename(columns={"text": "response"})
        records["place"] = records.groupby(level=0).cumcount()
        records["parts"] = part_counts.repeat(part_counts)
        records = records.reset_index(drop=True)
        for name in records.columns.intersection(_PART_COLUMNS):
            records[name] = [cell[i : i + 1] for cell in responses[name] for i in range(len(cell))]
        records["text"] = [text for [text] in records["answers"]]
        spans = np.array([span for [span] in records["mention_spans"]], dtype=int).reshape(-1, 2)
        records["start"], records["end"] = spans.T
        records["answer_positions"] = [positions for [positions] in records["mention_positions"]]
        records["top_logprobs"] = [
            part_logprobs
            for logprobs, count in zip(responses["top_logprobs"], part_counts, strict=True)
            for part_logprobs in logprobs.reshape(count, -1)
        ]
        if "error" in records:
            records["error"] = [error for [error] in records["mention_errors"]]
        return records

    def build_identity_block(self, records: pd.DataFrame) -> Block:
        return Text(records["text"])

    def compute_format_features(self, records: pd.DataFrame) -> pd.DataFrame:
        return part_features.compute_format_features(records)

    def build_text_block(self, records: pd.DataFrame) -> Block:
        parts = zip(records["response"], records["start"], records["end"], strict=True)
        return Text([
            response[max(start - CONTEXT_CHARACTERS, 0) : end + CONTEXT_CHARACTERS]
            for response, start, end in parts
        ])  # fmt: skip

    def compute_reader_features(self, records: pd.DataFrame) -> pd.DataFrame:
        return part_features.compute_reader_features(records)

    def compute_agreement_features(
        self, records: pd.DataFrame, generations: pd.DataFrame
    ) -> pd.DataFrame:
        if not generations["prompt"].duplicated().any():
            return pd.DataFrame()
        return pd.DataFrame({"share": part_features.compute_agreement(records, generations)})
