"""ATT&CK, CWE and CVE identifiers in free text."""

import re
from typing import NamedTuple

_DASH = "-‐‑‒–—−_"
_IDENTIFIER = re.compile(
    rf"""(?<![A-Za-z0-9]) (?:
        CVE [{_DASH}\ ] (?P<year>[0-9]{{4}}) [{_DASH}\ ] (?P<serial>[0-9]{{4,}})
      | (?: CWE (?:[{_DASH}\ ]?ID)? [{_DASH}:\#\ \u00a0\u202f]{{0,3}}
          | cwe\.mitre\.org/data/definitions/ )
        (?! (?<=\ ) [0-9]\.[0-9] )  # "CWE 4.14" is a version
        (?P<weakness>[0-9]+)
      | T (?P<technique>[0-9]{{4}}) (?: (?:\.|/(?=[0-9]{{3}}(?![0-9]))) (?P<sub>[0-9]+) )?
        (?![0-9A-Za-z])
    )""",
    re.IGNORECASE | re.VERBOSE,
)


class Identifier(NamedTuple):
    id: str
    span: tuple[int, int]


def find_identifiers(text: str) -> list[Identifier]:
    """Return every identifier in `text`, in order, in its canonical form.

    Args:
        text: Any text. ATT&CK, CWE and CVE identifiers are found, whether or not they exist.

    >>> find_identifiers("cwe 079, or T1059.001")
    [Identifier(id='CWE-79', span=(0, 7)), Identifier(id='T1059.001', span=(12, 21))]
    """
    return [
        Identifier(_format_identifier(match), match.span()) for match in _IDENTIFIER.finditer(text)
    ]


def _format_identifier(match: re.Match[str]) -> str:
    if match["year"]:
        return f"CVE-{match['year']}-{match['serial']}"
    if match["weakness"]:
        return f"CWE-{match['weakness'].lstrip('0') or '0'}"
    return f"T{match['technique']}" + (f".{match['sub']}" if match["sub"] else "")


def get_family(identifier: str) -> str:
    """Return the catalogue that an identifier belongs to: ATT&CK, CWE or CVE."""
    return "ATT&CK" if identifier.startswith("T") else identifier[:3]
