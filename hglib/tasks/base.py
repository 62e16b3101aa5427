"""The `Task` interface. Its defaults suit an answer that is found in free text."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from hglib.config.arm import ArmConfig
from hglib.data.questions import read_question_sources
from hglib.data.roles import KeyKind
from hglib.errors import InputError
from hglib.fit.blocks import Block, Dense, Text
from hglib.tasks import KEY_FIELDS, Item, Mentions, Questions, custom_blocks, drop_secret_columns
from hglib.tasks.reasoning import find_answer_bounds
from hglib.tasks.writer_features import compute_writer_features, has_writer_logprobs

AGREEMENT_COLUMNS = ["modal_share", "share"]  # the features of B4 that need samples
WORDING_PATTERNS = {
    "confident": r"\b(?:certain(?:ly)?|definitely|clearly|exactly|undoubtedly|surely)\b",
    "likely": r"\b(?:likely|probably|presumably|appears?|seems?)\b",
    "hedging": r"\b(?:might|may|maybe|perhaps|possibly|unsure|not sure|uncertain|unknown|cannot)\b",
}


class RuleLabel(NamedTuple):
    mention_errors: list[bool]
    kind: str = "sure"  # or "doubtful" or "refusal"


class Task:
    """What to ask, how to parse a response, when it is an error, and its output-side blocks.

    A subclass sets `name` and `template`, and defines `parse` and `is_error`.
    """

    name: str
    template: str = "{question}"
    watched_words: Sequence[str] = ()  # their log-probabilities are stored at each answer
    settings: frozenset[str] = frozenset()  # the task-specific arm settings that it reads
    default_questions: Sequence[str] = ()  # for `hglib extract`
    key_kind: KeyKind = None  # which fields of a log hold the key
    samples_are_records = False  # otherwise sampled responses only feed the agreement features
    records_are_parts = False  # a record is a part of a response, and no rule labels it
    is_multiple_choice = False
    answers_are_identifiers = False  # of a catalogue
    rule_reads_only_records = False  # `is_error` needs no field that a stored record lacks
    answer_survives_truncation = False  # a parsed answer is final, whatever the token limit cut
    supplied_label_widens_answer = False  # the states then cover the whole response
    block_contents: Mapping[str, str] = frozendict(
        B1="the normalised answer",
        B2="length and shape of the response",
        B3="the whole response",
        B4="token probabilities, agreement among samples, wording",
        B5="the prompt",
    )

    def describe(self, arm: ArmConfig) -> str:
        """Return one sentence about the task, for a report."""
        return f"Answers are read and labelled by the task {self.name}."

    def describe_rule(self, arm: ArmConfig) -> str:
        """Return one sentence about the labelling rule, for a report."""
        return f"The labels are those of `is_error` in the task {self.name}."

    def get_code_digest(self) -> str | None:
        """Return a digest of code that hglib's `PARSER_VERSION` does not cover."""
        return None

    # Prompts

    def check_arm(self, arm: ArmConfig) -> None:
        """Refuse settings that contradict the task. No file has been read yet."""
        if arm.unit != "response" or arm.columns.keys() & {"spans", "error_spans"}:
            raise InputError('`unit` and columns of spans are for the task "long"')

    def read_questions(self, sources: Sequence[Any], arm: ArmConfig) -> Questions:
        return Questions(read_question_sources(sources, arm))

    def prepare_replayed_items(
        self, items: pd.DataFrame, responses: pd.DataFrame, arm: ArmConfig
    ) -> pd.DataFrame:
        """Validate or extend `items`, which has one row per supplied response."""
        return items

    def prepare_questions(self, questions: Questions, arm: ArmConfig) -> Questions:
        """Validate `questions`, and add the fields that `parse` and `is_error` need."""
        return questions

    # Answers and labels

    def check_rule(self, items: pd.DataFrame, responses: pd.DataFrame, arm: ArmConfig) -> None:
        """Refuse data that the labelling rule cannot grade. `responses` are the supplied ones."""

    def parse(self, text: str, item: Item, cut: bool) -> Mentions | str:
        """Return the answers in `text` with their spans, or the reason that it has none."""
        raise NotImplementedError

    def is_error(self, answer: str, item: Item) -> bool:
        """Here `item` also has the `SECRET_FIELDS`, and the whole response as `text`."""
        raise NotImplementedError

    def find_mentions(self, text: str, item: Item, cut: bool) -> Mentions | str:
        """Return `parse`, or the whole response if it has a supplied label and no answer."""
        parsed = self.parse(text, item, cut)
        if item.get("label_supplied") and not _has_answer(parsed) and text.strip():
            return [(text.strip(), (0, len(text)))]
        return parsed

    def label_by_rule(self, record: Item) -> RuleLabel:
        errors = [self.is_error(answer, record) for answer in record["answers"]]
        for error in errors:
            if error not in (True, False):
                raise InputError(
                    f"`is_error` of the task {self.name} must return True or False, not {error!r}"
                )
        return RuleLabel([bool(error) for error in errors])

    def classify_external_label(self, record: Item, error: bool) -> str:
        """Return the kind of a label that a file or a judge gave, by comparing it with the rule."""
        if not has_key(record) or not _has_answer(
            self.parse(record["text"], record, record["cut"])
        ):
            return "sure"
        return compare_with_rule(self.label_by_rule(record), error)

    def build_records(self, responses: pd.DataFrame) -> pd.DataFrame:
        """Return the records of the responses that are not excluded."""
        return responses

    def get_answer_texts(
        self,
        rows: pd.DataFrame,
        *,
        with_reasoning: bool = False,
        marks: Sequence[str] | None = None,
    ) -> list[str]:
        """Return what each response says, as another model should read it."""
        texts = []
        for text, prompt in zip(rows["text"], rows["prompt"], strict=True):
            bounds = None if with_reasoning else find_answer_bounds(text, prompt, marks)
            texts.append((text[slice(*bounds)] if bounds else text).strip())
        return texts

    # Blocks

    def build_blocks(self, records: pd.DataFrame, generations: pd.DataFrame) -> dict[str, Block]:
        """Return B1 to B5 and any custom blocks. No block sees a key or a label."""
        records = drop_secret_columns(records)
        return {
            "B1": self.build_identity_block(records),
            "B2": Dense(self.compute_format_features(records)),
            "B3": self.build_text_block(records),
            "B4": Dense(self.compute_score_features(records, generations)),
            "B5": self.build_context_block(records),
            **custom_blocks.decode_blocks(records),
        }

    def build_strong_blocks(self, records: pd.DataFrame) -> dict[str, Block]:
        """Return the task's blocks that only the strong baseline gets."""
        return {}

    def build_custom_columns(self, records: pd.DataFrame) -> pd.DataFrame:
        """Return columns to store with the run, so that opening it runs no user code."""
        return pd.DataFrame(index=records.index)

    def build_identity_block(self, records: pd.DataFrame) -> Block:
        return Text(records["answers"].map(" ".join), whole_words=True)

    def compute_format_features(self, records: pd.DataFrame) -> pd.DataFrame:
        answer = records["answers"].str[0]
        return pd.DataFrame({
            "characters": records["text"].str.len(),
            "lines": records["text"].str.strip().str.count("\n") + 1,
            "answer_characters": answer.str.len(),
            "answer_words": answer.str.split().str.len(),
            "has_digit": answer.str.contains(r"\d"),
            "offset": records["mention_spans"].map(lambda spans: spans[0][0]),
            "cut": records["cut"],
        })  # fmt: skip

    def build_text_block(self, records: pd.DataFrame) -> Block:
        return Text(records["text"])

    def compute_score_features(
        self, records: pd.DataFrame, generations: pd.DataFrame
    ) -> pd.DataFrame:
        """Return B4. Its token features are the writer's where the responses came with them."""
        if has_writer_logprobs(records):
            wording = pd.DataFrame(map(compute_wording_flags, records["text"]))
            features = compute_writer_features(records).join(wording)
        else:
            features = self.compute_reader_features(records)
        return features.join(self.compute_agreement_features(records, generations))

    def compute_reader_features(self, records: pd.DataFrame) -> pd.DataFrame:
        """Return the token features of the model whose states were extracted."""
        return pd.DataFrame(map(self.compute_token_features, records.itertuples()))

    def compute_agreement_features(
        self, records: pd.DataFrame, generations: pd.DataFrame
    ) -> pd.DataFrame:
        """Return no columns where no prompt has a second response."""
        has_samples = generations["sample"].any()
        return _compute_agreement(records, generations) if has_samples else pd.DataFrame()

    def compute_token_features(self, record: Any) -> dict[str, float]:
        logprobs, positions = record.token_logprobs.astype(float), record.answer_positions
        return {
            "answer_logprob": logprobs[positions].mean(),
            "answer_min_logprob": logprobs[positions].min(),
            "answer_entropy": record.token_entropies[positions].mean(),
            "first_rank": record.token_ranks[positions[0]],
            "answer_tokens": len(positions),
            "perplexity": np.exp(-logprobs.mean()),
            "mean_logprob": logprobs.mean(),
            "answer_share": len(positions) / len(logprobs),
            "tokens": len(logprobs),
            **compute_wording_flags(record.text),
        }

    def build_context_block(self, records: pd.DataFrame) -> Block:
        return Text(records["prompt"])


def has_key(record: Item) -> bool:
    return any(name in record for name in KEY_FIELDS)


def compare_with_rule(rule_label: RuleLabel, error: bool) -> str:
    """Return the kind of an external label `error` for a record that the rule also labelled."""
    contradicts = any(rule_label.mention_errors) != error and rule_label.kind != "doubtful"
    return "contradicts the key" if contradicts else rule_label.kind


def compute_wording_flags(text: str) -> dict[str, float]:
    return {
        name: bool(re.search(pattern, text, re.I)) for name, pattern in WORDING_PATTERNS.items()
    }


def _has_answer(parsed: Mentions | str) -> bool:
    return bool(parsed) and not isinstance(parsed, str)


def _compute_agreement(records: pd.DataFrame, generations: pd.DataFrame) -> pd.DataFrame:
    """Return shares among a prompt's parsed responses, by the first answer of each."""
    answers = generations["answers"].str[0]
    shares = answers.groupby(generations["id"]).value_counts(normalize=True)
    share = shares.loc[list(zip(records["id"], records["answers"].str[0], strict=True))]
    modal_share = shares.groupby(level=0).max()[records["id"]]
    return pd.DataFrame({"modal_share": modal_share.to_numpy(), "share": share.to_numpy()})
