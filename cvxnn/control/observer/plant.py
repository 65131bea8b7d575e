"""What an observer needs to know of the dynamics."""

from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from cvxnn._core.arrays import Array, probability
from cvxnn._core.marks import Ranges
from cvxnn.model import ConvexModel


@dataclass(frozen=True, eq=False)
class Noise:
    """The noise model in innovation form: the corrected state is `x + gain (y − predicted y)`.

    Attributes:
        innovation_covariance: That of `y − predicted y`, once the filter has settled.
        mean: With `covariance`, where the states usually lie.
    """

    gain: Array
    innovation_covariance: Array
    mean: Array
    covariance: Array


class Plant(Protocol):
    """The parts of `Dynamics` that are read here."""

    @property
    def model(self) -> ConvexModel: ...
    @property
    def readout(self) -> Array: ...
    @property
    def baseline(self) -> Array: ...
    @property
    def noise(self) -> Noise | None: ...
    @property
    def ranges(self) -> Ranges: ...
    @property
    def step_seconds(self) -> float | None: ...
    @property
    def input_names(self) -> tuple[str, ...]: ...
    @property
    def disturbance_names(self) -> tuple[str, ...]: ...
    @property
    def output_names(self) -> tuple[str, ...]: ...
    @property
    def same_row(self) -> tuple[str, ...]: ...
    def __hash__(self) -> int: ...
    def advance(self, state: Array, inputs: Array, disturbances: Array) -> Array: ...


class Layers(NamedTuple):
    """`next x = direct [x, v, 1] + hidden relu(units [x, v, 1])`, with v the inputs and disturbances."""

    units: Array
    direct: Array
    hidden: Array

    @classmethod
    def of(cls, model: ConvexModel) -> "Layers":
        """For a model with at most one hidden layer and no context."""
        maps = [
            np.column_stack((weights, bias - weights @ model.input_center))
            for weights, bias in zip(model.input_weights, model.biases, strict=True)
        ]
        if not model.hidden:
            return cls(np.zeros((0, model.n_inputs + 1)), maps[0], np.zeros((model.n_outputs, 0)))
        return cls(maps[0], maps[1], np.array(model.hidden_weights[0]))

    def mean_slopes(self, center: Array, covariance: Array) -> Array:
        """The slopes in `[x, v]`, averaged over about a normal distribution of those."""
        weights = self.units[:, :-1]
        deviations = np.sqrt(np.einsum("hi,ij,hj->h", weights, covariance, weights)) + 1e-300
        on = probability(1.7 * (weights @ center + self.units[:, -1]) / deviations)
        return self.direct[:, :-1] + (self.hidden * on) @ weights


def usual_ranges(plant: Plant) -> Ranges:
    """The plant's ranges. Format 1 holds none for the outputs, so there the states' spread stands in."""
    noise, readout, (lower, upper) = plant.noise, plant.readout, plant.ranges
    if noise is None or plant.model.region is None or np.isfinite(upper[-1]):
        return plant.ranges
    middle, ny = readout @ noise.mean + plant.baseline, len(readout)
    reach = 2.5 * np.sqrt(np.diag(readout @ noise.covariance @ readout.T + noise.innovation_covariance))
    return Ranges(np.r_[lower[:-ny], middle - reach], np.r_[upper[:-ny], middle + reach])
