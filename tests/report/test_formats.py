import io

import mistune
import pandas as pd
from hypothesis import given
from hypothesis import strategies as st

from hglib.report import formats
from hglib.report.exhibits import Table
from tests.conftest import compile_latex

SPECIAL_TEXTS = [
    "<script>x</script>",
    r"\undefined{a} & 5% _#^~",
    "$x^$ **b** | [l](u)",
    "=1+1",
    "[1] é 答案\n\nline",
    "* <|im_end|>",
]


def test_text_is_escaped_in_every_format(tmp_path):
    table = Table(
        "odd", SPECIAL_TEXTS[0], pd.DataFrame(dict.fromkeys(SPECIAL_TEXTS, SPECIAL_TEXTS))
    )
    compile_latex([table.to_latex(" ".join(SPECIAL_TEXTS))], tmp_path)
    for page in (
        table._repr_html_(),
        mistune.html(formats.to_markdown(table.frame, table.caption)),
    ):
        assert page.count("<td") == 36
        assert not any(tag in page for tag in ("<script", "<strong", "<a "))
    saved = pd.read_csv(io.StringIO(formats.to_csv(table.frame)))
    assert (
        list(saved.columns)
        == list(saved.iloc[:, 0])
        == [*SPECIAL_TEXTS[:3], "'=1+1", *SPECIAL_TEXTS[4:]]
    )


@given(st.text())
def test_latex_holds_only_what_pdflatex_can_typeset(text):
    assert all(
        character <= "ÿ" and character.isprintable() for character in formats.escape_latex(text)
    )


def test_only_decimal_numbers_get_a_minus_sign():
    sentence = "gpt-3.5000 -v gains -0.0120 (-0.0200, +0.0010) on CWE-79."
    expected = "gpt-3.5000 -v gains −0.0120 (−0.0200, +0.0010) on CWE-79."
    assert formats.typeset_minus_signs(sentence) == expected


def test_text_is_escaped_in_the_report_of_a_table(hglib, small, tmp_path):
    table = pd.DataFrame({"y": small["y"], "h": small["added"].values[:, 0]})
    table[SPECIAL_TEXTS[0]], table[SPECIAL_TEXTS[2]] = (
        small["baseline"]["response"].values,
        small["y"],
    )
    table.to_csv(tmp_path / "$a^$<i>.csv", index=False)
    status, _ = hglib(
        "gain",
        tmp_path / "$a^$<i>.csv",
        "--label=y",
        "--added=h",
        "--text",
        SPECIAL_TEXTS[0],
        "--category",
        SPECIAL_TEXTS[2],
        "--out",
        tmp_path,
        "--set=repetitions=1",
        "--set=n_boot=200",
    )
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert (
        status == 0 and "&lt;script&gt;" in page and "<script" not in page and "$a^$<i>" not in page
    )


def test_a_value_of_exactly_zero_or_one_is_not_shown_as_a_count():
    rows = {"Gain": [-0.0, 0.0], "AUROC": [1.0, 1.0], "Dropped": [0, 1], "Records": [1200, None]}
    assert Table("round", "", rows).cells == [
        ["0.0000", "1.0000", "0", "1,200"],
        ["0.0000", "1.0000", "1", "–"],
    ]
