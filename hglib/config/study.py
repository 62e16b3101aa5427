"""The settings of a study."""

from typing import Annotated, Any, Self, get_args

from pydantic import Field, model_validator

from hglib.config import TITLE, Config
from hglib.config.arm import ArmConfig
from hglib.config.protocol import AnalysisConfig, Readout


class StudyConfig(Config):
    """A list of arms, and how to analyse them."""

    title: str = TITLE
    arms: Annotated[tuple[ArmConfig, ...], Field(min_length=1)]
    protocol: AnalysisConfig = AnalysisConfig()
    readouts: tuple[Readout, ...] = get_args(Readout)
    notebooks: str | None = None  # a directory of notebooks to run in place of the package's
    parameters: dict[str, dict[str, Any]] = {}  # papermill parameters, by notebook

    @model_validator(mode="after")
    def _validate_arms(self) -> Self:
        ids = [arm.id for arm in self.arms]
        for arm in self.arms:
            if ids.count(arm.id) > 1:
                raise ValueError(f"two arms have the id {arm.id}; give one a `dataset` or a `name`")
            if arm.depths != "all" and self.protocol.depth not in arm.depths:
                raise ValueError(
                    f"{arm.id}: `depths` must include protocol.depth, {self.protocol.depth}"
                )
        return self


def migrate_protocol(values: dict[str, Any]) -> dict[str, Any]:
    """Return a stored `[protocol]` without the thresholds that hglib 0.1 wrote as its defaults."""
    if "label_name" in values:  # every later version stores it
        return values
    old_defaults = (("floor", 0.005), ("margin", 0.01))
    return {name: value for name, value in values.items() if (name, value) not in old_defaults}
