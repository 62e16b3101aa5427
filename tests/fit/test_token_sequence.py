import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import hglib as hg
from hglib.fit.token_sequence import encode_bfloat16


def make_arrays(seed=0, record_count=60, width=5):
    rng = np.random.default_rng(seed)
    return [rng.standard_normal((rng.integers(1, 9), width), "f4") for _ in range(record_count)]


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32, torch.float16, torch.bfloat16])
def test_tensors_keep_their_values(dtype):
    tensors = [torch.tensor(array).to(dtype).requires_grad_() for array in make_arrays()]
    for tokens, tensor in zip(hg.TokenSequence(tensors).values, tensors, strict=True):
        np.testing.assert_array_equal(tokens, tensor.detach().float().numpy(), strict=True)


def test_bfloat16_holds_values_beyond_the_range_of_float16():
    states = np.array([[3e5, -1e30, 1e-20, 0.1]], "f4")
    block = hg.TokenSequence.from_flat(encode_bfloat16(states), [0], [1])
    np.testing.assert_allclose(block.values[0], states, rtol=2**-8)


@pytest.mark.parametrize("seed", range(3))
def test_flat_shards_give_overlapping_records_in_any_order(tmp_path, seed):
    rng = np.random.default_rng(seed)
    flat = torch.tensor(rng.normal(size=(60, 3))).bfloat16()
    paths = [tmp_path / f"{index}.npy" for index in range(3)]
    for path, shard in zip(paths, flat.split(20), strict=True):
        np.save(path, encode_bfloat16(shard))
    starts = 20 * rng.integers(3, size=30) + rng.integers(10, size=30)
    ends, rows = starts + rng.integers(1, 12, size=30), rng.integers(30, size=40)
    selected = hg.TokenSequence.from_flat(paths, starts, ends, "max")[rows]
    expected = [flat[starts[row] : ends[row]].float().numpy() for row in rows]
    assert selected.learner == "max"
    assert selected.digest == hg.TokenSequence(expected).digest
    np.testing.assert_array_equal(selected.pool("max"), [array.max(axis=0) for array in expected])


def test_rows_are_selected_by_mask_slice_and_index():
    block = hg.TokenSequence(make_arrays())
    for rows in (block.lengths > 4, pd.Series(block.lengths > 4), slice(5, 20, 3), [7, -1]):
        np.testing.assert_array_equal(block[rows].pool(), block.pool()[rows])


def test_the_digest_follows_edits_and_record_boundaries():
    flat = np.zeros((6, 2), "f4")
    block = hg.TokenSequence([flat[:2], flat[2:]])
    digests = {block.digest, hg.TokenSequence([flat[:3], flat[3:]]).digest}
    flat[5] = 1
    stored = hg.TokenSequence.from_flat(flat, [0, 2], [2, 6], digest="checksum")
    assert len(digests | {block.digest, stored.digest, stored[::-1].digest}) == 5
    assert hg.TokenSequence(stored, "mean").digest == stored.digest


@pytest.mark.skipif(not Path("/proc/self/status").exists(), reason="needs Linux")
def test_a_memory_map_does_not_stay_resident(tmp_path):
    def get_resident_bytes():
        return 1024 * int(re.search(r"VmRSS:\s*(\d+)", Path("/proc/self/status").read_text())[1])

    np.save(tmp_path / "states.npy", np.ones((200, 500, 256), np.float16))
    mapped, before = np.load(tmp_path / "states.npy", mmap_mode="r"), get_resident_bytes()
    assert hg.TokenSequence(mapped).pool().shape == (200, 256)
    assert get_resident_bytes() - before < mapped.nbytes / 4


def test_edits_of_a_copy_on_write_map_survive_reading(tmp_path):
    np.save(tmp_path / "states.npy", np.zeros((2, 3, 4), np.float32))
    mapped = np.load(tmp_path / "states.npy", mmap_mode="c")
    mapped += 1
    assert hg.TokenSequence(mapped).pool().min() == 1


@pytest.mark.parametrize("learner", ["mean", "max"])
def test_pooling_learners_equal_the_linear_probe_on_pooled_states(learner):
    arrays, y = make_arrays(), [0, 1] * 30
    folds = hg.folds(y, repetitions=1)
    pooled = hg.Dense([getattr(array, learner)(axis=0) for array in arrays])
    actual = hg.cross_fit(hg.TokenSequence(arrays, learner), y, folds)
    np.testing.assert_array_equal(actual.scores, hg.cross_fit(pooled, y, folds).scores)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([[]], "at least one record"),
        ([3], "an array per record, not a int"),
        ([np.ones((4, 3))], "two-dimensional.*from_flat"),
        ([[np.ones((2, 3)), np.ones((2, 4))]], r"record 1 has the shape \(2, 4\)"),
        ([[np.ones((1, 2, 3))]], r"record 0 has the shape \(1, 2, 3\)"),
        ([[np.ones((2, 3)), np.ones((0, 3))]], "record 1 .* 0 tokens"),
        ([[[1.0], [2.0, np.inf]]], "infinity, first in record 1"),
        ([["Paris"]], "numbers in record 0"),
        ([[[1.0]], "atention"], "did you mean 'attention'"),
    ],
)
def test_invalid_arrays_are_refused(arguments, message):
    with pytest.raises(hg.InputError, match=message):
        hg.TokenSequence(*arguments)


@pytest.mark.parametrize(("start", "end"), [(-1, 2), (2, 2), (3, 5), (6, 9), (8, 9)])
def test_a_record_outside_one_shard_is_refused(start, end):
    with pytest.raises(hg.InputError, match=f"record 1 spans rows {start} to {end} of 8"):
        hg.TokenSequence.from_flat([np.ones((4, 2))] * 2, [0, start], [1, end])
