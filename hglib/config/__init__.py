"""Every setting has its default in this package, and only here."""

from typing import Annotated, Any, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from hglib.errors import InputError, format_unknown_name

TITLE = "Do hidden states add to the output?"  # of a report, by default

Count = Annotated[int, Field(ge=1)]
Positive = Annotated[float, Field(gt=0)]
Share = Annotated[float, Field(ge=0, le=1)]


class Config(BaseModel):
    """Immutable settings that refuse a key they do not know."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    @model_validator(mode="before")
    @classmethod
    def _check_keys(cls, values: Any) -> Any:
        for key in values if isinstance(values, dict) else ():
            if key not in cls.model_fields:
                raise ValueError(format_unknown_name("key", key, cls.model_fields))
        return values

    @classmethod
    def parse(cls, **values: Any) -> Self:
        """Validate `values`, reporting each problem on a line of its own."""
        try:
            return cls(**values)
        except ValidationError as error:
            problems = (
                ": ".join(filter(None, [".".join(map(str, problem["loc"])), problem["msg"]]))
                for problem in error.errors()
            )
            raise InputError("\n".join(problems).replace("Value error, ", "")) from None

    def replace(self, **changes: Any) -> Self:
        """Return a validated copy with some values changed."""
        return self.parse(**{**dict(self), **changes})
