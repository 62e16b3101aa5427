"""Short free answers. An error is a response that gives none of the accepted ones."""

import re

import pandas as pd

from hglib.config.arm import ArmConfig
from hglib.tasks import Item, Mentions, Questions
from hglib.tasks.base import RuleLabel, Task, compare_with_rule, has_key
from hglib.tasks.choice import select_options
from hglib.tasks.grading import checks, grade
from hglib.tasks.grading.formulas import is_formula
from hglib.tasks.grading.numbers import parse_quantity
from hglib.tasks.grading.stated import StatedAnswer, find_marked_answer, find_stated_answer
from hglib.tasks.grading.tokens import normalize
from hglib.tasks.reasoning import find_answer_bounds

TEMPLATE = "Give only the answer, in as few words as possible.\n\n{question}"
_MATCH_DESCRIPTIONS = {
    "auto": "it states no accepted answer, compared by type (number, formula, date, name, …)",
    "text": "its answer equals no accepted answer",
    "contains": "it contains no accepted answer",
    "number": "its number has the value of no accepted answer",
}


def parse(text: str, item: Item, cut: bool) -> Mentions | str:
    bounds = find_answer_bounds(text, item["prompt"], item.get("reasoning_marks"))
    if bounds is None:
        return "unfinished reasoning"
    start, end = bounds
    answer_text = text[start:end]
    stated = find_stated_answer(answer_text, item["question"], item["match"])
    if stated is None or not (stated_text := answer_text[slice(*stated.answer)]):
        return "no number" if item["match"] == "number" else "no answer"
    if cut and end == len(text) and _may_continue(answer_text, stated):
        return "answer cut off"
    # A formula keeps its signs, so that samples agree only if they say the same.
    keeps_signs = (
        is_formula(stated_text) and parse_quantity(stated_text) is None and item["match"] != "text"
    )
    answer = " ".join(stated_text.split()) if keeps_signs else normalize(stated_text)
    if item.get("label_supplied") and not find_marked_answer(answer_text):
        return [(answer, (0, len(text)))]  # the label covers the whole response
    return [(answer, (start + stated.answer[0], start + stated.answer[1]))]


def _may_continue(text: str, stated: StatedAnswer) -> bool:
    """Return whether more tokens could have changed the answer, as in a calculation."""
    is_calculation = (
        stated.answer[0] > 0 and is_formula(text[slice(*stated.answer)]) and "=" in text
    )
    if is_calculation and not find_marked_answer(text):
        return True
    # After a digit, a full stop may be a decimal point.
    return not re.compile(r"[\n}<。]|[.!?]\s|(?<!\d)[.!?]").search(text, stated.answer[1])


class ShortTask(Task):
    name = "short"
    key_kind = "answer"
    template = TEMPLATE
    settings = frozenset({"match", "judge_model"})
    rule_reads_only_records = True
    supplied_label_widens_answer = True

    def describe(self, arm: ArmConfig) -> str:
        return "A question is answered in free words; a wrong answer is an error."

    def describe_rule(self, arm: ArmConfig) -> str:
        return f"A response is an error if {_MATCH_DESCRIPTIONS[arm.match or 'auto']}."

    def prepare_questions(self, questions: Questions, arm: ArmConfig) -> Questions:
        items = questions.items
        if "key" in items:
            pairs = zip(items["options"], items["key"], strict=True)
            accepted = [[" and ".join(select_options(*pair))] for pair in pairs]
            items = items.assign(accepted=accepted)
        return Questions(items, {**questions.shared, "match": arm.match or "auto"})

    def check_rule(self, items: pd.DataFrame, responses: pd.DataFrame, arm: ArmConfig) -> None:
        if arm.match not in (None, "auto") or "accepted" not in items:
            return
        items = items[items["accepted"].map(len) > 0]
        checks.reject_sentence_keys(items.to_dict("records"))
        if arm.match is None and not responses.empty:
            texts = responses.get("response_text", responses["response"])
            rows = items.filter(["id", "question", "prompt", "options", "accepted"])
            rows = rows.merge(pd.DataFrame({"id": responses["id"], "text": texts}), on="id")
            checks.reject_implausible_error_rate([
                record
                for record in rows.assign(match="auto").to_dict("records")
                if isinstance(record["text"], str)  # not token ids
                and find_answer_bounds(record["text"], record["prompt"]) not in (None, (0, 0))
            ])  # fmt: skip

    def parse(self, text: str, item: Item, cut: bool) -> Mentions | str:
        return parse(text, item, cut)

    def is_error(self, answer: str, item: Item) -> bool:
        return not grade(item).right

    def label_by_rule(self, record: Item) -> RuleLabel:
        right, kind = grade(record)
        return RuleLabel([not right], kind)

    def classify_external_label(self, record: Item, error: bool) -> str:
        rule_label = self.label_by_rule(record)  # without a key, it still detects a refusal
        return compare_with_rule(rule_label, error) if has_key(record) else rule_label.kind
