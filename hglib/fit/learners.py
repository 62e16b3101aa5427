"""A block's learner: the protocol's, one of the paper's readouts, or the user's estimator."""

import warnings
from collections.abc import Mapping, Sequence
from itertools import product

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression

from hglib.config.protocol import READOUT_GRIDS, AnalysisConfig, Readout
from hglib.fit.blocks import Block, Dense, Score, Statements
from hglib.fit.crossfit import Fits, FitSets, Learner
from hglib.fit.estimators import make_estimator_learner
from hglib.fit.linear import make_l2_learner
from hglib.fit.per_set import FitSet, make_per_set_learner
from hglib.fit.preprocessing import standardize
from hglib.fit.solvers.attention import make_attention_learner
from hglib.fit.solvers.mlp import make_mlp_fitter
from hglib.fit.solvers.trees import make_tree_fitter
from hglib.fit.token_sequence import TokenSequence


def make_learner(block: Block, groups: np.ndarray, config: AnalysisConfig) -> Learner:
    if isinstance(block, Score):
        return Learner("order", ["higher means error", "lower means error"], _load_score)
    if isinstance(block, TokenSequence):
        return make_attention_learner(block.heads, config)
    if isinstance(block, Statements):
        return _make_statement_learner(config)
    if not isinstance(block, Dense) or block.learner is None:
        return make_l2_learner(config)
    if block.learner in READOUT_GRIDS:
        return _make_readout_learner(block.learner, config)
    return make_estimator_learner(block, groups, config.seed)


def _load_score(block: Score, y: np.ndarray) -> FitSets:
    """Nothing is fitted; the inner folds only choose the direction."""

    def fit_sets(train_masks: np.ndarray) -> Fits:
        fits = Fits.allocate(len(train_masks), 2, len(y))
        fits.scores[:] = [block.values[:, 0], -block.values[:, 0]]
        fits.constant[:] = np.ptp(block.values) == 0
        return fits

    return fit_sets


def _make_statement_learner(config: AnalysisConfig) -> Learner:
    base = make_l2_learner(config)

    def load(statements: Statements, y: np.ndarray) -> FitSets:
        fit_rows = base.load(statements.states, statements.labels)
        starts = np.unique(statements.record, return_index=True)[1]

        def fit_sets(train_masks: np.ndarray) -> Fits:
            fits = fit_rows(train_masks[:, statements.record])
            return fits._replace(scores=np.maximum.reduceat(fits.scores, starts, axis=2))

        return fit_sets

    return Learner("statements", base.candidates, load)


def _make_readout_learner(name: Readout, config: AnalysisConfig) -> Learner:
    grid, seed = READOUT_GRIDS[name], config.seed
    if name == "l2_wide":
        return make_l2_learner(config, grid["C"])

    points = [dict(zip(grid, values, strict=True)) for values in product(*grid.values())]
    candidates = [", ".join(f"{key}={value:g}" for key, value in point.items()) for point in points]
    if name in ("l1", "l1_wide"):
        return make_per_set_learner(
            "l1", candidates, _make_l1_fitter(grid["C"]), max_workers=1
        )  # warning filters are global

    def make_fitter(grid: Mapping[str, Sequence[float]]) -> FitSet:
        if name == "mlp":
            return make_mlp_fitter(grid["epochs"], grid["penalty"], seed, config.device)
        return make_tree_fitter(grid["depth"], grid["trees"], 0.1, config.device, max_bin=64)

    candidate_fitters = [
        make_fitter({key: [value] for key, value in point.items()}) for point in points
    ]
    return make_per_set_learner(
        name, candidates, make_fitter(grid), candidate_fitters=candidate_fitters
    )


def _make_l1_fitter(c_grid: Sequence[float]) -> FitSet:
    """Each fit is warm-started from the previous C, which is many times faster at a large C."""

    def fit_set(
        values: np.ndarray, y: np.ndarray, train: np.ndarray
    ) -> tuple[np.ndarray, list[bool]]:
        x = standardize(values, train)
        model = LogisticRegression(l1_ratio=1, solver="newton-cd", warm_start=True)
        scores, converged = [], []
        for c in c_grid:
            with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
                model.set_params(alpha=1 / c).fit(x[train], y[train])
            scores.append(model.decision_function(x))
            converged.append(model.n_iter_[0] < model.max_iter)
        return np.array(scores), converged

    return fit_set
