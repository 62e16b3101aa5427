import pytest
from hypothesis import given
from hypothesis import strategies as st

from hglib.tasks.grading.stated import find_stated_answer

SUM = "Ana has 8 pears and buys 9. How many has she?"
FRAGMENTS = [
    *'a5 .\n:*$=-(){}#"é',
    "Answer:",
    "answer is",
    "\\boxed{",
    "####",
    "<answer>",
    "</answer>",
    '"answer": ',
]


@pytest.mark.parametrize(
    ("question", "text", "expected"),
    [
        ("Capital of France?", "The capital of France is Paris.", "Paris"),
        ("Capital of France?", "Sure! Here it is:\n\nParis.\nIt is large.", "Paris"),
        ("Which bridge?", "It is called the Golden Gate Bridge.", "Golden Gate Bridge"),
        ("Who?", "Dr. J. R. Smith. He was a surgeon.", "Dr. J. R. Smith"),
        ("Is ice cold? Say yes or no.", "Yes, ice is very cold.", "Yes"),
        ("Who?", "The answer is **Zoë**.\n\nI hope this answer is helpful!", "Zoë"),
        ("Who?", "Answer: Ana\nLet me know if the answer is unclear.", "Ana"),
        ("Who?", "Let me see.\nQuestion: Who?\nAnswer: Ana", "Ana"),
        (SUM, "3 * 400 = 1200\nA: $1,200.00", "$1,200.00"),
        (SUM, "A: She has 8 pears. With 9 more, 8 + 9 = 17.", "17"),
        (SUM, "The answer is 17 pears for 3 people, because 17 - 9 = 8.", "17"),
        (SUM, "### Final Answer\n$$\n17\n$$", "17"),
        (SUM, "The answer is 17. The answer is based on a sum.", "17"),
        (SUM, "She has seventeen after buying 9.", "seventeen"),
        (SUM, "Answer: 8 + 9 = 17", "17"),
        (SUM, "17\n\nShe had 8, and 8 + 9 is more than 10.", "17"),
        (SUM, "She has 17 after buying 9.\nCheck: 17 - 9 = 8.", "17"),
        (SUM, "8 + 9 = 17. Let me know if you have 1 more question!", "17"),
        (SUM, "The answer is 17, since \\boxed{s = a + b}.", "17"),
        (SUM, "\\boxed{16}. No: \\boxed{\\frac{34}{2}} pears, not 5", "\\frac{34}{2}"),
        ("Differentiate x^2 + x.", "The derivative is 2x + 1.", "2x + 1"),
        ("Who?", '{"why": "not Ben", "answer": "Ana"}', "Ana"),
        ("Who?", "Ben is named. So the answer to the question is: Ana.", "Ana"),
        (SUM, '```json\n{"final_answer": 17, "confidence": 0.9}\n```', "17"),
        (SUM, "8 + 9 = 17 pears.\nConfidence: 90%", "17"),
        (SUM, "\\[\n\\text{Answer: } 17\n\\]", "17"),
        ("Which line?", "y = 3x + 4.\n\nAnswer: 3x - y + 4 = 0", "3x - y + 4 = 0"),
        ("Wann?", "8. Mai 1907. Es regnete.", "8. Mai 1907"),
    ],
)
def test_find_stated_answer(question, text, expected):
    assert text[slice(*find_stated_answer(text, question).answer)] == expected


@given(st.lists(st.sampled_from(FRAGMENTS)).map("".join))
def test_spans_are_nested(text):
    if stated := find_stated_answer(text, SUM):
        answer, statement, scope = stated
        assert 0 <= scope[0] <= statement[0] <= answer[0] <= answer[1] <= statement[1] <= scope[1]
        assert scope[1] <= len(text)
