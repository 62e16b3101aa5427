"""B2's and B4's features for the parts of long answers."""

from collections import Counter
from collections.abc import Iterator

import numpy as np
import pandas as pd

from hglib.tasks import units
from hglib.tasks.base import compute_wording_flags


def compute_reader_features(records: pd.DataFrame) -> pd.DataFrame:
    rows: dict[int, dict[str, float]] = {}
    for _, parts in records.groupby(["id", "sample"], sort=False):
        rows.update(_compute_token_features(parts))
    return pd.DataFrame([rows[index] for index in records.index])


def compute_format_features(records: pd.DataFrame) -> pd.DataFrame:
    text, response_lengths = records["text"], records["response"].map(len)
    return pd.DataFrame({
        "characters": text.map(len),
        "words": text.map(units.find_words).map(len),
        "has_digit": text.str.contains(r"\d"),
        "capitalised": text.str[0].str.isupper(),
        "place": records["place"],
        "is_first": records["place"] == 0,
        "is_last": records["place"] == records["parts"] - 1,
        "share_before": records["start"] / response_lengths,
        "response_characters": response_lengths,
        "parts": records["parts"],
        "cut": records["cut"],
    })  # fmt: skip


def _compute_token_features(parts: pd.DataFrame) -> Iterator[tuple[int, dict[str, float]]]:
    """Yield the row index and the features of each part of one response."""
    logprobs, entropies, ranks = (
        parts[name].iloc[0].astype(float)
        for name in ("token_logprobs", "token_entropies", "token_ranks")
    )
    running_mean = logprobs.cumsum() / np.arange(1, len(logprobs) + 1)
    response_entropy = entropies.mean()
    for index, positions, text in zip(
        parts.index, parts["answer_positions"], parts["text"], strict=True
    ):
        # At either end of the response, the part's own token substitutes for its neighbour.
        previous_index, next_index = (
            max(positions[0] - 1, 0),
            min(positions[-1] + 1, len(logprobs) - 1),
        )
        scores = {
            "logprob": logprobs[positions].mean(),
            "min_logprob": logprobs[positions].min(),
            "first_logprob": logprobs[positions[0]],
            "entropy": entropies[positions].mean(),
            "max_entropy": entropies[positions].max(),
            "log_worst_rank": np.log(ranks[positions].max()),
            "tokens": len(positions),
            "previous_logprob": logprobs[previous_index],
            "next_logprob": logprobs[next_index],
            "next_entropy": entropies[next_index],
            "logprob_before": running_mean[previous_index],
            "response_logprob": running_mean[-1],
            "response_entropy": response_entropy,
        }
        yield index, scores | compute_wording_flags(text)


def compute_agreement(records: pd.DataFrame, generations: pd.DataFrame) -> list[float]:
    """Return the mean, over a part's words, of the share of the prompt's responses with it."""

    def get_word_set(text: str) -> set[str]:
        return {text[start:end].casefold() for start, end in units.find_words(text)}

    shares = {}
    for prompt, texts in generations.groupby("prompt")["text"]:
        counts = Counter(word for text in texts for word in get_word_set(text))
        shares[prompt] = {word: count / len(texts) for word, count in counts.items()}
    return [
        float(np.mean([shares[prompt].get(word, 0) for word in sorted(get_word_set(text))] or 1))
        for prompt, text in zip(records["prompt"], records["text"], strict=True)
    ]
