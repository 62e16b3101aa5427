import numpy as np
import pytest
from scipy.stats import norm

from hglib.report.comparisons import adjust_holm
from hglib.stats.leaderboard import Metric, StrictGain, decide_holm_verdicts
from hglib.stats.verdict import Thresholds

ERRORS = 0.01 * norm.ppf((np.arange(20_000) + 0.5) / 20_000)


@pytest.mark.parametrize("seed", range(10))
def test_adds_follows_holm_adjusted_p_values_against_the_floor(seed):
    z_values = np.random.default_rng(seed).uniform(1.8, 3.2, size=1 + seed)
    gains = {
        str(index): StrictGain(Metric(gain, gain + ERRORS), 1, Thresholds(0.005, 0.01))
        for index, gain in enumerate(0.005 + 0.01 * z_values)
    }
    expected = np.where(adjust_holm(2 * norm.sf(z_values)) < 0.05, "adds", "inconclusive")
    assert list(decide_holm_verdicts(gains).values()) == expected.tolist()
