"""Saved files: their format version, atomic writes, checksums and locks. No pickle."""

import hashlib
import json
import os
import re
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import filelock
import numpy as np
import safetensors
import safetensors.numpy

from hglib.errors import CorruptFileError, HglibError, InputError

FORMAT = 3


def compute_digest(*parts: Any) -> str:
    """Return a SHA-256 of arrays and JSON-ready values, the same on every machine."""
    hasher = hashlib.sha256()
    for part in parts:
        if isinstance(part, np.ndarray):
            hasher.update(f"{part.dtype}{part.shape}".encode())
            hasher.update(np.ascontiguousarray(part).ravel().view(np.uint8).data)
        else:
            hasher.update(json.dumps(part, sort_keys=True, default=_to_json).encode())
    return hasher.hexdigest()


def compute_file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _to_json(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, set | frozenset):
        return sorted(value)
    raise TypeError(f"cannot save a {type(value).__name__}")


def write_atomically(path: Path, content: bytes | str) -> None:
    """Write all of `content` or none of it: readers never see half a file."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with temporary_path.open("wb") as file:
            file.write(content.encode() if isinstance(content, str) else content)
            file.flush()
            os.fsync(file.fileno())
        temporary_path.replace(path)
    except OSError as error:
        raise HglibError(f"cannot write {path}: {error.strerror}") from error
    finally:
        temporary_path.unlink(missing_ok=True)


def write_json(path: Path, content: Mapping[str, Any]) -> None:
    content = {"format": FORMAT, **content}
    text = json.dumps(content, indent=1, ensure_ascii=False, allow_nan=False, default=_to_json)
    write_atomically(path, text + "\n")


def read_json(path: Path) -> dict[str, Any]:
    try:
        return _check_format(json.loads(path.read_bytes()), path)
    except (FileNotFoundError, json.JSONDecodeError, UnicodeDecodeError) as error:
        raise CorruptFileError(f"{path} is missing or damaged ({error})") from None


def check_written_by_hglib(path: Path) -> None:
    """Raise if hglib did not write a JSON file that is about to be replaced."""
    if path.exists() and not re.match(rb'\{\s*"format": \d', path.read_bytes()):
        raise InputError(f"{path} was not written by hglib, or is damaged; move it away")


def write_arrays(path: Path, arrays: Mapping[str, np.ndarray], **metadata: Any) -> None:
    """Save arrays as safetensors, with a JSON header and a checksum of both."""
    arrays = {name: np.ascontiguousarray(array) for name, array in arrays.items()}
    metadata = {"format": FORMAT, **metadata}
    header = json.dumps(
        {**metadata, "checksum": _compute_checksum(arrays, metadata)}, default=_to_json
    )
    write_atomically(path, safetensors.numpy.save(arrays, metadata={"hglib": header}))


def read_arrays(path: Path) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
    """Return the arrays and header that `write_arrays` saved, checked against their checksum."""
    try:
        with safetensors.safe_open(path, framework="numpy") as file:
            header = json.loads(file.metadata()["hglib"])
            arrays = {name: file.get_tensor(name) for name in list(file.keys())}
        checksum = header.pop("checksum")
    except (OSError, safetensors.SafetensorError, ValueError, KeyError, TypeError) as error:
        raise CorruptFileError(f"{path} is missing or damaged ({error})") from None
    if checksum != _compute_checksum(arrays, _check_format(header, path)):
        raise CorruptFileError(f"{path} is damaged: its checksum does not match")
    return arrays, header


def _compute_checksum(arrays: Mapping[str, np.ndarray], metadata: Mapping[str, Any]) -> str:
    return compute_digest(metadata, *(arrays[name] for name in sorted(arrays)))


def _check_format(content: Any, path: Path) -> dict[str, Any]:
    if not isinstance(content, dict) or not isinstance(content.get("format"), int):
        raise InputError(f"{path} was not written by hglib")
    if content["format"] > FORMAT:
        raise InputError(
            f"{path} has format {content['format']}, and this hglib reads formats up to "
            f"{FORMAT}: upgrade hglib"
        )
    return content


@contextmanager
def lock_directory(directory: Path) -> Iterator[None]:
    """Lock `directory` against other processes. The lock ends with its process."""
    directory.mkdir(parents=True, exist_ok=True)
    lock = filelock.FileLock(directory / ".lock")
    try:
        lock.acquire(blocking=False)
    except filelock.Timeout:
        raise HglibError(f"another hglib process is working in {directory}") from None
    try:
        yield
    finally:
        lock.release()
