import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hglib.data.keys import parse_accepted_answers
from hglib.tasks.grading import grade
from tests.tasks.grading import PROBABLY_RIGHT, PROBABLY_WRONG, RIGHT, WRONG, grade_text


@pytest.mark.parametrize(
    ("text", "key", "right"),
    [
        ("U.S.A.", "USA", True), ("Zoë", "Zoe", True), ("C", "C++", False),
        ("Parisian", "Paris", False), ("Australia", "Austria", False), ("Nigeria", "Niger", False),
        ("Porto, not Lisbon.", "Lisbon", False), ("Answer: Lyon. Paris is larger.", "Paris", False),
        ("Wilhelm Röntgen", "Wilhelm Conrad Röntgen", True), ("Lincoln", "Abraham Lincoln", True),
        ("George Bush", "George Washington", False), ("South Korea", "North Korea", False),
        ("On Dec. 14th, 1972.", "14 December 1972", True), ("May 2016", "April 2016", False),
        ("There are twenty-one.", "21", True), ("303 AD", "303", True), ("3.5", "35", False),
        ("1940-1946", "1939-1945", False), ("Vitamin D", "Vitamin C", False),
        ("World War I", "World War II", False), ("Henry VII", "Henry VIII", False),
        ("서울입니다.", "서울", True), ("Это Москва.", "москва", True),
        ("1/2", "0.5", True), ("0.00001", "1e-05", True), ("6.02e23", "6.02 x 10^23", True),
        ("25%", "25", True), ("\\boxed{(2,5)}", "[2,5]", False), ("-3", "3", False),
        ("It costs $1,200.", "1200", True), ("−40 °C", "-40", True),
        ("pi/2", "\\frac{\\pi}{2}", True),
        ("1.5 million", "1500000", True), ("The point is (5, 2).", "(2, 5)", False),
        ("carbon monoxide", "carbon dioxide", False), ("It is a B.", "A", False),
        ("It isn't Paris.", "Paris", False), ("It is not true.", "yes", False),
        ("I have no idea.", "no", False),
        ("No, that is not true.", "True", False), ("True", "yes", True),
    ],
)  # fmt: skip
def test_default_match(text, key, right):
    assert grade_text(text, key).right == right


@pytest.mark.parametrize(
    ("match", "text", "key", "right"),
    [
        ("text", " The Beatles.\nThey were", "beatles", True),
        ("text", "It was Paris, France", "Paris", False),
        ("contains", "Well.\nIt was Paris, France", "Paris", True),
        ("text", "x - 1", "x + 1", False),
        ("contains", "Lincoln", "Abraham Lincoln", False),
        ("number", "First 3, and then 4.", "4", True),
        ("number", "First 3, and then 4.", "3", False),
    ],
)
def test_explicit_match(match, text, key, right):
    assert grade_text(text, key, match=match).right == right


SORT = "Sort alphabetically: plum date kiwi"
OLDER = "Which is older, Rome or Oslo?"


@pytest.mark.parametrize(
    ("question", "key", "text", "expected"),
    [
        ("Who?", "Mina Okada", "It was Mina Okada.", RIGHT),
        ("Who?", "Mina Okada", "I believe that it was written by Carl West.", WRONG),
        ("Who?", "Mina Okada", "Carl West. He had read Mina Okada.", PROBABLY_RIGHT),
        ("Who?", "Mina Okada", "I don't know.", (False, "refusal")),
        ("Who?", "Mina Okada", "I'm not sure, but it may be Carl West.", WRONG),
        ("Who?", "Mina Okada", "Mina Okada is cited. But it is Carl West.", PROBABLY_RIGHT),
        ("Who?", "Mina Okada", "Mina Okada, Carl West, Jon Pike, Edda Roos", PROBABLY_RIGHT),
        ("Capital?", "Sydney", "Many think Sydney, but it is Canberra.", PROBABLY_RIGHT),
        ("Sentiment?", "positive", "not positive", PROBABLY_WRONG),
        ("Score?", "3-1", "1-3", PROBABLY_WRONG),
        ("Sort: 5 1 3", "1, 3, 5", "1, 5, 3", WRONG),
        ("Wann?", "1907-05-08", "8. Mai 1907", RIGHT),
        ("Where?", "Dayton, Ohio", "She was born in Akron, Ohio.", PROBABLY_WRONG),
        ("Where?", "underwater", "They live on the floor of the deep sea.", PROBABLY_WRONG),
        (OLDER, "Rome", "Rome is older.", RIGHT),
        (OLDER, "Rome", "Oslo.", WRONG),
        (OLDER, "Rome", "Oslo is older than Rome.", PROBABLY_WRONG),
        (OLDER, "Rome", "It is not Oslo but Rome.", RIGHT),
        (SORT, "date kiwi plum", "1. date\n2. kiwi\n3. plum", RIGHT),
        (SORT, "date kiwi plum", "date, plum, kiwi", WRONG),
        (SORT, "date kiwi plum", "date kiwi", WRONG),
        ("Name two.", "Spain and France", "France, Spain", RIGHT),
        ("Name two.", "Spain and France", "France and Italy", PROBABLY_WRONG),
        ("Is it?", "yes", "Ja, gewiss.", RIGHT),
        ("Is it?", "true", "No, it is closed.", WRONG),
        ("Is it open?", "false", "It is not open.", PROBABLY_RIGHT),
        ("Who steers?", "unanswerable", "The passage does not say.", RIGHT),
        ("Who steers?", "unanswerable", "The captain.", WRONG),
        ("When?", "14 December 1972", "1972-12-14", RIGHT),
        ("When?", "1972-12-14", "It was on December 14, 1972.", RIGHT),
        ("When?", "14 December 1972", "In 1972.", PROBABLY_WRONG),
        ("When?", "12/14/1972", "14/12/1972", RIGHT),
        ("When?", "11/12/1972", "12 November 1972", PROBABLY_WRONG),
        ("Kdy?", "květen 2019", "Bylo to v květnu roku 2019.", RIGHT),
        ("Kdy?", "10. června 1954", "Narodil se 10. července 1954.", WRONG),
        ("Когда?", "8 мая 1907", "8 мая 1907 года", RIGHT),
        ("Why?", "Nothing will happen to you", "Nothing will happen.", PROBABLY_RIGHT),
        ("Why?", "Nothing will happen to you", "Paris.", PROBABLY_WRONG),
    ],
)
def test_sure_needs_positive_evidence(question, key, text, expected):
    assert grade_text(text, key, question) == expected


def test_options_are_a_closed_set():
    options = ["Virginia", "West Virginia", "Ohio"]
    assert grade_text("It is West Virginia.", "Virginia", options=options) == WRONG


WORDS = [*"0aIſİ,.;-()% \n", "1,5", "1e999", "2/3", "May", "1907", "yes", "no", "Ana", "or", "and"]
texts = st.lists(st.sampled_from(WORDS) | st.text("aÁ中 ", max_size=3), max_size=8).map(" ".join)


@given(texts.filter(str.strip), texts, texts)
def test_any_input_gets_a_grade(key, text, question):
    assert grade_text(text, key.strip(), question).kind in ("sure", "doubtful", "refusal")


@pytest.mark.parametrize("fragment", ["\\boxed{", "<answer>", "The answer is x + 1 = 2. ", "\\["])
def test_repetitive_response(fragment):
    text = fragment * (100_000 // len(fragment)) + "\n\nAnswer: Paris"
    assert grade_text(text, "Paris") == RIGHT


def read_rows(path):
    return [json.loads(line) for line in path.read_bytes().splitlines()]


def grade_row(question, key, text):
    record = {"question": question, "prompt": question, "match": "auto", "text": text or ""}
    return grade({**record, "accepted": parse_accepted_answers(key)})


@pytest.mark.parametrize("name", ["evouna-nq", "evouna-triviaqa", "czech-simpleqa", "word-sorting"])
def test_agreement_with_published_labels(data, name):
    rows = read_rows(data / f"answers/{name}.jsonl")
    rows = rows[:: 1 + len(rows) // 1500]
    grades = [grade_row(row["question"], row["accepted"], row["response"]) for row in rows]
    disagrees = [g.right != row["judged_right"] for g, row in zip(grades, rows, strict=True)]
    sure = [differs for differs, g in zip(disagrees, grades, strict=True) if g.kind == "sure"]
    assert sum(disagrees) <= 0.09 * len(rows)
    assert sum(sure) <= 0.04 * len(sure)
    assert sum(g.kind == "doubtful" for g in grades) <= 0.35 * len(rows)


def test_math_solutions_match_their_key_and_not_its_negative(data):
    for row in read_rows(data / "questions/math500.jsonl"):
        key = row["answer"]
        negative = key[1:] if key.startswith("-") else f"-{key}"
        assert grade_row(row["problem"], key, row["solution"]).right
        assert key == "0" or not grade_row(row["problem"], negative, row["solution"]).right


def test_gsm8k_solutions_get_their_official_label(data):
    for row in read_rows(data / "answers/gsm8k-model-solutions.first400.jsonl"):
        for output in (cell for cell in row.values() if isinstance(cell, dict)):
            graded = grade_row(row["question"], row["ground_truth"], output["solution"])
            assert graded.right == output["is_correct"]
