"""Paired analyses of a result's held-out scores. Nothing is refitted."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from hglib.data.arrays import as_vector, check_length
from hglib.errors import InputError
from hglib.stats.bootstrap import Interval, grouped_bootstrap
lazy from hglib.stats.result import Result

MAX_SUBGROUPS = 200
STRONG_STACKS = ("strong", "strong_fused")  # they are evaluated within folds


@dataclass(frozen=True, repr=False)
class Comparison:
    """One result minus another, with paired intervals."""

    baseline: Interval
    added: Interval
    fused: Interval
    gain: Interval
    strict_gain: Interval | None  # where both have one

    def __repr__(self) -> str:
        return "\n".join(f"{name:<13}{value}" for name, value in vars(self).items() if value)


def compare(a: Result, b: Result) -> Comparison:
    """Return `a`'s AUROCs and gains minus `b`'s, evaluated on the same resamples.

    Args:
        a, b: From `conditional_gain`, on the same records: two probes, layers or baselines.

    >>> import hglib as hg
    >>> y, rng = np.arange(200) % 2, np.random.default_rng(0)
    >>> baseline = {"logprob": hg.Dense(rng.normal(y))}
    >>> useful, useless = (
    ...     hg.conditional_gain(y, baseline, hg.Dense(rng.normal(shift * y)), controls=False)
    ...     for shift in (3, 0)
    ... )
    >>> compare(useful, useless).gain.low > 0
    True
    """
    (y, groups), (other_y, other_groups) = _get_labels_and_groups(a), _get_labels_and_groups(b)
    if not (np.array_equal(y, other_y) and np.array_equal(groups, other_groups)):
        raise InputError("the two results must have the same records, labels and groups")
    stacks = ("baseline", "added", "fused", *STRONG_STACKS)
    in_both = [name for name in stacks if name in a.scores and name in b.scores]
    scores = {f"a {name}": a.scores[name] for name in in_both}
    scores |= {f"b {name}": b.scores[name] for name in in_both}
    strata = {f"a {name}": a.strict_fold_of for name in in_both if name in STRONG_STACKS}
    strata |= {f"b {name}": b.strict_fold_of for name in in_both if name in STRONG_STACKS}
    boot = grouped_bootstrap(y, scores, groups=groups, strata=strata, device=a.device, **a.protocol)

    def contrast_gains(fused: str, baseline: str) -> Interval:
        return boot.contrast(
            {f"a {fused}": 1, f"a {baseline}": -1, f"b {fused}": -1, f"b {baseline}": 1}
        )

    return Comparison(
        baseline=boot.difference("a baseline", "b baseline"),
        added=boot.difference("a added", "b added"),
        fused=boot.difference("a fused", "b fused"),
        gain=contrast_gains("fused", "baseline"),
        strict_gain=contrast_gains("strong_fused", "strong") if "strong" in in_both else None,
    )


def tabulate_subgroups(result: Result, subgroups: Any) -> pd.DataFrame:
    y, groups = _get_labels_and_groups(result)
    codes, names = pd.factorize(as_vector(subgroups, "subgroups"), sort=True)
    check_length("subgroups", len(codes), len(y))
    if len(names) > MAX_SUBGROUPS:
        raise InputError(f"there are {len(names):,} subgroups, and the limit is {MAX_SUBGROUPS}")
    min_groups, rows = result.protocol["min_stratum"], []
    stack_names = ("baseline", "fused", *STRONG_STACKS)
    for code in range(len(names)):
        mask = codes == code
        row: dict[str, Any] = {"n": mask.sum(), f"{result.label_name.capitalize()}s": y[mask].sum()}
        group_count = min(len(np.unique(groups[mask & members])) for members in (y, ~y))
        if group_count < min_groups:
            row["Note"] = (
                f"not estimable: a class has {group_count} groups, and {min_groups} are needed"
            )
        else:
            scores = {
                name: values[:, mask]
                for name, values in result.scores.items()
                if name in stack_names
            }
            strata = {
                name: np.asarray(result.strict_fold_of)[:, mask]
                for name in STRONG_STACKS
                if name in scores
            }
            boot = grouped_bootstrap(
                y[mask],
                scores,
                groups=groups[mask],
                strata=strata,
                device=result.device,
                **result.protocol,
            )
            row |= {"S*": boot.auroc["baseline"], "S*+H": boot.auroc["fused"]}
            row |= boot.difference("fused", "baseline").cells("ΔH")
            if "strong" in scores:
                row |= boot.difference("strong_fused", "strong").cells("Strict ΔH", "Strict")
        rows.append(row)
    table = pd.DataFrame(rows, index=names)
    return table[sorted(table.columns, key=lambda name: name == "Note")]


def select_examples(result: Result, records: pd.DataFrame, n: int) -> pd.DataFrame:
    y, _ = _get_labels_and_groups(result)
    check_length("records", len(records), len(y))
    stacks = STRONG_STACKS if "strong" in result.scores else ("baseline", "fused")
    # An error's placement value, the share of correct answers below it, is its term in the AUROC.
    before, after = (
        np.mean([np.sort(row[~y]).searchsorted(row[y]) for row in result.scores[name]], axis=0)
        / (~y).sum()
        for name in stacks
    )
    errors = pd.DataFrame(records)[y].assign(without_states=before, with_states=after)
    change, order = after - before, np.argsort(after - before, kind="stable")
    caught, lost = order[change[order] > 0][::-1][:n], order[change[order] < 0][:n]
    return pd.concat({"caught": errors.iloc[caught], "lost": errors.iloc[lost]})


def _get_labels_and_groups(result: Result) -> tuple[np.ndarray, np.ndarray]:
    if result.labels is None or result.group_of is None:
        raise InputError("a saved result holds no scores; compute it again with conditional_gain")
    return result.labels, result.group_of
