"""Labels that a person reviewed. They are stored by content, and applied when a run is read."""

import pandas as pd

from hglib import store

OVERRIDES_FILE = "overrides.jsonl"
REVIEW_SOURCE = "review"  # in `labelled_by`


def compute_content_digests(records: pd.DataFrame) -> pd.Series:
    """Identify each record by its prompt and response, and a part by its offsets too."""
    texts = list(zip(records["prompt"], records.get("response", records["text"]), strict=True))
    digests = {pair: store.compute_digest(pair) for pair in set(texts)}
    contents = pd.Series([digests[pair] for pair in texts], records.index, str)
    if "start" not in records:
        return contents
    return contents + ":" + records["start"].astype(str) + ":" + records["end"].astype(str)


def match_reviews(records: pd.DataFrame, stored: dict[str, dict[str, bool] | None]) -> pd.DataFrame:
    """Return a row for each reviewed record, under its index in `records`.

    The columns are `content`, `error`, `original_error`, and `sampled` for a random draw.
    """
    active = {content: review for content, review in stored.items() if review}
    if not active or "error" not in records:
        return pd.DataFrame(columns=["content", "error", "original_error", "sampled"], dtype=bool)
    contents = compute_content_digests(records).loc[lambda digests: digests.isin(active)]
    reviews = pd.DataFrame(
        [active[c] for c in contents], contents.index, ["error", "sampled"], bool
    )
    return reviews.assign(content=contents, original_error=records["error"][contents.index] == 1)


def apply_to_records(records: pd.DataFrame, reviews: pd.DataFrame) -> pd.DataFrame:
    if reviews.empty:
        return records
    mention_errors, errors = list(records["mention_errors"]), records["error"].copy()
    for index, error in _select_corrections(reviews).items():
        mention_errors[index], errors[index] = [error] * len(mention_errors[index]), int(error)
    records = records.assign(mention_errors=mention_errors, error=errors)
    if "label_kind" in records:  # a run of format 1 has none
        is_refusal = (records["label_kind"][reviews.index] == "refusal") & reviews["error"]
        records.loc[reviews.index[~is_refusal], "label_kind"] = "sure"
        records.loc[reviews.index, "labelled_by"] = REVIEW_SOURCE
    return records


def apply_to_generations(
    generations: pd.DataFrame, records: pd.DataFrame, reviews: pd.DataFrame
) -> pd.DataFrame:
    """Return `generations` with the labels of `records`, to which `reviews` were applied."""
    if reviews.empty:
        return generations
    reviewed, id_columns = records.loc[reviews.index], ["id", "sample"]
    response_ids = pd.MultiIndex.from_frame(generations[id_columns])
    rows = response_ids.get_indexer(pd.MultiIndex.from_frame(reviewed[id_columns]))
    mention_errors, errors = list(generations["mention_errors"]), generations["error"].copy()
    for row, record in zip(rows, reviewed.itertuples(), strict=True):
        flags, start = list(mention_errors[row]), getattr(record, "place", 0)
        flags[start : start + len(record.mention_errors)] = record.mention_errors
        mention_errors[row], errors.iloc[row] = flags, int(any(flags))
    generations = generations.assign(mention_errors=mention_errors, error=errors)
    if "label_kind" in records and "place" not in records:
        columns = ["label_kind", "labelled_by"]
        generations.loc[generations.index[rows], columns] = reviewed[columns].to_numpy()
    return generations


def _select_corrections(reviews: pd.DataFrame) -> pd.Series:
    return reviews["error"][reviews["error"] != reviews["original_error"]]
