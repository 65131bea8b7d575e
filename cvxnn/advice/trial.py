"""A randomised trial of advice against today's settings: its schedule, and the saving that its log shows.

Chance alone decides which rows get the advice, so nothing that nobody logged can pass for a saving. The
outcome is regressed on the arm and on a quadratic in the context, which only takes out noise. The interval is
Student's, with an error that is robust to unequal variances and to correlation within a block.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from cvxnn._core.arrays import Array, Columns, Mask, as_count, as_matrix
from cvxnn._core.errors import InputError
from cvxnn._core.limits import as_generator
from cvxnn._core.marks import describe_marks, find_marks
from cvxnn.advice.saving import COVERAGE

MAX_ROWS = 50_000_000
_LEAST_BLOCKS = 3  # in each arm
_BLOCKS_PER_TERM = 5


@dataclass(frozen=True)
class Measurement:
    """The mean saving a row that a trial showed, with the ends of its 90% interval.

    Attributes:
        today: The mean outcome under today's settings, in the trial's contexts.
        advised_rows: How many rows used the advice; `current_rows` kept today's settings.
    """

    saving: float
    low: float
    high: float
    today: float
    advised_rows: int
    current_rows: int
    notes: tuple[str, ...] = ()

    def verdict(self, promised: float | None = None) -> str:
        """In words, and beside the mean saving a row that was `promised`."""
        if self.low > 0:
            found = "The trial confirms a saving."
        elif self.high < 0:
            found = "The advice does harm: go back to today's settings."
        else:
            found = "The trial shows no clear saving."
        if promised is not None and promised > self.high:
            return (
                f"{found} The promised {promised:.4g} a row lies above the interval, so do not count on it."
            )
        return found


def schedule(rows: int, *, block: int = 1, seed: int = 0) -> Mask:
    """True for each row that is to use the advice. Of each two neighbouring blocks, chance picks one.

    Make a `block` of rows longer than the plant takes to settle.

    >>> schedule(8, block=2).reshape(2, 4).sum(axis=1)
    array([2, 2])
    """
    rows, block = as_count(rows, "rows", 1, MAX_ROWS), as_count(block, "block", 1, MAX_ROWS)
    numbers = np.arange(rows) // block
    return (as_generator(seed).random(numbers[-1] // 2 + 1) < 0.5)[numbers // 2] ^ (numbers % 2 == 1)


def measure(
    outcome: ArrayLike,
    advised: ArrayLike,
    context: Columns | None = None,
    *,
    blocks: ArrayLike | None = None,
    maximize: bool = False,
) -> Measurement:
    """The saving in a trial's log. Rows with gaps are left out.

    Args:
        outcome: The measured cost of each row; or with `maximize`, the gain.
        advised: True or 1 where the schedule gave the advice.
        context: Conditions that the advice cannot change. They narrow the interval.
        blocks: Each row's block number, if the schedule had blocks of several rows.

    >>> advised = schedule(200)
    >>> cost = 50 - 2 * advised + np.random.default_rng(0).normal(size=200)
    >>> round(measure(cost, advised).saving)
    2
    """
    from scipy.special import stdtrit

    table, notes = _read(outcome, advised, blocks, context)
    outcomes, arms, numbers = table[:, 0], table[:, 1], np.unique(table[:, 2], return_inverse=True)[1]
    counts = [len(np.unique(numbers[arms == arm])) for arm in (1, 0)]
    if min(counts) < _LEAST_BLOCKS:
        raise InputError(
            f"The trial has {counts[0]} complete blocks with the advice and {counts[1]} without. Run it "
            f"until each has at least {_LEAST_BLOCKS}."
        )
    count = int(numbers.max()) + 1
    controls = _controls(table[:, 3:], count // _BLOCKS_PER_TERM)
    design = np.column_stack((arms, np.ones(len(arms)), controls))
    if np.linalg.matrix_rank(design) == (rank := np.linalg.matrix_rank(design[:, 1:])):
        raise InputError(
            "The context tells which rows had the advice. Leave out any column that the advice sets."
        )
    solver = np.linalg.pinv(design)
    coefficients, freedom = solver @ outcomes, count - rank - 1
    influence = np.bincount(numbers, solver[0] * (outcomes - design @ coefficients))
    reach = stdtrit(freedom, (1 + COVERAGE) / 2) * np.sqrt(influence @ influence * count / freedom)
    saving, used = coefficients[0] if maximize else -coefficients[0], int(arms.sum())
    ends = float(saving - reach), float(saving + reach)
    return Measurement(float(saving), *ends, float(coefficients[1]), used, len(arms) - used, notes)


def _read(
    outcome: ArrayLike, advised: ArrayLike, blocks: ArrayLike | None, context: Columns | None
) -> tuple[Array, tuple[str, ...]]:
    """The complete rows of `[outcome, arm, block, context]`."""
    given = {"outcome": outcome, "advised": advised, "blocks": blocks, "context": context}
    parts = {label: as_matrix(data, label, gaps=True) for label, data in given.items() if data is not None}
    rows = len(parts["outcome"])
    for label, part in parts.items():
        if len(part) != rows or (label != "context" and part.shape[1] != 1):
            raise InputError(f"{label} has shape {part.shape}. Give one value for each of the {rows:,} rows.")
    if (other := np.setdiff1d(parts["advised"][~np.isnan(parts["advised"])], (0, 1))).size:
        raise InputError(f"advised holds {other[0]:g}. Give 1 where the advice was used, and 0 elsewhere.")
    measured = np.hstack((parts["outcome"], parts.get("context", np.empty((rows, 0)))))
    marks = find_marks(measured, ordered=False)
    notes = describe_marks(measured, marks, ["outcome", *["context"] * (measured.shape[1] - 1)])
    numbers = parts.get("blocks", np.arange(rows))
    table: Array = np.column_stack((measured[:, 0], parts["advised"], numbers, measured[:, 1:]))
    return table[~(np.isnan(table).any(axis=1) | marks.any(axis=1))], tuple(notes)


def _controls(context: Array, most: int) -> Array:
    """Centred terms of the context: a quadratic, a line or nothing, whichever the rows can afford."""
    context = context[:, np.ptp(context, axis=0) > 0]
    scaled = (context - context.mean(axis=0)) / context.std(axis=0)
    first, second = np.triu_indices(scaled.shape[1])
    if scaled.shape[1] + len(first) > min(most, 100):
        return scaled if scaled.shape[1] <= most else scaled[:, :0]
    products = scaled[:, first] * scaled[:, second]
    return np.hstack((scaled, products - products.mean(axis=0)))
