import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.tasks.grading import PROBABLY_RIGHT, PROBABLY_WRONG, RIGHT, WRONG, grade_text

SALES = "What were the sales, in millions?"


@pytest.mark.parametrize(
    ("question", "key", "text", "expected"),
    [
        (SALES, "2340", "Sales were €2,340 million.", RIGHT),
        (SALES, "2340", "Sales were 2.34 billion.", RIGHT),
        (SALES, "2340", "2,340.4", RIGHT),
        (SALES, "2340", "Sales were 2,340 billion.", PROBABLY_WRONG),
        ("Sales?", "2000000", "$2M", RIGHT),
        ("Growth?", "-3.7%", "It fell by 3.7%", PROBABLY_WRONG),
        ("Margin?", "0.166", "16.599%", RIGHT),
        ("Margin?", "0.166", "14.2%", WRONG),
        ("Margin?", "0.1", "0.14", PROBABLY_RIGHT),
        ("How many?", "18", "17.6", PROBABLY_WRONG),
        ("How many?", "18", "18 or 19", PROBABLY_RIGHT),
        ("How many?", "2", "There are 5 boats.\n\n1. I looked.\n2. I counted.", WRONG),
        ("How many?", "105", "One hundred and five.", RIGHT),
        ("Wie viele?", "21", "Einundzwanzig.", PROBABLY_RIGHT),
        ("Kolik?", "12 486,40", "12486.4", RIGHT),
        ("Wie viel?", "1234.5", "1.234,50", RIGHT),
        ("How long?", "6 feet", "6 inches", PROBABLY_RIGHT),
        ("Charge?", "3.2e-19", "\\boxed{9.6 \\times 10^{-19} \\text{ C}}", WRONG),
    ],
)
def test_precision_scale_and_locale(question, key, text, expected):
    assert grade_text(text, key, question) == expected


@given(st.integers(1, 10**7), st.sampled_from(["{}", "{:,}", "It is {}.", "\\boxed{{{}.0}}"]))
def test_integer_matches_only_itself(number, template):
    for key in (number, -number, number + 1):
        assert grade_text(template.format(number), str(key)) == (key == number, "sure")


@given(st.decimals(1, 1000, places=5), st.integers(1, 3))
def test_value_matches_its_rounded_key(value, places):
    key = f"{value + type(value)('1e-9'):.{places}f}"  # the offset rounds ties up
    assert grade_text(str(value), key) == RIGHT
