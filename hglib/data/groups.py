"""Connected components of records, used as cross-validation groups."""

from collections.abc import Hashable, Iterable, Sequence

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components


def components(links: Sequence[Iterable[Hashable]]) -> np.ndarray:
    """Return each record's connected component; records that share a link are connected.

    Args:
        links: For each record, hashable values such as its prompt or the identifiers in it.

    >>> components([["a"], ["b"], ["a", "c"], ["c"]])
    array([0, 1, 0, 0])
    """
    first_row: dict[Hashable, int] = {}
    edges = [
        (row, first_row.setdefault(link, row))
        for row, row_links in enumerate(links)
        for link in row_links
    ]
    endpoints = np.array(edges, dtype=int).reshape(-1, 2).T
    graph = sparse.coo_array(
        (np.ones(len(edges)), tuple(endpoints)), shape=(len(links), len(links))
    )
    return connected_components(graph, directed=False)[1].astype(np.int64)
