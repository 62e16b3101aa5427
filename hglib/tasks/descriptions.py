"""The output-side blocks, described for a report."""

from hglib.tasks.registry import get_stored_task

BLOCK_TITLES = {
    "B1": "answer identity",
    "B2": "length and format",
    "B3": "output text",
    "B4": "scores and agreement",
    "B5": "prompt context",
}


def block_contents(task: str) -> dict[str, str]:
    """Return what each of the blocks B1 to B5 holds.

    Args:
        task: The name of a task, such as `run.task`.

    >>> block_contents("choice")["B1"]
    'the letter'
    """
    return dict(get_stored_task(task).block_contents)
