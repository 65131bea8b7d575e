"""How well identified dynamics predict, beside the linear model of the same log."""

from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np


@dataclass(frozen=True)
class DynamicsReport:
    """What `fit_dynamics` measured on the later part of the log, before it refitted on the whole.

    Attributes:
        chosen: The form that was kept: "linear", "filter", "recurrent" or "general".
        errors: For the best model of each form, the RMSE in the user's units at each of `leads` (rows) for
            each output (columns).
        leads: How many steps ahead those predictions were.
        rows: The rows used, held-out ones included.
        runs: The unbroken stretches that they came in.
        feedback: Whether the inputs answered the outputs.
        response_errors: The standard errors of the linear model's step responses at each of `response_leads`,
            which `Dynamics.response` hands out.
    """

    chosen: str
    errors: dict[str, list[list[float]]]
    leads: list[int]
    output_names: list[str]
    rows: int
    held_out_rows: int
    runs: int
    notes: list[str]
    feedback: bool = False
    response_leads: list[int] = field(default_factory=list, repr=False)
    response_errors: list[list[list[float]]] = field(default_factory=list, repr=False)

    @classmethod
    def from_header(cls, content: dict[str, Any]) -> Self:
        """Read the report back from a saved file."""
        saved = cls(**content)
        report = cls(
            str(saved.chosen),
            {form: [list(map(float, row)) for row in table] for form, table in saved.errors.items()},
            list(map(int, saved.leads)),
            list(map(str, saved.output_names)),
            int(saved.rows),
            int(saved.held_out_rows),
            int(saved.runs),
            list(map(str, saved.notes)),
            bool(saved.feedback),
            list(map(int, saved.response_leads)),
            [[list(map(float, row)) for row in table] for table in saved.response_errors],
        )
        shapes = {np.array(table, float).shape for table in report.errors.values()}
        if shapes != {(len(report.leads), len(report.output_names))} or report.chosen not in report.errors:
            raise ValueError("the report's tables do not fit its outputs")
        if len(np.array(report.response_errors, float)) != len(report.response_leads):
            raise ValueError("the report's standard errors do not fit their leads")
        return report

    def table(self) -> list[list[Any]]:
        """A header, then a row for each output and form, with the error at up to five leads."""
        shown = sorted(set(np.linspace(0, len(self.leads) - 1, 5).round().astype(int).tolist()))
        rows: list[list[Any]] = [["output", "form", *(f"{self.leads[k]} ahead" for k in shown), ""]]
        for column, name in enumerate(self.output_names):
            for form, errors in self.errors.items():
                cells = (f"{errors[k][column]:.3g}" for k in shown)
                rows.append([name, form, *cells, "kept" if form == self.chosen else ""])
        return rows

    def __str__(self) -> str:
        title = f"RMSE on the last {self.held_out_rows:,} of {self.rows:,} rows, by steps ahead:"
        return "\n".join([title, aligned(self.table()), *self.notes])


def aligned(rows: list[list[Any]]) -> str:
    """Rows of text in columns."""
    widths = [max(len(str(cell)) for cell in column) for column in zip(*rows, strict=True)]
    return "\n".join("  " + "  ".join(map(str.ljust, map(str, row), widths)).rstrip() for row in rows)
