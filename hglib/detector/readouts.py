"""The strong probe's best readout, as plain weights."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from hglib.config.protocol import AnalysisConfig
from hglib.detector.learners import Weights, apply_weights, fit_weights, pool_tokens, shrink_c_grid
from hglib.fit.blocks import Block, Category, Dense
from hglib.fit.columns import Cache
from hglib.fit.encodings import Outputs, is_narrow, list_frequent_levels
from hglib.fit.feature_maps import FeatureMap
from hglib.fit.folds import Folds
from hglib.fit.linear import fit_linear_path
from hglib.fit.preprocessing import clip_outliers
from hglib.fit.strong_probe import MAX_STEPS, choose_readout, generate_readouts

MAX_KNOT_COUNT = 1024  # of each column's lookup table


class NumberEncoding(NamedTuple):
    """`Outputs.join_numbers` as a lookup table for each column, which it maps monotonically."""

    levels: dict[str, list[str]]  # by block; empty for a `Dense` one
    raw_knots: np.ndarray  # (columns, knots), ascending
    encoded_knots: np.ndarray

    def apply(self, blocks: Mapping[str, Block]) -> np.ndarray:
        columns = _list_raw_columns(blocks, self.levels)
        tables = self.raw_knots, self.encoded_knots
        return np.column_stack([*map(np.interp, columns, *tables, strict=True)])


def _list_raw_columns(
    blocks: Mapping[str, Block], levels: dict[str, list[str]]
) -> list[np.ndarray]:
    columns: list[np.ndarray] = []
    for name, block_levels in levels.items():
        block = blocks[name]
        assert isinstance(block, Category | Dense)
        columns += [block.values == level for level in block_levels] or [*block.values.T]
    return columns


def _fit_number_encoding(blocks: Mapping[str, Block], outputs: Outputs) -> NumberEncoding | None:
    if not blocks:
        return None
    levels: dict[str, list[str]] = {
        name: list_frequent_levels(block.values).tolist() if isinstance(block, Category) else []
        for name, block in blocks.items()
    }
    raw = np.array(_list_raw_columns(blocks, levels), float)
    count = raw.shape[1]
    encoded = outputs.join_numbers(np.ones(count, dtype=bool)).T
    knots = np.linspace(0, count - 1, min(count, MAX_KNOT_COUNT)).round().astype(int)
    return NumberEncoding(levels, np.sort(raw)[:, knots], np.sort(encoded)[:, knots])


class FittedReadout(NamedTuple):
    name: str
    block_name: str  # of the states that it reads
    weights: Weights
    # The remaining fields are None or False for an attention probe.
    clip_center: np.ndarray | None = None
    clip_radius: float | None = None
    encoding: NumberEncoding | None = None
    feature_map: FeatureMap | None = None
    is_joined: bool = False  # with the encoded outputs

    def apply(self, blocks: Mapping[str, Block]) -> np.ndarray:
        block = pool_tokens(blocks[self.block_name])
        if not isinstance(block, Dense):
            return apply_weights(self.weights, block)
        features = clip_outliers(block, self.clip_center, self.clip_radius)[0].values
        numbers = self.encoding.apply(blocks) if self.encoding else features[:, :0]
        if self.feature_map:
            features = self.feature_map.apply(features, numbers)
        if self.is_joined:
            features = np.hstack([features, numbers])
        return apply_weights(self.weights, Dense(features))


def fit_readout(
    blocks: Mapping[str, Block],
    other_states: Mapping[str, Block],
    log_odds: np.ndarray,
    folds: Folds,
    config: AnalysisConfig,
) -> tuple[FittedReadout, np.ndarray] | None:
    """Return the readout that improves `log_odds` most, and its cross-fitted scores.

    As for a verdict, one is admitted only on clear evidence. `folds` has one outer fold.
    """
    states = blocks["H"]
    assert isinstance(states, Dense)
    narrow = {name: block for name, block in blocks.items() if name != "H" and is_narrow(block)}
    outputs = Outputs([*narrow.values()], config)
    readouts = list(generate_readouts(states, other_states, outputs, folds, config))
    choice = choose_readout(iter(readouts), log_odds[None], folds, config, Cache())
    if not choice.selections:
        return None
    index, candidate, scores = choice.selections[0]
    name, features, _, c_grid, joined, feature_map = readouts[index]
    is_other = index >= len(readouts) - len(other_states)
    block_name = name if is_other else "H"
    block = pool_tokens(other_states[name] if is_other else states)
    if not (isinstance(block, Dense) and isinstance(features, Dense)):
        return FittedReadout(
            name, block_name, fit_weights(block, folds.y, candidate, config)
        ), scores
    c_path = shrink_c_grid(c_grid, config)[: candidate + 1]
    readout = FittedReadout(
        name,
        block_name,
        fit_linear_path(features, folds.y, config, c_path, MAX_STEPS, joined),
        clip_center=block.compute_center(),
        clip_radius=clip_outliers(block)[2],
        encoding=_fit_number_encoding(narrow, outputs),
        feature_map=feature_map,
        is_joined=joined is not None,
    )
    return readout, scores
