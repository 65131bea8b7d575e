"""The inputs that are not simply continuous: on/off, staged, or whole numbers."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from cvxnn._core.arrays import Array, as_array, find_inputs
from cvxnn._core.errors import InputError
from cvxnn._core.schedules import as_schedule
from cvxnn.control.dynamics import Dynamics

MAX_LEVELS = 64
_LARGEST_WHOLE = 1e9


class Choices(NamedTuple):
    """Which values the inputs may take within their bounds. An input is *off* when it is 0.

    Attributes:
        whole: For each input, 1 if it takes whole numbers.
        least: For each step and input, the value nearest to 0 at which it can run; 0 if there is no such gap.
        levels: A row (input, level) for each listed level, in rising order.
    """

    whole: Array
    least: Array
    levels: Array

    @classmethod
    def none(cls, steps: int, inputs: int) -> "Choices":
        return cls(np.zeros(inputs), np.zeros((steps, inputs)), np.zeros((0, 2)))

    def levels_of(self, i: int) -> Array:
        return self.levels[self.levels[:, 0] == i, 1]

    def smallest(self) -> Array:
        """For each input, the least size at which it runs; 0 if it is continuous down to 0."""
        least = np.where(self.least != 0, abs(self.least), np.inf).min(axis=0)
        sizes = np.where(least < np.inf, least, self.whole)
        for i in range(len(sizes)):
            if (own := self.levels_of(i)).any():
                sizes[i] = abs(own[own != 0]).min()
        return sizes

    def describe(self, names: Sequence[str]) -> list[str]:
        """A phrase for each input that is not continuous."""
        phrases = []
        for i, name in enumerate(names):
            if len(own := self.levels_of(i)):
                phrases.append(f"{name!r} is {' or '.join(f'{level:g}' for level in own)}")
            elif self.whole[i] or self.least[:, i].any():
                way = "least" if self.least[:, i].max() > 0 else "most"
                size = self.smallest()[i] * (1 if way == "least" else -1)
                parts = ["whole"] * int(self.whole[i]) + [f"0 or at {way} {size:g}"] * int(
                    self.least[:, i].any()
                )
                phrases.append(f"{name!r} is {', and '.join(parts)}")
        return phrases


def picked(given: Any, label: str, names: Sequence[str]) -> list[int]:
    """The places of some inputs, from one name, several, or True for all."""
    return (
        list(range(len(names))) if given is True else find_inputs(given, label, names, f"input for {label}")
    )


def read_levels(given: Any, names: Sequence[str]) -> dict[int, Array]:
    """Each input's sorted levels, from `{name: levels}` or from one list for all inputs."""
    if given is None:
        return {}
    lists = given if isinstance(given, Mapping) else dict.fromkeys(names, given)
    levels = {}
    for i, own in zip(picked(lists, "levels", names), lists.values(), strict=True):
        values = as_array(own, f"levels of {names[i]!r}")
        if values.ndim != 1 or not 2 <= len(np.unique(values)) <= MAX_LEVELS:
            raise InputError(
                f"levels of {names[i]!r} must be a list of 2 to {MAX_LEVELS} different numbers, such as "
                "[0, 0.5, 1]. For more, use integers."
            )
        levels[i] = np.unique(values) + 0.0
    return levels


def read_choices(
    given: Mapping[str, Any], dynamics: Dynamics, levels: dict[int, Array], lower: Array, upper: Array
) -> tuple[Choices, Array, Array]:
    """The choices from the arguments of `MPC` and the kinds in the log, and the bounds with 0 let in where an
    input is `switchable`."""
    names, switchable = dynamics.input_names, given["switchable"]
    (whole, least, _), levels = Choices.none(*lower.shape), dict(levels)
    lower, upper = lower.copy(), upper.copy()
    integers, switched = picked(given["integers"], "integers", names), picked(switchable, "switchable", names)
    free = picked(given["continuous"], "continuous", names)
    if given["continuous"] is not True and (both := set(free) & {*integers, *switched, *levels}):
        raise InputError(
            f"{names[min(both)]!r} is given as continuous, and also as switchable, whole or with levels. "
            "Choose one."
        )
    if isinstance(switchable, Mapping):
        least = as_schedule(switchable, "switchable", names, len(lower))
    for i, name in enumerate(names):
        low, high = lower[:, i], upper[:, i]
        if i in switched:  # its bounds are its range when on
            if (least[:, i] != 0).any() and low.min() < 0 < high.max() and name not in dynamics.kinds.running:
                raise InputError(
                    f"{name!r} has a least running value, but bounds on both sides of 0. Give it bounds on "
                    "one side, or levels, or use two exclusive inputs."
                )
            own = np.clip(0.0, low, high)
            least[:, i] = np.where(abs(own) > abs(least[:, i]), own, least[:, i])
            low[:], high[:] = np.minimum(low, 0), np.maximum(high, 0)
            if i in levels:
                levels[i] = _running_levels(name, levels[i], least[:, i])
        logged = not (i in free or i in levels or least[:, i].any())
        whole[i] = i in integers or (logged and name in dynamics.kinds.integers)
        if logged and name in dynamics.kinds.running:
            least[:, i], most = dynamics.kinds.running[name]
            if least[0, i] == most and i not in integers:
                levels[i] = np.array([0.0, most])
        _narrow(i, name, levels, bool(whole[i]), least[:, i], low, high)
        if i in levels:
            whole[i] = least[:, i] = 0
    table = np.array([(i, level) for i in sorted(levels) for level in levels[i]]).reshape(-1, 2)
    return Choices(whole, least, table), lower, upper


def _running_levels(name: str, levels: Array, least: Array) -> Array:
    """A switchable input's levels: 0, and those that reach its least running value."""
    reached = abs(levels) >= abs(least[:, None])
    if (reached != reached[0])[:, levels != 0].any():
        raise InputError(
            f"{name!r} has levels, and a least running value that bars some of them at only some steps. Give "
            "one least value for all steps."
        )
    return np.union1d(levels[reached[0]], 0.0)


def _narrow(
    i: int, name: str, levels: dict[int, Array], whole: bool, least: Array, low: Array, high: Array
) -> None:
    """Put one input's choices in their tightest form, in place. On or off becomes two levels."""
    if least.min() < 0 < least.max():
        raise InputError(
            f"Switchable {name!r} runs above 0 at some steps and below at others. Use two inputs."
        )
    if whole:
        if max(-low.min(), high.max()) > _LARGEST_WHOLE:
            raise InputError(f"{name!r} is whole, so it needs input_bounds within ±{_LARGEST_WHOLE:g}.")
        low[:], high[:] = np.ceil(low) + 0.0, np.floor(high)
        least[:] = np.sign(least) * np.ceil(abs(least))
    if least.any():  # it runs on one side of 0 only
        low[:], high[:] = (low.clip(0), high) if least.max() > 0 else (low, high.clip(None, 0))
    ends = np.unique(np.r_[low, high, least])
    if i in levels:
        levels[i] = levels[i][levels[i] == levels[i].round()] if whole else levels[i]
    elif len(ends[ends != 0]) == 1 and (
        (whole and abs(ends).max() == 1) or (least != 0)[(low != 0) | (high != 0)].all() & least.any()
    ):
        levels[i] = np.union1d(ends, 0.0)
    if i in levels and len(levels[i]) < 2:
        raise InputError(
            f"{name!r} is left with fewer than two levels that are whole, or that reach its least running "
            "value. Change its levels, or leave it out of integers."
        )
