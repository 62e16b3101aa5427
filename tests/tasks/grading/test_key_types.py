import pytest

from hglib.tasks.grading.key_types import classify_key


@pytest.mark.parametrize(
    ("key", "expected"),
    [
        ("True", "boolean"), ("No, it closed in 2018.", "boolean"), ("No Country", "name"),
        ("# 18", "number"), ("12 486,40", "number"), ("-40 degrees", "number"),
        ("31 King Street", "name"), ("B-52", "name"), ("3x + 1", "formula"),
        ("enero de 1964", "date"), ("14.12.1972", "date"), ("Theresa May", "name"),
        ("Lucy, Darcy and Cotton", "set"), ("Dayton, Ohio", "name"),
        ("Cannot be determined", "unanswerable"), ("The sun is white in space", "sentence"),
        ("Love Is All Around", "name"), ("mixed", "alternative"),
    ],
)  # fmt: skip
def test_classify_key(key, expected):
    assert classify_key(key, "Is it positive, negative or mixed?") == expected


def test_permutation_of_the_question_is_a_sequence():
    assert classify_key("ash elm oak", "oak ash elm") == "sequence"
