"""Two analyses at once against one alone: from Python, as commands, and in two kernels.

python -m benchmarks.together DATA     where DATA holds recorded/choice-records.csv
"""

import subprocess
import sys
from functools import partial
from pathlib import Path

import nbformat
import numpy as np
import pandas as pd

from benchmarks.measure import at_sizes, timed
from tests.conftest import load_recorded

ANALYSIS = """
import pathlib, time
import hglib as hg
from tests.conftest import load_recorded
y, baseline, states = load_recorded(pathlib.Path({data!r}))
began = time.perf_counter()
hg.conditional_gain(y, baseline, states)
print(time.perf_counter() - began)
"""


def run_concurrently(count, arguments):
    """Return each process's output. `arguments` maps its index to its command line."""
    commands = ([sys.executable, *arguments(number)] for number in range(count))
    processes = [subprocess.Popen(command, stdout=subprocess.PIPE) for command in commands]
    outputs = [item.communicate()[0] for item in processes]
    assert not any(item.returncode for item in processes)
    return outputs


def time_scripts(count, directory, data):
    return max(
        map(float, run_concurrently(count, lambda _: ["-c", ANALYSIS.format(data=str(data))]))
    )


def time_kernels(count, directory, data):
    cell = nbformat.v4.new_code_cell(ANALYSIS.format(data=str(data)))
    nbformat.write(nbformat.v4.new_notebook(cells=[cell]), directory / "one.ipynb")
    run = ["-m", "papermill", "--kernel=python3", "--language=python", directory / "one.ipynb"]
    run_concurrently(count, lambda number: [*run, directory / f"{number}.ipynb"])
    notebooks = (nbformat.read(directory / f"{number}.ipynb", 4) for number in range(count))
    return max(float(item.cells[0].outputs[-1].text.split()[-1]) for item in notebooks)


def time_commands(count, directory, data):
    """Imports and the report are part of this time."""
    y, baseline, states = load_recorded(data)
    table = pd.DataFrame(baseline["B4"].values).add_prefix("s")
    table.assign(y=np.asarray(y), text=baseline["B5"].values).to_csv(directory / "table.csv")
    np.save(directory / "states.npy", states.values)
    gain = [
        "-m",
        "hglib",
        "gain",
        directory / "table.csv",
        "--label=y",
        "--text=text",
        "--dense=s*",
    ]
    gain.append(f"--added={directory / 'states.npy'}")
    return timed(
        run_concurrently, count, lambda number: [*gain, f"--out={directory / str(number)}"]
    )[0]


if __name__ == "__main__":
    for measure in (time_scripts, time_commands, time_kernels):
        alone, two = at_sizes(partial(measure, data=Path(sys.argv[1])), 1, 2)
        print(f"{measure.__name__}: {alone:.1f} s alone; two at once {two / alone:.2f} times that")
