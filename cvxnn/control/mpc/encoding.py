"""A plan's variables: how those of one block of steps give its inputs, and say which of them are on."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from cvxnn._core.arrays import Array, Mask
from cvxnn._core.errors import InputError
from cvxnn.control.mpc.choices import Choices
from cvxnn.program.program import Indices

_RESIDUE = 1e-6  # of an input's range: what a solver leaves of 0


class _Input(NamedTuple):
    """One input's variables.

    With `levels` l they are falling binaries b[k] = "above level k", and u = l[0] + Σ (l[k + 1] − l[k]) b[k]:
    the incremental form, in which a branch parts the lower levels from the higher. Otherwise the first is u
    itself, and if the input has a switch z, the second is z, with `running[0]·z ≤ u ≤ running[1]·z`.
    """

    columns: slice
    levels: Array
    running: Array | None
    """The least and the greatest value when on, for each block."""
    whole: bool


class Encoding:
    """`[inputs, on] = matrix @ variables + offset` in each block. With continuous inputs alone, the variables
    are the inputs.

    Args:
        box: The inputs' bounds in each block.
        watched: The inputs of which some term must know whether they are on.

    Attributes:
        lower: With `upper`, the variables' bounds in each block.
        whole: Which variables of a block are whole numbers.
        switched: The inputs that have a row of `on`.
        discrete: The inputs that have a whole variable.
    """

    def __init__(
        self, choices: Choices, box: tuple[Array, Array], starts: Indices, watched: Mask, names: Sequence[str]
    ) -> None:
        least = np.maximum.reduceat(abs(choices.least), starts) * np.sign(choices.least.sum(axis=0))
        self.switched, self._box = np.flatnonzero(watched | least.any(axis=0)), box
        self.smallest = choices.smallest()
        self.parts: list[_Input] = []
        ends: list[Array] = []
        for i, (low, high, gap) in enumerate(zip(box[0].T, box[1].T, least.T, strict=True)):
            levels, running, own = choices.levels_of(i), None, [np.array([low, high])]
            if len(levels):
                own = [1.0 * np.array([below < low, above <= high]) for below, above in pairwise(levels)]
                possible = ((low[:, None] <= levels) & (levels <= high[:, None])).any(axis=1)
            elif i in self.switched:
                gap = gap + (gap == 0) * choices.whole[i] * ((low >= 0) * 1.0 - (high <= 0) * (low < 0))
                running = np.array([np.where(gap > 0, np.maximum(gap, low), low), high])
                running[1] = np.where(gap < 0, np.minimum(gap, high), high)
                can_run = (running[0] <= running[1]) & running.any(axis=0)
                own.append(1.0 * np.array([(low > 0) | (high < 0), can_run]))
                possible = own[1][0] <= own[1][1]
            else:
                possible = low <= high
            if not possible.all():
                raise _misfit(
                    choices,
                    names,
                    i,
                    f"can take no value within its bounds at step {starts[possible.argmin()]}",
                )
            columns = slice(len(ends), len(ends) + len(own))
            self.parts.append(_Input(columns, levels, running, bool(choices.whole[i])))
            ends += own
        self.lower, self.upper = np.stack(ends, axis=-1)
        self._lay_out()
        if len(idle := np.flatnonzero(~self.states_allowed()[0].any(axis=0) & np.vstack(box).any(axis=0))):
            raise _misfit(choices, names, idle[0], "could never run within its bounds")

    def _lay_out(self) -> None:
        count, width = len(self.parts), self.lower.shape[1]
        maps, self.whole = np.zeros((2, count, width + 1)), np.ones(width, bool)
        for (inputs, on), (columns, levels, running, whole) in zip(
            maps.swapaxes(0, 1), self.parts, strict=True
        ):
            if len(levels):
                for row, values in ((inputs, levels), (on, 1.0 * (levels != 0))):
                    row[columns], row[-1] = np.diff(values), values[0]
            else:
                inputs[columns.start], self.whole[columns.start] = 1, whole
                on[columns.stop - 1] = running is not None
        both = np.vstack((maps[0], maps[1, self.switched]))
        self.matrix, self.offset = both[:, :-1], both[:, -1]
        self.discrete = [i for i, part in enumerate(self.parts) if self.whole[part.columns].any()]

    def links(self) -> tuple[Array, list[int]]:
        """Weights w for each block, with `w @ variables ≤ 0`; and the input that each row bears on."""
        unit, rows, owners = np.eye(len(self.whole)), [], list[int]()
        for i, (columns, levels, running, _) in enumerate(self.parts):
            own = unit[columns]
            if running is not None:
                rows += [np.outer(running[0], own[1]) - own[0], own[0] - np.outer(running[1], own[1])]
            elif len(levels):
                rows += [np.tile(row, (len(self.lower), 1)) for row in np.diff(own, axis=0)]
            owners += [i] * (len(rows) - len(owners))
        return np.reshape(rows, (len(rows), *self.lower.shape)).swapaxes(0, 1), owners

    def states_allowed(self) -> Mask:
        """Whether the bounds let each input be on, and be off: shape (2, blocks, inputs)."""
        low, high = self._box
        on = np.ones(low.shape, bool)
        for i, (columns, levels, running, _) in enumerate(self.parts):
            if len(levels):
                on[:, i] = ((low[:, [i]] <= levels) & (levels <= high[:, [i]]) & (levels != 0)).any(axis=1)
            elif running is not None:
                on[:, i] = self.upper[:, columns.stop - 1] > 0
        return np.array([on, (low <= 0) & (high >= 0)])

    def variables(self, inputs: Array) -> Array:
        """The variables of the allowed values nearest to some inputs, with a row for each block."""
        if not self.discrete:
            return inputs
        table = np.empty(self.lower.shape)
        for u, (columns, levels, running, whole) in zip(inputs.T, self.parts, strict=True):
            if len(levels):
                table[:, columns] = u[:, None] > (levels[:-1] + levels[1:]) / 2
            else:
                table[:, columns.start] = u.round() if whole else u
            if running is not None:
                table[:, columns.stop - 1] = abs(u - u.clip(*running)) < abs(u)
        return self._tidied(table)

    def nearest(self, relaxed: Array) -> Array:
        """The variables of the allowed values nearest to those that relaxed variables give."""
        both = relaxed.reshape(self.lower.shape) @ self.matrix.T + self.offset
        inputs, reach = both[:, : len(self.parts)], self._box[1] - self._box[0]
        return self.variables(np.where(abs(inputs) > _RESIDUE * reach, inputs, 0.0))

    def _tidied(self, table: Array) -> Array:
        """Within their bounds, with each input that has a switch exactly 0 or within its range."""
        table = table.clip(self.lower, self.upper)
        for columns, _, running, _ in self.parts:
            if running is not None:
                u, on = table[:, columns].T
                u[:] = np.where(on > 0.5, u.clip(*running), 0.0)
        return table + 0.0

    def inputs(self, variables: Array) -> Array:
        """The inputs of each block, free of rounding, from variables whose whole numbers are exact."""
        table = self._tidied(variables.reshape(self.lower.shape))
        return np.column_stack(
            [
                levels[table[:, columns].sum(axis=1).astype(int)] if len(levels) else table[:, columns.start]
                for columns, levels, _, _ in self.parts
            ]
        )

    def options(self, relaxed: Array) -> list[Array]:
        """For each block, and each discrete input in it, up to four ways to round some relaxed variables. A
        row says whether the input is then on, and gives its variables."""
        wanted, tables = relaxed @ self.matrix.T + self.offset, []
        four = np.arange(4)
        for i in self.discrete:
            (columns, levels, running, whole), u = self.parts[i], wanted[:, [i]]
            if len(levels):
                near = np.tile(four, (len(u), 1))
                if len(levels) > len(four):  # the one nearest to off, and the nearest others
                    near += np.searchsorted(levels, u) - 2
                    near[:, 0] = abs(levels).argmin()
                table = 1.0 * (near[:, :, None] > np.arange(len(levels) - 1))
            else:
                low, high = (self._box[0][:, i], self._box[1][:, i]) if running is None else running
                near = np.floor(u) + four - 1 if whole else np.column_stack((u, low, u, high))
                table = near.clip(low[:, None], high[:, None])[:, :, None]
                if running is not None:
                    table = np.concatenate((table, np.ones(table.shape)), axis=2)
                    table[self.lower[:, columns.stop - 1] == 0, 0] = 0
                    table[self.upper[:, columns.stop - 1] == 0] = 0
            table = table.clip(self.lower[:, None, columns], self.upper[:, None, columns])
            on = levels[table.sum(axis=2).astype(int)] != 0 if len(levels) else table[:, :, 0] != 0
            tables.append(np.concatenate((on[:, :, None], table), axis=2).tolist())
        return [
            np.array(list(dict.fromkeys(map(tuple, own))))
            for block in zip(*tables, strict=True)
            for own in block
        ]


def _misfit(choices: Choices, names: Sequence[str], i: int, fault: str) -> InputError:
    own = "; ".join(phrase for phrase in choices.describe(names) if phrase.startswith(repr(names[i])))
    return InputError(
        f"{names[i]!r} {fault}: {own}. Widen its bounds, or if the log misleads, name it in continuous "
        "(--continuous)."
    )
