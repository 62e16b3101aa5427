"""The settings of an analysis."""

from typing import Annotated, Literal

from pydantic import Field

from hglib.config import Config, Count, Positive, Share

Tuning = Literal["shared", "paper"]
Readout = Literal["l2_wide", "l1", "l1_wide", "mlp", "xgboost"]
READOUT_GRIDS: dict[Readout, dict[str, tuple[float, ...]]] = {
    "l2_wide": {"C": (1e-3, 1e-2, 0.1, 1, 10, 1e2, 1e3, 1e4)},
    "l1": {"C": (0.01, 0.1, 0.5, 1, 10)},
    "l1_wide": {"C": (0.01, 0.1, 0.5, 1, 10, 1e2, 1e3, 1e4)},
    "mlp": {"epochs": (5, 50), "penalty": (1e-5, 1e-3, 1e-1)},
    "xgboost": {"depth": (3, 6), "trees": (200, 1000)},
}

DEFAULT_FLOOR, DEFAULT_MARGIN = 0.005, 0.01


class AnalysisConfig(Config):
    """How blocks are fitted and compared."""

    tuning: Tuning = "shared"
    controls: bool = True
    seed: Annotated[int, Field(ge=0)] = 0
    # Where fits and resamples run. It is no part of a dump, and so of no digest.
    device: Annotated[str, Field(pattern=r"^(auto|cpu|cuda(:\d+)?)$", exclude=True)] = "auto"
    depth: Share = 0.7
    outer_folds: Annotated[int, Field(ge=2)] = 5
    inner_folds: Annotated[int, Field(ge=2)] = 3
    repetitions: Count = 3
    c_grid: Annotated[tuple[Positive, ...], Field(min_length=1)] = (0.01, 0.1, 1.0, 10.0)
    meta_c: Positive = 1.0
    min_df: Count = 2
    max_features: Count = 50_000
    n_boot: Annotated[int, Field(ge=200, le=1_000_000)] = 20_000
    tolerance: Positive = 0.02  # of M1b, iv-b and the construct check
    max_width: Positive = 0.04  # a wider interval has insufficient precision
    # None stands for the default, scaled by the AUROC that the strong baseline leaves to gain.
    margin: Positive | None = None  # a strict gain surely below this is negligible
    floor: Share | None = None  # a strict gain must be surely above this to add
    precision: Positive = 0.005  # the half-width for which `groups_needed` is computed
    min_components: Count = 25  # E2 is not estimable with fewer
    max_component_share: Share = 0.2
    min_stratum: Count = 15  # records of each class in a confidence stratum
    contrast_gate: float = 0.15
    false_alarm_rates: tuple[Share, ...] = (0.01, 0.05, 0.1)
    label_name: Annotated[str, Field(min_length=1)] = (
        "error"  # what y = 1 means; its plural adds -s
    )
    slow_repetitions: Count | None = None  # fewer repetitions for every readout but L2 wide
