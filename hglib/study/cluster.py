"""Submitting tasks to a Dask cluster whose workers share the study's directory."""

import operator
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from hglib.errors import HglibError
from hglib.executor.runner import Runner, run_locally


@contextmanager
def open_runner(scheduler: str | None) -> Iterator[Runner]:
    """Yield a runner for the cluster at the address `scheduler`, or a local one for None.

    Tasks write their own files and are idempotent, so Dask can retry those of a lost worker.
    """
    if scheduler is None:
        yield run_locally
        return
    try:
        from distributed import Client, as_completed
    except ImportError:
        raise HglibError('--scheduler needs Dask: install hglib with its "dask" extra') from None
    try:
        client = Client(scheduler, timeout=20, set_as_default=False)
    except (OSError, ValueError) as error:
        raise HglibError(f"cannot reach the scheduler at {scheduler}: {error}") from None

    def run_tasks(tasks: Sequence[Callable[[], Any]]) -> Iterator[Any]:
        futures = client.map(operator.call, tasks, pure=False, key="hglib")
        return (future.result() for future in as_completed(futures, loop=client.loop))

    with client:
        yield run_tasks
