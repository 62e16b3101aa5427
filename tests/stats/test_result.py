"""Serialising, tabulating and reporting a result."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import hglib as hg
from hglib.report.comparisons import adjust_holm
from tests.conftest import compile_latex


def test_a_result_can_be_published(result, tmp_path):
    assert hg.Result.from_dict(result.to_dict()).to_dict() == result.to_dict()
    assert result.to_frame()["Strict low"].item() == result.strict_gain.low
    assert f"{result.gain.estimate:+.4f}" in result.methods()
    assert "300 records in 100 groups" in result.methods()
    marks = [line.get_xdata()[0] for line in result.plot().axes[1].lines]
    assert marks == [0, result.gain.estimate, result.strict_gain.estimate]
    assert "the states add" in result.report(tmp_path / "report").read_text(encoding="utf-8")
    compile_latex([result.to_latex(), result.to_latex("bounds", "50% of $")], tmp_path)


def test_a_report_never_replaces_what_it_did_not_write(result, tmp_path):
    (tmp_path / "tables").mkdir()
    (tmp_path / "tables/summary.csv").write_text("mine")
    with pytest.raises(hg.InputError, match=r"summary\.csv was not written by hglib"):
        result.report(tmp_path)
    assert [path.read_text() for path in tmp_path.rglob("*.*")] == ["mine"]
    page = result.report(tmp_path / "new")
    (tmp_path / "new/.report.json").write_text("{")
    assert result.report(tmp_path / "new") == page


def test_holms_correction_of_a_known_case(result):
    # As R's p.adjust(c(0.01, 0.04, 0.03, 0.005), "holm") gives by its definition.
    assert adjust_holm([0.01, 0.04, 0.03, 0.005]) == pytest.approx([0.03, 0.06, 0.06, 0.02])
    table = hg.summarise({"a": result, "b": result, "c": hg.NotEstimable("few")})
    assert table["Holm p"][0] == pytest.approx(2 * result.strict_gain.p)
    assert table["Note"][2] == "not estimable: few"


@given(st.lists(st.floats(0, 1), min_size=1, max_size=8))
def test_holm_rejects_what_the_step_down_procedure_does(p_values):
    rejected = []
    for rank, p in enumerate(sorted(p_values)):
        if p * (len(p_values) - rank) > 0.2:
            break
        rejected.append(p)
    assert sorted(np.array(p_values)[adjust_holm(p_values) <= 0.2]) == rejected
