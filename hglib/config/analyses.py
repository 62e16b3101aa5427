"""The list of analyses: the option that enables each, its notebook, and the result it saves."""

from typing import Literal, NamedTuple

MULTIPLE_CHOICE, IDENTIFIERS = "is_multiple_choice", "answers_are_identifiers"


class Analysis(NamedTuple):
    notebook: str
    result: str | None = None  # the name it saves; with conditions, as "name-condition"
    option: str | None = None  # its entry in an arm's `analyses`; None always runs
    task_property: str | None = None  # the attribute of `Task` that must be true for it to apply
    conditions: Literal["path", "path A", "coverage", "readout"] | None = None
    parameter: str | None = None  # where the notebook runs once a condition, the one that takes it
    needs_recall_partner: bool = False  # the same model's recall arm
    reuses_main_fit: bool = True  # whether it reads the columns that path A fits
    description: tuple[str, str, str, str] | None = None  # Table 8: name, change, fixed, purpose


ANALYSES = (
    Analysis("01_data", reuses_main_fit=False),
    Analysis("02_extraction", reuses_main_fit=False),
    Analysis("03_labeling", "accounting", reuses_main_fit=False),
    Analysis(
        "04_e1_paths", "path", conditions="path", parameter="path",
        description=("Paths", "B4: from a float32 tail (B), or removed (C)",
                     "the other blocks, H, splits", "numerical error; dependence on scores"),
    ),
    Analysis("05_criteria"),
    Analysis(
        "06_coverage", "coverage", "coverage", MULTIPLE_CHOICE, "coverage",
        description=("Coverage", "the text in B3", "records, H, splits",
                     "dependence on the text seen"),
    ),
    Analysis(
        "07_readouts", "readout", "readouts", conditions="readout", parameter="readout",
        description=("Readouts", "the learner of H", "output-side scores, splits",
                     "dependence on the probe"),
    ),
    Analysis(
        "08_statements", "statements", "statements", IDENTIFIERS,
        description=("Statements", "H, from a statement for each identifier",
                     "output-side scores, splits", "dependence on the representation"),
    ),
    Analysis(
        "09_grouping", "E2", "grouping", IDENTIFIERS, "path A",
        description=("E2", "groups also link shared identifiers", "records, labels",
                     "unseen identifiers"),
    ),
    Analysis(
        "09_grouping", "E3", "grouping", IDENTIFIERS, "path",
        description=("E3", "vocabulary blocks as folds; labels and H within the block",
                     "the blocks B1 to B5", "unseen vocabulary"),
    ),
    Analysis(
        "09_grouping", "M2c", "grouping", IDENTIFIERS, "path",
        description=("M2c", "groups also link fabricated identifiers", "records, labels",
                     "sensitivity to grouping"),
    ),
    Analysis(
        "09_grouping", "unseen", "grouping", IDENTIFIERS,
        description=("Unseen identifiers", "crossed folds of prompts and identifiers",
                     "records, labels", "unseen identifiers, on any graph"),
    ),
    Analysis("09_grouping", "wrong-identifier", "grouping", IDENTIFIERS),
    Analysis(
        "10_strata", "strata", "strata",
        description=("Strata (RQ2)", "the records on which AUROC is taken", "all scores",
                     "dependence on confidence"),
    ),
    Analysis("10_strata", "contrast", "strata", MULTIPLE_CHOICE, needs_recall_partner=True),
    Analysis(
        "11_controls", "controls", "controls",
        description=("Controls", "H is replaced by stand-ins", "both baselines, splits",
                     "what a block that knows nothing gains"),
    ),
    Analysis("11_controls", "ladder", "controls"),
    Analysis("11_controls", "tunings", "controls"),
    Analysis(
        "12_layers", "layers", "layers",
        description=("Layers", "the depth of H", "output-side scores, splits",
                     "dependence on the layer"),
    ),
    Analysis("13_decisions", "decisions", "decisions"),
    Analysis("13_decisions", "cost", "decisions"),
    Analysis(
        "18_leaderboard", "leaderboard", "leaderboard",
        description=("Leaderboard", "the detector, in place of H", "output-side scores, splits",
                     "which published detectors add"),
    ),
)  # fmt: skip

# What an arm's `analyses` may name. "path_b" adds a condition to those that run by path.
OPTIONAL = ("path_b", *dict.fromkeys(a.option for a in ANALYSES if a.option))


def find_analysis(result_name: str) -> Analysis | None:
    return next((a for a in ANALYSES if f"{result_name}-".startswith(f"{a.result}-")), None)
