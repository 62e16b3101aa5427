"""Which notebooks a study runs, with which parameters, and which results each must save."""

from pathlib import Path
from typing import Any, NamedTuple, get_args

lazy import papermill

from hglib.config.analyses import ANALYSES
from hglib.config.arm import ArmConfig, Coverage
from hglib.config.study import StudyConfig
from hglib.errors import InputError, format_unknown_name
from hglib.tasks.registry import get_stored_task

PACKAGE = Path(__file__).parents[1]
# A wheel has the notebooks inside the package; a checkout has them beside it.
NOTEBOOKS = next(p for p in (PACKAGE / "notebooks", PACKAGE.parent / "notebooks") if p.is_dir())
RESERVED_PARAMETERS = {"study", "arm", "save", *(analysis.parameter for analysis in ANALYSES)}
MAIN_RESULT = "path-A"


class Step(NamedTuple):
    """One execution of a notebook."""

    notebook: str
    arm: ArmConfig | None  # None for the report
    condition: dict[str, str]  # the parameter that tells it from the notebook's other executions
    result_names: list[str]
    reuses_main_fit: bool = False
    is_optional: bool = False

    @property
    def name(self) -> str:
        arm_names = [self.arm.model_name, self.arm.task_name] if self.arm else []
        return ".".join([self.notebook, *arm_names, *self.condition.values()])

    @property
    def is_main(self) -> bool:
        return MAIN_RESULT in self.result_names

    def depends_on(self, other: Step) -> bool:
        """The report follows every step, and a step that reuses columns the one that fits them."""
        if self.arm is None:
            return other.arm is not None
        return self.reuses_main_fit and not self.is_main and other.is_main and other.arm == self.arm


REPORT_STEP = Step("15_report", None, {}, [])


def get_paths(arm: ArmConfig) -> list[str]:
    """Return the paper's paths that the arm has: A (all blocks), B (float32 B4), C (no B4)."""
    return ["A", "B", "C"] if "path_b" in arm.analyses else ["A", "C"]


def find_recall_partner(study: StudyConfig, arm: ArmConfig) -> ArmConfig | None:
    """For a multiple-choice arm, return the same model's recall arm."""
    if not get_stored_task(arm.task_kind).is_multiple_choice:
        return None
    same_model = (other for other in study.arms if other.model_name == arm.model_name)
    partners = (a for a in same_model if get_stored_task(a.task_kind).answers_are_identifiers)
    return next(partners, None)


def build_arm_steps(study: StudyConfig, arm: ArmConfig) -> list[Step]:
    conditions: dict[str | None, Any] = {
        None: [None],
        "path": get_paths(arm),
        "path A": ["A"],
        "coverage": get_args(Coverage),
        "readout": study.readouts,
    }
    task, steps = get_stored_task(arm.task_kind), dict[str, Step]()
    for analysis in ANALYSES:
        if analysis.option not in (None, *arm.analyses):
            continue
        if analysis.task_property and not getattr(task, analysis.task_property):
            continue
        if analysis.needs_recall_partner and not find_recall_partner(study, arm):
            continue
        for value in conditions[analysis.conditions]:
            condition = {analysis.parameter: value} if analysis.parameter else {}
            is_optional = analysis.option is not None
            step = Step(
                analysis.notebook, arm, condition, [], analysis.reuses_main_fit, is_optional
            )
            step = steps.setdefault(step.name, step)
            if analysis.result:
                step.result_names.append(f"{analysis.result}-{value}" if value else analysis.result)
    return list(steps.values())


def build_plan(study: StudyConfig) -> list[Step]:
    return [*(step for arm in study.arms for step in build_arm_steps(study, arm)), REPORT_STEP]


def get_planned_results(study: StudyConfig, arm: ArmConfig) -> list[str]:
    return [name for step in build_arm_steps(study, arm) for name in step.result_names]


def find_notebook(study: StudyConfig, name: str) -> Path:
    path = Path(study.notebooks or NOTEBOOKS) / f"{name}.ipynb"
    if not path.is_file():
        raise InputError(f"no such notebook: {path}")
    return path


def is_edited(study: StudyConfig, step: Step) -> bool:
    """Return whether the study's copy of the step's notebook differs from hglib's."""
    path = find_notebook(study, step.notebook)
    return path.read_bytes() != (NOTEBOOKS / path.name).read_bytes()


def get_output_name(step: Step) -> str:
    """Return the executed notebook's path, relative to the study's directory."""
    return f"notebooks/{step.name}.ipynb"


def get_parameters(study: StudyConfig, step: Step, directory: Path) -> dict[str, Any]:
    arm = {"arm": step.arm.id} if step.arm else {}
    user_parameters = study.parameters.get(step.notebook, {})
    return {"study": str(directory), **arm, **step.condition, "save": True, **user_parameters}


def escape_papermill_path(path: Path) -> str:
    """papermill reads braces in a path as format fields."""
    return str(path).replace("{", "{{").replace("}", "}}")


def check_parameters(study: StudyConfig) -> None:
    """Refuse a parameter that its notebook does not declare, about which papermill only warns."""
    steps = {step.notebook: step for step in build_plan(study)}
    for notebook in study.parameters.keys() - steps.keys():
        raise InputError(f"parameters: {format_unknown_name('notebook', notebook, sorted(steps))}")
    for notebook, step in steps.items():
        declared = papermill.inspect_notebook(escape_papermill_path(find_notebook(study, notebook)))
        for name in get_parameters(study, step, Path()).keys() - declared.keys():
            message = format_unknown_name("parameter", name, sorted(declared))
            raise InputError(f"{notebook}: {message}")
        if reserved := study.parameters.get(notebook, {}).keys() & RESERVED_PARAMETERS:
            raise InputError(f"{notebook}: hglib run sets {', '.join(sorted(reserved))} itself")
