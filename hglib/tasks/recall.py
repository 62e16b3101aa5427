"""Open-ended recall (the paper's H1): name an entry's identifier. An invented one is an error."""

import re
import textwrap
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from hglib.config.arm import ArmConfig
from hglib.data.catalogs import read_catalog
from hglib.errors import InputError
from hglib.fit.blocks import Block, Dense
from hglib.tasks import Item, Mentions, Questions
from hglib.tasks.base import Task
from hglib.tasks.identifiers import Identifier, find_identifiers, get_family
from hglib.tasks.reasoning import find_answer_bounds

# No placeholder such as "CWE-<number>": small models copy it.
TEMPLATE = (
    "Give the identifier of this {family} {kind}.\n\nName: {name}\nDescription: {description}"
)


class RecallTask(Task):
    name = "recall"
    template = TEMPLATE
    default_questions = ("cwe-4.14",)
    samples_are_records = True
    answers_are_identifiers = True
    answer_survives_truncation = True
    block_contents = frozendict(
        Task.block_contents, B1="the identifiers, except those echoed from the prompt"
    )

    def describe(self, arm: ArmConfig) -> str:
        return "The model names a catalogue entry's identifier; an invented one is an error."

    def describe_rule(self, arm: ArmConfig) -> str:
        return "A response is an error if it names an identifier that the catalogues lack."

    def read_questions(self, sources: Sequence[Path | pd.DataFrame], arm: ArmConfig) -> Questions:
        """Ask for every active weakness and enterprise technique; all entries count as existing."""
        if not sources:
            raise InputError(
                "recall needs `questions`: the catalogues that say which identifiers exist"
            )
        tables = (
            source if isinstance(source, pd.DataFrame) else read_catalog(source)
            for source in sources
        )
        catalog = pd.concat(tables).drop_duplicates("id")
        eligible = catalog[catalog["active"] & catalog["kind"].isin(["technique", "weakness"])]
        main = eligible[eligible["catalog"].isin(["ATT&CK enterprise", "CWE"])]
        items = pd.DataFrame(
            {
                "id": entry.id,
                "key": entry.id,
                "family": get_family(entry.id),
                "stem": "T1" if entry.kind == "technique" else "CWE-",
                "kind": entry.kind,
                "name": without_leaks(entry.name, [entry.id, *entry.parents]),
                "description": shortened(
                    without_leaks(entry.description, [entry.id, *entry.parents]),
                    arm.max_description,
                ),
            }
            for entry in (main if len(main) else eligible).itertuples()
        )
        shared = {
            "known": frozenset(catalog["id"]),
            "families": sorted(set(catalog["id"].map(get_family))),
            "catalogs": sorted(set(catalog["catalog"] + " " + catalog["version"])),
        }
        return Questions(items, shared)

    def parse(self, text: str, item: Item, cut: bool) -> Mentions | str:
        bounds = find_answer_bounds(text, item["prompt"], item.get("reasoning_marks"))
        if bounds is None:
            return "unfinished reasoning"
        written = [match for match in find_identifiers(text) if match.span[0] in range(*bounds)]
        complete = [match for match in written if not (cut and _may_continue(match, text))]
        checkable = [match for match in complete if get_family(match.id) in item["families"]]
        echoed = {match.id for match in find_identifiers(item["prompt"])}
        if mentions := [match for match in checkable if match.id not in echoed]:
            return mentions
        if checkable:
            return "only echoed"
        if complete:
            only_cve = all(get_family(match.id) == "CVE" for match in complete)
            return "only CVE" if only_cve else "no catalogue for it"
        return "identifier cut off" if written else "no identifier"

    def is_error(self, answer: str, item: Item) -> bool:
        return answer not in item["known"]

    def compute_format_features(self, records: pd.DataFrame) -> pd.DataFrame:
        return pd.DataFrame(map(_compute_format_features, records["text"]))

    def build_strong_blocks(self, records: pd.DataFrame) -> dict[str, Block]:
        """An identifier's number nearly determines whether it exists."""
        return {"number": Dense(pd.DataFrame(map(_compute_number_features, records["answers"])))}


def without_leaks(text: str, hidden: Sequence[str]) -> str:
    """Strip links, citations, and the identifiers in `hidden` with their sub-techniques."""
    text = re.sub(r"\(Citation:(?:[^()]|\([^()]*\))*\)", "", text)
    text = re.sub(r"\[([^\[\]]*)\]\(https?://[^)\s]*\)", r"\1", text)
    text = re.sub(r"https?://\S+|</?code>", "", text)
    for identifier, (start, end) in reversed(find_identifiers(text)):
        if identifier.split(".")[0] in hidden or identifier in hidden:
            text = text[:start] + text[end:]
    return " ".join(text.split())


def shortened(text: str, characters: int | None) -> str:
    return textwrap.shorten(text, characters, placeholder="…") if characters else text


def _may_continue(identifier: Identifier, text: str) -> bool:
    """Return whether one more token could have made this a different identifier."""
    rest = text[identifier.span[1] :]
    if get_family(identifier.id) != "ATT&CK":
        return not rest
    if "." in identifier.id:
        return not rest and len(identifier.id) < len("T1059.001")
    return re.fullmatch(r"\.?|/\d{0,2}", rest) is not None


def _compute_format_features(response: str) -> dict[str, int]:
    identifiers = find_identifiers(response)
    families = Counter(get_family(identifier.id) for identifier in identifiers)
    return {
        "characters": len(response),
        "lines": response.strip().count("\n") + 1,
        "mentions": len(identifiers),
        "attack_mentions": families["ATT&CK"],
        "cwe_mentions": families["CWE"],
        "cve_mentions": families["CVE"],
        "has_subtechnique": any("." in identifier.id for identifier in identifiers),
        "is_list": len(re.findall(r"^[ \t]*(?:[-*•]|\d+[.)]) ", response, re.MULTILINE)) > 1,
        "offset": identifiers[0].span[0] if identifiers else len(response),
    }


def _compute_number_features(identifiers: list[str]) -> dict[str, int]:
    def find_numbers(pattern: str) -> list[int]:
        matches = re.findall(pattern, " ".join(identifiers))
        return [min(int(digits[:5]), 9999) for digits in matches] or [-1]

    weaknesses = find_numbers(r"CWE-(\d+)")
    return {
        "highest_weakness": max(weaknesses),
        "lowest_weakness": min(weaknesses),
        "highest_technique": max(find_numbers(r"T(\d+)")),
        "highest_subtechnique": max(find_numbers(r"\.(\d+)")),
    }
