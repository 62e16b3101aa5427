"""N-gram counts and TF-IDF against scikit-learn."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.feature_extraction.text import CountVectorizer

import hglib as hg
from hglib.config.protocol import AnalysisConfig
from hglib.fit import linear
from hglib.fit.solvers import ngrams
from hglib.fit.solvers.design import build_design
from hglib.tensors import to_tensor
from tests import plain

CONFIG = AnalysisConfig(repetitions=1, device="cpu")


def test_the_vocabulary_limit_is_scikit_learns(small):
    block, train = small["baseline"]["response"], np.arange(300) < 200
    design = build_design(block, CONFIG.replace(max_features=12))
    scale = design.column_scale(to_tensor(train[:, None], "cpu"))
    used = scale[:, 0].nonzero()[:, 0]
    matrix = design.products(scale)[0](to_tensor(np.eye(len(scale)), "cpu")[:, used] * scale).cpu()
    expected = plain.build_features(block, train, ~train, max_features=12)[1].toarray()
    assert len(used) == 24
    np.testing.assert_allclose(matrix[200:] @ matrix[200:].T, expected @ expected.T, atol=1e-4)


@given(
    st.lists(st.text("aAb_1. \n\0\xa0ßΣİ語", max_size=40), min_size=1, max_size=8),
    st.integers(0, 99),
    st.booleans(),
)
def test_the_factored_counts_are_scikit_learns(texts, seed, whole_words):
    texts = [*texts, "ab ab"]
    kinds = (
        CountVectorizer(ngram_range=(1, 2), **{"token_pattern": r"\S+"} if whole_words else {}),
        CountVectorizer(analyzer="char_wb", ngram_range=(3, 5)),
    )
    words, characters = (np.sqrt(kind.fit_transform(texts).toarray()) for kind in kinds)
    characters = np.pad(characters, [(0, 0), (0, 1)])
    counts = ngrams.count_ngrams(texts, whole_words)
    assert counts.names == [sorted(kind.vocabulary_) for kind in kinds]
    sides = [
        *ngrams.make_word_products(counts, "cpu"),
        *ngrams.make_character_products(counts, "cpu"),
    ]
    for side, matrix in zip(sides, (words, words.T, characters, characters.T), strict=True):
        columns = np.random.default_rng(seed).normal(size=(matrix.shape[1], 3))
        np.testing.assert_allclose(
            side(np.sqrt)(to_tensor(columns, "cpu")).cpu(), matrix @ columns, atol=1e-4
        )


@pytest.mark.parametrize("text", ["", " \n", "a"])
def test_texts_without_ngrams_give_a_constant_score(text):
    y = np.arange(40) % 2 == 0
    model = linear.fit_linear(hg.Text([text] * 40), y, 1, CONFIG)
    np.testing.assert_allclose(
        linear.apply_linear(model, hg.Text([text, "new words"])), 0, atol=1e-6
    )
