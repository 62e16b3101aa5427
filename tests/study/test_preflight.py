import pytest

from hglib import store
from tests.study.helpers import keep_choice_arm

CHOICE_ARM = 'task = "choice"'


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("samples =", "sampels =", "unknown key 'sampels'; did you mean 'samples'"),
        ("n_boot", "n_bot", "protocol: unknown key 'n_bot'"),
        ("'strata'", "'stratta'", "analyses"),
        ("0.4, 0.7", "0.4", "must include protocol.depth"),
        (CHOICE_ARM, 'task = "choise"', "did you mean 'choice'"),
        ("[protocol]", "[parameters.02_extraction]\nrespons = 1\n[protocol]", "mean 'response'"),
        ("[protocol]", "[parameters.02_extract]\n[protocol]", "unknown notebook"),
        ("[protocol]", "[protocol", "line 2"),
        ("simulated-questions", "absent", "no such file"),
        (f'"simulated/alpha"\n{CHOICE_ARM}', f'"./no/such/model"\n{CHOICE_ARM}', "no/such/model"),
        (CHOICE_ARM, f'{CHOICE_ARM}\nreader = "./no/such/reader"', "no/such/reader"),
        (CHOICE_ARM, 'task = "short"\njudge_model = "./no/such/judge"', "no/such/judge"),
        (CHOICE_ARM, f'{CHOICE_ARM}\njudge = "absent.py:is_error"', "absent.py"),
        (CHOICE_ARM, f'{CHOICE_ARM}\nsignals = "absent.csv"', "absent.csv"),
        (CHOICE_ARM, f'{CHOICE_ARM}\nmatch = "number"', "`match` has no effect"),
        ("[defaults]", '[defaults]\nharness_filter = "x"', "`harness_filter` has no effect on any"),
    ],
)
def test_errors_are_reported_before_any_extraction(hglib, simulated, tmp_path, old, new, cause):
    simulated.write_text(simulated.read_text().replace(old, new))
    status, output = hglib("run", simulated, "--out", tmp_path / "out")
    assert status == 1 and cause in output
    assert not (tmp_path / "out/runs").exists()
    output = hglib("run", simulated, "--out", tmp_path / "out", "--dry-run")[1]
    assert cause in output and "Nothing is missing" not in output


def test_one_signals_file_cannot_serve_two_models(hglib, simulated, tmp_path):
    text = simulated.read_text().replace("[defaults]", '[defaults]\nsignals = "scores.csv"')
    simulated.write_text(text.replace("alpha", "beta", 1))
    output = hglib("run", simulated, "--out", tmp_path / "out")[1]
    assert "of both simulated/alpha and simulated/beta" in output


@pytest.mark.parametrize("name", ["report.md", "study.json", "notebooks/15_report.ipynb"])
def test_a_study_replaces_no_file_of_the_user(hglib, simulated, tmp_path, name):
    store.write_atomically(tmp_path / name, '{"mine": 1}')
    status, output = hglib("run", keep_choice_arm(simulated), "--out", tmp_path)
    assert status == 1 and name in output
    assert (tmp_path / name).read_text() == '{"mine": 1}'
