import pytest
from hypothesis import given
from hypothesis import strategies as st

from hglib.tasks import short
from tests.tasks.grading.test_stated import FRAGMENTS, SUM


def parse(text, cut, match="auto"):
    return short.parse(text, {"question": SUM, "prompt": SUM, "match": match}, cut)


@pytest.mark.parametrize(
    ("text", "match", "reason"),
    [
        ("New Yo", "auto", "answer cut off"),
        ("3 + 4 = 7. So she", "auto", "answer cut off"),
        ("The answer is 12.", "auto", "answer cut off"),
        ("Many.", "number", "no number"),
    ],
)
def test_incomplete_answers_are_excluded(text, match, reason):
    assert parse(text, cut=True, match=match) == reason


def test_truncation_after_the_answer_keeps_it():
    assert parse("Paris. It lies on the", cut=True) == [("paris", (0, 5))]


@given(st.lists(st.sampled_from(FRAGMENTS)).map("".join), st.booleans())
def test_any_text_gets_a_reason_or_a_span_within_it(text, cut):
    parsed = parse(text, cut)
    if not isinstance(parsed, str):
        [(answer, (start, end))] = parsed
        assert answer and 0 <= start < end <= len(text)
