"""Folds as plain data: a fold's training records are split again into its inner folds."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from hglib import store
from hglib.config.protocol import AnalysisConfig, Tuning
from hglib.data.arrays import as_groups, as_labels, as_vector, check_indexes, check_length, index_of
from hglib.errors import InputError, NotEstimable
from hglib.fit.blocks import Block, check_blocks
from hglib.fit.preprocessing import merge_duplicate_groups
from hglib.fit.user_splits import parse_splits

INNER_LEVELS: dict[Tuning, int] = {"shared": 1, "paper": 2}  # of inner folds


@dataclass(frozen=True, eq=False)
class Fold:
    train: np.ndarray  # a boolean mask over the records
    test: np.ndarray
    inner: Sequence[Fold] = ()

    def walk(self, levels: int) -> Iterator[Fold]:
        """Yield this fold, and its inner folds down to a depth of `levels`."""
        yield self
        for fold in self.inner if levels else ():
            yield from fold.walk(levels - 1)


def stack_train_masks(folds: Iterable[Fold]) -> np.ndarray:
    """Return the training masks as (folds, records)."""
    return np.array([fold.train for fold in folds])


@dataclass(frozen=True, eq=False, repr=False)
class Folds:
    """Each repetition's outer folds, which test each tested record once. Iteration yields all."""

    y: np.ndarray
    groups: np.ndarray
    repetitions: Sequence[Sequence[Fold]]
    is_user_supplied: bool = False

    def __iter__(self) -> Iterator[Fold]:
        return (fold for repetition in self.repetitions for fold in repetition)

    def __len__(self) -> int:
        return sum(map(len, self.repetitions))

    def held_out(self, by_fold: Any) -> np.ndarray:
        """Reduce (outer folds, records) to (repetitions, records), keeping each test record's.

        A record that no fold tests gets NaN, or 0 in an array that has no NaN.
        """
        rows = iter(by_fold := np.asarray(by_fold))
        values = np.zeros((len(self.repetitions), len(self.y)), dtype=by_fold.dtype)
        if values.dtype.kind == "f":
            values.fill(np.nan)
        for repetition, outer in zip(values, self.repetitions, strict=True):
            for fold in outer:
                repetition[fold.test] = next(rows)[fold.test]
        return values

    @cached_property
    def tested(self) -> np.ndarray:
        """The mask of the records that get a held-out score: all, or those of `test_mask`."""
        return np.any([fold.test for fold in self.repetitions[0]], axis=0)

    @cached_property
    def numbers(self) -> np.ndarray:
        """(repetitions, records): the index of the fold that tests each record."""
        numbers = [index for outer in self.repetitions for index in range(len(outer))]
        return self.held_out(np.repeat(numbers, len(self.y)).reshape(len(self), -1))

    def select_tested(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the tested records' labels, groups numbered from 0, and fold `numbers`."""
        groups = as_groups(self.groups[self.tested], self.tested.sum())
        return self.y[self.tested], groups, self.numbers[:, self.tested]

    @cached_property
    def digest(self) -> str:
        return store.compute_digest(self.y, np.packbits([(fold.train, fold.test) for fold in self]))

    def to_frame(self) -> pd.DataFrame:
        return pd.DataFrame(
            {
                "repetition": repetition,
                "fold": index,
                "training records": fold.train.sum(),
                "test records": fold.test.sum(),
                "test errors": self.y[fold.test].sum(),
                "test groups": len(np.unique(self.groups[fold.test])),
                "inner folds": len(fold.inner),
            }
            for repetition, outer in enumerate(self.repetitions)
            for index, fold in enumerate(outer)
        ).set_index(["repetition", "fold"])

    def __repr__(self) -> str:
        return self.to_frame().to_string()

    def _repr_html_(self) -> str:
        return self.to_frame().to_html(max_rows=16)


def folds(
    y: Any,
    *,
    groups: Any = None,
    splits: Any = None,
    test_mask: Any = None,
    blocks: Iterable[Block] = (),
    **protocol: Any,
) -> Folds:
    """Stratified folds that keep each group whole, with inner folds in each training set.

    Args:
        y: 1 for an error, 0 for a correct answer.
        groups: Records of one group, such as one prompt, stay together.
        splits: Your own outer folds: a scikit-learn splitter, or (train, test) pairs of row
            numbers or masks. They must test every record, once or several times over, and must
            not split a group.
        test_mask: In place of `splits`, True for the records of a fixed test set. Repetitions then
            differ in their inner folds only, and other records' held-out scores are NaN.
        blocks: The blocks that will be fitted. Records that are equal in all of them are merged
            into one group, as in `conditional_gain`; resample by `.groups`. Given `splits` or
            `test_mask`, no groups are merged.
        **protocol: `outer_folds=5`, `inner_folds=3`, `repetitions=3`, `seed=0`, …

    >>> len(folds([0, 1] * 30, repetitions=2))
    10
    """
    check_indexes({"y": index_of(y), "groups": index_of(groups), "test_mask": index_of(test_mask)})
    config, labels = AnalysisConfig.parse(**protocol), as_labels(y)
    codes = as_groups(groups, len(labels))
    if named_blocks := {f"blocks[{index}]": block for index, block in enumerate(blocks)}:
        check_blocks(named_blocks, "blocks", y=y)
        if splits is None and test_mask is None:
            codes = merge_duplicate_groups(codes, [*named_blocks.values()])
    if test_mask is not None:
        if splits is not None:
            raise InputError("pass either splits or test_mask, not both")
        fold = _make_fixed_fold(test_mask, labels, codes, 2 * config.outer_folds)
        return add_inner_folds(Folds(labels, codes, [[fold]] * config.repetitions, True), config)
    check_classes(labels, codes, 2 * config.outer_folds)
    if splits is None:
        all_records = np.ones(len(labels), dtype=bool)
        repetitions: Sequence[Sequence[Fold]] = [
            split(labels, codes, all_records, config.outer_folds, [config.seed, repetition])
            for repetition in range(config.repetitions)
        ]
    elif isinstance(splits, Folds):
        check_length("splits", len(splits.y), len(labels))
        repetitions = splits.repetitions
    else:
        pairs = parse_splits(splits, labels, codes if groups is None else groups)
        repetitions = [[Fold(train, test) for train, test in outer] for outer in pairs]
    is_user_supplied = splits.is_user_supplied if isinstance(splits, Folds) else splits is not None
    result = add_inner_folds(Folds(labels, codes, repetitions, is_user_supplied), config)
    if splits is not None:
        _check_no_group_is_split(result)
    return result


def _make_fixed_fold(test_mask: Any, y: np.ndarray, groups: np.ndarray, min_groups: int) -> Fold:
    values = as_vector(test_mask, "test_mask")
    check_length("test_mask", len(values), len(y))
    if not np.isin(values, (0, 1)).all():
        raise InputError("test_mask must be True for a test record and False for a training record")
    test = values.astype(bool)
    if test.all() or not test.any():
        raise InputError(
            f"test_mask selects {test.sum():,} of {len(y):,} records; it must split them"
        )
    if split_count := len(np.intersect1d(groups[test], groups[~test])):
        raise InputError(f"test_mask has {split_count:,} groups in both training and test")
    for name, part in (("training", ~test), ("test", test)):
        try:
            check_classes(y[part], groups[part], min_groups)
        except NotEstimable as error:
            raise NotEstimable(f"in the {name} records, {error}") from None
    return Fold(~test, test)


def check_classes(y: np.ndarray, groups: np.ndarray, min_groups: int) -> None:
    if y.all() or not y.any():
        class_name = "an error" if y.any() else "correct"
        raise NotEstimable(f"there is only one class: each of the {len(y)} records is {class_name}")
    for class_name, members in (("errors", y), ("correct answers", ~y)):
        if (count := len(np.unique(groups[members]))) < min_groups:
            raise NotEstimable(
                f"too few groups with {class_name}: {count}, and {min_groups} are needed"
            )


def _check_no_group_is_split(design: Folds) -> None:
    for index, fold in enumerate(design, start=1):
        for part in fold.walk(1):
            if split_count := len(
                np.intersect1d(design.groups[part.train], design.groups[part.test])
            ):
                raise InputError(
                    f"splits: fold {index} has {split_count:,} groups in both training and test; "
                    "use a splitter that keeps groups whole, such as GroupKFold"
                )


def _assign_folds(y: np.ndarray, groups: np.ndarray, count: int, seed: Sequence[int]) -> np.ndarray:
    """Return each record's fold index. Groups stay whole, and both classes are spread evenly."""
    groups = np.unique(groups, return_inverse=True)[1]
    is_minority = y if y.mean() <= 0.5 else ~y
    sizes = np.stack([np.bincount(groups, is_minority), np.bincount(groups, ~is_minority)], axis=1)
    shuffled = np.random.default_rng(seed).permutation(len(sizes))
    order = shuffled[np.lexsort(-sizes[shuffled].T[::-1])]  # largest groups first
    minority_loads, majority_loads, assignment = (
        [0.0] * count,
        [0.0] * count,
        np.empty(len(sizes), dtype=int),
    )
    for group, (minority_count, majority_count) in zip(
        order.tolist(), sizes[order].tolist(), strict=True
    ):
        loads = minority_loads if minority_count else majority_loads
        assignment[group] = fold = loads.index(min(loads))
        minority_loads[fold] += minority_count
        majority_loads[fold] += majority_count
    return assignment[groups]


def split(
    y: np.ndarray, groups: np.ndarray, within: np.ndarray, count: int, seed: Sequence[int]
) -> list[Fold]:
    """Split the records of the mask `within` into `count` folds."""
    _require_both_classes(y, within)
    assignment = np.full(len(y), -1)
    assignment[within] = _assign_folds(y[within], groups[within], count, seed)
    parts = [Fold(within & (assignment != index), assignment == index) for index in range(count)]
    for part in parts:
        _require_both_classes(y, part.train, part.test)
    return parts


def _require_both_classes(y: np.ndarray, *parts: np.ndarray) -> None:
    if any(y[part].all() or not y[part].any() for part in parts):
        raise NotEstimable("too few groups with errors or correct answers: a fold has one class")


def add_inner_folds(outer: Folds, config: AnalysisConfig) -> Folds:
    """Add the inner levels that the tuning needs, keeping existing ones for both tunings."""

    def add_levels(parts: Sequence[Fold], levels: int, seed: list[int]) -> Sequence[Fold]:
        if not levels:
            return parts
        nested = []
        for index, part in enumerate(parts, start=1):
            fold_seed = [*seed, index]
            count = config.inner_folds
            inner = part.inner or split(outer.y, outer.groups, part.train, count, fold_seed)
            nested.append(replace(part, inner=add_levels(inner, levels - 1, fold_seed)))
        return nested

    repetitions = [
        add_levels(parts, INNER_LEVELS[config.tuning], [config.seed, repetition])
        for repetition, parts in enumerate(outer.repetitions)
    ]
    return replace(outer, repetitions=repetitions)


def crossed_folds(
    y: Any, entities: Iterable[Sequence[str]], *, groups: Any = None, **protocol: Any
) -> Folds:
    """Test cells of (group fold, entity fold), trained on the records that share neither.

    The inner folds are crossed in the same way, so that the stack weighs each block by what it
    does on unseen entities.

    Args:
        y: 1 for an error, 0 for a correct answer.
        entities: For each record, the names that it mentions. The first determines its cell.
        groups: Records of one group stay together.
        **protocol: As for `folds`.

    >>> names = [[f"T{n % 97}"] for n in range(400)]
    >>> len(crossed_folds([0, 1] * 200, names, repetitions=1))
    25
    """
    config, y, entities = AnalysisConfig.parse(**protocol), as_labels(y), list(entities)
    groups = as_groups(groups, len(y))
    check_length("entities", len(entities), len(y))
    check_classes(y, groups, 2 * config.outer_folds)
    if not all(len(names) for names in entities):
        raise InputError("every record needs at least one entity")
    record_indices = np.repeat(np.arange(len(y)), [len(names) for names in entities])
    entity = np.unique(np.concatenate(entities), return_inverse=True)[1]
    first = entity[np.unique(record_indices, return_index=True)[1]]

    def make_cells(within: np.ndarray, counts: Sequence[int], seed: Sequence[int]) -> list[Fold]:
        if not counts:
            return []
        by_group, by_entity = np.full((2, len(y)), -1)
        by_group[within] = _assign_folds(y[within], groups[within], counts[0], [*seed, 1])
        by_entity[within] = _assign_folds(y[within], first[within], counts[0], [*seed, 2])
        result = []
        for row, column in np.ndindex(counts[0], counts[0]):
            test = (by_group == row) & (by_entity == column)
            train = within & (by_group != row) & (by_entity != column)
            train[record_indices[np.isin(entity, entity[test[record_indices]])]] = False
            _require_both_classes(y, train)
            result.append(
                Fold(train, test, make_cells(train, counts[1:], [*seed, row + 1, column + 1]))
            )
        return result

    counts, all_records = [config.outer_folds, config.inner_folds], np.ones(len(y), dtype=bool)
    seeds = ([config.seed, repetition] for repetition in range(config.repetitions))
    return Folds(
        y, groups, [make_cells(all_records, counts, seed) for seed in seeds], is_user_supplied=True
    )
