"""Timing, and peak memory in a process of its own."""

import multiprocessing
import re
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path


def timed(work, *arguments, **options):
    began = time.perf_counter()
    value = work(*arguments, **options)
    return time.perf_counter() - began, value


def command(*arguments):
    """Seconds for a new Python with these arguments."""
    return timed(subprocess.run, [sys.executable, *arguments], check=True, capture_output=True)[0]


def at_sizes(work, *sizes):
    """What `work(size, folder)` gives for each size, in an empty folder each time."""
    results = []
    for size in sizes:
        with tempfile.TemporaryDirectory() as folder:
            results.append(work(size, Path(folder)))
    return results


def _with_peak(work, *arguments):
    value = work(*arguments)
    # Linux only. Unlike getrusage, this does not inherit the parent's peak.
    peak = re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]
    return int(peak) * 1024 / 1e9, value


def isolated(work, *arguments):
    """Peak memory in GB, and the value of `work`, from a fresh process."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_with_peak, work, *arguments).result()
