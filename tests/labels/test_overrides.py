"""Overrides, the review widget, and the label error rate."""

import shutil
from pathlib import Path

import pandas as pd
import pytest
from scipy.stats import beta

import hglib as hg
from tests.labels.test_judges import RESPONSES, collect


def click(widget, description):
    [button] = [b for b in widget.children[0].children if b.description == description]
    button.click()


def test_an_override_survives_growth_new_ids_and_relabelling(tmp_path):
    run = collect(tmp_path, RESPONSES[:3])
    digest = run.digest
    run.override_label(run.records["id"][2], error=False)
    for opened in (run, hg.open_run(tmp_path)):
        assert not opened.labels[2] and opened.digest == run.digest != digest
        assert opened.generations["error"][2] == 0 and opened.records["labelled_by"][2] == "review"
        assert list(opened.generations["mention_errors"][2]) == [False]
    run = collect(tmp_path, RESPONSES[::-1], judge=lambda record: True, overwrite=True)
    assert list(run.labels) == [True, False, True, True]
    audit = hg.audit_labels(run)
    assert (audit.reviewed_count, audit.corrected_count, audit.label_error_rate) == (1, 1, None)
    assert "reviewed by hand: 1; corrected: 1" in str(audit)


def test_an_override_can_be_withdrawn_and_does_not_follow_an_id(tmp_path):
    run = collect(tmp_path)
    digest = run.digest
    run.override_label(0, error=True)
    assert not collect(tmp_path, RESPONSES.replace("Abraham Lincoln", "Abe")).labels[0]
    run.override_label(0, error=None)
    assert run.digest == digest and not run.labels[0]


def test_editing_records_changes_no_label(tmp_path):
    run = collect(tmp_path)
    records = run.records
    records.loc[0, "error"] = 1
    assert not run.labels[0] and run.records["error"][0] == 0


def test_each_part_of_a_long_answer_has_its_own_override(tmp_path):
    answers = pd.DataFrame({"prompt": ["Lima?"], "response": "In Peru. It is tiny. It is tiny."})
    run = collect(tmp_path, answers.assign(error_spans=[[]]), "long", unit="sentence")
    with pytest.raises(hg.InputError, match="`part` must be from 0 to 2"):
        run.override_label(0, error=True)
    run.override_label(0, error=True, part=2)
    run = hg.open_run(tmp_path)
    assert list(run.labels) == list(run.generations["mention_errors"][0]) == [False, False, True]
    assert run.generations["error"][0] == 1 == hg.audit_labels(run).corrected_count


def test_a_run_of_format_1_takes_an_override(tmp_path):
    stored = Path(__file__).parents[1] / "stored/format-1/runs/alpha/choice"
    run = hg.open_run(shutil.copytree(stored, tmp_path / "run"))
    labels = run.labels
    run.override_label(run.records["id"][0], error=not labels[0])
    assert list(run.labels != labels).count(True) == hg.audit_labels(run).corrected_count == 1
    assert run.generations["error"].sum() == run.labels.sum()


def test_invalid_overrides_are_refused(tmp_path):
    run = collect(tmp_path / "labelled")
    with pytest.raises(hg.InputError, match="no record has id 'x'"):
        run.override_label("x")
    with pytest.raises(hg.InputError, match="not 'no'"):
        run.override_label(0, error="no")
    with pytest.raises(hg.InputError, match="has no labels"):
        collect(tmp_path / "unlabelled", RESPONSES.drop(columns="answer")).override_label(0)


def test_the_widget_shows_doubtful_labels_first_and_text_as_text(tmp_path):
    run = collect(tmp_path, RESPONSES[:3].replace("Who else?", "Who <b>else</b>?"))
    widget = hg.review_labels(run)
    view = widget.children[2]
    assert "(doubtful)" in view.value and "Who &lt;b&gt;else" in view.value
    click(widget, "Error")
    assert hg.open_run(tmp_path).labels[1] and "else" not in view.value
    assert hg.review_labels(hg.open_run(tmp_path)).children[2].value == view.value
    click(widget, "Back")
    click(widget, "Correct")
    assert not hg.open_run(tmp_path).labels[1]


def test_only_the_random_sample_estimates_the_label_error_rate(tmp_path):
    rows = pd.DataFrame({"prompt": [f"Q{i}" for i in range(30)], "response": "a", "error": False})
    run = collect(tmp_path, rows)
    click(hg.review_labels(run), "Error")
    assert hg.audit_labels(run).label_error_rate is None
    widget = hg.review_labels(run, order="random")
    for description in ["Error"] * 2 + ["Correct"] * 8:
        click(widget, description)
    expected = (0.2, beta.ppf(0.025, 2, 9), beta.ppf(0.975, 3, 8), 10)
    assert hg.audit_labels(hg.open_run(tmp_path)).label_error_rate == pytest.approx(expected)
