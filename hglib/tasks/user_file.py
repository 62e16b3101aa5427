"""A task that a user defines in a Python file."""

import runpy
from functools import cache
from pathlib import Path
from typing import Any

import pandas as pd

from hglib.errors import InputError
from hglib.tasks import Item, Mentions, custom_blocks, drop_secret_columns
from hglib.tasks.base import Task


class FileTask(Task):
    """The file defines `TEMPLATE`, `parse` and `is_error`.

    It may also define `WATCH` (`Task.watched_words`), `EVERY_RESPONSE`
    (`Task.samples_are_records`), and `blocks(records)`, whose blocks join or replace B1 to B5.
    """

    def __init__(self, path: str, code_digest: str) -> None:
        self._definitions = load_definitions(path, "TEMPLATE", "parse", "is_error")
        self._code_digest = code_digest
        self.name = Path(path).stem
        self.template = self._definitions["TEMPLATE"]
        self.watched_words = self._definitions.get("WATCH", ())
        self.samples_are_records = self._definitions.get("EVERY_RESPONSE", False)

    def get_code_digest(self) -> str:
        return self._code_digest

    def parse(self, text: str, item: Item, cut: bool) -> Mentions | str:
        return self._definitions["parse"](text, item, cut)

    def is_error(self, answer: str, item: Item) -> bool:
        return self._definitions["is_error"](answer, item)

    def build_custom_columns(self, records: pd.DataFrame) -> pd.DataFrame:
        if "blocks" not in self._definitions or records.empty:
            return super().build_custom_columns(records)
        blocks = self._definitions["blocks"](drop_secret_columns(records).reset_index(drop=True))
        return custom_blocks.encode_blocks(blocks, records.index)


@cache
def load_file_task(path: str, code_digest: str) -> FileTask:
    """`code_digest` is part of the cache key, so that an edited file is run again."""
    return FileTask(path, code_digest)


def load_definitions(path: str, *required_names: str) -> dict[str, Any]:
    """Run a Python file that the user named, and return its globals."""
    if not Path(path).is_file():
        raise InputError(f"no such file: {path}")
    definitions = runpy.run_path(path)
    if missing := [name for name in required_names if name not in definitions]:
        raise InputError(f"{path} does not define {', '.join(missing)}")
    return definitions
