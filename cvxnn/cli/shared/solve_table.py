"""`cvxnn solve --contexts`: a table of contexts to a table of answers."""

import argparse
import time
from collections import Counter
from typing import Any

import numpy as np

from cvxnn._core.arrays import Array
from cvxnn._core.errors import InputError
from cvxnn._core.result import Status
from cvxnn.advice import Advice
from cvxnn.cli.shared.contexts import Contexts, read_contexts
from cvxnn.cli.shared.output import announce_compiling, print_json, remark
from cvxnn.cli.shared.reports import (
    advice_figures,
    limit_figures,
    limit_lines,
    print_quality,
    qualities,
    write_report,
)
from cvxnn.cli.shared.workers import open_executor
from cvxnn.solve import Problem
from cvxnn.solve.caution import LimitTable
from cvxnn.tables import write_table

NO_CONTEXT = "no context"


class SolvedTable:
    """Solves each row, and gives advice on those that also hold the current settings. Arrays have a row for
    each of the table's, with NaN where there is nothing to say."""

    def __init__(
        self, arguments: argparse.Namespace, problem: Problem, contexts: Contexts, cost: dict[str, float]
    ) -> None:
        count, self.problem = len(contexts.values), problem
        self.x, (self.value, self.bound) = (
            np.full(contexts.current.shape, np.nan),
            np.full((2, count), np.nan),
        )
        self.limits = LimitTable.blank(count, len(problem.statement.sides))
        self.status, self.row_notes, self.solvers = [NO_CONTEXT] * count, [""] * count, Counter[str]()
        self.advised = ~np.isnan(np.hstack((contexts.current, contexts.values)).sum(axis=1))
        solve, parts = problem.maximize_batch if arguments.maximize else problem.minimize_batch, []
        self.notes: dict[str, None] = {}
        start = time.perf_counter()
        with announce_compiling(), open_executor(arguments) as executor:
            for rows in contexts.parts:
                results = solve(
                    contexts.values[rows],
                    cost,
                    arguments.solver,
                    threads=arguments.threads,
                    executor=executor,
                )
                for row, result in zip(rows.tolist(), results, strict=True):
                    self.status[row] = str(result.status)
                    self.row_notes[row] = " ".join((result.message, *result.notes)).strip()
                    self.solvers[result.solver] += 1
                self.x[rows], self.value[rows], self.bound[rows] = (
                    results.points,
                    results.values,
                    results.bounds,
                )
                self.limits.fill(rows, results.limits)
                self.notes |= dict.fromkeys(results.notes)
                if (known := self.advised[rows]).any():
                    parts.append(results.advise(contexts.current[rows[known]], rows=np.flatnonzero(known)))
        self.seconds, self.results = time.perf_counter() - start, results
        self.bound[np.isnan(self.value)] = np.nan
        self.advice = Advice.joined(parts) if parts else None
        self.notes |= dict.fromkeys(self.advice.notes if self.advice else ())

    def spread(self, values: Any, blank: Any = np.nan) -> Any:
        """A part of the advice, with a row for each of the table's."""
        values = np.asarray(values)
        whole = np.full((len(self.advised), *values.shape[1:]), blank, values.dtype)
        whole[self.advised] = values
        return whole

    def by_name(self, points: Array) -> dict[str, Any]:
        """Rows of settings as columns, with each category as text."""
        return self.problem.statement.columns.by_name(points, self.problem.input_names)

    def lines(self) -> list[str]:
        """The summary for a person."""
        counts = ", ".join(f"{count:,} {word}" for word, count in Counter(self.status).items())
        lines = [f"Solved {self.solvers.total():,} rows in {self.seconds:.2f} s: {counts}."]
        if not np.isnan(self.value).all():
            lines.append(f"Worst gap: {np.nanmax(abs(self.value - self.bound)):.1e}")
            lines += limit_lines(self.limits.summaries(self.problem.statement), self.solvers.total())
        if self.advice:
            lines.append(self.advice.summary)
            lines += [f"  {count:,} × {why}" for why, count in Counter(self.advice.reasons).most_common()]
        return lines + [f"Note: {note}" for note in self.notes]


def solve_table(
    arguments: argparse.Namespace, problem: Problem, fixed: dict[str, Any], cost: dict[str, float]
) -> int:
    """Write the answers beside the table's rows, and say what they come to."""
    contexts = read_contexts(arguments, problem, fixed)
    if arguments.report and len(contexts.parts) > 1:
        raise InputError(
            f"--report covers up to {len(contexts.parts[0]):,} rows. Give a sample of the table."
        )
    solved, word = SolvedTable(arguments, problem, contexts, cost), "gain" if arguments.maximize else "saving"
    if arguments.out or not arguments.json:
        write_table(arguments.out, _columns(solved, word), beside=contexts.table)
    if arguments.json:
        print_json(_figures(solved, word))
    elif arguments.out:
        print("\n".join(solved.lines()))
        print_quality(*problem.models)
        print(f"Saved {arguments.out}")
    else:
        remark("\n".join(solved.lines()))
    if arguments.report:
        rows = contexts.parts[0]
        rows = rows[solved.advised[rows]] if solved.advice else rows
        write_report(arguments, problem, contexts.values[rows], cost, solved.advice)
    return int(np.isnan(solved.value).sum() > solved.status.count(NO_CONTEXT))


def _columns(solved: SolvedTable, word: str) -> list[tuple[str, Any]]:
    name = solved.results[0].certificate.objective_name
    columns: list[tuple[str, Any]] = [(f"best {own}", x) for own, x in solved.by_name(solved.x).items()]
    columns += [(f"predicted {name}", solved.value), ("bound", solved.bound)]
    columns += [("gap", abs(solved.value - solved.bound)), ("status", solved.status)]
    if advice := solved.advice:
        figures = {
            f"predicted {word}": advice.savings,
            f"{word} low": advice.low,
            f"{word} high": advice.high,
        }
        columns += [(label, solved.spread(values)) for label, values in figures.items()]
        columns += [(f"advised {own}", x) for own, x in solved.by_name(solved.spread(advice.points)).items()]
        columns.append(("advice", solved.spread(np.array(advice.reasons, object), "").tolist()))
    statement = solved.problem.statement
    for k, limit in enumerate(statement.limit_names):
        columns += [(f"margin of {limit}", solved.limits.margins[:, k])] * int(
            statement.user_limits.uncertain[k]
        )
        columns.append((f"shadow price of {limit}", solved.limits.prices[:, k]))
    return columns + [("note", solved.row_notes)] * any(solved.row_notes)


def _figures(solved: SolvedTable, word: str) -> dict[str, Any]:
    counts, gap, problem = Counter(solved.status), abs(solved.value - solved.bound), solved.problem
    figures: dict[str, Any] = {
        "status": next(
            (status for status in counts if status not in (Status.OPTIMAL, NO_CONTEXT)), Status.OPTIMAL
        ),
        "rows": len(gap),
        "counts": counts,
        "solvers": solved.solvers,
        "seconds": solved.seconds,
        "notes": list(solved.notes),
        **qualities(problem),
        "limits": limit_figures(solved.limits.summaries(problem.statement)),
        "value": solved.value.tolist(),
        "bound": solved.bound.tolist(),
        "gap": gap.tolist(),
        "statuses": solved.status,
        "row_notes": solved.row_notes,
        "x": dict(zip(problem.input_names, solved.x.T.tolist(), strict=True)),
        "settings": {name: x.tolist() for name, x in solved.by_name(solved.x).items()},
    }
    if not np.isnan(gap).all():
        figures["worst_gap"] = float(np.nanmax(gap))
    if advice := solved.advice:
        figures |= {
            f"mean_{word}": float(advice.savings.mean()),
            "mean_at_logged_inputs": float(advice.today.mean()),
        }
        figures["advice"] = advice_figures(
            advice, lambda values: solved.spread(np.array(values, object), None).tolist()
        )
    return figures
