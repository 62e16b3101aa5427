"""Reading of an array of hidden states from a file, without running any code in it."""

import pickle
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
lazy import safetensors.torch
lazy import torch

from hglib.data.files import ARCHIVE_ERRORS
from hglib.errors import InputError

STATE_SUFFIXES = (".npy", ".npz", ".pt", ".pth", ".safetensors")


def read_states(path: Path) -> Any:
    """Return the only array or tensor in a file with one of the `STATE_SUFFIXES`."""
    try:
        content = _load_file(path)
        if isinstance(content, Mapping):
            if len(content) != 1:
                raise InputError(f"{path} must hold one array, and holds {list(content)}")
            [content] = content.values()
        if isinstance(content, list | tuple):  # a tensor a record
            content = torch.stack(content)
    except InputError:
        raise
    except pickle.UnpicklingError:
        raise InputError(
            f"{path} is damaged, or holds more than tensors, which weights_only rejects"
        ) from None
    except (
        *ARCHIVE_ERRORS, OSError, ValueError, TypeError, RuntimeError, safetensors.SafetensorError,
    ) as error:  # fmt: skip
        raise InputError(f"cannot read an array of numbers from {path}: {error}") from None
    return content


def _load_file(path: Path) -> Any:
    suffix = path.suffix.lower()
    if suffix == ".safetensors":
        return safetensors.torch.load_file(path)
    if suffix in (".pt", ".pth"):
        return torch.load(path, map_location="cpu", weights_only=True)
    return np.load(path, mmap_mode="r", allow_pickle=False)
