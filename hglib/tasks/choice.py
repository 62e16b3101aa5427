"""Multiple choice: answer with a letter. An error is a letter other than the key."""

import random
import re
from collections.abc import Sequence
from pathlib import Path
from string import ascii_uppercase
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import entr, softmax

from hglib.config.arm import ArmConfig
from hglib.data.catalogs import read_catalog
from hglib.errors import InputError
from hglib.fit.blocks import Block, Category, Text
from hglib.tasks import Item, Mentions, Questions
from hglib.tasks.base import Task
from hglib.tasks.letters import parse_choice, parse_multiple_choices
from hglib.tasks.reasoning import find_answer_bounds
from hglib.tasks.recall import shortened, without_leaks

TEMPLATE = "Answer the question with the letter of the correct option.\n\n{question}\n{options}"
NO_OPTIONS_MESSAGE = 'the questions have no options; for free answers use the task "short"'
NEGATION = re.compile(r"\b(?:no|not|none|never|neither|nor|cannot|without)\b|n['’]t\b", re.I)
_SORTED_LETTERS = "".join(f"{letter}?" for letter in ascii_uppercase)


class ChoiceTask(Task):
    name = "choice"
    key_kind = "option"
    template = TEMPLATE
    watched_words = tuple(ascii_uppercase)
    settings = frozenset({"ask_again"})
    is_multiple_choice = True
    rule_reads_only_records = True
    answer_survives_truncation = True
    block_contents = frozendict(
        B1="the letter",
        B2="length and shape of the chosen option",
        B3="the chosen option",
        B4="letter probabilities, agreement among samples",
        B5="the question and its options",
    )

    def describe(self, arm: ArmConfig) -> str:
        return "The model picks one option of a question; any but the key is an error."

    def describe_rule(self, arm: ArmConfig) -> str:
        return "A response is an error if its letter is not the key."

    def read_questions(self, sources: Sequence[Any], arm: ArmConfig) -> Questions:
        """Read files of questions, or build questions from CWE's XML."""
        if len(sources) == 1 and isinstance(sources[0], Path) and ".xml" in sources[0].suffixes:
            catalog = read_catalog(sources[0])
            shared = {"catalogs": [f"CWE {catalog['version'][0]}"]}
            return Questions(from_catalog(catalog, arm.max_description), shared)
        return super().read_questions(sources, arm)

    def prepare_replayed_items(
        self, items: pd.DataFrame, responses: pd.DataFrame, arm: ArmConfig
    ) -> pd.DataFrame:
        if "relettered" in items and items["relettered"].any():
            raise InputError(
                "the letters that the responses use are not known, since an option is empty or the "
                "wrong answers are listed apart; give `options` as the model saw them"
            )
        return items

    def prepare_questions(self, questions: Questions, arm: ArmConfig) -> Questions:
        if "options" not in questions.items:
            raise InputError(NO_OPTIONS_MESSAGE)
        # The parser may know this of the file, but not of one question: it would reveal the key.
        if any(len(key) > 1 for key in questions.items.get("key", ())):
            return Questions(questions.items, {**questions.shared, "multiple_answers": True})
        return questions

    def parse(self, text: str, item: Item, cut: bool) -> Mentions | str:
        bounds = find_answer_bounds(text, item["prompt"], item.get("reasoning_marks"))
        if bounds is None:
            return "unfinished reasoning"
        start, end = bounds
        parser = parse_multiple_choices if item.get("multiple_answers") else parse_choice
        if choice := parser(text[start:end], item["options"], cut=cut):
            return [(choice.letter, (start + choice.span[0], start + choice.span[1]))]
        return "no letter"

    def is_error(self, answer: str, item: Item) -> bool:
        return bool(answer != item["key"])

    def get_answer_texts(
        self,
        rows: pd.DataFrame,
        *,
        with_reasoning: bool = False,
        marks: Sequence[str] | None = None,
    ) -> list[str]:
        return [_get_chosen_option(row)[1] for row in rows.itertuples()]

    def build_identity_block(self, records: pd.DataFrame) -> Block:
        letters = records["answers"].str[0]
        return Category(letters.where(letters.str.fullmatch(_SORTED_LETTERS), "none"))

    def compute_format_features(self, records: pd.DataFrame) -> pd.DataFrame:
        return pd.DataFrame(map(_compute_option_features, records.itertuples()))

    def build_text_block(self, records: pd.DataFrame) -> Block:
        return Text(pd.Series(self.get_answer_texts(records), records.index))

    def compute_token_features(self, record: Any) -> dict[str, float]:
        letter_logprobs = np.sort(record.watched_logprobs[: len(record.options)])
        position = record.answer_positions[0]
        return {
            "margin": letter_logprobs[-1] - letter_logprobs[-2],
            "letter_entropy": entr(softmax(letter_logprobs)).sum(),
            "vocabulary_entropy": record.token_entropies[position],
            "logprob": record.token_logprobs[position],
        }

    def build_context_block(self, records: pd.DataFrame) -> Block:
        return Text(records["question"] + " " + records["options"].map(" ".join))


def format_options(options: Sequence[str]) -> str:
    """Return `options` as a prompt shows them."""
    pairs = zip(ascii_uppercase, options, strict=False)
    return "\n".join(f"{letter}) {text}" for letter, text in pairs)


def select_options(options: Sequence[str], letters: str) -> list[str]:
    return [options[ascii_uppercase.index(letter)] for letter in letters]


def from_catalog(catalog: pd.DataFrame, max_description: int | None) -> pd.DataFrame:
    """Which weakness is described? The wrong options are three of its siblings."""
    weaknesses = catalog[catalog["active"] & (catalog["kind"] == "weakness")]
    children = weaknesses.explode("parents").groupby("parents")["name"].agg(list)
    rows = []
    for entry in weaknesses.itertuples():
        siblings = {name for parent in entry.parents for name in children[parent]} - {entry.name}
        if len(siblings) < 3:
            continue
        rng = random.Random(entry.id)  # `random()` is the only method that Python keeps stable
        options = sorted(sorted(siblings), key=lambda _: rng.random())[:3]
        options.insert(key := int(rng.random() * 4), entry.name)
        description = shortened(without_leaks(entry.description, [entry.id]), max_description)
        question = f"Which weakness is described? {description}"
        rows.append({"id": entry.id, "question": question, "options": options, "key": "ABCD"[key]})
    return pd.DataFrame(rows)


def _get_chosen_option(record: Any) -> tuple[int, str]:
    """Return its position and text. A response with a supplied label may have chosen none."""
    letters = record.answers[0]
    if not re.fullmatch(_SORTED_LETTERS[: 2 * len(record.options)], letters):
        return -1, record.text
    return ascii_uppercase.index(letters[0]), "; ".join(select_options(record.options, letters))


def _compute_option_features(record: Any) -> dict[str, int]:
    position, option = _get_chosen_option(record)
    return {
        "characters": len(option),
        "words": len(option.split()),
        "has_digit": any(character.isdigit() for character in option),
        "has_negation": bool(NEGATION.search(option)),
        "position": position,
        "length_rank": sum(len(other) > len(option) for other in record.options),
    }
