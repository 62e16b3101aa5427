"""The verdict, its explanation, and the number of groups that a sharper answer needs."""

import math
from collections.abc import Sequence
from typing import Literal, NamedTuple

from hglib.config.protocol import DEFAULT_FLOOR, DEFAULT_MARGIN, AnalysisConfig
from hglib.stats.bootstrap import Interval
from hglib.stats.sensitivity import Z_CRITICAL

Verdict = Literal["adds", "negligible", "inconclusive"]

FULL_HEADROOM = 0.1  # with less AUROC left to gain, the default floor and margin shrink with it
MIN_HEADROOM = 0.001  # so that a perfect baseline still has a positive margin
# One misranked record of the rarer class costs an AUROC of 1 / its count. Headroom below two such
# records is an accident of the baseline's training set, so it shrinks the floor no further.
MIN_MISRANKED_RECORDS = 2
Z_INTERVAL, Z_POWER = 1.96, 0.842  # two-sided 95%; 80% power
# A pilot's variance is itself noisy, and omits the variation of the training sets.
SAMPLE_SIZE_FACTOR = 1.5


class Thresholds(NamedTuple):
    floor: float  # a strict gain must be surely above this to add
    margin: float  # one that is surely below this is negligible


def resolve_thresholds(
    strong_auroc: float, minority_count: int, config: AnalysisConfig
) -> Thresholds:
    """Scale the defaults by the AUROC that is left to gain. A user's values stay absolute."""
    headroom = max(MIN_HEADROOM, 1 - strong_auroc)
    floor_headroom = max(headroom, MIN_MISRANKED_RECORDS / minority_count)
    return Thresholds(
        DEFAULT_FLOOR * min(1, floor_headroom / FULL_HEADROOM)
        if config.floor is None
        else config.floor,
        DEFAULT_MARGIN * min(1, headroom / FULL_HEADROOM)
        if config.margin is None
        else config.margin,
    )


def decide_verdict(strict_gain: Interval, rules_out: float, thresholds: Thresholds) -> Verdict:
    # No baseline is safe against every function of the outputs, so any positive gain is not enough.
    if strict_gain.low > thresholds.floor:
        return "adds"
    return "negligible" if rules_out < thresholds.margin else "inconclusive"


class Pilot(NamedTuple):
    """What a study shows about the variance of its gain."""

    gain: Interval
    group_count: int
    detectable: float  # 0 if it is not known
    plausible_gain: float  # the largest gain to plan for

    def count_groups_for_precision(self, precision: float) -> int:
        return self._count_groups(precision / Z_INTERVAL, self.plausible_gain)

    def count_groups_for_power(self, gain: float, floor: float) -> int:
        return self._count_groups((gain - floor) / (Z_INTERVAL + Z_POWER), gain)

    def _count_groups(self, standard_error: float, gain: float) -> int:
        # An undertrained probe gets no weight, and its interval is too narrow. A probe that does
        # gain has a variance of 4 × rate × gain; see `sensitivity`.
        observed = ((self.gain.high - self.gain.low) / 2 / Z_INTERVAL) ** 2
        variance = max(observed, 4 * self.detectable / Z_CRITICAL**2 * gain)
        count = max(1.0, SAMPLE_SIZE_FACTOR * self.group_count * variance / standard_error**2)
        return int(_round_up(count, max(0, math.floor(math.log10(count)) - 1)))


def _round_up(value: float, exponent: int) -> float:
    """Round up to a multiple of 10 ** `exponent`."""
    return math.ceil(round(value / 10**exponent, 9)) * 10**exponent


def explain_verdict(
    gain: Interval,
    pilot: Pilot,
    rules_out: float,
    thresholds: Thresholds,
    *,
    headroom: float,
    blocks: Sequence[str],
    readouts: Sequence[str],
    precision: float,
) -> str:
    """Say what the verdict means, on which gains it rests, and what could change it."""
    strict, verdict = pilot.gain, decide_verdict(pilot.gain, rules_out, thresholds)
    floor, margin = (f"{float(f'{value:.3g}'):f}".rstrip("0").rstrip(".") for value in thresholds)
    share = ""
    if headroom and strict.estimate > 0:
        share = f", which is {strict.estimate / headroom:.0%} of the AUROC that it leaves"
    gains = (
        f"Within folds, AUROC changes by {gain.in_words()} over the declared baseline"
        f"{' with the linear probe' if readouts else ''}, and by {strict.in_words()} over the "
        f"strong one{share}."
    )
    tried = f"The readouts tried were: {'; '.join(readouts)}." if readouts else ""
    precision = min(precision, float(margin))
    needed = pilot.count_groups_for_precision(precision)
    effort = (
        f"About {needed:,} groups would measure the gain to ±{precision:g}; there are "
        f"{pilot.group_count:,}."
        if needed > pilot.group_count
        else f"The {pilot.group_count:,} groups measure the gain to ±{precision:g} or better."
    )
    # Rounded up, so that the sentence claims no more than the evidence does.
    decimals = 4 if thresholds.margin >= 0.002 else 6
    bound = f"{max(_round_up(rules_out, -decimals), 10**-decimals):.{decimals}f}"

    if verdict == "adds":
        sentences = [
            f"The added block beats {', '.join(blocks)} together, also when they are read by "
            "flexible learners and by students of its own scores.",
            gains,
            f"The gain is small: surely under {margin}." if strict.high < thresholds.margin else "",
            tried,
            "No other signal was tried, and one that the baseline lacks may do as well.",
        ]
    elif verdict == "negligible":
        scope = "these readouts" if readouts else "this probe"
        sentences = [
            f"For {'the readouts tried' if readouts else scope}, any gain over "
            f"{', '.join(blocks)} is below {margin} of AUROC.",
            gains,
            tried,
            f"The study rules out a gain above {bound} for {scope}.",
            "Other states, another readout or more training records could change the answer.",
        ]
    else:
        if strict.low > 0:
            opening = (
                "There is a gain over the strong baseline, but these data cannot tell whether it "
                f"exceeds {floor}, the least that counts as adding."
            )
        else:
            opening = "These data cannot tell whether there is a gain over the strong baseline."
        reason = f"The strict gain is not surely above {floor}, nor surely below {margin}."
        if strict.high < thresholds.margin:
            reason = f"The interval is narrow, but a gain of {bound} could have gone undetected."
        sentences = [opening, gains, reason, tried, effort]
    return " ".join(filter(None, sentences))
