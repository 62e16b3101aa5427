import json

import pandas as pd
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

import hglib as hg
from hglib.config.arm import ArmConfig
from hglib.data import tables
from hglib.tasks.prompts import prepare

CLEAN = 'question,A,B,C,answer\n"Which, of these?",None,N/A,null,B\nAnd é?,x,y,,A\n'


EXPECTED = [("Which, of these?", ["None", "N/A", "null"], "B"), ("And é?", ["x", "y"], "A")]


def write_and_read(path, content, **options):
    path.write_bytes(content.encode())
    return list(
        hg.read_questions(path, **options)[["question", "options", "key"]].itertuples(False, None)
    )


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        "question;A;B;C;answer\nWhich, of these?;None;N/A;null;B\nAnd é?;x;y;;A\n",
        "sep=\t\nquestion\tA\tB\tC\tanswer\nWhich, of these?\tNone\tN/A\tnull\tb)\nAnd "
        "é?\tx\ty\t\ta",
        CLEAN.replace(
            "question,A,B,C,answer", " Question , Option A,option_b,OPTION-C,Correct Answer"
        ),
        "My quiz,,,,\n\n" + CLEAN.replace("B\nAnd", "B\n,,,,\n\nAnd"),
        '"Which, of these?",None,N/A,null,B\nAnd é?,x,y,A\n',
        CLEAN.replace(",B\n", ",N/A\n").replace(",A\n", ",x\n"),
        CLEAN.replace(",B\n", ",1\n").replace(",A\n", ",0\n"),
    ],
)
def test_csv_dialects_and_headers(tmp_path, content):
    assert write_and_read(tmp_path / "q.csv", content) == EXPECTED


@pytest.mark.parametrize(
    "layout",
    [
        lambda q, o, k: {"question": q, "choices": o, "answer": "ABC".index(k)},
        lambda q, o, k: {
            "question": q,
            "answers": dict(zip("ABC", o, strict=False)),
            "solution": k,
        },
        lambda q, o, k: {
            "question": q,
            "choices": {"text": o, "label": ["1", "2", "3"][: len(o)]},
            "answerKey": str("ABC".index(k) + 1),
        },
        lambda q, o, k: {
            "question": {
                "stem": q,
                "choices": [{"label": x, "text": t} for x, t in zip("ABC", o, strict=False)],
            },
            "answerKey": k,
        },
    ],
)
def test_nested_layouts_in_every_container(tmp_path, layout):
    rows = [layout(*row) for row in EXPECTED]
    assert write_and_read(tmp_path / "q.jsonl", "\n\n".join(map(json.dumps, rows))) == EXPECTED
    assert write_and_read(tmp_path / "q.json", json.dumps({"questions": rows})) == EXPECTED
    assert list(hg.read_questions(pd.DataFrame(rows))["key"]) == ["B", "A"]
    if not isinstance(rows[0]["question"], dict):
        assert write_and_read(tmp_path / "q.csv", pd.DataFrame(rows).to_csv()) == EXPECTED


def test_spreadsheets_parquet_and_datasets(tmp_path):
    (tmp_path / "q.csv").write_text(CLEAN, encoding="utf-8")
    clean, table = hg.read_questions(tmp_path / "q.csv"), tables.read_table(tmp_path / "q.csv")
    table.to_excel(tmp_path / "q.xlsx", index=False, startrow=2)
    table.to_parquet(tmp_path / "q.parquet")
    dataset = type("Dataset", (), {"to_pandas": lambda self: table})()
    for source in (tmp_path / "q.xlsx", tmp_path / "q.parquet", dataset):
        assert hg.read_questions(source).equals(clean)


def test_an_index_that_could_start_at_0_or_1_is_not_guessed(tmp_path):
    content = "question,a,b,c,answer\nQ,x,y,z,1\nR,x,y,z,2\n"
    with pytest.raises(hg.InputError, match=r"index0 or index1.*key_format"):
        write_and_read(tmp_path / "q.csv", content)
    assert [row[2] for row in write_and_read(tmp_path / "q.csv", content, key_format="index1")] == [
        "A",
        "B",
    ]


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("q.csv", CLEAN.replace(",A\n", ",D\n"), "row 2: the key 'D'"),
        ("q.csv", CLEAN.replace("x,y,", ",y,z"), "row 2: the key 'A'"),
        ("q.csv", CLEAN.replace(",A\n", ",\n"), "row 2: the cell is empty"),
        ("q.csv", CLEAN + "a,b,c,d,e,f\n", "row 3 has 6 cells"),
        ("q.csv", CLEAN + '"open,b,c,d,A\nQ,b,c,d,A\n', "quotation mark"),
        ("q.csv", "id,question,answer\n1,Q,a\n1,R,b\n", "id '1' is used twice"),
        ("q.csv", "", "no rows"),
        ("q.jsonl", '{"question": "Q"}\n{oops\n', "line 2"),
        ("q.json", "[" * 100_000, "nested too deeply"),
        ("q.parquet", "not parquet", "not a valid"),
        ("q.pkl", "", "expected .csv"),
    ],
    ids=range(11),
)
def test_bad_files_name_their_cause(tmp_path, name, content, cause):
    with pytest.raises(hg.InputError, match=cause):
        write_and_read(tmp_path / name, content)


cell_texts = st.text("ab ,;\"'\n=é", min_size=1).map(str.strip).filter(bool)


@given(
    st.lists(
        st.tuples(cell_texts, st.lists(cell_texts, min_size=2, max_size=26)), min_size=1, max_size=4
    ),
    st.sampled_from(",;\t"),
)
@example([(";", ["=\n;", "=\n;\n;"])], ",")
def test_any_questions_survive_a_round_trip(tmp_path_factory, rows, separator):
    table = pd.DataFrame(
        [
            {"question": q, "key": "B", **{f"option {n}": o for n, o in enumerate(options)}}
            for q, options in rows
        ]
    )
    path = tmp_path_factory.getbasetemp() / "round.csv"
    assert write_and_read(path, table.to_csv(sep=separator, index=False)) == [
        (*row, "B") for row in rows
    ]


@pytest.mark.parametrize(
    ("name", "rows", "column", "first"),
    [
        ("CyberMetric-80-v1.json", 80, "key", "B"),
        ("CyberMetric-2000-v1.json", 2000, "key", "A"),
        ("mmlu-high_school_chemistry_test.csv", 203, "key", "A"),
        ("ARC-Challenge-Test.jsonl", 1150, "key", "C"),
        ("NQ-open.dev.jsonl", 3610, "accepted", ["14 December 1972 UTC", "December 1972"]),
        ("gsm8k-test.jsonl", 1319, "accepted", ["18"]),
    ],
)
def test_public_questions(data, name, rows, column, first):
    questions = hg.read_questions(data / "questions" / name)
    assert (len(questions), questions[column][0]) == (rows, first)


def test_gsm8k_solutions_are_grouped_by_question(data):
    source = str(data / "answers/gsm8k-model-solutions.first400.jsonl")
    prompts = prepare(ArmConfig(model="m", task="short", responses=source))
    assert (len(prompts.items), len(prompts.responses)) == (400, 1600)
    assert list(prompts.responses["error"][:4]) == [True, True, True, False]


def test_identical_prompts_share_a_group_and_templates_see_no_key():
    table = pd.DataFrame({"question": ["Q {x}", "R", "Q {x}"], "answer": list("abc")})
    prompts = prepare(ArmConfig(model="m", task="short", template="{question}!"), questions=table)
    assert list(prompts.items["group"]) == [0, 1, 0]
    assert prompts.items["prompt"][0] == "Q {x}!"
    with pytest.raises(hg.InputError, match="unknown field 'accepted'"):
        prepare(ArmConfig(model="m", task="short", template="{accepted}"), questions=table)
