"""`cvxnn solve --contexts`: a table of contexts to a table of answers."""

import argparse
import time
from collections import Counter
from typing import Any

import numpy as np

from cvxnn._core.arrays import find_name
from cvxnn._core.errors import InputError
from cvxnn._core.result import Status
from cvxnn.cli.shared.output import announce_compiling, print_json, remark
from cvxnn.cli.shared.reports import print_quality, quality
from cvxnn.cli.shared.table_options import load_table
from cvxnn.cli.shared.workers import open_executor
from cvxnn.solve import Problem
from cvxnn.tables import check_table_path, write_table

_ROWS_AT_ONCE = 65_536  # each result holds its certificate, so a long table is solved in parts
_NO_CONTEXT = "no context"


def solve_table(
    arguments: argparse.Namespace, problem: Problem, fixed: dict[str, float], cost: dict[str, float]
) -> int:
    """Solve each row. Where the table also logs the inputs, say what the optimum would have gained."""
    check_table_path(arguments.out)
    model, sign = problem.model, -1 if arguments.maximize else 1
    needed = [name for name in problem.context_names if name not in fixed]
    if not needed:
        raise InputError(
            "There is no context left for --contexts to give, so every row has one answer. Drop it."
        )
    table = load_table(arguments, arguments.contexts, needed, optional=model.input_names, gaps=True)
    count = len(table.values)
    read = {
        model.input_names[find_name(name, model.input_names)]: table.values[:, k]
        for k, name in enumerate(table.names)
        if k >= len(needed)
    }
    given = dict(zip(needed, table.values.T, strict=False)) | {
        name: np.full(count, fixed[name]) for name in fixed
    }
    contexts = np.column_stack([given[name] for name in problem.context_names])
    rows = np.flatnonzero(~np.isnan(contexts).any(axis=1))
    if not len(rows):
        raise InputError(f"Every row of {arguments.contexts} has a gap in its context. Fill them.")

    x, (value, bound) = np.full((count, model.n_inputs), np.nan), np.full((2, count), np.nan)
    status, notes, routes = [_NO_CONTEXT] * count, [""] * count, Counter[str]()
    solve = problem.maximize_batch if arguments.maximize else problem.minimize_batch
    start = time.perf_counter()
    with announce_compiling(), open_executor(arguments) as executor:
        for part in np.split(rows, range(_ROWS_AT_ONCE, len(rows), _ROWS_AT_ONCE)):
            results = solve(
                contexts[part], cost, arguments.solver, threads=arguments.threads, executor=executor
            )
            for row, result in zip(part.tolist(), results, strict=True):
                status[row], notes[row] = (
                    str(result.status),
                    " ".join((result.message, *result.notes)).strip(),
                )
                routes[result.solver] += 1
            x[part], value[part], bound[part] = results.points, results.values, results.bounds
    seconds, solved = time.perf_counter() - start, ~np.isnan(value)
    bound[~solved] = np.nan
    gap = abs(value - bound)

    certificate, counts = results[0].certificate, Counter(status)
    name = certificate.objective_name
    columns: list[tuple[str, Any]] = [(f"best {input}", x[:, i]) for i, input in enumerate(model.input_names)]
    columns += [(f"predicted {name}", value), ("bound", bound), ("gap", gap), ("status", status)]
    summary: dict[str, Any] = {"rows": count, "counts": counts, "solvers": routes, "seconds": seconds}
    lines = [
        f"Solved {len(rows):,} rows in {seconds:.2f} s: "
        + ", ".join(f"{n:,} {word}" for word, n in counts.items())
        + "."
    ]
    if solved.any():
        summary["worst_gap"] = float(gap[solved].max())
        lines.append(f"Worst gap: {summary['worst_gap']:.1e}")
    logged = np.column_stack([read.get(input, np.full(count, np.nan)) for input in model.input_names])
    if (both := solved & ~np.isnan(logged).any(axis=1)).any():
        before = np.full(count, np.nan)
        before[both] = problem.statement.evaluate(sign, logged[both], contexts[both], certificate.cost)[0]
        word, gain = "gain" if arguments.maximize else "saving", sign * (before - value)
        columns.append((f"predicted {word}", gain))
        mean, level = float(gain[both].mean()), float(before[both].mean())
        summary |= {f"mean_{word}": mean, "mean_at_logged_inputs": level}
        share = f" ({mean / level:.1%})" if (before[both] > 0).all() else ""
        lines.append(f"Predicted {word} in {name} over the logged inputs: {mean:.4g} a row{share}")
    columns += [("note", notes)] * any(notes)

    if arguments.out or not arguments.json:
        write_table(arguments.out, columns, beside=table)
    if arguments.json:
        worst = next((word for word in counts if word not in (Status.OPTIMAL, _NO_CONTEXT)), Status.OPTIMAL)
        answers = {"value": value.tolist(), "bound": bound.tolist(), "gap": gap.tolist(), "statuses": status}
        answers["x"] = dict(zip(model.input_names, x.T.tolist(), strict=True))
        print_json({"status": worst, **summary, "model": quality(model), **answers})
    elif arguments.out:
        print("\n".join(lines))
        print_quality(model)
        print(f"Saved {arguments.out}")
    else:
        remark("\n".join(lines))
    return int(not solved[rows].all())
