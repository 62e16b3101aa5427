"""The built-in tasks by name, and a user's task from a file."""

from pathlib import Path

from hglib import store
from hglib.errors import InputError, format_unknown_name
from hglib.tasks import Item, Mentions
from hglib.tasks.base import Task
from hglib.tasks.choice import ChoiceTask
from hglib.tasks.long import LongTask
from hglib.tasks.recall import RecallTask
from hglib.tasks.short import ShortTask
from hglib.tasks.user_file import load_file_task

TASKS: dict[str, Task] = {
    task.name: task for task in (RecallTask(), ChoiceTask(), ShortTask(), LongTask())
}


def load_task(name: str) -> Task:
    """Return a built-in task, or run a user's `.py` file and return its task.

    Args:
        name: "recall", "choice", "short", "long", or the path of a file.

    >>> load_task("choice").parse("Answer: B", {"prompt": "", "options": ["x", "y"]}, cut=False)
    [('B', (8, 9))]
    """
    if name in TASKS:
        return TASKS[name]
    if not name.endswith(".py"):
        raise InputError(format_unknown_name("task", name, TASKS))
    if Path(name).stem in TASKS:
        raise InputError(f"{name} has the name of a built-in task; rename the file")
    if not Path(name).is_file():
        raise InputError(f"no such file: {name}")
    return load_file_task(name, store.compute_file_digest(Path(name)))


def get_stored_task(name: str) -> Task:
    """Return the task that reads a stored run. It never runs a user's file."""
    if name in TASKS:
        return TASKS[name]
    task = Task()
    task.name = name
    return task


def parse_response(task_name: str, text: str, item: Item, cut: bool) -> Mentions | str:
    """Call `Task.find_mentions` by the task's name, which can be sent to another process."""
    return load_task(task_name).find_mentions(text, item, cut)
