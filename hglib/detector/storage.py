"""A detector's two files. They hold numbers and strings, so that opening one runs no code."""

from pathlib import Path
from typing import Any

import numpy as np

from hglib import outputs, store
from hglib.detector.model import Detector, Stack
from hglib.detector.readouts import FittedReadout, NumberEncoding
from hglib.detector.source import build_arm
from hglib.detector.thresholds import HeldOutScores
from hglib.errors import CorruptFileError, HglibError
from hglib.fit.feature_maps import FeatureMap
from hglib.fit.linear import Linear
from hglib.fit.projections import Projection
from hglib.fit.solvers.attention import AttentionWeights
from hglib.runs.origin import describe_arm

FILE_NAMES = DESCRIPTION_FILE, WEIGHTS_FILE = "detector.json", "weights.safetensors"

_STACK_MODELS = ("meta", "readout", "held_out")
_MODEL_TYPES: dict[str, type] = {
    model_type.__name__: model_type
    for model_type in (
        Linear, AttentionWeights, FittedReadout, NumberEncoding, FeatureMap, Projection,
        HeldOutScores,
    )
}  # fmt: skip

Arrays = dict[str, np.ndarray]


def check_destination(directory: Path) -> None:
    """Raise if saving a detector in `directory` would replace a file that is not hglib's."""
    outputs.check_outputs(directory, FILE_NAMES, _list_legacy_names(directory))


def _list_legacy_names(directory: Path) -> tuple[str, ...]:
    try:
        _read_files(directory)
    except HglibError:
        return ()
    return FILE_NAMES


class _Encoder:
    """Turns plain models into JSON. Arrays are set aside, and a shared model is stored once."""

    def __init__(self) -> None:
        self.arrays: Arrays = {}
        self.models: list[dict[str, Any]] = []
        self._indices: dict[int, int] = {}  # by identity

    def encode(self, value: Any) -> Any:
        if isinstance(value, np.ndarray):
            self.arrays[name := f"{len(self.arrays)}"] = value
            return {"array": name}
        if type(value).__name__ not in _MODEL_TYPES:
            return {"value": value}
        if id(value) not in self._indices:
            fields = {name: self.encode(field) for name, field in value._asdict().items()}
            self._indices[id(value)] = len(self.models)
            self.models.append({"type": type(value).__name__, "fields": fields})
        return {"model": self._indices[id(value)]}


def save_detector(detector: Detector, directory: Path) -> None:
    encoder = _Encoder()
    stacks = [
        {
            "expects": stack.expects,
            "learners": {name: encoder.encode(weights) for name, weights in stack.learners.items()},
            **{name: encoder.encode(getattr(stack, name)) for name in _STACK_MODELS},
        }
        for stack in detector.stacks
    ]
    description = {"source": detector.source, "stacks": stacks, "models": encoder.models}
    arrays = encoder.arrays
    with outputs.replace_outputs(directory, FILE_NAMES, _list_legacy_names(directory)):
        store.write_arrays(directory / WEIGHTS_FILE, arrays, of=store.compute_digest(description))
        store.write_json(directory / DESCRIPTION_FILE, description)


def load_detector(folder: str | Path) -> Detector:
    """Open a detector that `Detector.save` or `hglib export` wrote.

    Args:
        folder: It holds `detector.json` and `weights.safetensors`.

    >>> from tempfile import TemporaryDirectory
    >>> import hglib as hg
    >>> detector = hg.fit_detector([0, 1] * 20, {"said": hg.Text(["sure", "perhaps"] * 20)})
    >>> with TemporaryDirectory() as directory:
    ...     detector.save(directory)
    ...     load_detector(directory)
    <Detector on said>
    """
    description, arrays = _read_files(Path(folder).expanduser())
    if "stacks" not in description:
        return _decode_format_2(description, arrays)
    models: list[Any] = []

    def decode(encoded: dict[str, Any]) -> Any:
        [(kind, content)] = encoded.items()
        return (
            arrays[content] if kind == "array" else models[content] if kind == "model" else content
        )

    for model in description["models"]:  # each comes after those that it contains
        fields = {name: decode(field) for name, field in model["fields"].items()}
        models.append(_MODEL_TYPES[model["type"]](**fields))
    stacks = [
        Stack(
            stack["expects"],
            {name: decode(weights) for name, weights in stack["learners"].items()},
            **{name: decode(stack[name]) for name in _STACK_MODELS},
        )
        for stack in description["stacks"]
    ]
    return Detector(stacks, description["source"])


def _read_files(directory: Path) -> tuple[dict[str, Any], Arrays]:
    description = store.read_json(directory / DESCRIPTION_FILE)
    arrays, header = store.read_arrays(directory / WEIGHTS_FILE)
    del description["format"]
    if header.get("of") != store.compute_digest(description):
        raise CorruptFileError(f"the two files in {directory} do not belong together")
    return description, arrays


def _decode_format_2(description: dict[str, Any], arrays: Arrays) -> Detector:
    """It has one linear stack, and only its source says how the states were made."""
    expects, source = description["expects"], description["source"]
    if source:
        source["settings"] = {"thinking": "allowed", "stop": [], **source["settings"]}
        arm = build_arm(source, source["task"])
        expects["H"] |= {**describe_arm(arm, replayed=False), "template": arm.template}
    *learners, meta = (
        Linear(
            model["features"],
            arrays[f"{index}"][:, :1],
            arrays[f"{index}"][:, 1:],
            model["intercept"],
            model.get("joint_norm", True),  # format 1 has no such key
        )
        for index, model in enumerate(description["models"])
    )
    return Detector([Stack(expects, dict(zip(expects, learners, strict=True)), meta)], source)
