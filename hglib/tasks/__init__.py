"""Tasks: the prompt, the parser, the labelling rule and the output-side blocks.

`base.Task` is the interface, and `registry` lists the tasks. This module holds the shared types.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import pandas as pd

from hglib.data.spans import Span

PARSER_VERSION = 3  # increment it when a built-in parser changes: shards store its output
KEY_FIELDS = ("key", "accepted", "known")
SECRET_FIELDS = (*KEY_FIELDS, "catalogs")  # only a labelling rule may read these
LABEL_FIELDS = ("error", "mention_errors", "label_kind", "labelled_by", "marked_spans")

Item = Mapping[str, Any]
Mentions = Sequence[tuple[str, Span]]


class Questions(NamedTuple):
    items: pd.DataFrame  # one row per prompt: `id`, and the fields that the template and task use
    shared: Item = frozendict()  # fields with one value for all items


def drop_secret_columns(records: pd.DataFrame) -> pd.DataFrame:
    """Return `records` without keys and labels, which no block may read."""
    return records.drop(columns=[*SECRET_FIELDS, *LABEL_FIELDS], errors="ignore")
