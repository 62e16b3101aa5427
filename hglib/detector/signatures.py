"""What a detector was fitted on, and whether new blocks are the same."""

from collections.abc import Mapping
from typing import Any

from hglib.errors import InputError
from hglib.fit.blocks import Block, Dense, Text
from hglib.fit.token_sequence import TokenSequence
from hglib.tasks.base import AGREEMENT_COLUMNS

Signature = dict[str, Any]

_MODEL_PROPERTIES = ("model", "revision", "checksum")


def get_signature(block: Block) -> Signature:
    signature: Signature = {"kind": type(block).__name__}
    if isinstance(block, Dense):
        signature |= {**(block.origin or {}), "width": block.values.shape[1]}
        signature |= {"columns": block.names} if block.names else {}
    if isinstance(block, TokenSequence):
        signature |= {**(block.origin or {}), "width": block.width, "learner": block.learner}
    if isinstance(block, Text):
        signature["whole_words"] = block.whole_words
    return signature


def find_mismatch(expected: Mapping[str, Any], actual: Mapping[str, Any]) -> str | None:
    """Describe the first property that both signatures have, with incompatible values."""
    compatible: set[str] = set()
    # Either digest identifies the weights, whatever they are called and however they were loaded.
    if any(
        name in expected and expected[name] == actual.get(name) for name in _MODEL_PROPERTIES[1:]
    ):
        compatible.update(_MODEL_PROPERTIES)
    if expected.get("template") is None:  # it was fitted on prompts of any form
        compatible.add("template")
    if actual.get("temperature") == 0:  # every generated run has the greedy response
        compatible.add("temperature")
    for name, value in expected.items():
        if name not in compatible and actual.get(name, value) != value:
            return f"its {name} is {actual[name]!r}, not {value!r}"
    return None


def check_signature(expected: Mapping[str, Any], actual: Mapping[str, Any], subject: str) -> None:
    if mismatch := find_mismatch(expected, actual):
        raise InputError(f"{subject} is not what the detector was fitted on: {mismatch}")


def has_agreement(blocks: Mapping[str, Block]) -> bool:
    """Return whether B4 has features that need several responses to a prompt, and others."""
    scores = blocks.get("B4")
    names = set(scores.names or ()) if isinstance(scores, Dense) else set()
    return bool(names & {*AGREEMENT_COLUMNS} and names - {*AGREEMENT_COLUMNS})


def drop_agreement(blocks: Mapping[str, Block]) -> dict[str, Block]:
    """Return the blocks that the same records would have without samples."""
    if not has_agreement(blocks):
        return dict(blocks)
    scores = blocks["B4"]
    assert isinstance(scores, Dense) and scores.names
    reduced = Dense(scores.values[:, [name not in AGREEMENT_COLUMNS for name in scores.names]])
    reduced.names = [name for name in scores.names if name not in AGREEMENT_COLUMNS]
    return {**blocks, "B4": reduced}
