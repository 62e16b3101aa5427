"""A thread pool that divides PyTorch's cores among independent tasks.

PyTorch would split each small product between threads that spin-wait for each other, which is
many times slower when another process competes for the cores. Independent tasks never wait.
"""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import torch

from hglib.progress import track_progress


@contextmanager
def torch_threads(count: int) -> Iterator[None]:
    """Set PyTorch's thread count for the calling thread and the threads that it starts."""
    previous_count = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(previous_count)


def map_on_threads[Item, Output](
    function: Callable[[Item], Output],
    items: Iterable[Item],
    item_count: int,
    label: str,
    max_workers: int = 0,
) -> list[Output]:
    """Apply `function` to `items`, keeping their order. `max_workers=0` means one per core."""
    core_count = torch.get_num_threads()
    worker_count = min(core_count, item_count, max_workers or core_count)
    if worker_count <= 1:
        return list(track_progress(map(function, items), label, item_count))
    with torch_threads(core_count // worker_count):
        pool = ThreadPoolExecutor(worker_count)
        try:
            outputs = pool.map(function, items, buffersize=2 * worker_count)  # bounds the memory
            return list(track_progress(outputs, label, item_count))
        finally:
            pool.shutdown(cancel_futures=True)
