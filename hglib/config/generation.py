"""The settings of a model's pass."""

from typing import Annotated, Any, Literal, get_args

from pydantic import Field, JsonValue, field_validator

from hglib.config import Config, Count, Positive, Share

Position = Literal["answer", "prompt", "last", "mean", "answer_last", "tokens"]

CPU_BATCH_SIZE = 16  # prompts, where `batch_size` is not set
MIN_THINKING_TOKENS = 1024  # below this `max_new_tokens`, thinking = "auto" turns thinking off
THINKING_TOKEN_BUDGET = 4096  # added to a task's default `max_new_tokens` if thinking is requested


class GenerationConfig(Config):
    """The settings that determine a model's responses, and which states are stored."""

    model: str
    revision: str | None = None
    dtype: Literal["auto", "float32", "bfloat16", "float16", "8bit", "4bit"] = "auto"
    device: Annotated[str, Field(pattern=r"^(auto|all|cpu|mps|cuda(:\d+)?)$")] = "auto"
    trust_remote_code: bool = False
    float32_tail: bool = False
    prompt_format: Literal["chat", "plain", "rendered"] = "chat"
    system: str | None = None
    chat_template_kwargs: dict[str, JsonValue] = {}
    thinking: Literal["auto", "off", "allowed"] = "auto"
    max_new_tokens: Count = 32
    stop: tuple[Annotated[str, Field(min_length=1)], ...] = ()
    samples: Annotated[int, Field(ge=0, le=64)] = 5
    temperature: Positive = 0.7
    top_p: Annotated[float, Field(gt=0, le=1)] = 0.95
    seed: Annotated[int, Field(ge=0)] = 0
    depths: tuple[Share, ...] = (0.7,)
    positions: tuple[Position, ...] = ("answer",)
    batch_size: Count | None = None  # prompts; by default as many as fit a GPU's memory

    @field_validator("stop", "positions", mode="before")
    @classmethod
    def _wrap_string(cls, value: Any) -> Any:
        return [value] if isinstance(value, str) else value

    @field_validator("positions")
    @classmethod
    def _add_answer_position(cls, requested: tuple[Position, ...]) -> tuple[Position, ...]:
        return tuple(name for name in get_args(Position) if name in ("answer", *requested))
