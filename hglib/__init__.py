"""Do a language model's hidden states detect its errors better than its output already does?

Start with `conditional_gain`. Names load on first use, so importing hglib is instant.
"""

lazy from importlib.metadata import version

lazy from hglib.config.endpoint import Endpoint
lazy from hglib.data.catalogs import read_catalog
lazy from hglib.data.groups import components
lazy from hglib.data.questions import read_questions
lazy from hglib.data.sources import locate
lazy from hglib.detector.fitting import fit_detector
lazy from hglib.detector.scorer import load_scorer
lazy from hglib.detector.storage import load_detector
lazy from hglib.detector.transfer import transfer_gain
lazy from hglib.errors import HglibError, InputError, NotEstimable, attempt
lazy from hglib.fit.blocks import Category, Dense, Score, Statements, Text
lazy from hglib.fit.columns import Cache, cross_fit, stack
lazy from hglib.fit.folds import crossed_folds, folds
lazy from hglib.fit.gain import conditional_gain
lazy from hglib.fit.leaderboard import DetectorBlock, compare_detectors
lazy from hglib.fit.placebo import placebo
lazy from hglib.fit.token_sequence import TokenSequence
lazy from hglib.labels.audit import audit_labels
lazy from hglib.labels.review import review_labels
lazy from hglib.report.comparisons import captioned, summarise
lazy from hglib.report.exhibits import Plot, Table
lazy from hglib.report.plots import plot_gains, plot_results
lazy from hglib.runs.blocks import build_detector_blocks, run_blocks
lazy from hglib.runs.collect import collect
lazy from hglib.runs.example import example_data, open_example
lazy from hglib.runs.gain import compute_run_gain
lazy from hglib.runs.ladder import list_baseline_titles
lazy from hglib.runs.run import open_run
lazy from hglib.runs.simulate import long_answers
lazy from hglib.stats.auroc import auroc
lazy from hglib.stats.bootstrap import Interval, grouped_bootstrap
lazy from hglib.stats.decisions import compare_decisions
lazy from hglib.stats.leaderboard import Leaderboard
lazy from hglib.stats.paired import compare
lazy from hglib.stats.result import Result
lazy from hglib.study.notebook import open_arm, open_study, start_notebook
lazy from hglib.tasks import choice, recall
lazy from hglib.tasks.grading import grade
lazy from hglib.tasks.identifiers import find_identifiers
lazy from hglib.tasks.letters import parse_choice
lazy from hglib.tasks.registry import load_task
lazy from hglib.tasks.table_blocks import read_blocks
lazy from hglib.tasks.vocabulary import in_vocabulary_blocks

__all__ = [
    "Cache",
    "Category",
    "Dense",
    "DetectorBlock",
    "Endpoint",
    "HglibError",
    "InputError",
    "Interval",
    "Leaderboard",
    "NotEstimable",
    "Plot",
    "Result",
    "Score",
    "Statements",
    "Table",
    "Text",
    "TokenSequence",
    "attempt",
    "audit_labels",
    "auroc",
    "build_detector_blocks",
    "captioned",
    "choice",
    "collect",
    "compare",
    "compare_decisions",
    "compare_detectors",
    "components",
    "compute_run_gain",
    "conditional_gain",
    "cross_fit",
    "crossed_folds",
    "example_data",
    "find_identifiers",
    "fit_detector",
    "folds",
    "grade",
    "grouped_bootstrap",
    "in_vocabulary_blocks",
    "list_baseline_titles",
    "load_detector",
    "load_scorer",
    "load_task",
    "locate",
    "long_answers",
    "open_arm",
    "open_example",
    "open_run",
    "open_study",
    "parse_choice",
    "placebo",
    "plot_gains",
    "plot_results",
    "read_blocks",
    "read_catalog",
    "read_questions",
    "recall",
    "review_labels",
    "run_blocks",
    "stack",
    "start_notebook",
    "summarise",
    "transfer_gain",
]

__version__: str


def __getattr__(name: str) -> str:
    if name == "__version__":
        return version("hglib")
    raise AttributeError(f"module 'hglib' has no attribute {name!r}")
