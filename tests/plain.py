"""The protocol in plain scikit-learn, one fit at a time: what the fast code must agree with."""

import numpy as np
from scipy import sparse
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.preprocessing import OneHotEncoder, StandardScaler, normalize

import hglib as hg

C_GRID = (0.01, 0.1, 1, 10)
TIE_TOLERANCE = 3e-4  # of mean AUROC


def build_features(block, train, test, max_features=50_000):
    train_features, test_features = block.values[train], block.values[test]
    if isinstance(block, hg.Text):
        options = {"min_df": 2, "max_features": max_features, "sublinear_tf": True}
        pattern = {"token_pattern": r"\S+"} if block.whole_words else {}
        words = TfidfVectorizer(ngram_range=(1, 2), **pattern, **options)
        characters = TfidfVectorizer(analyzer="char_wb", ngram_range=(3, 5), **options)
        fitted = sparse.hstack(
            [words.fit_transform(train_features), characters.fit_transform(train_features)]
        )
        applied = sparse.hstack(
            [words.transform(test_features), characters.transform(test_features)]
        )
        return normalize(fitted), normalize(applied)
    if isinstance(block, hg.Category):
        encoder = OneHotEncoder(handle_unknown="ignore", sparse_output=False).fit(
            train_features[:, None]
        )
        train_features, test_features = (
            encoder.transform(train_features[:, None]),
            encoder.transform(test_features[:, None]),
        )
    scaler = StandardScaler().fit(train_features)
    return [
        scaler.transform(part) / train_features.shape[1] ** 0.5
        for part in (train_features, test_features)
    ]


def fit_scores(block, y, fold, c_grid, tol):
    """The fold's test scores for each C; the features are made once for all of them."""
    train_features, test_features = build_features(block, fold.train, fold.test)
    models = (LogisticRegression(alpha=1 / c, tol=tol, max_iter=2000) for c in c_grid)
    return [
        model.fit(train_features, y[fold.train]).decision_function(test_features)
        for model in models
    ]


def choose_c(block, y, fold, tol, tie_breaker=None):
    """The best C's index, and each inner fold's scores for every C.

    Where two values of C differ by a pair of records or so, only rounding decides between them.
    """
    scores = [fit_scores(block, y, part, C_GRID, tol) for part in fold.inner]
    aurocs = [
        [roc_auc_score(y[part.test], row) for row in rows]
        for part, rows in zip(fold.inner, scores, strict=True)
    ]
    means = np.round(np.mean(aurocs, axis=0), 12)
    tied = tie_breaker is not None and means[tie_breaker] >= means.max() - TIE_TOLERANCE
    return tie_breaker if tied else int(np.argmax(means)), scores


def fit_column(block, y, fold, tuning, tol=1e-6, tie_breaker=(None,) * 4):
    """Cross-fitted scores for the training records, and the refit's for the test records."""
    values = np.zeros(len(y))
    best, inner_scores = choose_c(block, y, fold, tol, tie_breaker[0])
    for part, scores, tie in zip(fold.inner, inner_scores, tie_breaker[1:], strict=False):
        values[part.test] = scores[
            choose_c(block, y, part, tol, tie)[0] if tuning == "paper" else best
        ]
    values[fold.test] = fit_scores(block, y, fold, [C_GRID[best]], tol)[0]
    return values


def fit_stack(columns, y, fold, tol=1e-6):
    table = np.column_stack(columns)
    scaler = StandardScaler().fit(table[fold.train])
    model = LogisticRegression(tol=tol).fit(scaler.transform(table[fold.train]), y[fold.train])
    return model.decision_function(scaler.transform(table[fold.test]))


def held_out_scores(y, baseline, added, splits):
    names, blocks = [*baseline, "added", "baseline", "fused"], [*baseline.values(), added]
    scores = {name: np.zeros((len(splits.repetitions), len(y))) for name in names}
    ties = zip(*(hg.cross_fit(block, y, splits).chosen for block in blocks), strict=True)
    for repetition, folds in enumerate(splits.repetitions):
        for fold in folds:
            columns = [
                fit_column(block, y, fold, "shared", tie_breaker=tie)
                for block, tie in zip(blocks, next(ties), strict=True)
            ]
            tested = [values[fold.test] for values in columns]
            tested += [fit_stack(columns[:-1], y, fold), fit_stack(columns, y, fold)]
            for name, values in zip(names, tested, strict=True):
                scores[name][repetition, fold.test] = values
    return scores


def mean_auroc(y, scores):
    return np.mean([roc_auc_score(y, row) for row in np.atleast_2d(scores)])


def resample_aurocs(y, scores, groups, counts):
    """Each predictor's AUROC on the records of each resample; `counts` is (groups, resamples)."""
    draws = {name: [] for name in scores}
    for drawn in counts.T.astype(int):
        rows = np.repeat(np.arange(len(y)), drawn[groups])
        if 0 < y[rows].sum() < len(rows):
            for name, values in scores.items():
                draws[name].append(mean_auroc(y[rows], np.atleast_2d(values)[:, rows]))
    return draws
