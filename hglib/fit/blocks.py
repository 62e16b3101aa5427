"""Blocks: typed containers of features, with one entry per record.

A block's `digest` is recomputed on each access, so an in-place edit invalidates cached columns.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.special import ndtri

from hglib import store
from hglib.config.protocol import READOUT_GRIDS
from hglib.data.arrays import as_array, as_labels, as_vector, check_indexes, check_length, index_of
from hglib.errors import InputError, format_unknown_name
from hglib.fit.token_sequence import TokenSequence


class HiddenStates(np.ndarray):
    """An array of hidden states that keeps its model and layer, also when it is indexed."""

    origin: Mapping[str, Any] | None

    def __array_finalize__(self, parent: Any) -> None:
        self.origin = getattr(parent, "origin", None)

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        return array[()] if return_scalar else np.asarray(array)  # a computed result is plain


class Dense:
    """A numeric matrix with one row per record: features or hidden states.

    Args:
        values: (records, width), as a list, array, SciPy sparse matrix, DataFrame or tensor.
        origin: The states' model and layer; a detector fitted on them accepts no others.
        learner: Maps the rows to a score; by default L2 logistic regression. Any
            scikit-learn classifier, pipeline or search is fitted inside the folds, on the values
            as they are. "l2_wide", "l1", "l1_wide", "mlp" and "xgboost" are the paper's readouts.

    >>> from sklearn.svm import SVC
    >>> Dense([[0.1, 2.0], [0.3, 1.0]], learner=SVC())
    <Dense: 2 × 2, read by SVC()>
    """

    def __init__(
        self, values: Any, origin: Mapping[str, Any] | None = None, *, learner: Any = None
    ) -> None:
        self.names = [str(name) for name in values.columns] if hasattr(values, "columns") else None
        self.origin = origin or (values.origin if isinstance(values, HiddenStates) else None)
        self.index, self.learner = index_of(values), learner
        self.values: Any = _to_csr(values) if sparse.issparse(values) else _to_matrix(values)
        if isinstance(learner, str):
            if learner not in READOUT_GRIDS:
                raise InputError(format_unknown_name("readout", learner, READOUT_GRIDS))
        elif learner is not None and (isinstance(learner, type) or not hasattr(learner, "fit")):
            raise InputError(f"learner must be a scikit-learn classifier, as SVC(): {learner!r}")

    def __len__(self) -> int:
        return self.values.shape[0]

    def __getitem__(self, rows: np.ndarray) -> Dense:
        selected = Dense(self.values[np.asarray(rows)], self.origin, learner=self.learner)
        selected.names = self.names
        return selected

    def __repr__(self) -> str:
        learner = "" if self.learner is None else f", read by {self.learner}"
        return f"<Dense: {len(self):,} × {self.values.shape[1]:,}{learner}>"

    def compute_center(self) -> np.ndarray:
        """Return the median of a few hundred evenly spaced rows; not for sparse values."""
        return np.median(self.values[:: max(1, len(self) // 255)], axis=0)

    def to_array(self) -> np.ndarray:
        return self.values.toarray() if sparse.issparse(self.values) else self.values

    @property
    def digest(self) -> str:
        values = self.values
        if sparse.issparse(values):
            return store.compute_digest(
                "sparse", values.shape, values.data, values.indices, values.indptr
            )
        return store.compute_digest("dense", values)


def _to_matrix(values: Any) -> np.ndarray:
    if isinstance(values, pd.Series) and values.dtype == object:
        values = list(values)  # a vector in each cell
    try:
        array = as_array(values)
        array = array.astype(np.float32 if array.dtype in ("f2", "f4") else float, copy=False)
    except (TypeError, ValueError) as error:
        raise InputError(f"Dense needs a table of numbers, with none missing: {error}") from None
    table = array[:, None] if array.ndim == 1 else array
    if table.ndim != 2 or not table.size:
        raise InputError(f"Dense needs the shape (records, width), not {array.shape}")
    if not (finite := np.isfinite(table)).all():
        row, column = np.unravel_index(finite.argmin(), finite.shape)
        raise InputError(f"Dense holds NaN or infinity, first in row {row}, column {column}")
    return table


def _to_csr(values: Any) -> sparse.csr_array:
    matrix = sparse.csr_array(values, dtype=np.float32, copy=True)
    matrix.sum_duplicates()
    if matrix.ndim != 2 or not all(matrix.shape):
        raise InputError(f"Dense needs the shape (records, width), not {matrix.shape}")
    if not np.isfinite(matrix.data).all():
        raise InputError("Dense holds NaN or infinity")
    return matrix


class Score:
    """A precomputed detector's score per record. Only its ranking counts, in either direction.

    The score must be held out: made by a detector that never saw the record's label, nor any
    label of its group. hglib cannot check that, and a score that has seen them will "add". To
    have a detector fitted inside the folds, use `Dense(values, learner=...)`.

    Args:
        values: One number per record.

    >>> Score([0.2, 1e9, 0.1]).values.round(2).ravel()
    array([ 0.  ,  0.97, -0.97])
    """

    def __init__(self, values: Any) -> None:
        self.index, numbers = index_of(values), as_vector(values, "Score")
        try:
            ranks = pd.Series(numbers.astype(float)).rank().to_numpy()
        except (TypeError, ValueError) as error:
            raise InputError(f"Score needs numbers: {error}") from None
        self.values = ndtri((ranks - 0.5) / len(ranks))[:, None]

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, rows: np.ndarray) -> Score:
        return Score(self.values[rows])

    def __repr__(self) -> str:
        return f"<Score: {len(self):,}>"

    @property
    def digest(self) -> str:
        return store.compute_digest("score", self.values)


class Text:
    """One text per record, encoded as TF-IDF of its words and character n-grams.

    Args:
        texts: Strings.
        whole_words: Split on whitespace only, so that `T1059.001` stays one token.

    >>> Text(["Paris.", "Lyon.", "Paris."])
    <Text: 3, of which 2 distinct>
    """

    def __init__(self, texts: Any, whole_words: bool = False) -> None:
        self.index, self.whole_words = index_of(texts), whole_words
        self.values = as_vector(texts, "Text")
        for row, text in enumerate(self.values):
            if not isinstance(text, str):
                raise InputError(f"Text needs strings, and row {row} is {text!r}")

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, rows: np.ndarray) -> Text:
        return Text(self.values[rows], self.whole_words)

    def __repr__(self) -> str:
        return f"<Text: {len(self):,}, of which {len(set(self.values)):,} distinct>"

    @property
    def digest(self) -> str:
        codes, texts = pd.factorize(self.values)  # hashes a repeated text once
        return store.compute_digest("text", self.whole_words, codes, texts.tolist())


class Category:
    """One categorical value per record, such as the chosen letter; one-hot encoded.

    Args:
        values: Strings or numbers.

    >>> Category(["A", "C", "A"])
    <Category: 3, of which 2 distinct>
    """

    def __init__(self, values: Any) -> None:
        self.index = index_of(values)
        self.values = np.array(
            [str(value) for value in as_vector(values, "Category")], dtype=object
        )

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, rows: np.ndarray) -> Category:
        return Category(self.values[rows])

    def __repr__(self) -> str:
        return f"<Category: {len(self):,}, of which {len(set(self.values)):,} distinct>"

    @property
    def digest(self) -> str:
        return store.compute_digest("category", self.values.tolist())


class Statements:
    """Several labelled rows per record. A record's score is the maximum over its rows.

    Args:
        values: (statements, width).
        labels: 1 for each statement that is an error.
        record: Each statement's record, numbered from 0 in order. It follows that record's fold.

    >>> Statements([[0.1], [0.9], [0.2]], labels=[0, 1, 0], record=[0, 0, 1])
    <Statements: 3 of 2 records>
    """

    index = None

    def __init__(self, values: Any, labels: Any, record: Any) -> None:
        self.states, self.labels = Dense(values), as_labels(labels)
        self.record = as_array(record, np.int64)
        for name, vector in (("labels", self.labels), ("record", self.record)):
            check_length(name, len(vector), len(self.states))
        if self.record[0] != 0 or not np.isin(np.diff(self.record), (0, 1)).all():
            raise InputError("record must count up from 0, with a statement for every record")

    def __len__(self) -> int:
        return int(self.record[-1]) + 1

    def __getitem__(self, rows: np.ndarray) -> Statements:
        statement_rows = [np.flatnonzero(self.record == row) for row in np.arange(len(self))[rows]]
        selected, record = (
            np.concatenate(statement_rows),
            np.repeat(range(len(statement_rows)), [*map(len, statement_rows)]),
        )
        return Statements(self.states.values[selected], self.labels[selected], record)

    def __repr__(self) -> str:
        return f"<Statements: {len(self.record):,} of {len(self):,} records>"

    @property
    def digest(self) -> str:
        return store.compute_digest(self.states.digest, self.labels, self.record)


Block = Dense | Text | Category | Score | Statements | TokenSequence


def describe_block(block: Block) -> str:
    if isinstance(block, Dense):
        learner = (
            "" if block.learner is None else f", read by {' '.join(str(block.learner).split())}"
        )
        width = block.values.shape[1]
        return f"{width:,} numeric feature{'' if width == 1 else 's'}{learner}"
    if isinstance(block, TokenSequence):
        return f"{block.width:,} features per token, read by {block.learner} pooling"
    kinds = {Text: "text", Category: "a category", Score: "a finished score"}
    return kinds.get(type(block), "states of standalone statements")


def check_blocks(blocks: Any, argument: str, **vectors: Any) -> None:
    """Check that all values are blocks, aligned with each other and with `vectors`."""
    if not isinstance(blocks, Mapping) or not blocks:
        raise InputError(f"{argument} must map names to blocks, as in {{'text': hg.Text(texts)}}")
    for name, block in blocks.items():
        if not isinstance(block, Block):
            raise InputError(
                f"block {name!r} is a {type(block).__name__}; wrap it in hg.Dense, hg.Text, "
                "hg.Category, hg.Score or hg.TokenSequence"
            )
        check_length(
            f"block {name!r}", len(block), len(vectors.get("y", next(iter(blocks.values()))))
        )
    indexes = {name: index_of(vector) for name, vector in vectors.items()}
    check_indexes(indexes | {f"block {name!r}": block.index for name, block in blocks.items()})
