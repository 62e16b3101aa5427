"""The features of the strong probe's readouts, each a function of one projection of the states."""

from typing import Any, Literal, NamedTuple

import numpy as np

from hglib.fit.projections import Projection
from hglib.tensors import Device, dot_rows, to_tensor

MAX_OUTPUT_FACTORS = 48  # for products with the states' leading components
MAX_FACTOR = 3  # standard deviations; a product of two heavy tails would be an outlier


class FeatureMap(NamedTuple):
    """Plain data, so that a detector can store it and apply it to new records."""

    kind: Literal["whitened", "absolute", "pair products", "output products"]
    projection: Projection
    loadings: np.ndarray | None = None  # from `compute_excess_loadings`, for "whitened"

    def apply(self, states: np.ndarray, numbers: np.ndarray) -> np.ndarray:
        """`numbers` are the dense outputs, encoded as by `Outputs.join_numbers`."""
        return self.expand(self.projection.apply(states), states, numbers, "cpu")

    def expand(
        self, projected: np.ndarray, states: Any, numbers: np.ndarray, device: Device
    ) -> np.ndarray:
        """As `apply`, for states whose projection is known."""
        if self.kind == "whitened":
            excess = dot_rows(to_tensor(projected, device), to_tensor(self.loadings, device))
            return to_tensor(states - self.projection.center, device).sub_(excess).cpu().numpy()
        if self.kind == "absolute":  # a ReLU without the linear part, which other readouts have
            return np.abs(projected)
        factors = projected.clip(-MAX_FACTOR, MAX_FACTOR)
        if self.kind == "pair products":
            left, right = np.triu_indices(factors.shape[1])
            return factors[:, left] * factors[:, right]
        outputs = numbers[:, None, :MAX_OUTPUT_FACTORS].clip(-MAX_FACTOR, MAX_FACTOR)
        return (factors[:, :, None] * outputs).reshape(len(factors), -1)
