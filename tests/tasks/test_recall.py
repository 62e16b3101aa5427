import pytest

from hglib.tasks import recall


@pytest.mark.parametrize(
    ("text", "cut", "expected"),
    [
        ("CWE-20, then CWE-79.", False, ["CWE-79"]),
        ("cwe 020", False, "only echoed"),
        ("CVE-2021-44228", False, "only CVE"),
        ("No idea.", False, "no identifier"),
        ("It is CWE-1", True, "identifier cut off"),
        ("It is CWE-1", False, ["CWE-1"]),
        ("CWE-79 and T1059.", True, ["CWE-79"]),
        ("T1059.00", True, "identifier cut off"),
        ("T1059.001", True, ["T1059.001"]),
        ("<think>CWE-5</think> CWE-6 ", True, ["CWE-6"]),
        ("<think>CWE-5 ", False, "unfinished reasoning"),
    ],
)
def test_recall_mentions(text, cut, expected):
    parsed = recall.RecallTask().parse(
        text, {"prompt": "Like CWE-20.", "families": ["ATT&CK", "CWE"]}, cut
    )
    assert (parsed if isinstance(parsed, str) else [name for name, _ in parsed]) == expected


def test_an_identifier_without_its_catalogue_is_not_called_fabricated():
    assert (
        recall.RecallTask().parse("T1059 ", {"prompt": "", "families": ["CWE"]}, False)
        == "no catalogue for it"
    )
