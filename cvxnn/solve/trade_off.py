"""How the best objective changes as one limit is tightened or eased."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from cvxnn._core.arrays import Array, as_array, as_count, find_name
from cvxnn._core.errors import InputError
from cvxnn.solve.statement import Statement

_LEVELS = 17


class TradeOff(NamedTuple):
    """The mean optimum over some contexts, for each level of one limit.

    Attributes:
        name: What is limited.
        level: The problem's own level.
        values: NaN where some context has no solution, though it has one at `level`.
    """

    name: str
    level: float
    levels: Array
    values: Array


def trade_off(
    statement: Statement, limit: int | str, levels: ArrayLike | None, optima: Callable[[Statement], Array]
) -> TradeOff:
    """`optima` gives a statement's value in each context."""
    row = find_limit(statement, limit)
    terms, sense = statement.terms[row], statement.senses[row]
    level = float(sense * statement.sides[row])
    if levels is None:
        levels = level + abs(terms) @ statement.columns.spreads(
            statement.lower, statement.upper
        ) * np.linspace(-1, 1, _LEVELS)
    levels, solved, values = (
        np.atleast_1d(as_array(levels, "levels")).ravel(),
        ~np.isnan(optima(statement)),
        [],
    )
    for side in sense * levels:
        found = optima(
            replace(statement, sides=np.where(np.arange(len(statement.sides)) == row, side, statement.sides))
        )
        values.append(found[solved].mean() if solved.any() else found.mean())
    return TradeOff(statement.columns.spell(sense * terms), level, levels, np.array(values))


def find_limit(statement: Statement, limit: int | str) -> int:
    """The place of a limit that is given by its place, or by a column that it names."""
    if not len(statement.sides):
        raise InputError("A trade-off needs a limit to move. Give the problem one.")
    if not isinstance(limit, str):
        return as_count(limit, "limit", 0, len(statement.sides) - 1)
    for row in np.flatnonzero(statement.terms[:, find_name(limit, statement.columns.names)]):
        return int(row)
    raise InputError(f"No limit names {limit!r}. The limits are: {'; '.join(statement.limit_names)}.")
