"""The settings of one model on one task."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, field_validator, model_validator

from hglib.config import Count, Share
from hglib.config.analyses import OPTIONAL
from hglib.config.endpoint import Endpoint
from hglib.config.generation import THINKING_TOKEN_BUDGET, GenerationConfig
from hglib.errors import format_unknown_name

DEFAULT_STOP = ("\n\nQuestion:", "\n\nQ:")  # where a base model invents the next question
TASK_DEFAULTS: dict[str, dict[str, Any]] = {
    "recall": {"max_new_tokens": 384},
    "choice": {"max_new_tokens": 16},
    "short": {"max_new_tokens": 256, "stop": DEFAULT_STOP},  # enough for a worked solution
    "long": {"max_new_tokens": 512},
}

Name = Annotated[str, Field(pattern=r"^\w[\w.-]*$")]
KeyFormat = Literal["letter", "text", "index0", "index1"]
Coverage = Literal["option", "response", "both"]


class ArmConfig(GenerationConfig):
    """One model on one task."""

    task: str
    # `prepare_arm` replaces "all" by one depth for each of the model's layers.
    depths: tuple[Share, ...] | Literal["all"] = GenerationConfig.model_fields["depths"].default  # type: ignore[assignment]
    name: Name | None = None  # replaces the model's name in tables and paths
    dataset: Name | None = None  # likewise for the task
    questions: tuple[str, ...] = ()
    responses: str | None = None
    harness_filter: str | None = None
    columns: dict[str, str] = {}
    encoding: str = "utf-8"
    key_format: KeyFormat | None = None
    match: Literal["auto", "text", "contains", "number"] | None = None  # None grades as "auto"
    judge: str | None = None
    judge_model: str | Endpoint | None = None
    judge_scope: Literal["doubtful", "all"] = "doubtful"  # the labels that `judge_model` decides
    judge_signal: Endpoint | None = None  # judges each response without its key
    generator: Endpoint | None = None  # writes the responses, which `model` replays
    template: str | None = None
    reply_prefix: str = ""
    limit: Count | None = None
    limit_by: Literal["auto", "id"] = "auto"  # "auto" samples by question where a file has no ids
    max_description: Count | None = None
    unit: Literal["response", "sentence", "word", "span"] = "response"  # a record of `long`
    ask_again: bool = True  # multiple choice that hglib generates, with the options reordered
    reader: str | None = None  # another model, whose states on the same text join the baseline
    signals: str | None = None  # a file of the user's own scores
    p_true: bool = False
    nli_model: str | None = None
    encoder: str | None = None
    detectors: tuple[str, ...] = ()  # by name, or "all"
    recorded: bool = False  # use the recording that ships with hglib, and run no model
    analyses: tuple[str, ...] = ("controls",)

    @field_validator("analyses")
    @classmethod
    def _check_analyses(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        for name in set(names) - set(OPTIONAL):
            raise ValueError(format_unknown_name("analysis", name, OPTIONAL))
        return names

    @field_validator("judge_model", mode="before")
    @classmethod
    def _parse_endpoint(cls, value: Any) -> Any:
        """Parsed apart, a table's errors do not also list the union's other member."""
        return Endpoint.parse(**value) if isinstance(value, dict) else value

    @model_validator(mode="before")
    @classmethod
    def _apply_task_defaults(cls, values: Any) -> Any:
        if not isinstance(values, dict):
            return values
        for name in ("questions", "detectors"):
            if isinstance(values.get(name), str):
                values = {**values, name: [values[name]]}
        defaults = {"max_new_tokens": cls.model_fields["max_new_tokens"].default}
        defaults |= TASK_DEFAULTS.get(str(values.get("task")), {})
        if _requests_thinking(values):
            defaults["max_new_tokens"] += THINKING_TOKEN_BUDGET
        return defaults | values

    @property
    def model_name(self) -> str:
        return self.name or re.sub(r"[^\w.-]", "_", Path(self.model).name)

    @property
    def task_kind(self) -> str:
        return Path(self.task).stem

    @property
    def task_name(self) -> str:
        return self.dataset or self.task_kind

    @property
    def id(self) -> str:
        """The arm's name in notebooks and results, and its directory under `runs/`."""
        return f"{self.model_name}/{self.task_name}"

    @property
    def fit_device(self) -> str:
        """An arm that keeps its model off the GPUs keeps its fits off them too."""
        return "cpu" if self.device == "cpu" else "auto"

    @property
    def generation(self) -> GenerationConfig:
        """The main pass's settings. Token states come from a replay of their own."""
        values = {key: getattr(self, key) for key in GenerationConfig.model_fields}
        values["positions"] = [name for name in self.positions if name != "tokens"]
        values["depths"] = () if self.depths == "all" else self.depths
        return GenerationConfig(**values)


def _requests_thinking(values: dict[str, Any]) -> bool:
    template_kwargs = values.get("chat_template_kwargs")
    is_enabled = isinstance(template_kwargs, dict) and bool(template_kwargs.get("enable_thinking"))
    return is_enabled or values.get("thinking") == "allowed"
