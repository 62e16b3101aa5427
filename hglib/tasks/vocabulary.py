"""The records of the paper's E3, in which blocks of the identifier vocabulary are the folds."""

from collections import Counter

import numpy as np
import pandas as pd

from hglib import store


def in_vocabulary_blocks(records: pd.DataFrame, blocks: int) -> pd.DataFrame:
    """Give each recall record its prompt's vocabulary `block`, and keep only the mentions in it.

    Identifiers are hashed into blocks, and a prompt goes to that of its most frequent one. Labels
    are those of the mentions kept; a record with none is left out.

    Args:
        records: A recall run's.
        blocks: How many there are.

    >>> from tempfile import TemporaryDirectory
    >>> import hglib as hg
    >>> with TemporaryDirectory() as out:
    ...     run = hg.collect(out, model="simulated/a", task="recall", questions="cwe-4.14", limit=9)
    >>> in_vocabulary_blocks(run.records, 5)["block"].between(0, 4).all().item()
    True
    """

    def get_block_index(identifier: str) -> int:
        return int(store.compute_digest(identifier), 16) % blocks

    def get_most_common(answers: pd.Series) -> str:
        return Counter(sorted(answers.explode())).most_common(1)[0][0]

    prompt_blocks = records["group"].map(
        records.groupby("group")["answers"].agg(get_most_common).map(get_block_index)
    )
    masks = [
        np.array([get_block_index(answer) == block for answer in mentions])
        for mentions, block in zip(records["answers"], prompt_blocks, strict=True)
    ]
    filtered_columns = {
        name: [mentions[mask] for mentions, mask in zip(records[name], masks, strict=True)]
        for name in ("answers", "mention_errors", "mention_rows", "mention_positions")
    }
    records = records.assign(block=prompt_blocks, **filtered_columns)
    records["error"] = records["mention_errors"].map(any)
    return records[records["answers"].map(len) > 0]
