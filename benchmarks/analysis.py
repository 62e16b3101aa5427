"""The analysis at the paper's size against plain scikit-learn, and at ten times that size.

python -m benchmarks.analysis DATA     where DATA holds HaluEval's general_data.json

The texts are HaluEval's prompts and answers; labels, features and states are simulated.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd

import hglib as hg
from benchmarks.measure import isolated, timed
from hglib.data.sources import locate

RECORDS, GROUPS, WIDTH = 8664, 1508, 3584
PLAIN_RESAMPLES = 100


def load_texts(data, records, groups):
    """Distinct answers, and prompts. Past the file's 4,507, an answer is the halves of two."""
    table = pd.read_json(locate("halueval-general", data), lines=True)
    answers, prompts = table["chatgpt_response"].tolist(), table["user_query"].to_numpy()
    rng, texts = np.random.default_rng(1), dict.fromkeys(text[:900] for text in answers)
    while len(texts) < records:
        first, second = (answers[n] for n in rng.integers(len(answers), size=2))
        texts[(first[: len(first) // 2] + second[len(second) // 2 :])[:900]] = None
    return list(texts), np.resize(prompts, groups)


def make_study(data, times=1):
    rng, n = np.random.default_rng(0), RECORDS * times
    groups = np.arange(n) * GROUPS * times // n
    answers, prompts = load_texts(data, n, GROUPS * times)
    causes = rng.normal(size=(n, 64)) + rng.normal(size=(groups.max() + 1, 64))[groups]
    y = causes[:, :4].sum(axis=1) + rng.normal(size=n) > 4.2  # about 8% errors
    identifiers = rng.integers(700, size=n) + 600 * (y & (rng.random(n) < 0.7))
    # Real states have a few strong directions and a long tail.
    loadings = rng.normal(size=(64, WIDTH)) / np.sqrt(rng.permutation(64) + 1)[:, None]
    states = causes.astype("f4") @ loadings.astype("f4")
    for rows in np.array_split(states, 10 * times):
        rows += 3 * rng.standard_normal(rows.shape, dtype="f4")
    baseline = {
        "B1": hg.Text([f"CWE-{number}" for number in identifiers], whole_words=True),
        "B2": hg.Dense(causes[:, 3:12] + rng.normal(size=(n, 9))),
        "B3": hg.Text(answers),
        "B4": hg.Dense(causes[:, 1:15] + rng.normal(size=(n, 14))),
        "B5": hg.Text(prompts[groups]),
    }
    return y, baseline, hg.Dense(states), groups


def time_hglib(data, times, options, state_count=1):
    """Seconds, with those of hglib's imports, in a fresh process."""
    importing, call = timed(getattr, hg, "conditional_gain")
    y, baseline, states, groups = make_study(data, times)
    # Rolled rows stand for other positions and depths: they cost what real ones do.
    others = {str(shift): states[np.roll(range(len(y)), shift)] for shift in range(1, state_count)}
    options = options | {"other_states": others}
    seconds, result = timed(call, y, baseline, states, groups=groups, **options)
    return importing + seconds, importing, result


def time_plain(data, result):
    """From one outer fold of 15 and a few resamples, on which the results are also compared."""
    from hglib.stats.bootstrap import generate_resamples
    from tests import plain

    y, baseline, states, groups = make_study(data)
    fold = hg.folds(y, groups=groups, tuning="paper").repetitions[0][0]
    fits, gaps = 0, {}
    for name, block in {**baseline, "added": states}.items():
        seconds, column = timed(plain.fit_column, block, y, fold, "paper", tol=1e-4)
        both = column, result.scores[name][0]
        gaps[name] = f"{np.ptp([hg.auroc(y[fold.test], scores[fold.test]) for scores in both]):.4f}"
        fits += 15 * seconds
    counts = next(generate_resamples(GROUPS, PLAIN_RESAMPLES, 0))
    resample_seconds, draws = timed(plain.resample_aurocs, y, result.scores, groups, counts)
    boot = hg.grouped_bootstrap(y, result.scores, groups=groups, n_boot=PLAIN_RESAMPLES)
    gap = max(np.abs(boot.draws[name] - draws[name]).max() for name in draws)
    total = fits + resample_seconds * 20_000 / PLAIN_RESAMPLES
    print(f"Plain: {total:.0f} s, of which fits {fits:.0f} s")
    print(f"  AUROC gaps on its fold: {gaps}; the largest on a resample: {gap:.1e}")
    return total


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--skip", nargs="+", default=[], choices=["plain", "twenty", "tenfold"])
    options = parser.parse_args()

    def measure_call(name, times=1, state_count=1, **protocol):
        memory, (seconds, importing, result) = isolated(
            time_hglib, options.data, times, protocol, state_count
        )
        print(f"{name}: {seconds:.1f} s, {importing:.1f} of them imports; {memory:.1f} GB")
        return seconds, result

    paper, result = measure_call("Paper tuning, no controls", tuning="paper", controls=False)
    default, _ = measure_call("Defaults")
    if "plain" not in options.skip:
        plain = time_plain(options.data, result)
        print(f"Paper tuning: {plain / paper:.0f} times; defaults: {plain / default:.0f} times")
    if "twenty" not in options.skip:
        twenty, _ = measure_call("Twenty pairs of position and depth", state_count=20)
        print(f"  {twenty / default:.1f} times as long")
    if "tenfold" not in options.skip:
        large, _ = measure_call("Ten times the records and groups", 10)
        print(f"  {large / default:.1f} times as long")


if __name__ == "__main__":
    main()
