import shutil

import hglib as hg
from hglib.study.study_file import load_study_source
from tests.study.helpers import keep_choice_arm


def test_arms_of_one_model_and_task_are_named_by_dataset(hglib, simulated, tmp_path):
    header, arm = keep_choice_arm(simulated).read_text().split("[[arms]]")
    simulated.write_text(f"{header}[[arms]]{arm}[[arms]]{arm}")
    assert "give one a `dataset`" in hglib("freeze", simulated, "--out", tmp_path / "out")[1]
    simulated.write_text(f"{header}[[arms]]{arm}[[arms]]\ndataset = 'Quiz'\nlimit = 20{arm}")
    assert hglib("freeze", simulated, "--out", tmp_path / "out")[0] == 0
    quiz = hg.open_arm(tmp_path / "out", "alpha/Quiz")
    assert (quiz.label, quiz.run.task, len(quiz.labels)) == ("alpha, Quiz", "choice", 20)


def test_defaults_may_hold_keys_that_only_some_arms_use(hglib, simulated, tmp_path):
    hg.long_answers(4).to_json(tmp_path / "long.json", orient="records")
    long_arm = "[[arms]]\nmodel = 'simulated/a'\ntask = 'long'\nresponses = 'long.json'"
    text = keep_choice_arm(simulated, arm_settings=long_arm).read_text()
    simulated.write_text(text.replace("[defaults]", "[defaults]\nunit = 'sentence'"))
    assert [arm.unit for arm in load_study_source(simulated).config.arms] == [
        "response",
        "sentence",
    ]
    assert "Nothing is missing" in hglib("run", simulated, "--dry-run")[1]
    simulated.write_text(f"{text}samples = 3\n")
    assert "a/long: `samples` has no effect" in hglib("run", simulated, "--dry-run")[1]


def test_the_directory_holds_the_file_with_its_comments_and_notebooks(hglib, simulated, tmp_path):
    hglib("init", tmp_path)
    keep_choice_arm(simulated, "# A comment.\nnotebooks = 'notebooks'", arm_settings="limit = 5")
    assert hglib("freeze", simulated, "--out", tmp_path / "out")[0] == 0
    expected = load_study_source(simulated).config
    shutil.rmtree(tmp_path / "notebooks")
    moved = (tmp_path / "out").rename(tmp_path / "moved")
    assert "# A comment." in (moved / "study.toml").read_text()
    assert load_study_source(moved).config.arms == expected.arms
    assert "Nothing is missing" in hglib("run", moved, "--dry-run")[1]
