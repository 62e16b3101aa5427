"""The strong probe: further readouts of the states, of which each outer fold chooses one.

The choice uses the training records' cross-fitted scores only. It goes by what a readout adds to
the columns that are already there, since a readout can add much and have a chance AUROC alone.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

from hglib import store
from hglib.config.protocol import AnalysisConfig
from hglib.fit.blocks import Block, Dense
from hglib.fit.columns import Cache, Column, fit_column
from hglib.fit.crossfit import Learner, SelectedFits
from hglib.fit.encodings import Outputs
from hglib.fit.feature_maps import FeatureMap
from hglib.fit.folds import Fold, Folds, stack_train_masks
from hglib.fit.learners import make_learner
from hglib.fit.linear import make_l2_learner
from hglib.fit.preprocessing import preprocess_block
from hglib.fit.projections import compute_components, compute_excess_loadings, project_randomly
from hglib.progress import track_progress
from hglib.stats.sensitivity import compute_score_terms

WIDE_C_GRID, JOINED_C_GRID, FEATURE_C_GRID = (0.1, 10, 1e3, 1e4), (1, 100), (0.1, 3)
# For each C. Stopping early is only further regularisation, and the held-out scores stay valid.
MAX_STEPS = 6
WHITENED_COMPONENTS = 256
RANDOM_FEATURE_COUNT = 256
COMPONENT_COUNTS = (8, 24)  # of the states, for pairwise products
# The best of many useless readouts has a z of about 2, and would only add noise to the stack.
MIN_Z = 3


class Readout(NamedTuple):
    name: str  # as a verdict's explanation lists it
    block: Block
    learner: Learner
    # What a detector needs in order to refit it, and to compute `block` for new records.
    c_grid: Sequence[float] = ()
    joined: Dense | None = None
    feature_map: FeatureMap | None = None  # None if `block` is the states, or one of the others


class Selection(NamedTuple):
    readout_index: int
    candidate_index: int
    scores: np.ndarray  # cross-fitted, on the readout's own scale


class Choice(NamedTuple):
    best: Column  # each outer fold's best readout; `candidates` names all that were tried
    selections: dict[int, Selection]  # by the index of each fold where its z is above `MIN_Z`


def is_default_probe(block: Block) -> bool:
    """Return whether the block is states that are read by the protocol's own learner."""
    return isinstance(block, Dense) and block.learner is None


def generate_readouts(
    states: Dense,
    other_states: Mapping[str, Block],
    outputs: Outputs,
    folds: Folds,
    config: AnalysisConfig,
) -> Iterator[Readout]:
    """Yield every readout beside the paper's linear probe. A new one is one more `yield`."""
    states = preprocess_block(states)[0]
    numbers = outputs.join_numbers(np.ones(len(states), dtype=bool))
    joined = Dense(numbers) if numbers.size else None

    def make_readout(
        name: str, block: Block, c_grid: Sequence[float], joined: Dense | None = None
    ) -> Readout:
        learner = make_l2_learner(config, c_grid, MAX_STEPS, joined)
        return Readout(name, block, learner, c_grid, joined)

    def map_features(
        name: str, feature_map: FeatureMap, projected: np.ndarray, c_grid: Sequence[float]
    ) -> Readout:
        block = Dense(feature_map.expand(projected, states.values, numbers, config.device))
        return make_readout(name, block, c_grid)._replace(feature_map=feature_map)

    if joined:
        yield make_readout(
            "the states joined with the dense outputs", states, JOINED_C_GRID, joined
        )

    # A signal outside the leading components needs a large C, and then hundreds of iterations.
    # Once those components are whitened, a few iterations find more of it.
    count = max(*COMPONENT_COUNTS, min(WHITENED_COMPONENTS, len(states) // 4))
    scores, _, projection = components = compute_components(states, count, config)
    if sparse.issparse(states.values) or not scores.size:
        yield make_readout("a wide C grid", states, WIDE_C_GRID)
    else:
        loadings = compute_excess_loadings(states, components, config)
        whitening = FeatureMap("whitened", projection, loadings)
        yield map_features("a wide C grid on whitened states", whitening, scores, WIDE_C_GRID)

    projected, random_projection = project_randomly(states, RANDOM_FEATURE_COUNT, config)
    rng = np.random.default_rng([config.seed, 9])
    offsets = 0.3 * rng.standard_normal(RANDOM_FEATURE_COUNT, "f4")
    shifted = random_projection._replace(offset=random_projection.offset + offsets)
    name, feature_map = "random nonlinear features", FeatureMap("absolute", shifted)
    yield map_features(name, feature_map, projected + offsets, FEATURE_C_GRID)

    counts = sorted({min(count, scores.shape[1]) for count in COMPONENT_COUNTS} - {0})
    for count in counts:
        feature_map = FeatureMap("pair products", projection.truncate(count))
        name = "products of principal components"
        yield map_features(name, feature_map, scores[:, :count], FEATURE_C_GRID)
    if counts and joined:
        feature_map = FeatureMap("output products", projection.truncate(counts[0]))
        name = "their products with the dense outputs"
        yield map_features(name, feature_map, scores[:, : counts[0]], FEATURE_C_GRID)

    for name, block in other_states.items():
        block = preprocess_block(block)[0]
        if is_default_probe(block):
            yield make_readout(name, block, JOINED_C_GRID, joined)
        else:
            yield Readout(name, block, make_learner(block, folds.groups, config))


def choose_readout(
    readouts: Iterator[Readout],
    log_odds: np.ndarray,
    folds: Folds,
    config: AnalysisConfig,
    cache: Cache,
) -> Choice:
    """Fit every readout, and choose one in each outer fold.

    `log_odds` is (outer folds, records): the stack that a readout has to improve.
    """

    def get_key(fold: Fold) -> bytes:
        """Repetitions may share an outer fold, and differ in its inner folds only."""
        return stack_train_masks(fold.walk(1)).tobytes()

    known = dict(zip(map(get_key, folds), log_odds, strict=True))
    known_digest = store.compute_digest(log_odds, folds.groups)

    def compute_z(fold: Fold, scores: np.ndarray) -> np.ndarray:
        offset = known[get_key(fold)][fold.train]
        terms = compute_score_terms(folds.y[fold.train], scores[:, fold.train], offset)
        # A group's terms are correlated, so the variance is that of their sums.
        sums = np.array([np.bincount(folds.groups[fold.train], row) for row in terms])
        return sums.sum(axis=1) / np.linalg.norm(sums, axis=1).clip(min=1e-12)

    names: list[str] = []
    best_z = np.full(len(folds), -np.inf)
    fits = np.zeros((len(folds), 1 + len(next(iter(folds)).inner), len(folds.y)), dtype=np.float32)
    best = SelectedFits.from_single_candidate(fits)
    selections = {}
    for readout_index, (name, block, learner, *_) in enumerate(
        track_progress(readouts, "readouts")
    ):
        learner = learner._replace(name=f"{learner.name} given {known_digest}", criterion=compute_z)
        column = fit_column(block, learner, folds, config, cache)
        names += [] if name in names else [name]
        for index, (fold, scores) in enumerate(zip(folds, column.scores, strict=True)):
            if (z := compute_z(fold, scores[None]).item()) > best_z[index]:
                best_z[index], best.chosen[index] = z, names.index(name)
                if z > MIN_Z:
                    selections[index] = Selection(readout_index, column.chosen[index, 0], scores)
                # One scale for all folds, whichever readout each chose.
                mean, std = scores[fold.train].mean(), scores[fold.train].std() or 1
                best.fits[index] = (column.fits[index] - mean) / std
    return Choice(Column.from_fits(best, names, folds), selections)
