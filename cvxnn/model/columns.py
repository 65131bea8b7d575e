"""The named quantities of a problem with one or more models."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cvxnn._core.arrays import Array, Mask, find_name, fold_name
from cvxnn._core.categories import level_columns
from cvxnn._core.errors import NotConvexError
from cvxnn._core.holdout import Indices
from cvxnn._core.marks import Ranges
from cvxnn.model.convex import ConvexModel
from cvxnn.model.kinds import Kinds


@dataclass(frozen=True, eq=False)
class ProblemColumns:
    """The quantities that a limit can name: `[inputs, every model's outputs, context]`, matched by name.

    Attributes:
        count: How many of the models are the problem's own, and give its inputs. The rest are those of
            limits, and may only add to the context.
        switches: For each model, the input with which it goes off, or None. Its outputs are then 0.
        sides: The names that limits have for a side. Those that no model has are context too.
    """

    models: tuple[ConvexModel, ...]
    count: int = 1
    switches: tuple[int | None, ...] = ()
    sides: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if not self.switches:
            object.__setattr__(self, "switches", (None,) * len(self.models))

    @cached_property
    def input_names(self) -> tuple[str, ...]:
        """The problem's variables."""
        return _union(model.input_names for model in self.models[: self.count])

    @cached_property
    def output_names(self) -> tuple[str, ...]:
        """The outputs of the problem's own models, which the objective weighs."""
        return tuple(name for model in self.models[: self.count] for name in model.output_names)

    @cached_property
    def context_names(self) -> tuple[str, ...]:
        names = _union(model.context_names for model in self.models)
        inputs = set(map(fold_name, self.input_names)) if len(self.models) > 1 else set()
        for name in names[self.models[0].n_context * (self.count == 1) :]:
            if fold_name(name) in inputs:
                raise NotConvexError(
                    f"{name!r} is an input of this problem but context of one of its models, which is not "
                    "convex in its context. Fit that model again with this column as an input."
                )
        known = (*self.input_names, *(name for model in self.models for name in model.output_names), *names)
        return (
            names + _union((known, *((name,) for name in self.sides)))[len(known) :] if self.sides else names
        )

    @cached_property
    def categories(self) -> dict[str, tuple[str, ...]]:
        """The levels that any model knows of each text column."""
        known = [model.kinds.categories for model in self.models]
        return {
            name: _union(own[key] for own in known for key in own if fold_name(key) == fold_name(name))
            for name in _union(map(tuple, known))
        }

    @cached_property
    def choices(self) -> dict[str, Indices]:
        """For each category among the inputs, where its 0/1 columns are."""
        inputs = set(map(fold_name, self.input_names))
        own = {name: level_columns(name, levels) for name, levels in self.categories.items()}
        return {
            name: _places(columns, self.input_names, "input")
            for name, columns in own.items()
            if fold_name(columns[0]) in inputs
        }

    def by_name(self, values: Array, names: Sequence[str]) -> dict[str, NDArray[Any]]:
        """Rows of the inputs or of the context as named columns, with each category as one column of text."""
        text: dict[str, tuple[str, NDArray[Any]]] = {}
        for name, levels in self.categories.items():
            if fold_name((own := level_columns(name, levels))[0]) in map(fold_name, names):
                part = values[:, (places := _places(own, names, "column"))]
                cells = np.where(
                    np.isnan(part).any(axis=1), "", np.array(levels, object)[part.argmax(axis=1)]
                )
                text |= {names[place]: (name, cells) for place in places}
        return dict(text.get(name, (name, column)) for name, column in zip(names, values.T, strict=True))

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

    @cached_property
    def bends(self) -> Array:
        """For every model's outputs: 1 if convex, −1 if concave, 0 if affine, NaN if free."""
        return np.concatenate([model.bends for model in self.models])

    @cached_property
    def off_with(self) -> list[tuple[int, int]]:
        """The pairs of inputs that some log had off together, each with its follower first."""
        return [
            (int(inputs[model.input_names.index(follower)]), int(inputs[model.input_names.index(leader)]))
            for model, inputs in zip(self.models, self.inputs_of, strict=True)
            for follower, leader in model.kinds.off_with.items()
        ]

    def companions(self, k: int) -> Indices:
        """The inputs that were 0 whenever model k's machine was off in its log, and never while it ran."""
        model, region = self.models[k], self.models[k].region
        if model.kinds.switch is None or region is None:
            return np.zeros(0, np.int64)
        never_zero = ((region.lower > 0) | (region.upper < 0))[: model.n_inputs]
        return self.inputs_of[k][never_zero & np.isin(model.input_names, list(model.kinds.running))]

    def running(self, points: Array) -> Mask:
        """For each row of inputs, whether each model is on."""
        always = np.ones(len(points), bool)
        return np.column_stack([always if own is None else points[:, own] != 0 for own in self.switches])

    def table(self, points: Array, contexts: Array, tunings: Array | None = None) -> Array:
        """The value of every column, for rows of inputs and of context. `tunings`, every model's side by
        side, spare the work of finding them again."""
        outputs, start = [], 0
        parts = zip(self._networks, self.inputs_of, self.context_of, self.switches, strict=True)
        for model, own, given, switch in parts:
            if tunings is None:
                values = model.outputs(points[:, own], contexts[:, given])
            else:
                tuning = tunings[:, start : (start := start + model.base_tuning.size)]
                values = model.layer_sums(points[:, own] - model.input_center, tuning)[-1]
            outputs.append(values if switch is None else np.where(points[:, [switch]] == 0, 0.0, values))
        return np.concatenate((points, *outputs, contexts), axis=1)

    @cached_property
    def _networks(self) -> list[ConvexModel]:
        """The models without their own switches, since the problem says which go off."""
        return [replace(model, kinds=Kinds()) if model.kinds.switch else model for model in self.models]

    @cached_property
    def input_ranges(self) -> Ranges | None:
        """What the logs of the problem's own models covered, with 0 for a machine that may be off."""
        own = self.models[: self.count]
        if not any(model.region for model in own):
            return None
        ranges = _covered(len(self.input_names), own, self.inputs_of, [0] * self.count)
        for switch in self.switches:
            if switch is not None:
                ranges.lower[switch] = min(ranges.lower[switch], 0)
                ranges.upper[switch] = max(ranges.upper[switch], 0)
        return ranges

    @cached_property
    def context_ranges(self) -> Ranges:
        """What the models' logs covered, where that is known."""
        firsts = [model.n_inputs for model in self.models]
        return _covered(len(self.context_names), self.models, self.context_of, firsts)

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


def _union(groups: Iterable[Sequence[str]]) -> tuple[str, ...]:
    """The first group's names, then each later one that is new but for letter case and spacing."""
    names: list[str] = []
    for group in groups:
        known = set(map(fold_name, names))
        names += [name for name in group if fold_name(name) not in known] if known else group
    return tuple(names)


def _covered(count: int, models: Sequence[ConvexModel], places: list[Indices], firsts: list[int]) -> Ranges:
    """The hull of the regions' ranges, each read from its column `first` on."""
    lower, upper = np.full((2, count), np.nan)
    for model, own, first in zip(models, places, firsts, strict=False):
        if model.region:
            lower[own] = np.fmin(lower[own], model.region.lower[first : first + len(own)])
            upper[own] = np.fmax(upper[own], model.region.upper[first : first + len(own)])
    return Ranges(np.where(np.isnan(lower), -np.inf, lower), np.where(np.isnan(upper), np.inf, upper))


def _places(names: Sequence[str], among: Sequence[str], what: str) -> Indices:
    if names == among:
        return np.arange(len(names))
    return np.array(
        [find_name(name, among, f"{what} of the problem called") for name in names], dtype=np.int64
    )
