"""Labels for the parts of long answers: from marked spans, the response's label, or a judge."""

from pathlib import Path

import pandas as pd

from hglib.data.spans import MarkedSpans
from hglib.labels.judges import Judge, judge_with_function
from hglib.tasks import units
from hglib.tasks.prompts import Prompts

UNLOCATED_ERROR = "error not located"  # any part may be wrong, so none can be labelled correct


def label_by_judge(
    table: pd.DataFrame, prompts: Prompts, judge: Judge, directory: Path
) -> pd.DataFrame:
    items = prompts.items.set_index("id", drop=False).to_dict("index")
    records = [
        items[row.id]
        | {"response": row.text, "cut": row.cut, "start": start, "end": end}
        | {"text": text, "answers": [text]}
        for row in table[table["excluded"].isna()].itertuples()
        for text, (start, end) in zip(row.answers, row.mention_spans, strict=True)
    ]
    verdicts = iter(judge_with_function(judge, records, {}, directory))
    part_counts = table["answers"].map(len).where(table["excluded"].isna(), 0)
    labels = [[next(verdicts) for _ in range(count)] for count in part_counts]
    return table.assign(mention_errors=labels, label_kind="sure", labelled_by="judge")


def label_by_marks(table: pd.DataFrame, supplied: pd.DataFrame, prompts: Prompts) -> pd.DataFrame:
    """A part is an error if any of its characters is marked. `supplied` is aligned with `table`."""
    labels = []
    for row, source in zip(table.itertuples(), supplied.to_dict("records"), strict=True):
        marks = source.get("error_marks", MarkedSpans([]))
        marked_spans = units.align_spans(marks.spans, source.get("given_text", ""), row.text)
        excluded, errors = row.excluded, []
        if pd.notna(excluded):
            pass
        elif prompts.arm.unit == "response":
            errors = [bool(source["error"])]
        elif source["error"] and not (marks.spans and marks.all_located):
            excluded = UNLOCATED_ERROR
        else:
            errors = units.flag_overlaps(row.mention_spans, marked_spans)
        labels.append((excluded, errors, marked_spans, marks.absent, marks.repeated))
    names = ["excluded", "mention_errors", "marked_spans", "absent_quotes", "repeated_quotes"]
    columns = pd.DataFrame(labels, columns=names)
    if "error_marks" not in supplied:
        columns = columns[["excluded", "mention_errors"]]
    return table.assign(**columns, label_kind="sure", labelled_by="supplied")
