"""The columns of a model that are not simply continuous."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from cvxnn._core.arrays import Array, Mask
from cvxnn._core.categories import level_columns
from cvxnn._core.errors import InputError

METER_ZERO = 0.1
"""A reading of a switch within this share of its least running value from 0 is a meter's error."""


@dataclass(frozen=True)
class Kinds:
    """What a log showed of its columns, or the user declared. Solving respects it by default.

    Attributes:
        integers: Inputs that take whole values, such as those that are only ever 0 or 1.
        running: For each input that was off (0) for part of the log, its range when on.
        switch: One of those, if all outputs were 0 while it was off. The network and the region then
            describe the running machine only.
        categories: The levels of each text column. The model has a 0/1 column "name=level" for each level,
            all among its inputs or all in its context. They are not listed in `integers`.
        off_with: For a running input that was off in just the same rows as another, such as a machine's
            status beside its load, that other one.
        also_stops: The other inputs that were 0 whenever the switch was, but could be 0 while it ran too.
    """

    integers: tuple[str, ...] = ()
    running: Mapping[str, tuple[float, float]] = field(default_factory=dict)
    switch: str | None = None
    categories: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    off_with: Mapping[str, str] = field(default_factory=dict)
    also_stops: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        try:
            running = {str(name): (float(low), float(high)) for name, (low, high) in self.running.items()}
            categories = {str(name): tuple(map(str, levels)) for name, levels in self.categories.items()}
            integers = (self.integers,) if isinstance(self.integers, str) else tuple(self.integers)
            object.__setattr__(self, "also_stops", tuple(self.also_stops))
            object.__setattr__(self, "off_with", dict(self.off_with))
        except (AttributeError, TypeError, ValueError):
            raise InputError(
                "Kinds takes integers=(name, ...), running={name: (low, high)} and "
                "categories={name: (level, ...)}."
            ) from None
        for name, value in (("integers", integers), ("running", running), ("categories", categories)):
            object.__setattr__(self, name, value)

    def __bool__(self) -> bool:
        return bool(self.integers or self.running or self.categories)

    def level_columns(self, name: str) -> tuple[str, ...]:
        """The model's columns for a text column. Exactly one of them is 1."""
        return level_columns(name, self.categories[name])

    def stopped(self, inputs: Array, names: Sequence[str]) -> Mask:
        """The rows of logged inputs in which the switch reads about 0."""
        if self.switch is None:
            return np.zeros(len(inputs), bool)
        return abs(inputs[:, names.index(self.switch)]) <= METER_ZERO * min(
            map(abs, self.running[self.switch])
        )
