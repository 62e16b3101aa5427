from hglib.tasks.grading import grade

RIGHT, WRONG = (True, "sure"), (False, "sure")
PROBABLY_RIGHT, PROBABLY_WRONG = (True, "doubtful"), (False, "doubtful")


def grade_text(text, key, question="Which?", match="auto", **fields):
    record = {"question": question, "prompt": question, "match": match, **fields}
    return grade({**record, "text": text, "accepted": [key]})
