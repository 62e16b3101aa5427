"""Synthetic states that hold no new information. A sound test finds no gain in them."""

from collections.abc import Iterable

import numpy as np
import pandas as pd
from sklearn.feature_extraction.text import HashingVectorizer
from sklearn.preprocessing import scale

from hglib.fit.blocks import Block, Category, Dense, Score, Text
from hglib.fit.encodings import summarize_tokens


def placebo(blocks: Iterable[Block], width: int, seed: int = 0) -> Dense:
    """A random two-layer tanh network of the baseline's own blocks.

    Its form differs from the strong baseline's re-encoding, or passing it would prove little.

    Args:
        blocks: The network's inputs.
        width: The output width, usually that of the real states.
        seed: The seed of its weights.

    >>> placebo([Category(list("ABAB"))], width=8)
    <Dense: 4 × 8>
    """
    rng, inputs = np.random.default_rng([seed, 5]), []
    for block in map(summarize_tokens, blocks):
        if isinstance(block, Text):
            values = HashingVectorizer(n_features=32, token_pattern=r"\S+").transform(block.values)
            inputs.append(values.toarray())
        elif isinstance(block, Dense):
            inputs.append(scale(block.to_array()))
        elif isinstance(block, Score):
            inputs.append(block.values)
        elif isinstance(block, Category):
            codes, levels = pd.factorize(block.values)
            inputs.append(rng.standard_normal((len(levels), 4))[codes])
    hidden = np.hstack(inputs)
    for size in (256, width):
        weights = rng.standard_normal((hidden.shape[1], size)) * 1.5 / np.sqrt(hidden.shape[1])
        hidden = np.tanh(hidden @ weights + rng.standard_normal(size) / 2)
    return Dense(hidden.astype(np.float32))
