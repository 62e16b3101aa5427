"""An append-only JSON Lines file, for results that must survive a kill one by one."""

import json
import threading
from contextlib import suppress
from pathlib import Path
from typing import Any

from hglib.errors import HglibError, InputError

_LINE_START = b'{"digest":'


class Journal:
    """Entries by digest. The last line with a digest holds its value."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.entries: dict[str, Any] = {}
        self._lock = threading.Lock()
        if path.exists():
            with path.open("rb") as file:
                if not _LINE_START.startswith(file.readline(len(_LINE_START)).strip()):
                    raise InputError(f"{path} was not written by hglib; move it away")
                file.seek(0)
                for line in file:
                    with suppress(ValueError, KeyError, TypeError):  # a kill truncated it
                        entry = json.loads(line)
                        self.entries[entry["digest"]] = entry["value"]

    def append(self, digest: str, value: Any) -> None:
        # The newline comes first, so that a truncated line cannot corrupt the next one.
        line = "\n" + json.dumps({"digest": digest, "value": value}, separators=(",", ":"))
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with self._lock, self.path.open("ab") as file:
                file.write((line if file.tell() else line.lstrip()).encode())
        except OSError as error:
            raise HglibError(f"cannot write {self.path}: {error.strerror}") from error
        self.entries[digest] = value
