from concurrent.futures import ThreadPoolExecutor

import pytest

from hglib.tasks.grading import formulas
from hglib.tasks.grading.evidence import Evidence
from tests.tasks.grading import PROBABLY_RIGHT, RIGHT, WRONG, grade_text


@pytest.mark.parametrize(
    ("key", "answer", "expected"),
    [
        ("2", "2t", WRONG), ("2t", "2", WRONG), ("2t", "t + t", RIGHT),
        ("5", r"5 \text{ cm}", RIGHT), ("90", r"90^\circ", RIGHT), ("5", "x = 5", RIGHT),
        ("52_8", "52_9", WRONG), ("52_8", "52_{8}", RIGHT), ("52_8", "52", PROBABLY_RIGHT),
        (r"\frac{1}{10^{9}}", "2e-9", WRONG), (r"10^{-19} x", r"2 \cdot 10^{-19} x", WRONG),
        ("(0.0000001, 2)", "(0.0000002, 2)", WRONG), ("(0.1, 2)", r"(\frac{1}{10}, 2)", RIGHT),
        ("0.5", "½", RIGHT), ("2.5", "2 1/2", RIGHT), ("2.5", "2½", RIGHT),
        (r"\sqrt{2}", "√2", RIGHT), ("1.414", r"\sqrt{2}", RIGHT), ("3,5", "5, 3", RIGHT),
        ("3x - y + 4 = 0", "y = 3x + 4", RIGHT), (r"\text{Evelyn}", "Evelyn", RIGHT),
    ],
)  # fmt: skip
def test_boxed_formula(key, answer, expected):
    assert grade_text(rf"\boxed{{{answer}}}", key) == expected


def test_comparison_outside_the_main_thread():
    with ThreadPoolExecutor(1) as pool:
        evidence = pool.submit(formulas.compare_formulas, r"\frac{7}{8}", "0.875").result()
    assert evidence == Evidence.MATCH


def test_timeout_gives_no_evidence_and_the_worker_restarts(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(formulas, "TIMEOUT_SECONDS", 0)
        assert formulas.compare_formulas("(x + 1)^9", "(x + 2)^9") == Evidence.NONE
    assert formulas.compare_formulas("x + x", "2x") == Evidence.MATCH
