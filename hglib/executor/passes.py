"""A pass of a model over prompts, and the backend that runs it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Protocol, Self, cast

from hglib.config.generation import GenerationConfig
from hglib.extract import Backend, ModelInfo, Request, Response
lazy from hglib.extract import backend, simulated

# (text, context, cut) -> the answers with their spans, or the reason that there is none
Parser = Callable[[str, Mapping[str, Any], bool], Sequence[tuple[str, tuple[int, int]]] | str]


class Observer(Protocol):
    """Takes from a shard's new responses what the shard does not store."""

    def add(self, row: Mapping[str, Any], response: Response) -> None: ...

    def write(self) -> None: ...


@dataclass(frozen=True)
class ModelPass:
    directory: Path
    settings: GenerationConfig
    requests: Sequence[Request]
    parse: Parser
    watch: Sequence[str] = ()  # words whose log-probabilities are stored at each answer
    # Other inputs that determine the result. They are stored in the manifest under these keys.
    dependencies: Mapping[str, Any] = field(default_factory=dict)
    parser_version: str = ""  # changes when `parse` may give another result
    make_observer: Callable[[GenerationConfig, ModelInfo], Observer] | None = None

    @property
    def is_replay(self) -> bool:
        return any(request.supplied for request in self.requests)

    def with_model_info(self, model: ModelInfo) -> Self:
        """Return a copy whose parser also gets the reasoning marks of the model's template."""
        if "reasoning_marks" not in model:
            return self
        marks = {"reasoning_marks": model["reasoning_marks"]}
        requests = [
            replace(request, context={**request.context, **marks}) for request in self.requests
        ]
        return replace(self, requests=requests)


def is_simulated(model: str) -> bool:
    return model.startswith("simulated/")


def get_backend(settings: GenerationConfig) -> Backend:
    return cast(Backend, simulated if is_simulated(settings.model) else backend)
