import os
import shutil
import subprocess
from pathlib import Path

import hypothesis
import numpy as np
import pandas as pd
import pytest

import hglib as hg
from tests.tiny_models import tiny  # noqa: F401  (a fixture)

hypothesis.settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=40, database=None
)
hypothesis.settings.load_profile("seeded")

OPTIONS = ["No, not 2", "A much longer option", "Yes"]


@pytest.fixture(scope="session")
def data():
    if "HGLIB_TEST_DATA" not in os.environ:
        pytest.skip("HGLIB_TEST_DATA does not name the folder of public data")
    return Path(os.environ["HGLIB_TEST_DATA"])


@pytest.fixture(scope="session")
def any_text_task(tmp_path_factory):
    """A task whose answers are a response's words, so that random models have records."""
    path = tmp_path_factory.mktemp("task") / "words.py"
    path.write_text(
        "import re\n"
        "TEMPLATE = '{question}'\n"
        "EVERY_RESPONSE = True\n"
        "def parse(text, item, cut):\n"
        "    return [(m[0], m.span()) for m in re.finditer(r'[!-~]+', text)] or 'no word'\n"
        "def is_error(answer, item):\n"
        "    return len(answer) % 2 == 0\n"
    )
    return str(path)


@pytest.fixture
def choice_run(tiny, tmp_path):  # noqa: F811
    """Replays five multiple-choice responses through a tiny model, with further settings."""
    responses = ["So the answer is A.", "A", "B", "Hmm", "C"]
    table = pd.DataFrame(
        {"question": list("QQQQR"), "options": [OPTIONS] * 5, "key": "B", "response": responses}
    )
    return lambda **settings: hg.collect(
        tmp_path, model=tiny(), task="choice", responses=table, dtype="float32", **settings
    )


def load_recorded(directory):
    """The recorded multiple-choice run: labels, the five blocks, and the states."""
    table = pd.read_csv(directory / "recorded/choice-records.csv", keep_default_na=False)
    baseline = {
        "B1": hg.Category(table["letter"]),
        "B2": hg.Dense(table.loc[:, "characters":"length_rank"]),
        "B3": hg.Text(table["option"]),
        "B4": hg.Dense(table.loc[:, "margin":"share"]),
        "B5": hg.Text(table["prompt"]),
    }
    states = hg.Dense(np.load(directory / "recorded/choice-states.npy"))
    return table["error"].to_numpy(bool), baseline, states


@pytest.fixture(scope="session")
def recorded(data):
    return load_recorded(data)


@pytest.fixture(scope="session")
def small():
    """Simulated arguments of conditional_gain: 300 records, with a signal in the states."""
    from tests.simulated_studies import study

    return study("signal", 0, 0.3, groups=100, hidden_weight=2)


@pytest.fixture
def simulated(tmp_path):
    """The file of a small simulated study: one model on both tasks, with every analysis on."""
    from hglib.runs.simulate import write_study

    return write_study(tmp_path, prompts=100)


@pytest.fixture
def hglib(monkeypatch, capsys):
    """Runs the command in this process; returns its exit status and all that it printed."""
    from hglib.cli import main

    def run(*arguments):
        monkeypatch.setattr("sys.argv", ["hglib", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            main()
        code, printed = stop.value.code, "".join(capsys.readouterr())
        return (1, printed + code) if isinstance(code, str) else (code, printed)

    return run


def compile_latex(tables, directory):
    """Fails unless pdflatex accepts these tables."""
    if not shutil.which("pdflatex"):
        pytest.skip("pdflatex is not installed")
    start = r"\documentclass{article}\usepackage{booktabs,graphicx}\begin{document}"
    (directory / "all.tex").write_text(
        start + "\\clearpage\n".join(tables) + r"\end{document}", "utf-8"
    )
    process = subprocess.run(
        ["pdflatex", "-halt-on-error", "all.tex"], cwd=directory, capture_output=True, input=b""
    )
    assert process.returncode == 0, process.stdout[-1500:]


def pytest_collection_modifyitems(items):
    """The longest file goes first, so that the other worker has the rest to do meanwhile."""
    items.sort(key=lambda item: item.path.name != "test_study.py")
