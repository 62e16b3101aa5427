"""One analysis of one arm as it is stored: its result, and its tables, figures and sentences."""

import base64
import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import Any

import pandas as pd

from hglib import store
from hglib.errors import CorruptFileError, InputError, NotEstimable
from hglib.report.exhibits import Part, Plot, Table
from hglib.stats.result import Result


@dataclass(frozen=True)
class Origin:
    """The notebook that saved an analysis."""

    notebook: str | None  # None outside a notebook
    code: str  # a digest of the executed cells
    edited: bool  # whether they differ from those that hglib ships


@dataclass(frozen=True)
class SavedAnalysis:
    arm_id: str
    name: str
    input_digest: str  # of the run and the protocol
    origin: Origin | None  # None in format 1, and where the notebook raised NotEstimable
    result: Result | NotEstimable | None  # None for an analysis that is not one comparison
    parts: Sequence[Part]

    def write(self, path: Path) -> None:
        result: Any = None
        if isinstance(self.result, Result):
            result = self.result.to_dict()
        elif self.result is not None:
            result = {"not_estimable": str(self.result)}
        content = {
            "arm": self.arm_id,
            "analysis": self.name,
            "key": self.input_digest,
            "origin": asdict(self.origin) if self.origin else None,
            "result": result,
            "parts": [_serialize_part(part) for part in self.parts],
        }
        store.write_json(path, content)


def read_analysis(path: Path) -> SavedAnalysis:
    try:
        content = store.read_json(path)
        name, values = content["analysis"], content["result"] or {}
        result: Result | NotEstimable | None = None
        if "not_estimable" in values:
            result = NotEstimable(values["not_estimable"])
        elif "criteria" in values:
            result = Result.from_dict(values)
        if content["format"] == 1:
            origin, parts = None, _migrate_format_1(name, values, result)
        else:
            origin = Origin(**content["origin"]) if content["origin"] else None
            parts = [_deserialize_part(part) for part in content["parts"]]
        return SavedAnalysis(content["arm"], name, content["key"], origin, result, parts)
    except InputError:
        raise
    except CorruptFileError, KeyError, TypeError, ValueError:
        raise CorruptFileError(
            f"{path} is corrupt; delete it, and `hglib run` the study again"
        ) from None


def _serialize_part(part: Part) -> Any:
    if isinstance(part, str):
        return part
    header = {"name": part.name, "caption": part.caption}
    if isinstance(part, Plot):
        files = {suffix: base64.b64encode(data).decode() for suffix, data in part.files.items()}
        return header | {"files": files}
    cells = part.frame.astype(object).where(part.frame.notna(), None)
    return header | {"rows": cells.to_dict("records"), "quotes_data": part.quotes_data}


def _deserialize_part(content: Any) -> Part:
    if isinstance(content, str):
        return content
    name, caption = content["name"], content["caption"]
    if "rows" in content:
        return Table(name, caption, content["rows"], quotes_data=content.get("quotes_data", False))
    files = {suffix: base64.b64decode(text) for suffix, text in content["files"].items()}
    return Plot(name, caption, files)


def _migrate_format_1(analysis_name: str, values: dict[str, Any], result: Any) -> list[Part]:
    """Format 1 has nested values in place of tables. Flatten them to one table, a row each."""
    result_fields = ["not_estimable"]
    if isinstance(result, Result):
        result_fields = [*(field.name for field in fields(Result)), "groups_needed"]
    other_values = {name: value for name, value in values.items() if name not in result_fields}
    if not other_values:
        return []
    rows = [
        {"Figure": name, "Value": json.dumps(value) if isinstance(value, list | bool) else value}
        for name, value in pd.json_normalize(other_values, sep=": ").to_dict("records")[0].items()
    ]
    caption = f"The figures of {analysis_name}, as an earlier hglib saved them."
    return [Table(f"saved_{analysis_name}", caption, rows)] if rows else []
