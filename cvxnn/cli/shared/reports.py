"""How the commands print a model's quality, a result, its limits and advice."""

from __future__ import annotations

import argparse
from collections.abc import Callable, Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from cvxnn.cli.shared.output import print_rows, remark

if TYPE_CHECKING:
    from cvxnn._core.result import Result
    from cvxnn._core.schedules import Values
    from cvxnn.advice import Advice
    from cvxnn.model import ConvexModel
    from cvxnn.solve import LimitState, Problem
    from cvxnn.solve.statement import Statement

_MOST_CONTEXTS = 50  # on which a trade-off curve is averaged


def quality(model: ConvexModel) -> dict[str, Any] | None:
    """The fit report, for `--json`."""
    if model.report is None:
        return None
    return {"outputs": model.output_names, **asdict(model.report), "margins": model.uncertainty is not None}


def qualities(problem: Problem) -> dict[str, Any]:
    """The first model's fit report, and where there are several, all of them."""
    reports = list(map(quality, problem.models))
    return {"model": reports[0]} | ({"models": reports} if len(reports) > 1 else {})


def print_quality(*models: ConvexModel) -> None:
    """Held-out error beside a linear and a quadratic fit's. A note that models share is printed once."""
    said: set[str] = set()
    for model in models:
        if (report := model.report) is None:
            continue
        print(f"{report.heading}:")
        rows = zip(
            model.output_names, model.curvature, report.held_out_error, report.linear_error, strict=True
        )
        quadratic = [f"{error:.4g} (quadratic fit)" for error in report.quadratic_error]
        print_rows(
            [name, f"{own:.4g} ({shape} model)", f"{line:.4g} (linear fit)", *quadratic[k : k + 1]]
            for k, (name, shape, own, line) in enumerate(rows)
        )
        bare = ["This model carries no margins for limits, and no intervals for savings."]
        for note in [own for own in report.notes if own not in said] + bare * (model.uncertainty is None):
            print(f"Note: {note}")
        said.update(report.notes)


def limit_figures(states: Sequence[LimitState]) -> list[dict[str, Any]]:
    """The limits, for `--json`."""
    return [state._asdict() for state in states]


def limit_lines(states: Sequence[LimitState], rows: int | None = None) -> list[str]:
    """A line for each limit: of one result, or of a batch of `rows`."""
    lines = []
    for state in states:
        binds = (
            f"binds in {state.binding:,} of {rows:,} rows; on average"
            if rows
            else "binds;"
            if state.binding
            else "does not bind;"
        )
        parts = [f"value {state.value:.6g}"]
        if state.confidence:
            parts.append(f"margin {state.margin:.3g} for {100 * state.confidence:g}% confidence")
        if state.binding:
            parts.append(f"shadow price {state.price:.4g}")
            parts += [f"so caution costs {state.cost_of_caution:.3g}"] * bool(state.confidence)
        lines.append(f"Limit {state.limit} {binds} {', '.join(parts)}.")
    return lines


def advice_figures(advice: Advice, lay_out: Callable[[list[Any]], Any]) -> dict[str, Any]:
    """Advice, for `--json`. `lay_out` makes the entry from a list with a value for each of its rows."""
    each = {"saving": advice.savings, "low": advice.low, "high": advice.high, "changed": advice.changed}
    return {
        "x": {name: lay_out(x.tolist()) for name, x in advice.settings.items()},
        **{name: lay_out(values.tolist()) for name, values in each.items()},
        "reason": lay_out(list(advice.reasons)),
        "total": advice.total._asdict(),
        "confirmed": False,
        "notes": advice.notes,
    }


def print_advice(advice: Advice, said: Sequence[str] = ()) -> None:
    """Advice for one context, without the notes that were `said` already."""
    print(f"Advice: {advice.reasons[0]}")
    if advice.changed[0]:
        today = advice.columns.by_name(advice.current, advice.names)
        print_rows([name, today[name][0], "->", new[0]] for name, new in advice.settings.items())
        print(advice.summary)
    for note in advice.notes:
        if note not in said:
            print(f"Note: {note}")


def write_report(
    arguments: argparse.Namespace,
    problem: Problem,
    contexts: Values,
    cost: dict[str, float],
    advice: Advice | None,
) -> None:
    """The page of --report, with a curve for --trade-off or else for the limit that costs most."""
    from cvxnn.plots.page import write_page

    solve = problem.maximize_batch if arguments.maximize else problem.minimize_batch
    results, curve = solve(contexts, cost, arguments.solver, threads=arguments.threads), None
    if states := results.limits.summaries(problem.statement):
        dearest = max(range(len(states)), key=lambda k: (states[k].cost_of_caution, states[k].binding))
        sample = results.decision.contexts[:: -(-len(results) // _MOST_CONTEXTS)]
        curve = problem.trade_off(arguments.trade_off or dearest, sample, cost, maximize=arguments.maximize)
    write_page(arguments.report, results, advice, curve)
    remark(f"Wrote {arguments.report}")


def print_result(result: Result) -> None:
    """The status, the inputs, the value and its bound."""
    print(f"Status: {result.status} (solver: {result.solver})")
    if result.point is not None:
        statement, least = result.certificate.statement, result.certificate.sign > 0
        print_rows([name, value, *_place(statement, name, value)] for name, value in result.settings.items())
        print(f"Predicted {result.certificate.objective_name}: {result.value:.6g}")
        where = " inside the data's region" * statement.within_data
        print(
            f"Proof: under the model, no input{where} gives {'less' if least else 'more'} than "
            f"{result.bound:.6g} (gap {result.gap:.1e})."
        )
        for line in limit_lines(result.limits):
            print(line)
    if result.message:
        print(result.message)
    for note in result.notes:
        print(f"Note: {note}")


def _place(statement: Statement, name: str, value: float | str) -> tuple[str, str]:
    """A setting's range, and where it is in that."""
    columns, domains = statement.columns, statement.domains
    if name in columns.choices:
        allowed = zip(columns.categories[name], statement.upper[columns.choices[name]], strict=True)
        return "of " + ", ".join(level for level, most in allowed if most), ""
    i = columns.input_names.index(name)
    low, high = (statement.lower[i], statement.upper[i]) if domains is None else domains.running[:, i]
    if domains and domains.switchable[i]:
        extent = f"0, or {low:.6g}" + f" to {high:.6g}" * int(low < high) if low or high else "0"
        if value == 0 or low == high:
            return extent, "on" if value else "off"
    else:
        extent = f"range {low:.6g} to {high:.6g}"
    ends = {low: "at its lower end", high: "at its upper end"}
    return extent, "fixed" if low == high else ends.get(value, "")
