import re
import shutil

import pandas as pd
import pytest

from hglib.features.registry import SIGNALS
from hglib.tasks.registry import TASKS
from tests.study import toy_plugin
from tests.study.helpers import keep_choice_arm


@pytest.fixture
def toy_registries(monkeypatch, tmp_path):
    startup_directory = tmp_path / "ipython/profile_default/startup"
    startup_directory.mkdir(parents=True)
    shutil.copy(toy_plugin.__file__, startup_directory)
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path / "ipython"))
    monkeypatch.setitem(TASKS, "last_letter", toy_plugin.LastLetterTask())
    SIGNALS.append(toy_plugin.VowelCount())
    yield
    SIGNALS.pop()


def test_a_new_task_signal_and_label_name_reach_the_report(
    hglib, simulated, tmp_path, toy_registries
):
    header, arm = keep_choice_arm(simulated).read_text().split("[[arms]]")
    header = header.replace("[protocol]", "[protocol]\nlabel_name = 'refusal'")
    toy_arm = arm.replace("choice", "last_letter") + "limit = 100\ndetectors = ['vowel_count']\n"
    simulated.write_text(
        f"{header}[[arms]]{toy_arm}analyses = ['controls']\np_true = false\n"
        f"[[arms]]{arm}limit = 8\nanalyses = ['layers']\n"
    )
    output = hglib("run", simulated, "--dry-run")[1]
    assert re.search("task: last_letter; further signals: .*number of vowels", output)

    status, output = hglib("run", simulated, "--out", tmp_path / "out")
    assert status == 0, output
    tables = {path.stem: pd.read_csv(path) for path in tmp_path.glob("out/tables/*.csv")}
    assert "number of vowels" in set(tables["ladder"]["Baseline"])
    report = (tmp_path / "out/report.md").read_text(encoding="utf-8")
    assert re.search(r"on 100 records with \d+ refusals", report)
    assert "last\\_letter" in report
    assert "Refusal detection" in report and "Groups with a refusal" in report
    lines = [line for line in report.splitlines() if "too few groups" not in line]
    assert not [line for line in lines if re.search(r"\berrors\b", line)]

    # The second arm is too small: it keeps its rows, with the reason.
    for name in ("summary", "table_03_main", "layers_not_estimable"):
        assert tables[name]["Note"].iloc[-1].startswith("not estimable: too few groups")
