"""A JupyterLab widget to confirm or correct a run's labels."""

from html import escape
from string import ascii_uppercase
from typing import Literal

import pandas as pd
lazy import ipywidgets

from hglib import store
from hglib.errors import HglibError, InputError, format_unknown_name
from hglib.labels import overrides
from hglib.labels.audit import audit_labels, describe_review
from hglib.labels.labeled_run import LabeledRun

Order = Literal["doubtful", "random"]

_KIND_RANKS = {"doubtful": 0, "contradicts the key": 1, "refusal": 2, "sure": 3}
_ROW = (
    '<tr><th style="text-align: right; vertical-align: top; padding: 4px 12px">{}</th>'
    '<td style="text-align: left; padding: 4px"><div dir="auto" style="white-space: pre-wrap; '
    'overflow-wrap: anywhere; max-height: 20em; overflow-y: auto">{}</div></td></tr>'
)


def review_labels(run: LabeledRun, order: Order = "doubtful") -> ipywidgets.VBox:
    """Show one record at a time. A click on Correct or Error saves its label in the run.

    Args:
        run: A labelled run. The review resumes at its first record that has none.
        order: "doubtful" shows the doubtful labels first. "random" draws a sample, from which
            `audit_labels` estimates the share of wrong labels; it allows no skipping.

    >>> import hglib as hg
    >>> widget = review_labels(hg.open_example(), order="random")
    """
    if order not in ("doubtful", "random"):
        raise InputError(format_unknown_name("order", order, ("doubtful", "random")))
    return _Review(run, order).widget


class _Review:
    def __init__(self, run: LabeledRun, order: Order) -> None:
        self.run, self.is_sample = run, order == "random"
        kinds = audit_labels(run).kinds
        # A digest's order is random, and the same each time.
        contents = overrides.compute_content_digests(run.records).drop_duplicates()
        queue = contents.map(store.compute_digest).sort_values().index
        if not self.is_sample:
            queue = kinds[queue].map(_KIND_RANKS).sort_values(kind="stable").index
        reviews = run.reviews
        is_done = queue.isin(reviews.index[reviews["sampled"]] if self.is_sample else reviews.index)
        self.queue, self.position = [*queue[is_done], *queue[~is_done]], int(is_done.sum())
        self.kinds = kinds

        self.record_view, self.status = ipywidgets.HTML(), ipywidgets.HTML()
        self.back = ipywidgets.Button(description="Back")
        self.correct = ipywidgets.Button(description="Correct", button_style="success")
        self.error = ipywidgets.Button(description="Error", button_style="danger")
        self.skip = ipywidgets.Button(description="Skip")
        self.back.on_click(lambda _: self._move(-1))
        self.correct.on_click(lambda _: self._save_label(error=False))
        self.error.on_click(lambda _: self._save_label(error=True))
        self.skip.on_click(lambda _: self._move(1))
        # The buttons come first, so that they stay under the pointer whatever a record's length.
        buttons = [self.back, self.correct, self.error, *([] if self.is_sample else [self.skip])]
        self.widget = ipywidgets.VBox([ipywidgets.HBox(buttons), self.status, self.record_view])
        self._move(0)

    def _save_label(self, error: bool) -> None:
        record = self.run.records.iloc[self.queue[self.position]]
        try:
            self.run.override_label(
                record["id"],
                record["sample"],
                error,
                part=record.get("place"),
                sampled=self.is_sample,
            )
        except HglibError as failure:  # JupyterLab would show it only in its log console
            self.status.value = f"<b>Not saved: {escape(str(failure))}</b>"
        else:
            self._move(1)

    def _move(self, step: int) -> None:
        self.position += step
        is_finished = self.position == len(self.queue)
        self.back.disabled = self.position == 0
        self.correct.disabled = self.error.disabled = self.skip.disabled = is_finished
        progress = f"Record {self.position + 1:,} of {len(self.queue):,}: is the response correct?"
        summary = describe_review(self.run) or ""
        self.status.value = f"<b>{'No record is left.' if is_finished else progress}</b> {summary}"
        self.record_view.value = (
            "" if is_finished else self._format_record(self.queue[self.position])
        )

    def _format_record(self, index: int) -> str:
        record = self.run.records.iloc[index]
        kind = "reviewed" if index in self.run.reviews.index else self.kinds[index]
        options = zip(ascii_uppercase, _get_list(record, "options"), strict=False)
        fields = {
            "Id": f"{record['id']}, sample {record['sample']}",
            "Question": record["question"],
            "Options": "\n".join(f"{letter}) {text}" for letter, text in options),
            "Key": "\n".join(_get_list(record, "accepted") or _get_list(record, "key")),
        }
        rows = {name: escape(text) for name, text in fields.items() if text}
        rows["Response"] = _highlight_answers(record)
        rows["Label"] = f"<b>{'error' if record['error'] else 'correct'}</b> ({kind})"
        cells = "".join(_ROW.format(*row) for row in rows.items())
        return f'<table style="line-height: 1.4">{cells}</table>'


def _get_list(record: pd.Series, name: str) -> list[str]:
    value = record.get(name)
    if pd.api.types.is_list_like(value):
        return [str(item) for item in value]
    return [] if pd.isna(value) else [str(value)]


def _highlight_answers(record: pd.Series) -> str:
    text, pieces, offset = record.get("response", record["text"]), [], 0
    for start, end in sorted(map(tuple, record["mention_spans"])):
        start, end = max(start, offset), max(end, offset)
        pieces += [escape(text[offset:start]), f"<mark>{escape(text[start:end])}</mark>"]
        offset = end
    return "".join(pieces) + escape(text[offset:])
