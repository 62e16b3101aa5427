"""Conversion of Inspect evaluation logs to tables of responses."""

import io
import zipfile
from pathlib import Path
from typing import Any

import pandas as pd

from hglib.config.arm import ArmConfig
from hglib.data.chats import parse_messages
from hglib.data.completions import parse_completion
from hglib.data.files import MAX_BYTES, check_size, parse_json
from hglib.errors import InputError, format_unknown_name

_GRADES = {"C": True, "I": False, "N": False}  # correct, incorrect, no answer


def read_samples(content: bytes, path: Path) -> list[dict[str, Any]]:
    """An `.eval` file is a zip archive, with a JSON file for each sample and epoch."""
    archive = zipfile.ZipFile(io.BytesIO(content))
    # A sample that was retried is there twice, and the later one counts.
    members = {m.filename: m for m in archive.infolist() if m.filename.startswith("samples/")}
    check_size(sum(member.file_size for member in members.values()), MAX_BYTES, path)
    samples = []
    for name, member in members.items():
        with archive.open(member) as file:
            text = file.read(member.file_size)  # decompress no more than the declared size
        samples.append(parse_json(text, f"{path}, {name},"))
    return samples


def is_log(table: pd.DataFrame) -> bool:
    return {"id", "epoch", "messages", "output", "target"} <= set(table.columns)


def to_response_table(log: pd.DataFrame, arm: ArmConfig) -> pd.DataFrame:
    """Return a row for each sample, with the first scorer's label."""
    samples = log.to_dict("records")
    scores: list[dict[str, Any]] = [
        s["scores"] if isinstance(s.get("scores"), dict) else {} for s in samples
    ]
    scorers = list(dict.fromkeys(name for sample_scores in scores for name in sample_scores))
    scorer = arm.columns.get("correct", next(iter(scorers), None))
    if scorers and scorer not in scorers:
        raise InputError(format_unknown_name("scorer", str(scorer), scorers))
    rows = []
    for sample, sample_scores in zip(samples, scores, strict=True):
        sample = _resolve_attachments(sample, sample.get("attachments"))
        row = {"id": sample["id"], **parse_completion(sample["output"])[0]}
        row["messages"] = sample["messages"]
        if row["messages"] and row["messages"][-1]["role"] == "assistant":
            row["messages"] = row["messages"][:-1]  # it repeats `output`
        row["question"] = _get_question(sample["input"])
        if isinstance(sample.get("choices"), list):
            row["options"] = sample["choices"]
        if sample["target"]:
            row["key"] = sample["target"]
        if scorer in sample_scores:
            value = str(sample_scores[scorer]["value"])
            row["correct"] = _GRADES.get(value, value)
        rows.append(row)
    return pd.DataFrame(rows, dtype=object)


def _get_question(sample_input: Any) -> str | None:
    if isinstance(sample_input, str):
        return sample_input
    try:
        return parse_messages(sample_input)[-1]["content"]
    except InputError:
        return None  # the row is excluded when its `messages` are read


def _resolve_attachments(value: Any, attachments: Any) -> Any:
    """Replace each `attachment://` reference by the long text that it stands for."""
    if not isinstance(attachments, dict) or not attachments:
        return value
    if isinstance(value, dict):
        return {key: _resolve_attachments(item, attachments) for key, item in value.items()}
    if isinstance(value, list):
        return [_resolve_attachments(item, attachments) for item in value]
    if isinstance(value, str) and value.startswith("attachment://"):
        return attachments.get(value.removeprefix("attachment://"), value)
    return value
