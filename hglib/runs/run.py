"""A run: one model's labelled responses to one task, and their hidden states."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from hglib import store
from hglib.config.protocol import AnalysisConfig
from hglib.errors import CorruptFileError, InputError
from hglib.executor import shards
from hglib.executor.manifest import FILE_NAME, read_manifest
from hglib.extract import get_layer_index
from hglib.features import token_states
from hglib.fit.blocks import HiddenStates
from hglib.fit.token_sequence import TokenSequence
from hglib.labels.labeled_run import GENERATIONS_FILE, LabeledRun, has_valid_generations
from hglib.runs.origin import describe_origin
from hglib.runs.parent_study import record_unblinding

DEFAULT_DEPTH = AnalysisConfig().depth
_NOT_HELD = (
    "this run holds states at the {name} {available}, not at {value!r}. Collect it again with "
    "that among its `{name}`: its responses are kept"
)


@dataclass(frozen=True, repr=False)
class Run(LabeledRun):
    @property
    def manifest(self) -> dict[str, Any]:
        """The content of `manifest.json`. `metadata` holds it as a typed object."""
        return {"match": None, **self.metadata.to_dict()}

    @property
    def depths(self) -> list[float]:
        return list(self.metadata.settings.depths)

    @property
    def positions(self) -> list[str]:
        """The positions that `states` accepts. For "tokens", see `has_token_states`."""
        return list(self.metadata.settings.positions)

    @property
    def has_token_states(self) -> bool:
        return token_states.is_requested(self.arm)

    @property
    def digest(self) -> str:
        """Changes whenever a response, a state or a label does."""
        assert self.metadata.labels is not None  # `load_run` refuses an unfinished run
        digests = self.metadata.digest, self.metadata.labels.digest, *self.review_digests
        return store.compute_digest(*digests)

    @property
    def labels(self) -> np.ndarray:
        """True for each record that is an error. A study notes the first access, for its freeze."""
        record_unblinding(self)
        return super().labels

    @property
    def rows_with_states(self) -> pd.DataFrame:
        """The rows of `generations` that `pooled` accepts. A recording's samples have none."""
        rows = self.records if self.arm.recorded else self.generations
        return rows[rows["answers"].map(len) > 0]

    @cached_property
    def origin(self) -> dict[str, Any]:
        """The conditions under which the states were made, which a detector compares."""
        return describe_origin(self)

    def states(self, depth: float = DEFAULT_DEPTH, position: str = "answer") -> np.ndarray:
        """Return (records, width): each record's state at one of `depths` and `positions`.

        "answer" is the mean over the tokens of the record's answers, "prompt" the prompt's last
        token, "last" the response's last token, "answer_last" the record's own last token, and
        "mean" the mean over the whole response.
        """
        return self.pooled(self.records, depth, position)

    def pooled(self, records: pd.DataFrame, depth: float, position: str = "answer") -> np.ndarray:
        """Return `states` for any rows of `generations`, over the mentions that they list."""
        [states] = self._pool_states(records, [(position, depth)])
        return states

    def load_all_states(self) -> dict[tuple[str, float], np.ndarray]:
        """Return `states` by (position, depth), for all that the run holds. Files are read once."""
        pairs = list(product(self.positions, sorted(self.depths)))
        return dict(zip(pairs, self._pool_states(self.records, pairs), strict=True))

    def _pool_states(
        self, records: pd.DataFrame, pairs: Sequence[tuple[str, float]]
    ) -> Iterator[np.ndarray]:
        mention_rows, token_positions = records["mention_rows"], records["mention_positions"]
        first_rows = np.array([rows[0] for rows in mention_rows], dtype=int)
        weights_by_index = {
            index: list(map(len, positions))
            for index, positions in enumerate(token_positions)
            if len(positions) > 1
        }
        arrays = self.read_mention_states(pairs)
        for (position, depth), mention_states in zip(pairs, arrays, strict=True):
            states = mention_states[first_rows].view(HiddenStates)
            for index, weights in weights_by_index.items():
                rows = mention_rows.iloc[index]
                states[index] = np.average(mention_states[rows], axis=0, weights=weights)
            states.origin = self._describe_origin(depth, position)
            yield states

    def load_token_states(self, depth: float = DEFAULT_DEPTH) -> TokenSequence:
        """Return every token's state, memory-mapped. `.values[i]` is record i's (tokens, width)."""
        origin = self._describe_origin(depth, "tokens")
        if not self.has_token_states:
            raise InputError(
                'this run has no token states. Collect it again with "tokens" among its '
                "`positions`: its responses are kept"
            )
        tokens = token_states.load_token_states(self, origin["layer"])
        tokens.origin = origin
        return tokens

    def resolve_depth(self, depth: float) -> float:
        """Return the one of `depths` that is on the same layer as `depth`."""
        if depth in self.depths:
            return depth
        model = self.metadata.model
        is_valid = isinstance(depth, int | float) and 0 <= depth <= 1
        if is_valid and (layer := get_layer_index(depth, model["blocks"])) in model["layers"]:
            return self.depths[model["layers"].index(layer)]
        raise InputError(_NOT_HELD.format(name="depths", available=self.depths, value=depth))

    def _describe_origin(self, depth: float, position: str) -> dict[str, Any]:
        layer = self.metadata.model["layers"][self.depths.index(self.resolve_depth(depth))]
        return {**self.origin, "layer": layer, "position": position}

    def read_mention_states(self, pairs: Sequence[tuple[str, float]]) -> Iterator[np.ndarray]:
        """Yield (mentions, width) for each (position, depth)."""
        pairs = [(position, self.resolve_depth(depth)) for position, depth in pairs]
        for position, _ in pairs:
            if position == "tokens":
                raise InputError(
                    'the position "tokens" has many states per record; use load_token_states'
                )
            if position not in self.positions:
                raise InputError(
                    _NOT_HELD.format(name="positions", available=self.positions, value=position)
                )
        try:
            yield from shards.read_state_arrays(self.folder, pairs, self.metadata)
        except CorruptFileError:
            if read_manifest(self.folder).files == self.metadata.files:
                raise
            raise InputError(
                f"{self.folder} has changed since it was opened; open it again"
            ) from None

    def __repr__(self) -> str:
        return f"<Run of {self.model} on {self.task}: {len(self.records):,} records>"


def open_run(folder: str | Path) -> Run:
    """Open what `collect` or `hglib extract` wrote, or a study's `runs/<model>/<task>`.

    Args:
        folder: The run's directory, which holds `manifest.json`.

    >>> import hglib as hg
    >>> run = open_run(hg.open_example().folder)
    >>> len(run.records), run.states(0.7).shape
    (300, (300, 2048))
    """
    run = load_run(Path(folder).expanduser())
    record_unblinding(run)  # `records` and `generations` show the labels
    return run


def load_run(directory: Path) -> Run:
    """Open a run for code that analyses no label, and so does not count against a freeze."""
    if not (directory / FILE_NAME).exists():
        inner_runs = sorted(str(path.parent) for path in directory.glob(f"runs/*/*/{FILE_NAME}"))
        hint = f"; it is a study, with the runs {inner_runs}" if inner_runs else ""
        raise InputError(f"{directory} is not a run: it has no {FILE_NAME}{hint}")
    manifest = read_manifest(directory)
    if manifest.labels is None:
        raise InputError(f"{directory} is unfinished; run the same command again to resume it")
    if not has_valid_generations(directory, manifest):
        raise CorruptFileError(
            f"{directory / GENERATIONS_FILE} is missing or damaged; "
            "run the same command again to rebuild it"
        )
    return Run(directory, manifest, pd.read_parquet(directory / GENERATIONS_FILE))
