"""Gradient-boosted trees, from XGBoost."""

from collections.abc import Sequence

import numpy as np
import xgboost

from hglib.fit.per_set import MAX_LOG_ODDS, FitSet
from hglib.tensors import Device, resolve_device


def make_tree_fitter(
    depths: Sequence[float],
    trees: Sequence[float],
    rate: float,
    device: Device,
    **options: float | str,
) -> FitSet:
    """Fit every (depth, tree count). A smaller ensemble is a prefix of the largest one."""
    supports_gpu = xgboost.build_info()["USE_CUDA"] and options.get("tree_method") != "exact"
    parameters = {"objective": "binary:logistic", "eta": rate, "nthread": 1, **options}
    parameters["device"] = str(resolve_device(device)) if supports_gpu else "cpu"

    def fit_set(x: np.ndarray, y: np.ndarray, train: np.ndarray) -> tuple[np.ndarray, list[bool]]:
        train_matrix = xgboost.DMatrix(x[train], y[train], nthread=1)
        full_matrix = xgboost.DMatrix(x, nthread=1)
        scores = []
        for depth in depths:
            model = xgboost.train({**parameters, "max_depth": depth}, train_matrix, int(max(trees)))
            scores += [
                model.predict(full_matrix, output_margin=True, iteration_range=(0, int(count)))
                for count in trees
            ]
        return np.clip(scores, -MAX_LOG_ODDS, MAX_LOG_ODDS), [True] * len(scores)

    return fit_set
