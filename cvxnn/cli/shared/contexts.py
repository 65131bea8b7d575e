"""A table of contexts, which may also hold the settings in use."""

import argparse
from typing import Any, NamedTuple

import numpy as np

from cvxnn._core.arrays import Array, find_name
from cvxnn._core.categories import source_columns, with_levels
from cvxnn._core.errors import InputError
from cvxnn._core.holdout import Indices
from cvxnn._core.marks import describe_marks, find_marks
from cvxnn.cli.shared.output import remark
from cvxnn.cli.shared.problem_options import missing_from, read_values
from cvxnn.cli.shared.table_options import load_table
from cvxnn.solve import Problem
from cvxnn.tables import Table, check_table_path

_ROWS_AT_ONCE = 65_536  # each result holds its certificate, so a long table is solved in parts


class Contexts(NamedTuple):
    """The context and the current settings of each row of a table, NaN where it has none."""

    table: Table
    values: Array
    current: Array

    @property
    def parts(self) -> list[Indices]:
        """The rows with a whole context, a batch at a time."""
        rows = np.flatnonzero(~np.isnan(self.values).any(axis=1))
        return np.split(rows, range(_ROWS_AT_ONCE, len(rows), _ROWS_AT_ONCE))


def read_contexts(arguments: argparse.Namespace, problem: Problem, fixed: dict[str, Any]) -> Contexts:
    """Read --contexts. `fixed` is the context from --set, and --current stands in for a column of
    settings."""
    check_table_path(arguments.out)
    inputs, columns = problem.input_names, problem.statement.columns
    needed, settings = (
        missing_from(fixed, problem.context_names, problem),
        source_columns(inputs, columns.categories),
    )
    if not needed:
        raise InputError(
            "There is no context left for --contexts to give, so every row has one answer. Drop it."
        )
    table = load_table(
        arguments, arguments.contexts, needed, optional=settings, gaps=True, text=list(columns.categories)
    )
    names = [*needed, *(settings[find_name(name, settings)] for name in table.names[len(needed) :])]
    cells = table.by_name()
    given: dict[str, Any] = {name: cells[own] for name, own in zip(names, table.names, strict=True)}
    given |= fixed | read_values(getattr(arguments, "current", []), "--current", inputs, columns)
    given = dict.fromkeys(inputs, np.nan) | with_levels(
        given, columns.categories, arguments.contexts, gaps=True
    )
    values, current = (
        np.column_stack([np.broadcast_to(given[name], len(table.values)) for name in group])
        for group in (problem.context_names, inputs)
    )
    marks = find_marks(current, ordered=False, known=columns.input_ranges)
    unknown = find_marks(values, ordered=False)
    for note in describe_marks(current, marks, inputs) + describe_marks(
        values, unknown, problem.context_names
    ):
        remark(note)
    values[unknown] = np.nan
    if np.isnan(values).any(axis=1).all():
        raise InputError(f"Every row of {arguments.contexts} has a gap in its context. Fill them.")
    return Contexts(table, values, np.where(marks, np.nan, current))
