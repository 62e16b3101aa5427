"""Supplied responses, joined to their questions and grouped by prompt."""

import unicodedata
from collections.abc import Mapping

import pandas as pd

from hglib.data.labels import find_label_columns
from hglib.data.questions import make_no_questions_error
from hglib.data.responses import add_labels, clear_excluded
from hglib.errors import InputError


def join_questions(items: pd.DataFrame, questions: pd.DataFrame) -> pd.DataFrame:
    """Add the columns that only `questions` has to `items`, which has one row per response."""
    if questions.empty:
        if "question" not in items:
            raise make_no_questions_error(items)
        return items
    missing_columns = questions.columns.difference([*items.columns, "id"])
    if "question" not in questions or missing_columns.empty:
        return items
    by_id = "id" in items and not questions.attrs.get("invented_ids")
    rows = _match_by_id(items, questions) if by_id else _match_by_question(items, questions)
    matches = questions.iloc[rows].set_axis(items.index)
    return items.join(matches[missing_columns]).assign(question_row=rows)


def join_labels(
    items: pd.DataFrame,
    responses: pd.DataFrame,
    questions: pd.DataFrame,
    columns: Mapping[str, str],
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Move the labels that came with `questions` from `items` to `responses`."""
    question_rows = items.get("question_row")
    items = items.drop(columns="question_row", errors="ignore")
    names = [name for name in find_label_columns(questions, columns) if name in items]
    if names and question_rows is not None and "error" not in responses:
        if question_rows.duplicated().any():
            raise InputError(
                f"the questions have one label each, in {names[0]!r}, but some have several "
                "responses; put the labels beside the responses"
            )
        responses = responses.copy()
        add_labels(responses, items[names].reindex(responses.index), columns)
        responses = clear_excluded(responses)
    return items.drop(columns=names), responses


def _match_by_id(items: pd.DataFrame, questions: pd.DataFrame) -> list[int]:
    rows = list(pd.Index(questions["id"]).get_indexer(items["id"]))
    if -1 in rows:
        number = items.index[rows.index(-1)] + 1
        raise InputError(f"response {number}: the questions hold none with its id")
    pairs = zip(items.get("question", ()), questions["question"].iloc[rows], strict=False)
    for index, (response_question, listed_question) in enumerate(pairs):
        # The response's question may be a whole prompt.
        if _normalize_cell(listed_question) not in _normalize_cell(response_question):
            raise InputError(
                f"response {items.index[index] + 1} answers {response_question!r}, but the "
                f"question with its id {items['id'].iloc[index]!r} is {listed_question!r}"
            )
    return rows


def _match_by_question(items: pd.DataFrame, questions: pd.DataFrame) -> list[int]:
    if "question" not in items:
        raise InputError(
            "the responses and the questions share neither a column of ids nor one of questions; "
            "give both files an `id`"
        )
    shared = [name for name in ("question", "passage", "options") if name in items]
    shared = [name for name in shared if name in questions]
    listed_questions = list(questions[shared].map(_normalize_cell).itertuples(index=False))
    answers = questions[questions.columns.intersection(["passage", "options", "key", "accepted"])]
    candidates: dict[tuple[str, ...], dict[str, int]] = {}
    for row, (question, answer) in enumerate(
        zip(listed_questions, answers.to_numpy(), strict=True)
    ):
        candidates.setdefault(question, {}).setdefault(repr(list(answer)), row)
    rows: list[int] = []
    for index, *question in items[shared].map(_normalize_cell).itertuples():
        matches = candidates.get(tuple(question), {})
        if len(matches) != 1:
            match_description = "several that differ in their answers" if matches else "none"
            raise InputError(
                f"response {index + 1}: with its question, the questions hold {match_description}; "
                "give both files an `id`"
            )
        rows += matches.values()
    return rows


def _normalize_cell(cell: object) -> str:
    return " ".join(unicodedata.normalize("NFC", str(cell)).split())


def group_by_prompt(
    items: pd.DataFrame, responses: pd.DataFrame
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Merge items with equal prompts and keys; return them, and the responses with their `id`."""
    source_ids = items.get("id")
    if source_ids is None:
        items = items.assign(id=items.index.astype(str))
    identity_columns = ["prompt", "earlier_turns", "system_message", "options", "key", "accepted"]
    identity_columns += ["group", "given_text", "given_spans"]  # spans belong to one response
    if "sample" in responses:  # a run's own ids already say so
        identity_columns = ["id"]
    identities = items[items.columns.intersection(identity_columns)].map(repr)
    if "prompt_token_ids" in responses:
        identities["tokens"] = responses["prompt_token_ids"].map(repr)
    item_indices = identities.groupby(list(identities.columns), sort=False).ngroup()
    if source_ids is not None and (source_ids.groupby(item_indices).nunique() > 1).any():
        responses = responses.assign(response_id=source_ids)
    items = items[~item_indices.duplicated()]
    if items["id"].duplicated().any():  # one question, with several prompts
        items["group"] = items.get("group", items["id"])
        items["id"] += "/" + items.groupby("id").cumcount().astype(str)
    item_ids = pd.Series(items["id"].to_numpy()[item_indices], item_indices.index)
    return items, responses.assign(id=item_ids)


def add_placeholders(
    items: pd.DataFrame, responses: pd.DataFrame
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Add an empty item for each invalid row, so that a run counts its response as excluded."""
    names = pd.Series([f"(row {index + 1})" for index in responses.index], responses.index)
    names = names[responses["id"].isna()]
    if names.empty:
        return items, responses
    empty_item = {name: type(cell)() for name, cell in items.head(1).to_dict("records")[0].items()}
    placeholders = pd.DataFrame([empty_item] * len(names), names.index)
    for column in items.columns.intersection(["id", "group", "question", "prompt"]):
        placeholders[column] = names
    responses = responses.fillna(dict.fromkeys(("id", "response_id"), names))
    return pd.concat([items, placeholders]).sort_index(), responses
