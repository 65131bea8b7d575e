"""The ranges of a statement's inputs, in words."""

from cvxnn._core.arrays import list_names
from cvxnn.solve.statement import Statement


def spell_ranges(statement: Statement) -> dict[int, str]:
    """For each input, the values that it may take. A category is listed once, under its first column."""
    columns, domains = statement.columns, statement.domains
    lower, upper = (statement.lower, statement.upper) if domains is None else domains.running
    lines = {i: f"{lower[i]:.8g} <= {name} <= {upper[i]:.8g}" for i, name in enumerate(columns.input_names)}
    if domains is None:
        return lines
    for i, name in enumerate(columns.input_names):
        if domains.switchable[i]:
            models = [model for model, own in zip(columns.models, columns.switches, strict=True) if own == i]
            off = " = ".join((name, *(output for model in models for output in model.output_names), "0"))
            lines[i] = f"{off}, or {lines[i]}" if lower[i] or upper[i] else off
        lines[i] += ", whole" * bool(domains.integers[i])
    for name, places in columns.choices.items():
        if domains.integers[places].all():
            levels = [
                level for level, i in zip(columns.categories[name], places, strict=True) if upper[i] > 0
            ]
            lines = {i: line for i, line in lines.items() if i not in places[1:]}
            lines[int(places[0])] = (
                f"{name} is {'one of ' * (len(levels) > 1)}{list_names(levels, len(levels))}"
            )
    return lines
