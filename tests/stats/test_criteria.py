"""The paper's criteria."""

import numpy as np
import pytest

from hglib.stats import bootstrap, criteria


def test_criteria_use_the_right_ends():
    noise = np.random.default_rng(0).normal(0, 0.01, (5, 20_000))
    aurocs = {"baseline": 0.80, "fused": 0.838, "B1": 0.6, "B2": 0.79, "B3": 0.59}
    draws = {
        name: area + row * (name != "baseline")
        for (name, area), row in zip(aurocs.items(), noise, strict=True)
    }
    boot = bootstrap.Bootstrap(aurocs, draws, 0)
    actual = criteria.evaluate_criteria(boot, ["B1", "B2", "B3"], 0.02)
    assert (actual["M1b"].passed, actual["M1b"].limiting) == (True, "B2")
    assert actual["M1b"].bound == pytest.approx(0.01 - 1.645 * 0.01, abs=5e-4)
    assert actual["M1b"].simultaneous["B2"] == pytest.approx(0.01 - 2.121 * 0.01, abs=5e-4)
    assert actual["iv-a"].passed
    assert not actual["iv-b"].passed  # its one-sided bound, 0.0216, would pass
    assert criteria.check_construct(boot, 0.02).triggered
