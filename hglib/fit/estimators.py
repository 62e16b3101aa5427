"""An adapter that makes a scikit-learn classifier a block's learner."""

import sys
import uuid
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import sklearn
from scipy.special import logit
from sklearn.exceptions import ConvergenceWarning

from hglib import store
from hglib.errors import InputError
from hglib.fit.blocks import Dense
from hglib.fit.crossfit import Learner
from hglib.fit.per_set import MAX_LOG_ODDS, make_per_set_learner
from hglib.fit.user_splits import accepts_groups


def make_estimator_learner(block: Dense, groups: np.ndarray, seed: int) -> Learner:
    template = sklearn.clone(block.learner)
    unseeded = [
        name
        for name, value in template.get_params().items()
        if name.endswith("random_state") and value is None
    ]
    template.set_params(**dict.fromkeys(unseeded, seed))
    needs_groups = accepts_groups(getattr(template, "cv", None))

    def fit_set(values: Any, y: np.ndarray, train: np.ndarray) -> tuple[np.ndarray, list[bool]]:
        x = pd.DataFrame(values, columns=block.names) if block.names else values
        options = {"groups": groups[train]} if needs_groups else {}
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", ConvergenceWarning)
            model = sklearn.clone(template).fit(x[train], y[train].astype(int), **options)
        converged = not any(issubclass(entry.category, ConvergenceWarning) for entry in caught)
        return _predict_scores(model, x)[None], [converged]

    try:
        description = [sklearn.__version__, _describe(template), block.names]
        name, persistent = store.compute_digest(description, groups if needs_groups else None), True
    except _UnhashableLearnerError:
        name, persistent = uuid.uuid4().hex, False
    # One thread, since an estimator may use global random numbers, or threads of its own.
    learner = make_per_set_learner(
        f"estimator {name}", [type(template).__name__], fit_set, max_workers=1
    )
    return learner._replace(persistent=persistent)


def _predict_scores(model: Any, x: Any) -> np.ndarray:
    if hasattr(model, "decision_function"):
        scores = np.ravel(model.decision_function(x))
    elif hasattr(model, "predict_proba"):
        scores = logit(model.predict_proba(x)[:, 1]).clip(-MAX_LOG_ODDS, MAX_LOG_ODDS)
    else:
        raise InputError(f"the learner {model!r} has no decision_function and no predict_proba")
    if not np.isfinite(scores).all():
        raise InputError(f"the learner {model!r} gave scores that are not finite")
    return scores


class _UnhashableLearnerError(Exception):
    """The learner could change without changing its digest, so its scores are not cached."""


def _describe(value: Any) -> Any:
    """Return an estimator's parameters and class versions, as data for a digest."""
    if value is None or isinstance(value, str | int | float | np.generic):
        return repr(value)
    if isinstance(value, np.ndarray) and value.dtype != object:
        return store.compute_digest(value)
    if isinstance(value, Mapping):
        return {str(key): _describe(part) for key, part in value.items()}
    if isinstance(value, list | tuple):
        return [_describe(part) for part in value]
    # A frozen estimator is defined by its fitted state, which its parameters do not describe.
    is_estimator = isinstance(value, sklearn.base.BaseEstimator)
    if is_estimator and sklearn.clone(value) is not value:
        return [_describe_class(type(value)), _describe(value.get_params(deep=False))]
    if hasattr(value, "get_n_splits"):
        return [_describe_class(type(value)), _describe(vars(value))]
    raise _UnhashableLearnerError


def _describe_class(cls: type) -> list[str]:
    """Identify an installed class. One from a notebook or a script may be edited at any time."""
    module, package = sys.modules[cls.__module__], cls.__module__.partition(".")[0]
    if "site-packages" not in Path(getattr(module, "__file__", None) or "").parts:
        raise _UnhashableLearnerError
    return [cls.__module__, cls.__qualname__, getattr(sys.modules[package], "__version__", "")]
