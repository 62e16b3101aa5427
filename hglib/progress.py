"""One progress bar for all long work. It appears after a delay."""

import sys
from collections.abc import Iterable

from tqdm import tqdm


def track_progress[T](steps: Iterable[T], label: str, total: int | None = None) -> Iterable[T]:
    in_notebook = "ipykernel" in sys.modules
    stream = sys.stdout if in_notebook else sys.stderr  # a notebook shows stderr in red
    # Nested bars share one line, the only one that a notebook can redraw.
    options = {"leave": False, "position": 0, "delay": 1.5, "mininterval": 1}
    return tqdm(
        steps, label, total, file=stream, disable=not (in_notebook or stream.isatty()), **options
    )
