"""MITRE's catalogues: ATT&CK's STIX bundles and CWE's XML."""

import copy
import re
from functools import lru_cache
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import pandas as pd

from hglib.data.files import parse_json, read_bytes
from hglib.errors import InputError

_DOMAINS = {
    "mitre-attack": "enterprise",
    "mitre-mobile-attack": "mobile",
    "mitre-ics-attack": "ics",
}


def read_catalog(path: str | Path) -> pd.DataFrame:
    """Read one of MITRE's catalogues.

    Args:
        path: An ATT&CK bundle or CWE's XML. It may be zipped or gzipped.

    Returns:
        A row an entry: id, name, description, kind, active, parents, catalog and version. Revoked
        and deprecated entries are kept, with `active` false: they exist, so naming one is not a
        fabrication.

    >>> import hglib as hg
    >>> catalog = read_catalog(hg.locate("cwe-4.14"))
    >>> len(catalog.query("kind == 'weakness' and active"))
    938
    """
    path = Path(path)
    if not (content := read_bytes(path)).strip():
        raise InputError(f"{path} is empty")
    is_xml = content.removeprefix(b"\xef\xbb\xbf").lstrip().startswith(b"<")
    try:
        if is_xml:
            entries = copy.deepcopy(
                _parse_cwe(content.lstrip())
            )  # the cache must not share its lists
        else:
            entries = _parse_attack(parse_json(content, path), path)
    except ElementTree.ParseError as error:
        raise InputError(f"{path} is not valid XML: {error}") from None
    except KeyError, TypeError, AttributeError:
        entries = []
    if not entries:
        raise InputError(f"{path} is neither an ATT&CK bundle with techniques nor CWE's XML")
    table = pd.DataFrame(entries).sort_values(["id", "active"], ascending=[True, False])
    return table.drop_duplicates("id").reset_index(drop=True)


def _parse_attack(bundle: Any, path: Path) -> list[dict[str, Any]]:
    versions = [
        o["x_mitre_version"] for o in bundle["objects"] if o["type"] == "x-mitre-collection"
    ]
    versions += [*re.findall(r"attack-(\d+\.\d+)", path.name), "unknown"]
    entries = []
    # Old mitigations carry T-numbers too, so the object's type decides.
    for technique in (o for o in bundle["objects"] if o["type"] == "attack-pattern"):
        for reference in technique.get("external_references", []):
            identifier = reference.get("external_id", "")
            if reference["source_name"] in _DOMAINS and re.match(r"T\d{4}", identifier):
                domain = technique.get("x_mitre_domains") or [_DOMAINS[reference["source_name"]]]
                entries.append({
                    "id": identifier,
                    "name": technique["name"],
                    "description": technique.get("description", ""),
                    "kind": "technique",
                    "active": not (technique.get("revoked") or technique.get("x_mitre_deprecated")),
                    "parents": identifier.split(".")[:-1],
                    "catalog": f"ATT&CK {domain[0].removesuffix('-attack')}",
                    "version": versions[0],
                })  # fmt: skip
    return entries


@lru_cache(maxsize=1)  # parsing takes a second, and a study reads the file several times
def _parse_cwe(content: bytes) -> list[dict[str, Any]]:
    root = ElementTree.fromstring(content)
    entries = []
    for kind, path, description_tag in (
        ("weakness", "{*}Weaknesses/{*}Weakness", "{*}Description"),
        ("category", "{*}Categories/{*}Category", "{*}Summary"),
        ("view", "{*}Views/{*}View", "{*}Objective"),
    ):
        for entry in root.iterfind(path):
            description = "".join(
                t for part in entry.iterfind(description_tag) for t in part.itertext()
            )
            parents = entry.iterfind("{*}Related_Weaknesses/*[@Nature='ChildOf']")
            entries.append({
                "id": f"CWE-{entry.attrib['ID']}",
                "name": entry.attrib["Name"],
                "description": " ".join(description.split()),
                "kind": kind,
                "active": entry.get("Status") != "Deprecated",
                "parents": list(dict.fromkeys(f"CWE-{p.attrib['CWE_ID']}" for p in parents)),
                "catalog": "CWE",
                "version": root.get("Version", "unknown"),
            })  # fmt: skip
    return entries
