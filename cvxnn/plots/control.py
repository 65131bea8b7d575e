"""Pictures of identified dynamics, of a step test, of a plan, and of a closed loop."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from cvxnn._core.arrays import Array
from cvxnn._core.errors import InputError
from cvxnn.plots.canvas import BLUE, GREEN, GREY, ORANGE, RED, panels, plain

if TYPE_CHECKING:
    from cvxnn.control import ClosedLoop, Dynamics, DynamicsReport, Plan, Response
    from cvxnn.control.mpc.goal import Goal, Terms

_COLOURS = {"linear": GREY, "filter": BLUE, "recurrent": GREEN, "general": ORANGE}
_MOST_CAUSES = 8


def plot_dynamics(dynamics: Dynamics) -> Figure:
    """A row for each output: its answer to a step in each of the first 8 causes, and its held-out errors if
    there are any. Then the poles."""
    response, report = dynamics.response(), dynamics.report
    causes, outputs = min(len(response.causes), _MOST_CAUSES), len(response.output_names)
    width = causes + bool(report) + 1
    figure, axes = panels(outputs * width, width, (3.5, 2.9))
    for o in range(outputs):
        row = axes[o * width : (o + 1) * width]
        for j in range(causes):
            _step(row[j], response, o, j)
        if report:
            _errors(row[-2], report, o)
        if o:
            row[-1].set_visible(False)
    if len(axes[0].get_legend_handles_labels()[0]) > 1:
        axes[0].legend(frameon=False, fontsize="small")
    _poles(axes[width - 1], response)
    return figure


def plot_errors(dynamics: Dynamics) -> Figure:
    """For each output, the held-out error of each form against how far ahead it predicts."""
    report = dynamics.report
    if report is None:
        raise InputError("These dynamics have no report. Only those from fit_dynamics have one.")
    figure, axes = panels(len(report.output_names), size=(5.2, 3.5))
    for column, panel in enumerate(axes):
        _errors(panel, report, column)
    return figure


def plot_excitation(test: Mapping[str, Array]) -> Figure:
    """The moves that `excite` gave."""
    figure, axes = panels(len(test), 1, (9, 2.1))
    for panel, (name, column) in zip(axes, test.items(), strict=True):
        panel.stairs(column, baseline=None, color=BLUE, lw=1.5)
        panel.set_ylabel(plain(name))
    axes[-1].set_xlabel("steps")
    return figure


def _step(panel: Axes, response: Response, o: int, j: int) -> None:
    steps = response.steps[:, o, j]
    times, unit = _times(len(steps) - 1, response.step_seconds)
    panel.axhline(0, color=GREY, lw=0.6)
    panel.plot(times, steps, color=BLUE, label="linear model")
    if response.errors is not None:
        reach = 2 * response.errors[:, o, j]
        panel.fill_between(times, steps - reach, steps + reach, color=BLUE, alpha=0.2, lw=0, label="± 2 s.e.")
    if response.curved_steps is not None:
        for own, label, colour in zip(response.curved_steps, ("low", "high"), (GREEN, ORANGE), strict=True):
            panel.plot(times, own[:, o, j], "--", color=colour, label=f"curved, {label}")
    panel.set(xlabel=unit, ylabel=plain(response.output_names[o]), title=f"{plain(response.causes[j])} + 1")


def _errors(panel: Axes, report: DynamicsReport, column: int) -> None:
    tables = {form: np.array(errors)[:, column] for form, errors in report.errors.items()}
    for form, errors in tables.items():
        kept = form == report.chosen
        panel.plot(
            report.leads, errors, ".-", color=_COLOURS[form], lw=1 + 1.5 * kept, label=form + " (kept)" * kept
        )
    top = min(
        max(errors.max() for errors in tables.values()),
        3 * max(tables[form].max() for form in ("linear", report.chosen)),
    )
    title = plain(report.output_names[column])
    panel.set(xlabel="steps ahead", ylabel="held-out RMSE", title=title, ylim=(0, 1.1 * top or 1))
    panel.legend(frameon=False, fontsize="small")


def _poles(panel: Axes, response: Response) -> None:
    circle = np.exp(1j * np.linspace(0, 2 * np.pi, 200))
    panel.plot(circle.real, circle.imag, color=GREY, lw=0.8)
    panel.plot(
        response.poles.real, response.poles.imag, "x", color=RED if response.kind == "unstable" else BLUE
    )
    panel.set(aspect="equal", xlabel="real", ylabel="imaginary", title=f"poles: {response.kind}")


def _times(steps: int, seconds: float | None) -> tuple[Array, str]:
    """The start of each step and the end of the last, and their unit."""
    if seconds is None:
        return np.arange(steps + 1.0), "steps"
    size, unit = (3600, "hours") if seconds * steps > 7200 else (1, "seconds")
    return np.arange(steps + 1) * seconds / size, unit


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
    edges, unit = _times(len(inputs), dynamics.step_seconds)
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
            if abs(end) <= 100 * abs(inputs[:, i]).max(initial=1.0):  # a distant bound would flatten the plan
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
    axes[-1].set_xlabel(unit)
    return figure
