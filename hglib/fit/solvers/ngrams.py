"""Counts of word 1–2-grams and character 3–5-grams, as scikit-learn's vectorisers define them.

Character n-grams never cross a space, so their counts are a product of two far smaller matrices:
the words in each text, and the n-grams in each word. It is never held multiplied out.
"""

import re
from collections.abc import Callable, Sequence
from itertools import chain, compress
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from hglib.tensors import Device, Product, make_sparse_product

CHUNK_SIZE = 1024
TOKEN = re.compile(r"\w\w+")


class Counts(NamedTuple):
    """The columns are word n-grams, character n-grams, and an empty one so that there is one."""

    names: list[list[str]]  # of each kind's n-grams
    words: sparse.csr_array  # (texts, words)
    in_words: sparse.csr_array  # (words, columns)
    explicit: sparse.csr_array  # (texts, columns): word n-grams, and character n-grams that repeat


def count_ngrams(
    texts: Sequence[str], whole_words: bool, known: Sequence[Sequence[str]] | None = None
) -> Counts:
    """Count the texts' own n-grams, or the `known` ones of each kind."""
    lowered = [text.lower() for text in texts]
    split = _list_occurrences([text.split() for text in lowered])
    tokens = split if whole_words else _list_occurrences([TOKEN.findall(text) for text in lowered])
    known_words, known_characters = known or (None, None)
    word_grams, word_names = _build_count_matrix(_add_bigrams(tokens), len(texts), known_words)
    words, distinct_words = _build_count_matrix(split, len(texts), None)
    word_pieces = _list_occurrences([_list_character_ngrams(word) for word in distinct_words])
    grams, names = _build_count_matrix(word_pieces, len(distinct_words), known_characters)

    def count_repeats(start: int) -> sparse.csr_array:
        counts = words[start : start + CHUNK_SIZE] @ grams
        counts.data[counts.data == 1] = 0
        counts.eliminate_zeros()
        return counts.copy()  # frees the dropped entries' memory

    repeated = sparse.vstack([*map(count_repeats, range(0, len(texts), CHUNK_SIZE))])
    in_words = [
        _make_zero_matrix(len(distinct_words), len(word_names)),
        grams,
        _make_zero_matrix(len(distinct_words), 1),
    ]
    explicit = [word_grams, repeated, _make_zero_matrix(len(texts), 1)]
    return Counts(
        [word_names, names], words, sparse.hstack(in_words, "csr"), sparse.hstack(explicit, "csr")
    )


def _make_zero_matrix(rows: int, columns: int) -> sparse.csr_array:
    return sparse.csr_array((rows, columns), dtype=np.float32)


class _Occurrences(NamedTuple):
    """An entry for each time that a name occurs in a row."""

    rows: np.ndarray
    codes: np.ndarray
    names: list[str]


def _list_occurrences(rows: Sequence[Sequence[str]]) -> _Occurrences:
    codes, names = pd.factorize(np.fromiter(chain.from_iterable(rows), object))
    return _Occurrences(np.repeat(np.arange(len(rows)), [*map(len, rows)]), codes, names.tolist())


def _add_bigrams(tokens: _Occurrences) -> _Occurrences:
    """Return the tokens together with their bigrams."""
    rows, codes, names = tokens
    first = np.flatnonzero(rows[:-1] == rows[1:])
    pair_codes, pairs = pd.factorize(codes[first] * len(names) + codes[first + 1])
    left, right = (half.tolist() for half in np.divmod(pairs, len(names)))
    return _Occurrences(
        np.concatenate([rows, rows[first]]),
        np.concatenate([codes, len(names) + pair_codes]),
        names + [f"{names[a]} {names[b]}" for a, b in zip(left, right, strict=True)],
    )


def _list_character_ngrams(word: str) -> list[str]:
    padded = f" {word} "
    return [padded[start : start + n] for n in (3, 4, 5) for start in range(len(padded) - n + 1)]


def _build_count_matrix(
    occurrences: _Occurrences, rows: int, known: Sequence[str] | None
) -> tuple[sparse.csr_array, list[str]]:
    """Return counts and column names: the `known` ones, or all in alphabetical order."""
    names = sorted(occurrences.names) if known is None else list(known)
    columns = pd.Index(names, object).get_indexer(pd.Index(occurrences.names, object))[
        occurrences.codes
    ]
    coordinates = [axis[columns >= 0].astype(np.int32) for axis in (occurrences.rows, columns)]
    return sparse.csr_array(
        (np.ones(len(coordinates[0]), "f4"), coordinates), (rows, len(names))
    ), names


def drop_rare_ngrams(counts: Counts, copies: np.ndarray, min_count: int) -> Counts:
    """Keep n-grams that occur `min_count` times in total; text i occurs `copies[i]` times."""
    first = len(counts.names[0])
    totals = copies @ counts.words @ counts.in_words
    totals[:first] = (copies @ counts.explicit)[:first]
    is_retained = totals >= min_count
    names = [
        [*compress(counts.names[0], is_retained)],
        [*compress(counts.names[1], is_retained[first:])],
    ]
    is_retained[-1] = True
    return Counts(
        names, counts.words, counts.in_words[:, is_retained], counts.explicit[:, is_retained]
    )


ProductFactory = Callable[[Callable[[np.ndarray], np.ndarray]], Product]


def make_word_products(counts: Counts, device: Device) -> tuple[ProductFactory, ProductFactory]:
    """Return factories of the products with transform(word n-gram counts), and its transpose."""
    explicit = counts.explicit[:, : len(counts.names[0])]

    def make_side(matrix: Any) -> ProductFactory:
        return lambda transform: make_sparse_product(
            _replace_values(matrix, transform(matrix.data)), device
        )

    return make_side(explicit), make_side(explicit.T.tocsr())


def make_character_products(
    counts: Counts, device: Device
) -> tuple[ProductFactory, ProductFactory]:
    """The same for character n-grams, for any transform that maps 1 to 1."""
    first = len(counts.names[0])
    repeat_counts, in_words = counts.explicit[:, first:], counts.in_words[:, first:]

    def make_side(explicit: Any, outer: Any, inner: Any) -> ProductFactory:
        left, right = make_sparse_product(outer, device), make_sparse_product(inner, device)

        def make_product(transform: Callable[[np.ndarray], np.ndarray]) -> Product:
            # The factors give an n-gram its count n, so its entry adds transform(n) − n.
            correction = make_sparse_product(
                _replace_values(explicit, transform(explicit.data) - explicit.data), device
            )
            return lambda columns: correction(columns).add_(left(right(columns)))

        return make_product

    return (
        make_side(repeat_counts, counts.words, in_words),
        make_side(repeat_counts.T.tocsr(), in_words.T.tocsr(), counts.words.T.tocsr()),
    )


def _replace_values(matrix: Any, values: np.ndarray) -> sparse.csr_array:
    return sparse.csr_array((values, matrix.indices, matrix.indptr), matrix.shape)
