"""The named quantities of a problem with one or more models."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from cvxnn._core.arrays import Array, find_name, fold_name
from cvxnn._core.errors import NotConvexError
from cvxnn._core.holdout import Indices
from cvxnn._core.marks import Ranges
from cvxnn.model.convex import ConvexModel


@dataclass(frozen=True, eq=False)
class ProblemColumns:
    """The quantities that a limit can name: `[inputs, every model's outputs, context]`.

    The first model gives the inputs. The others take theirs from it by name, and may add to the context.
    """

    models: tuple[ConvexModel, ...]

    @property
    def input_names(self) -> tuple[str, ...]:
        """The problem's variables."""
        return self.models[0].input_names

    @cached_property
    def context_names(self) -> tuple[str, ...]:
        names: dict[str, str] = {}
        inputs = {fold_name(name) for name in self.input_names}
        for name in (name for model in self.models[1:] for name in model.context_names):
            if fold_name(name) in inputs:
                raise NotConvexError(
                    f"{name!r} is an input of this problem but context of a limit's model, which is not "
                    "convex in its context. Fit that model again with this column as an input."
                )
            names.setdefault(fold_name(name), name)
        for name in self.models[0].context_names:
            names.pop(fold_name(name), None)
        return (*self.models[0].context_names, *names.values())

    @cached_property
    def names(self) -> tuple[str, ...]:
        outputs = [name for model in self.models for name in model.output_names]
        return (*self.input_names, *outputs, *self.context_names)

    @cached_property
    def outputs(self) -> slice:
        return slice(len(self.input_names), len(self.names) - len(self.context_names))

    @cached_property
    def inputs_of(self) -> list[Indices]:
        """For each model, where its inputs are among the problem's."""
        return [_places(model.input_names, self.input_names, "input") for model in self.models]

    @cached_property
    def context_of(self) -> list[Indices]:
        """For each model, where its context is in the problem's."""
        return [_places(model.context_names, self.context_names, "context") for model in self.models]

    def table(self, points: Array, contexts: Array, tunings: Array | None = None) -> Array:
        """The value of every column, for rows of inputs and of context. `tunings`, every model's side by
        side, spare the work of finding them again."""
        outputs, start = [], 0
        for model, own, given in zip(self.models, self.inputs_of, self.context_of, strict=True):
            if tunings is None:
                outputs.append(model.outputs(points[:, own], contexts[:, given]))
            else:
                tuning = tunings[:, start : (start := start + model.base_tuning.size)]
                outputs.append(model.layer_sums(points[:, own] - model.input_center, tuning)[-1])
        return np.concatenate((points, *outputs, contexts), axis=1)

    @cached_property
    def input_ranges(self) -> Ranges | None:
        """What the first model's log covered."""
        region, count = self.models[0].region, len(self.input_names)
        return Ranges(region.lower[:count], region.upper[:count]) if region else None

    @cached_property
    def context_ranges(self) -> Ranges:
        """What the models' logs covered, where that is known."""
        ranges = Ranges.unknown(len(self.context_names))
        for model, own in zip(self.models, self.context_of, strict=True):
            if model.region:
                ranges.lower[own], ranges.upper[own] = (
                    ends[model.n_inputs :] for ends in (model.region.lower, model.region.upper)
                )
        return ranges

    def spreads(self, lower: Array, upper: Array) -> Array:
        """How much each column varies: a quarter of an input's range, and an output's deviation in the
        data."""
        outputs = [
            np.ones(model.n_outputs) if model.output_scale is None else model.output_scale
            for model in self.models
        ]
        inputs = np.where(np.isfinite(upper - lower), (upper - lower) / 4, 1.0)
        return np.concatenate((inputs, *outputs, np.zeros(len(self.context_names))))

    def spell(self, terms: Array) -> str:
        """The sum `terms · columns` as the user would write it."""
        odds = {name for model in self.models if model.link == "logit" for name in model.output_names}
        parts = [
            ("+ " if weight > 0 else "- ")
            + ("" if abs(weight) == 1 else f"{abs(weight):.8g}*")
            + (f"logit({name})" if name in odds else name)
            for weight, name in zip(terms, self.names, strict=False)
            if weight
        ]
        return " ".join(parts).removeprefix("+ ") or "0"

    def describe(self, terms: Array, side: float) -> str:
        """The row `terms · columns ≤ side` as the user would write it."""
        sign = -1 if terms[np.argmax(terms != 0)] < 0 else 1
        return f"{self.spell(sign * terms)} {'<=' if sign > 0 else '>='} {sign * side + 0:.8g}"


def _places(names: Sequence[str], among: Sequence[str], what: str) -> Indices:
    if names == among:
        return np.arange(len(names))
    return np.array(
        [find_name(name, among, f"{what} of the problem called") for name in names], dtype=np.int64
    )
