"""An adapter for learners that fit one training set at a time, as other libraries' do."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from hglib.fit.blocks import Dense
from hglib.fit.crossfit import Fits, Learner
from hglib.threads import map_on_threads

MAX_LOG_ODDS = float(np.log(1e6 - 1))  # probabilities are clipped to [1e-6, 1 - 1e-6]

# (features, y, training mask) -> each candidate's scores for all records, and its convergence
FitSet = Callable[[np.ndarray, np.ndarray, np.ndarray], tuple[np.ndarray, Sequence[bool]]]


def make_per_set_learner(
    name: str,
    candidates: Sequence[str],
    fit_set: FitSet,
    max_workers: int = 0,
    candidate_fitters: Sequence[FitSet] = (),
) -> Learner:
    """Run `fit_set` on a thread pool. `candidate_fitters[i]` refits candidate i alone."""

    def fit_sets(
        block: Dense, y: np.ndarray, train_masks: np.ndarray, chosen: Sequence[int] | None = None
    ) -> Fits:
        set_count = len(train_masks)
        fits = Fits.allocate(set_count, len(candidates), len(y))

        def fit_into(index: int) -> None:
            arguments = block.values, y, train_masks[index]
            if chosen is None:
                fits.scores[index], fits.converged[index] = fit_set(*arguments)
            else:
                cell = index, chosen[index]
                [fits.scores[cell]], [fits.converged[cell]] = candidate_fitters[cell[1]](*arguments)

        map_on_threads(fit_into, range(set_count), set_count, "fits", max_workers)
        return fits

    refit = fit_sets if candidate_fitters else None
    return Learner(name, candidates, lambda block, y: partial(fit_sets, block, y), refit=refit)
