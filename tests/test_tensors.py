"""The protocol's `device`."""

import pytest
import torch

import hglib as hg
from hglib.config.protocol import READOUT_GRIDS, AnalysisConfig
from hglib.tensors import resolve_device


def test_cpu_keeps_every_fit_and_resample_off_an_available_gpu(small, monkeypatch):
    """Any use of "auto" fails here: there is no CUDA device behind the patched check."""
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setitem(READOUT_GRIDS, "xgboost", {"depth": (1,), "trees": (2,)})
    assert resolve_device("auto").type == "cuda"
    options = {"device": "cpu", "repetitions": 1, "outer_folds": 2, "n_boot": 200}
    strong = {"trees": hg.Dense(small["baseline"]["form"].values, learner="xgboost")}
    result = hg.conditional_gain(**small, strong=strong, **options)
    assert hg.compare(result, result).gain.estimate == 0
    assert result.by([0] * result.n)["ΔH"].item() == result.gain.estimate


def test_the_device_is_not_dumped_and_changes_no_cache_key(small, tmp_path):
    assert AnalysisConfig(device="cpu").model_dump() == AnalysisConfig().model_dump()
    folds = hg.folds(small["y"], repetitions=1)
    for device in ("auto", "cpu"):
        hg.cross_fit(small["baseline"]["form"], small["y"], folds, cache=tmp_path, device=device)
    assert len(list(tmp_path.iterdir())) == 1


@pytest.mark.parametrize(("device", "cause"), [("cuda:99", "not available"), ("gpu", "device: ")])
def test_an_unusable_device_is_refused(small, device, cause):
    with pytest.raises(hg.InputError, match=cause):
        hg.conditional_gain(**small, device=device)
