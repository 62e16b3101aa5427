"""`depths = "all"`: one depth for each of a model's layers."""

import math
from pathlib import Path

from hglib.config.arm import ArmConfig
from hglib.config.protocol import AnalysisConfig
from hglib.executor.manifest import find_manifest
from hglib.executor.passes import get_backend
from hglib.extract import get_layer_index


def resolve_all_depths(arm: ArmConfig, directory: Path) -> ArmConfig:
    """Return `arm` with numeric depths. A run that exists needs no access to its model."""
    if arm.depths != "all":
        return arm
    manifest = find_manifest(directory)
    if manifest and (manifest.settings.model, manifest.settings.revision) == (
        arm.model,
        arm.revision,
    ):
        model = manifest.model
    else:
        settings = arm.generation.replace(device="auto")  # its GPU may be remote
        model = get_backend(settings).describe_model(settings)
    return arm.replace(depths=list_layer_depths(model["blocks"]))


def list_layer_depths(layer_count: int) -> list[float]:
    """Return each layer's depth with the fewest decimals. The default depth is among them.

    >>> list_layer_depths(4), list_layer_depths(30)[:4]
    ([0.0, 0.3, 0.7, 0.8], [0.0, 0.04, 0.07, 0.1])
    """
    default_depth = AnalysisConfig().depth
    depths = {get_layer_index(default_depth, layer_count): default_depth}
    for exponent in range(1, math.ceil(math.log10(layer_count)) + 2):
        for numerator in range(10**exponent):
            depth = numerator / 10**exponent
            depths.setdefault(get_layer_index(depth, layer_count), depth)
    return sorted(depths.values())
