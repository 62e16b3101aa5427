import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import hglib as hg


def read_cases(name):
    lines = (Path(__file__).parents[1] / "cases" / name).read_text(encoding="utf-8").splitlines()
    return [json.loads(line) for line in lines]


@pytest.mark.parametrize(
    ("text", "identifiers"),
    [
        *((case["text"], case["identifiers"]) for case in read_cases("identifiers.jsonl")),
        ("CWE79, CWE_80, CWE-ID: 81, cwe–82", ["CWE-79", "CWE-80", "CWE-81", "CWE-82"]),
        ("https://cwe.mitre.org/data/definitions/79.html", ["CWE-79"]),
        ("CWE 4.14 and the CWE Top 25", []),
        ("t1059/T1060, T10590", ["T1059", "T1060"]),
    ],
)
def test_identifiers(text, identifiers):
    assert [parsed.id for parsed in hg.find_identifiers(text)] == identifiers


@given(st.text(), st.integers(1, 9999), st.text())
def test_an_identifier_is_found_at_its_span(before, number, after):
    text = f"{before} CWE-{number} {after}"
    assert (f"CWE-{number}", (len(before) + 1, len(text) - len(after) - 1)) in hg.find_identifiers(
        text
    )
