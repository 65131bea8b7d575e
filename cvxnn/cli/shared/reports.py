"""How the commands print a model's quality and a result."""

from __future__ import annotations

from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from cvxnn.cli.shared.output import print_rows

if TYPE_CHECKING:
    from cvxnn._core.result import Result
    from cvxnn.model import ConvexModel


def quality(model: ConvexModel) -> dict[str, Any] | None:
    """The fit report, for `--json`."""
    return {"outputs": model.output_names, **asdict(model.report)} if model.report else None


def print_quality(model: ConvexModel) -> None:
    """Held-out error beside a linear fit's."""
    if report := model.report:
        print(f"Model error ({report.metric}) on {report.held_out_rows:,} held-out rows of {report.rows:,}:")
        rows = zip(
            model.output_names, model.curvature, report.held_out_error, report.linear_error, strict=True
        )
        print_rows(
            [name, f"{own:.4g} ({shape} model)", f"{line:.4g} (linear fit)"]
            for name, shape, own, line in rows
        )
        for note in report.notes:
            print(f"Note: {note}")


def print_result(result: Result) -> None:
    """The status, the inputs, the value and its bound."""
    print(f"Status: {result.status} (solver: {result.solver})")
    if result.point is not None:
        statement, least = result.certificate.statement, result.certificate.sign > 0
        rows = []
        for name, value, low, high in zip(
            result.names, result.x.tolist(), statement.lower, statement.upper, strict=True
        ):
            edge = (
                "fixed"
                if low == high
                else "at its lower end"
                if value == low
                else "at its upper end"
                if value == high
                else ""
            )
            rows.append([name, value, f"range {low:.6g} to {high:.6g}", edge])
        print_rows(rows)
        print(f"Predicted {result.certificate.objective_name}: {result.value:.6g}")
        where = " inside the data's region" * statement.within_data
        print(
            f"Proof: under the model, no input{where} gives {'less' if least else 'more'} than "
            f"{result.bound:.6g} (gap {result.gap:.1e})."
        )
    if result.message:
        print(result.message)
    for note in result.notes:
        print(f"Note: {note}")
