"""Pictures of identified dynamics, of a plan, and of a closed loop."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
from matplotlib.figure import Figure

from cvxnn._core.arrays import Array
from cvxnn._core.errors import InputError
from cvxnn.plots.canvas import BLUE, GREEN, GREY, ORANGE, RED, panels, plain

if TYPE_CHECKING:
    from cvxnn.control import ClosedLoop, Dynamics, Plan
    from cvxnn.control.mpc.goal import Goal, Terms

_COLOURS = {"linear": GREY, "filter": BLUE, "recurrent": GREEN}


def plot_errors(dynamics: Dynamics) -> Figure:
    """For each output, the held-out error of each form against how far ahead it predicts."""
    report = dynamics.report
    if report is None:
        raise InputError("These dynamics have no report. Only those from fit_dynamics have one.")
    figure, axes = panels(len(report.output_names), size=(5.2, 3.5))
    for column, (panel, name) in enumerate(zip(axes, report.output_names, strict=True)):
        tables = {form: np.array(errors)[:, column] for form, errors in report.errors.items()}
        for form, errors in tables.items():
            kept = form == report.chosen
            panel.plot(
                report.leads,
                errors,
                ".-",
                color=_COLOURS[form],
                lw=1 + 1.5 * kept,
                label=form + " (kept)" * kept,
            )
        top = min(
            max(errors.max() for errors in tables.values()),
            3 * max(tables[form].max() for form in ("linear", report.chosen)),
        )
        panel.set(xlabel="steps ahead", ylabel="held-out RMSE", title=plain(name), ylim=(0, 1.1 * top or 1))
        panel.legend(frameon=False)
    return figure


def plot_plan(plan: Plan) -> Figure:
    """A plan's predicted outputs with their limits and set points, its inputs, and the prices."""
    return _timeline(plan.certificate.layout.goal, plan.certificate.terms, plan.x, plan.outputs, "predicted")


def plot_closed_loop(loop: ClosedLoop) -> Figure:
    """A run's measured outputs with their limits and set points, its inputs, and the prices."""
    return _timeline(loop.goal, loop.terms, loop.inputs, loop.outputs, "measured")


def _timeline(goal: Goal, terms: Terms, inputs: Array, outputs: Array, kind: str) -> Figure:
    dynamics = goal.dynamics
    priced = zip(
        dynamics.input_names + dynamics.output_names,
        np.hstack((terms.input_cost, terms.output_cost)).T,
        strict=True,
    )
    prices = [(name, column) for name, column in priced if column.any()]
    figure, axes = panels(inputs.shape[1] + outputs.shape[1] + bool(prices), 1, (9, 2.1))
    hourly = dynamics.step_seconds is not None and dynamics.step_seconds * len(inputs) > 7200
    edges = np.arange(len(inputs) + 1) * (dynamics.step_seconds or 1) / (3600 if hourly else 1)
    marks = (
        ("hard limit", terms.hard_lower, RED),
        ("hard limit", terms.hard_upper, RED),
        ("soft limit", terms.soft_lower, ORANGE),
        ("soft limit", terms.soft_upper, ORANGE),
        ("set point", terms.set_points, GREEN),
    )
    for i, (panel, name) in enumerate(zip(axes, dynamics.output_names, strict=False)):
        shown = {kind: panel.plot(edges[1:], outputs[:, i], color=BLUE, zorder=3)[0]}
        for label, table, colour in marks:
            if (present := np.isfinite(table[:, i])).any():
                shown[label] = panel.step(
                    edges[1:], np.where(present, table[:, i], np.nan), "--", where="mid", color=colour
                )[0]
        panel.set_ylabel(plain(name))
        panel.legend(
            list(shown.values()),
            list(shown),
            frameon=False,
            ncols=4,
            loc="lower left",
            bbox_to_anchor=(0, 0.97),
        )
    for i, (panel, name) in enumerate(zip(axes[outputs.shape[1] :], dynamics.input_names, strict=False)):
        panel.stairs(inputs[:, i], edges, baseline=None, color=BLUE, lw=1.5)
        for end in (goal.lower[:, i].min(), goal.upper[:, i].max()):
            panel.axhline(end, color=GREY, lw=0.8, ls=":")
        panel.set_ylabel(plain(name))
    if prices:
        lines = [axes[-1].stairs(column, edges, baseline=None, lw=1.5) for _, column in prices]
        axes[-1].legend(
            lines,
            [plain(name) for name, _ in prices],
            frameon=False,
            ncols=4,
            loc="lower left",
            bbox_to_anchor=(0, 0.97),
        )
        axes[-1].set_ylabel("price")
    for panel in axes:
        panel.set_xlim(edges[0], edges[-1])
    axes[-1].set_xlabel("steps" if dynamics.step_seconds is None else "hours" if hourly else "seconds")
    return figure
