"""The attention probe: its speed against a plain PyTorch loop, its memory, and its verdicts.

    python -m benchmarks.tokens speed memory verdicts

Times are CPU seconds. The token states are noise in a temporary bfloat16 file, of 3.8 GB at most.
"""

import argparse
import time
from collections import Counter
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch

import hglib as hg
from benchmarks.measure import isolated
from hglib.fit.solvers.attention import PENALTIES
from hglib.fit.token_sequence import encode_bfloat16
from tests.plain_attention import (
    fit_plain_attention,
    pad_tokens,
    simulate_answers,
    standardize_tokens,
)

RECORD_COUNT, TOKEN_COUNT, WIDTH = 2000, 100, 960


def write_states(directory, record_count):
    path, generator = Path(directory) / "states", torch.Generator().manual_seed(0)
    with path.open("wb") as file:
        for _ in range(record_count):
            encode_bfloat16(torch.randn(TOKEN_COUNT, WIDTH, generator=generator)).tofile(file)
    values = np.memmap(path, np.uint16, "r").reshape(-1, WIDTH)
    starts = TOKEN_COUNT * np.arange(record_count)
    y = np.random.default_rng(0).random(record_count) < 0.3
    return hg.TokenSequence.from_flat(values, starts, starts + TOKEN_COUNT, digest="noise"), y


def time_cross_fit(block, y):
    start = time.process_time()
    column = hg.cross_fit(block, y, hg.folds(y), device="cpu")
    return time.process_time() - start, column


def measure_speed(options):
    """The plain loop holds float32 tokens in memory, and its standardisation is not timed."""
    with TemporaryDirectory() as directory:
        block, y = write_states(directory, RECORD_COUNT)
        seconds, column = time_cross_fit(block, y)
        tokens, mask = pad_tokens(block)
    plain_seconds, differences = 0, []
    for index, fold in enumerate(list(column.folds)[: options.plain_folds]):
        for fit, part in zip(column.fits[index], fold.walk(1), strict=True):
            x, positions = standardize_tokens(tokens, mask, part.train)
            start = time.process_time()
            scores = [fit_plain_attention(x, positions, mask, y, part.train, p) for p in PENALTIES]
            plain_seconds += time.process_time() - start
            differences.append(np.abs(scores[column.chosen[index, 0]] - fit).max())
            del x
    plain_seconds *= len(column.folds) / options.plain_folds
    print(
        f"{column.chosen.size * len(PENALTIES)} fits: {seconds:.1f} s; plain loop "
        f"{plain_seconds:.0f} s (from {options.plain_folds} of {len(column.folds)} outer folds), "
        f"{plain_seconds / seconds:.1f} times as long; log-odds within {max(differences):.1e}"
    )


def cross_fit_from_disk(record_count):
    with TemporaryDirectory() as directory:
        return time_cross_fit(*write_states(directory, record_count))[0]


def measure_memory(options):
    for record_count in (RECORD_COUNT, 10 * RECORD_COUNT):
        peak, seconds = isolated(cross_fit_from_disk, record_count)
        print(
            f"{record_count * TOKEN_COUNT:,} tokens: peak resident {peak:.2f} GB, {seconds:.0f} s",
            flush=True,
        )


def count_verdicts(options):
    for kind in ("signal", "repeat", "noise"):
        results = [
            hg.conditional_gain(**simulate_answers(kind, seed), repetitions=1, n_boot=500)
            for seed in range(options.studies)
        ]
        gain = np.mean([result.strict_gain.estimate for result in results])
        auroc = np.mean([result.auroc["added"] for result in results])
        verdicts = dict(Counter(result.verdict for result in results))
        print(f"{kind}: AUROC {auroc:.3f}, strict gain {gain:+.4f}, {verdicts}", flush=True)


if __name__ == "__main__":
    parts = {"speed": measure_speed, "memory": measure_memory, "verdicts": count_verdicts}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="+", choices=parts)
    parser.add_argument("--plain-folds", type=int, default=1, help="outer folds of the plain loop")
    parser.add_argument("--studies", type=int, default=10, help="simulated studies of each kind")
    options = parser.parse_args()
    for name in options.parts:
        parts[name](options)
