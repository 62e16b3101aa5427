"""A user's blocks as columns of a run, so that opening the run executes no user code."""

from collections.abc import Iterable

import pandas as pd

from hglib.errors import InputError
from hglib.fit.blocks import Block, Category, Dense, Text, check_blocks

PREFIX = "block/"  # a column is named block/KIND/NAME


def encode_blocks(blocks: dict[str, Block], index: pd.Index) -> pd.DataFrame:
    check_blocks(blocks, "what the task's `blocks` returns", y=range(len(index)))
    columns = {}
    for name, block in blocks.items():
        if name == "H" or (name == "B4" and not isinstance(block, Dense)):
            raise InputError(
                "among a task's blocks, B4 must be an hg.Dense, and the name H is reserved"
            )
        if isinstance(block, Dense) and block.learner is None:
            features = block.names or [str(index) for index in range(block.values.shape[1])]
            kind, cells = (
                "dense",
                pd.DataFrame(block.to_array(), columns=features).to_dict("records"),
            )
        elif isinstance(block, Text):
            kind, cells = "words" if block.whole_words else "text", list(block.values)
        elif isinstance(block, Category):
            kind, cells = "category", list(block.values)
        else:
            raise InputError(
                f"the task's block {name!r} must be an hg.Text, an hg.Category, or an hg.Dense "
                "without a learner"
            )
        columns[f"{PREFIX}{kind}/{name}"] = cells
    return pd.DataFrame(columns, index=index)


def select_block_columns(columns: Iterable[str]) -> list[str]:
    return [column for column in columns if column.startswith(PREFIX)]


def decode_blocks(records: pd.DataFrame) -> dict[str, Block]:
    blocks: dict[str, Block] = {}
    for column in select_block_columns(records.columns):
        _, kind, name = column.split("/", 2)
        if kind == "dense":
            blocks[name] = Dense(pd.DataFrame(list(records[column])))
        elif kind == "category":
            blocks[name] = Category(records[column])
        else:
            blocks[name] = Text(records[column], whole_words=kind == "words")
    return blocks
