"""A judge's labels outlast a call that does not name the judge."""

import sys
from pathlib import Path

import pandas as pd

from hglib.errors import InputError
from hglib.labels.labeled_run import GENERATIONS_FILE, UNDECIDED, add_error_column

_JUDGE_SOURCES = ("judge", "judge model", UNDECIDED)
_CONTENT_COLUMNS = ("prompt", "options", "key", "accepted", "text", "mention_spans")
_LABEL_COLUMNS = ["mention_errors", "label_kind", "labelled_by"]


def read_judged_generations(directory: Path) -> pd.DataFrame | None:
    """Return the directory's analysed responses, if a judge labelled any of them."""
    path = directory / GENERATIONS_FILE
    try:
        sources = pd.read_parquet(path, columns=["labelled_by"])["labelled_by"]
    except OSError, ValueError:  # a new run, or one without labels
        return None
    if not sources.isin(_JUDGE_SOURCES).any():
        return None
    return pd.read_parquet(path).loc[lambda table: table["excluded"].isna()]


def keep_judged_labels(table: pd.DataFrame, earlier: pd.DataFrame) -> pd.DataFrame:
    """Return `table` with the judge's labels in `earlier`. Raise if a response needs the judge."""
    judged = earlier[earlier["labelled_by"].isin(_JUDGE_SOURCES)]
    setting = "judge" if (judged["labelled_by"] == "judge").any() else "judge_model"
    labels = dict(zip(_list_contents(judged), judged[_LABEL_COLUMNS].to_numpy(), strict=True))
    rows = table.reindex(columns=_LABEL_COLUMNS).to_numpy(object, copy=True)
    responses, missing_count = table[table["excluded"].isna()], 0
    for index, content in zip(responses.index, _list_contents(responses), strict=True):
        if content in labels:
            rows[index] = labels[content]
        else:
            missing_count += len(judged) == len(earlier) or rows[index][1] == "doubtful"
    if missing_count:
        raise InputError(
            f"this run was labelled with a `{setting}`, which has not seen {missing_count:,} of "
            f"these responses. Give `{setting}` again (its stored verdicts are reused), or pass "
            "--overwrite to label the run without it. The responses are kept"
        )
    print(
        f"Keeping the labels of the earlier `{setting}`; --overwrite labels the run without it.",
        file=sys.stderr,
    )
    errors, kinds, sources = rows.T
    errors = [[] if isinstance(flags, float) else [*map(bool, flags)] for flags in errors]
    columns = {"mention_errors": errors, "label_kind": list(kinds), "labelled_by": list(sources)}
    return add_error_column(table.assign(**columns))


def _list_contents(responses: pd.DataFrame) -> list[str]:
    return responses.filter(_CONTENT_COLUMNS).to_json(orient="records", lines=True).split("\n")[:-1]
