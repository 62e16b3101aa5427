"""Which keys of a protocol each computation reads, so that none is silently ignored."""

from collections.abc import Collection, Mapping
from typing import Any

from hglib.config.protocol import AnalysisConfig
from hglib.errors import InputError

NOTEBOOK_KEYS = frozenset({
    "min_components", "max_component_share", "min_stratum", "contrast_gate", "false_alarm_rates",
    "slow_repetitions",
})  # fmt: skip


def check_protocol_keys(
    values: Mapping[str, Any], subject: str, *, unused: Collection[str]
) -> None:
    """Raise if `values` changes an `unused` key. A whole protocol is exempt."""
    config, defaults = AnalysisConfig.parse(**values), AnalysisConfig()
    if values.keys() >= defaults.model_dump().keys():
        return
    if names := [n for n in values if n in unused and getattr(config, n) != getattr(defaults, n)]:
        raise InputError(f"{', '.join(f'`{name}`' for name in names)}: no effect on {subject}")
