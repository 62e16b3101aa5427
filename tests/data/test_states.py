from fractions import Fraction

import numpy as np
import pytest
import safetensors.torch
import torch

import hglib as hg
from hglib.data.states import read_states

STATES = torch.arange(6.0).reshape(3, 2)


@pytest.mark.parametrize(
    ("name", "save"),
    [
        ("h.npy", lambda path: np.save(path, STATES.numpy())),
        ("h.npz", lambda path: np.savez_compressed(path, states=STATES.numpy())),
        ("h.pt", lambda path: torch.save(STATES, path)),
        ("h.pt", lambda path: torch.save({"states": STATES}, path)),
        ("h.pt", lambda path: torch.save(list(STATES), path)),
        ("h.safetensors", lambda path: safetensors.torch.save_file({"h": STATES}, path)),
    ],
)
def test_read_states(tmp_path, name, save):
    save(tmp_path / name)
    assert read_states(tmp_path / name).tolist() == STATES.tolist()


@pytest.mark.parametrize(
    ("name", "save", "cause"),
    [
        ("h.pt", lambda path: torch.save(Fraction(1, 2), path), "weights_only"),
        ("h.pt", lambda path: path.write_bytes(b""), "is damaged"),
        ("h.npz", lambda path: np.savez(path, a=[1], b=[2]), r"one array, and holds \['a', 'b'\]"),
        ("h.npz", lambda path: np.savez(path, a=np.array([{}])), "allow_pickle"),
    ],
)
def test_invalid_files_are_rejected(tmp_path, name, save, cause):
    save(tmp_path / name)
    with pytest.raises(hg.InputError, match=cause):
        read_states(tmp_path / name)
